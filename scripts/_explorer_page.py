"""The controls and the parts of the explorer's page. Importing this needs the extra notebook."""

from __future__ import annotations

import gc
import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import marimo
import numpy as np

from multiled.datasets._view.data_warnings import AS_STORED, WORST_LABEL
from multiled.datasets._view.explorer import views
from multiled.datasets._view.explorer.catalog import Catalog, Opened
from multiled.datasets._view.explorer.patterns import SHIFT_HELP
from multiled.datasets._view.explorer.place import Place
from multiled.datasets._view.explorer.remarks import Remarks
from multiled.scripts import _explorer_html as html
from multiled.scripts._explorer_box import Box
from multiled.scripts._view import SETTINGS_VARIABLE
from multiled.transforms._ops.illuminate import PATTERNS

Send: TypeAlias = Callable[[], None]
_LOOK_AT_DISK_EVERY = "2s"


class Drawn(NamedTuple):
    """A sample with the HTML of all that stays the same whichever frame is chosen."""

    key: str
    view: views.SampleView
    remarks: list[str]
    boards: str

    def as_html(self, *parts: str) -> Any:
        return marimo.Html(html.of_sample(self.key, html.column(*parts)))


# Each figure leaves garbage, and to search all of torch's objects for it takes a third of a second.
gc.freeze()


def starting_place() -> Place:
    place = Place(Catalog(**json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))))
    place.resume(marimo.query_params().to_dict())
    return place


def signal() -> tuple[Any, Send]:
    """Return what a cell reads, and what then has that cell run again."""
    count, set_count = marimo.state(0)
    return count, lambda: set_count(count() + 1)


def lasting_controls() -> tuple[Any, Any, Any, Any, Any]:
    """Return the timer, the widths of the frame and the label, and the shift and its mode."""
    return (
        marimo.ui.refresh(default_interval=_LOOK_AT_DISK_EVERY),
        marimo.ui.checkbox(label="As wide as the page"),
        marimo.ui.checkbox(label="Each plane as wide as the page"),
        marimo.ui.text(placeholder="such as N2", label="Shift"),
        _dropdown("Mode", ["crop", "fill"], "crop"),
    )


def boxes(place: Place, send_jumped: Send, send_clicked: Send) -> tuple[Box, Box]:
    return (
        Box("Sample", {"go": place.go_to, "step": place.step}, send_jumped),
        Box("Frame", {"go": place.show_frame}, send_clicked),
    )


def hidden(control: Any) -> Any:
    return marimo.Html(f'<div style="display: none">{control}</div>')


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


def head(place: Place, opened: Opened, data: Any, choices: list[Any], sample: Box) -> Any:
    # Unseen, the box still keeps the page's address up to date.
    box = html.row(sample.control, style="" if opened.splits else "display: none")
    controls = [data, *choices, box] if opened.splits else [data, box]
    return marimo.Html(
        html.column(
            html.text("Explore your data", "font-size: 1.6em; font-weight: 600;", "heading"),
            html.text(place.catalog.where_it_looked, html.FAINT),
            html.row(*controls),
            html.text(opened.description),
            *map(html.facts, opened.about),
        )
    )


def news(place: Place, opened: Opened, sample: Box) -> Any:
    """Say at once where the page is going, and fade the sample that it leaves."""
    sample.show(place.sample, len(place.sequence) - 1, place.as_query())
    remarks = html.column(html.news(place.news), html.alerts(opened.remarks))
    return marimo.Html(remarks + html.fading_other_samples(_sample_key(place, opened)))


def draw_sample(place: Place, opened: Opened, news: object) -> Drawn:
    """Draw the place's sample. The news is an argument so that this runs after it."""
    view = views.sample_view(opened, place.split, place.sample)
    remarks, boards = Remarks(view.remarks), ""
    if (shown := view.shown) is not None:
        with remarks.collecting():
            colors = np.unique(shown.layout.color).tolist()
            boards = html.column(*(html.board(shown, color) for color in colors))
    return Drawn(_sample_key(place, opened), view, remarks.sentences, boards)


