"""The controls and the parts of the explorer's page. Importing this needs marimo."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import marimo

from multiled.datasets._view.data_warnings import AS_STORED, WORST_LABEL
from multiled.datasets._view.explorer import views
from multiled.datasets._view.explorer.catalog import Catalog, Opened
from multiled.datasets._view.explorer.patterns import SHIFT_HELP
from multiled.datasets._view.explorer.place import Place
from multiled.datasets._view.explorer.remarks import Remarks
from multiled.datasets._view.stack_plot import cell_boxes
from multiled.scripts import _explorer_html as html
from multiled.scripts._view import SETTINGS_VARIABLE
from multiled.transforms._ops.illuminate import PATTERNS

Send: TypeAlias = Callable[[], None]
_LOOK_AT_DISK_EVERY = "2s"


class Drawn(NamedTuple):
    """A sample with the HTML of all that stays the same whichever frame is chosen."""

    key: str
    view: views.SampleView
    remarks: list[str]
    # For each colour, the picture of the board and where each frame is in it.
    boards: list[tuple[str, dict[int, tuple[float, ...]]]]
    above: str
    below: str

    def as_html(self, *parts: str) -> Any:
        return marimo.Html(html.of_sample(self.key, html.column(*parts)))


def starting_place() -> Place:
    return Place(Catalog(**json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))))


def signal() -> tuple[Any, Send]:
    """Return what a cell reads, and what then has that cell run again."""
    count, set_count = marimo.state(0)
    return count, lambda: set_count(count() + 1)


def lasting_controls() -> tuple[Any, Any, Any, Any]:
    """Return the timer, and the controls for the frame's width, the shift and its mode."""
    return (
        marimo.ui.refresh(default_interval=_LOOK_AT_DISK_EVERY),
        marimo.ui.checkbox(label="As wide as the page"),
        marimo.ui.text(placeholder="such as N2", label="Shift"),
        _dropdown("Mode", ["crop", "fill"], "crop"),
    )


def hidden(control: Any) -> Any:
    return marimo.Html(f'<div style="display: none">{control}</div>')


def step_buttons(place: Place, send: Send) -> list[Any]:
    def button(label: str, by: int) -> Any:
        return marimo.ui.button(label=label, on_change=_then(lambda _: place.step(by), send))

    return [button("Previous", -1), button("Next", 1)]


def data_control(place: Place) -> Any:
    return _dropdown("Data", place.labels, place.label)


def split_and_order_controls(place: Place, send: Send) -> list[Any]:
    to_split = _then(lambda split: place.choose(split, place.order), send)
    to_order = _then(lambda order: place.choose(place.split, order), send)
    return [
        _dropdown("Split", place.splits, place.split, to_split),
        _dropdown("Order", place.orders, place.order, to_order),
    ]


def pattern_control(place: Place) -> Any:
    return _dropdown("Pattern", list(PATTERNS), place.pattern, _keeping(place, "pattern"))


def cell_buttons(place: Place, opened: Opened, send: Send) -> list[Any]:
    """Return a button for each frame, to lie over it on the board."""

    def button(frame: int) -> Any:
        choose = _then(lambda _: _keeping(place, "frame")(frame), send)
        return marimo.ui.button(label=str(frame), on_change=choose)

    return [button(frame) for frame in range(len(opened.layout or ()))]


def sample_control(place: Place, opened: Opened) -> Any:
    last = len(place.sequence) - 1 if opened.splits else place.sample
    return _number("Sample", last, place.sample, place.go_to)


def frame_control(place: Place, drawn: Drawn) -> Any:
    if (shown := drawn.view.shown) is None:
        return None
    frame = views.opening_frame(shown) if place.frame is None else place.frame
    return _number("Frame", len(shown.layout) - 1, frame, _keeping(place, "frame"))


def head(
    place: Place, opened: Opened, data: Any, choices: list[Any], sample: Any, steps: list[Any]
) -> Any:
    controls = [data]
    if opened.splits:
        controls += [*choices, html.row(sample, *steps, style="align-items: center; gap: 0.4em")]
    return marimo.Html(
        html.column(
            html.text("Explore your data", "font-size: 1.6em; font-weight: 600;", "heading"),
            html.text(place.catalog.where_it_looked, html.FAINT),
            html.row(*controls),
            html.text(opened.description),
            *map(html.facts, opened.about),
            html.news(place.news),
            html.alerts(opened.remarks),
        )
        + html.fading_other_samples(_sample_key(place, opened))
    )


def draw_sample(place: Place, opened: Opened, sample: object) -> Drawn:
    """Draw the place's sample. The control is an argument so that this runs when it moves."""
    view = views.sample_view(opened, place.split, place.sample)
    remarks, boards, label, rest = Remarks(view.remarks), [], "", ""
    if (shown := view.shown) is not None:
        with remarks.collecting():
            for color, section in views.board_sections(shown).items():
                picture = html.image(section)
                boards.append((picture, cell_boxes(section.figure.axes[0], shown.layout, color)))
            rest = html.sections(views.difference_sections(shown))
            label = html.sections(views.label_sections(shown))
    with remarks.collecting():
        rest += "" if place.order == WORST_LABEL else label
        rest += html.sections(views.board_facts(opened, shown))
    above = label * (place.order == WORST_LABEL)
    return Drawn(_sample_key(place, opened), view, remarks.sentences, boards, above, rest)


def _sample_key(place: Place, opened: Opened) -> str:
    return str(hash((opened.entry.name, *opened.version, place.split, place.sample)))


def sample_head(place: Place, drawn: Drawn) -> Any:
    rank = f"{place.rank + 1} of {len(place.sequence)}"
    facts = [(place.order, rank)] * (place.order != AS_STORED) + list(drawn.view.facts)
    title = html.row(html.text(drawn.view.title, html.HEADING), html.facts(facts))
    is_shown = drawn.view.shown is not None
    return drawn.as_html(title * is_shown, html.alerts(drawn.remarks), drawn.above)


def frames(drawn: Drawn, frame: Any, wide: Any, cells: list[Any]) -> Any:
    """Return the board, with the chosen frame large beside it or above it."""
    if (shown := drawn.view.shown) is None:
        return None
    remarks, large = Remarks(), ""
    chosen = views.opening_frame(shown) if frame.value is None else int(frame.value)
    with remarks.collecting():
        large = html.image(views.frame_section(shown, chosen, wide.value))
    boards = html.column(*(html.clickable(*board, cells, chosen) for board in drawn.boards))
    hint = html.text("Click a frame on the board to see it large, or type its number.", html.FAINT)
    return drawn.as_html(
        html.row(frame, wide, hint),
        html.alerts(remarks.sentences),
        large + boards if wide.value else html.side_by_side(boards, large),
    )


def sample_foot(drawn: Drawn) -> Any:
    return drawn.as_html(drawn.below)


def pattern_controls(drawn: Drawn, *controls: Any) -> Any:
    if drawn.view.shown is None:
        return None
    heading = html.text("Patterns and shifts", html.HEADING)
    return marimo.Html(html.column(heading, html.row(*controls), html.text(SHIFT_HELP, html.FAINT)))


def pattern_pictures(opened: Opened, drawn: Drawn, *settings: Any) -> Any:
    if drawn.view.shown is None or opened.spec is None:
        return None
    sentences, sections = views.pattern_view(drawn.view.shown, opened.spec, *settings)
    remarks, pictures = Remarks(sentences), ""
    with remarks.collecting():
        pictures = html.sections(sections)
    return drawn.as_html(html.alerts(remarks.sentences), pictures)


def _dropdown(label: str, options: list[str], value: str, on_change: Any = None) -> Any:
    return marimo.ui.dropdown(
        options, value=value, label=label, allow_select_none=False, on_change=on_change
    )


def _number(label: str, last: int, value: int, on_change: Any) -> Any:
    # No debounce: with it, marimo 0.14 sends the old number back when the box is made anew.
    return marimo.ui.number(0, last, 1, value, label=label, on_change=on_change)


def _keeping(place: Place, name: str) -> Callable[[Any], None]:
    return lambda value: setattr(place, name, value)


def _then(act: Callable[[Any], None], send: Send) -> Callable[[Any], None]:
    def act_and_send(value: Any) -> None:
        act(value)
        send()

    return act_and_send