def _sample_key(place: Place, opened: Opened) -> str:
    return str(hash((opened.entry.name, *opened.version, place.split, place.sample)))


def sample_head(place: Place, drawn: Drawn) -> Any:
    rank = f"{place.rank + 1} of {len(place.sequence)}"
    facts = [(place.order, rank)] * (place.order != AS_STORED) + list(drawn.view.facts)
    title = html.row(html.text(drawn.view.title, html.HEADING), html.facts(facts))
    return drawn.as_html(title * (drawn.view.shown is not None), html.alerts(drawn.remarks))


def frame_controls(opened: Opened, frame: Box, wide: Any) -> Any:
    hint = html.text("Click a frame on the board to see it large, or type its number.", html.FAINT)
    return marimo.Html(html.row(frame.control, wide, hint)) if opened.splits else None


def frames(place: Place, drawn: Drawn, box: Box, wide: Any) -> Any:
    """Return the board, with the chosen frame large beside it or above it."""
    if (shown := drawn.view.shown) is None:
        return None
    chosen = views.opening_frame(shown) if place.frame is None else place.frame
    box.show(chosen, len(shown.layout) - 1, {"frame": "" if place.frame is None else str(chosen)})
    large = _drawn(lambda: html.image(views.frame_section(shown, chosen, wide.value)))
    both = large + drawn.boards if wide.value else html.side_by_side(drawn.boards, large)
    return drawn.as_html(both + html.board_style(chosen))


def label(place: Place, drawn: Drawn, wide: Any, is_above: bool) -> Any:
    """Return the label, which stands above the frames if the worst labels come first."""
    if (shown := drawn.view.shown) is None or is_above != (place.order == WORST_LABEL):
        return None
    pictures = _drawn(lambda: html.sections(views.label_sections(shown, wide.value)))
    return drawn.as_html(pictures, f"{wide}") if pictures else None


def sample_foot(drawn: Drawn) -> Any:
    if (shown := drawn.view.shown) is None:
        return None
    parts = views.difference_sections, views.brightness_sections
    return drawn.as_html(_drawn(lambda: html.sections([one for of in parts for one in of(shown)])))


def board_facts(opened: Opened) -> Any:
    return marimo.Html(_drawn(lambda: html.sections(views.board_facts(opened))))


def _drawn(draw: Callable[[], str]) -> str:
    """Return some pictures, below any remarks that drawing them has led to."""
    remarks, pictures = Remarks(), ""
    with remarks.collecting():
        pictures = draw()
    return html.alerts(remarks.sentences) + pictures


def pattern_controls(drawn: Drawn, *controls: Any) -> Any:
    if drawn.view.shown is None:
        return None
    heading = html.text("Patterns and shifts", html.HEADING)
    return marimo.Html(html.column(heading, html.row(*controls), html.text(SHIFT_HELP, html.FAINT)))


def pattern_pictures(opened: Opened, drawn: Drawn, *settings: Any) -> Any:
    if drawn.view.shown is None or opened.spec is None:
        return None
    sentences, sections = views.pattern_view(drawn.view.shown, opened.spec, *settings)
    return drawn.as_html(html.alerts(sentences), _drawn(lambda: html.sections(sections)))


def _dropdown(label: str, options: list[str], value: str, on_change: Any = None) -> Any:
    return marimo.ui.dropdown(
        options, value=value, label=label, allow_select_none=False, on_change=on_change
    )


def _keeping(place: Place, name: str) -> Callable[[Any], None]:
    return lambda value: setattr(place, name, value)


def _then(act: Callable[[Any], None], send: Send) -> Callable[[Any], None]:
    def act_and_send(value: Any) -> None:
        act(value)
        send()

    return act_and_send
