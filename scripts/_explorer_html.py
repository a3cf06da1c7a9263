"""Text and figures as HTML. Text may be a user's, so it is never taken as Markdown or HTML."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import Bbox
from PIL import Image

from multiled.datasets._view.explorer.views import Section
from multiled.datasets._view.shown_sample import ShownSample, channel_title
from multiled.datasets._view.stack_plot import FAULT_COLORS, MOSAIC_TITLE, captions, mosaic_of
from multiled.transforms._geometry.coordinates import has_places
from multiled.transforms._geometry.layout_words import color_name

_DOTS_PER_INCH, _BOARD_PIXELS = 92, 560
_ROOM_FOR_A_DIGIT = 0.12  # in inches
_places: dict[str, list[Bbox]] = {}
HEADING, FAINT = "font-size: 1.25em; font-weight: 600;", "opacity: 0.7; font-size: 0.9em;"
_BOX = "padding: 0.3em 0.8em; border-left: 4px solid {0}; background: {0}1f; border-radius: 4px;"


def _escaped(words: str) -> str:
    # In ASCII: one wider letter would double the size by which marimo refuses a large output.
    return html.escape(words).encode("ascii", "xmlcharrefreplace").decode()


def text(words: str, style: str = "", role: str = "paragraph") -> str:
    return f'<p role="{role}" style="overflow-wrap: anywhere; {style}">{_escaped(words)}</p>'


def alerts(sentences: Iterable[str]) -> str:
    return "".join(text(sentence, _BOX.format("#d97706"), "alert") for sentence in sentences)


def news(sentence: str) -> str:
    return text(sentence, _BOX.format("#2563eb"), "note") if sentence else ""


def facts(pairs: Iterable[tuple[str, str]]) -> str:
    spans = (
        f'<span style="margin-right: 1.2em; display: inline-block"><span style="{FAINT}">'
        f"{_escaped(name)}</span> {_escaped(value)}</span> "
        for name, value in pairs
    )
    return f'<p role="paragraph" style="overflow-wrap: anywhere">{"".join(spans)}</p>'


def row(*parts: object, style: str = "align-items: center; gap: 0.4em 1.5em") -> str:
    items = "".join(f"<div>{part}</div>" for part in parts if part != "")
    return f'<div style="display: flex; flex-wrap: wrap; {style}">{items}</div>'


def column(*parts: str) -> str:
    style = "display: flex; flex-direction: column; gap: 0.4em; min-width: 0"
    return f'<div style="{style}">{"".join(parts)}</div>'


def of_sample(key: str, content: str) -> str:
    return f'<div class="of-sample" data-sample="{key}">{content}</div>'


def fading_other_samples(key: str) -> str:
    """Return a style that fades what is left of other samples, while this one is being drawn."""
    return f'<style>.of-sample:not([data-sample="{key}"]) {{ opacity: 0.15 }}</style>'


def side_by_side(left: str, right: str) -> str:
    """Return two parts, of which the right stays in view beside a taller left."""
    stays = f'<div style="position: sticky; top: 0; min-width: 0">{right}</div>'
    return f'<div style="display: flex; align-items: start; gap: 0.5em">{left}{stays}</div>'


def _img(png: io.BytesIO, alt: str, style: str) -> str:
    # Within the page: marimo drops a served file once a control moves, even while it is fetched.
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<img src="{source}" alt="{_escaped(alt)}" style="display: block; {style}">'


def _lay_out(figure: Figure) -> None:
    """Place the panels as in the last figure like this one. Finding places takes most of the time.

    Figures are alike if their ticks are of one size, and so differ by a digit at most.
    """
    panels = [
        (
            len(axes.get_title()) // 16,
            [one.get_size() for one in axes.images],
            _sizes_of_ticks(axes),
        )
        for axes in figure.axes
    ]
    if (key := repr((figure.get_size_inches(), panels))) not in _places:
        ConstrainedLayoutEngine(w_pad=_ROOM_FOR_A_DIGIT).execute(figure)
        _places[key] = [axes.get_position(original=True).frozen() for axes in figure.axes]
    figure.set_layout_engine("none")
    for axes, place in zip(figure.axes, _places[key], strict=True):
        axes.set_position(place)


def _sizes_of_ticks(axes: Axes) -> list[object]:
    low, high = sorted(axes.get_ylim())
    powers = np.floor(np.log10(np.abs([high - low, high]) + 1e-300)).tolist()
    # Only a chart of bars has names for ticks.
    names = [one.get_text() for one in axes.get_yticklabels()] if axes.containers else []
    return [low < 0, *powers, *names]


def image(section: Section) -> str:
    figure, png = section.figure, io.BytesIO()
    figure.set_dpi(_DOTS_PER_INCH)
    canvas = FigureCanvasAgg(figure)
    _lay_out(figure)
    canvas.print_png(png, pil_kwargs={"compress_level": 1})  # type: ignore[no-untyped-call]
    return _img(png, section.title, "max-width: 100%; align-self: start")


def sections(some: Iterable[Section]) -> str:
    """Return sections side by side, as far as they fit."""
    parts = []
    for section in some:
        # The lines wrap at the picture's width.
        lines = "".join(text(line, "width: 0; min-width: 100%") for line in section.lines)
        parts.append(column(text(section.title, HEADING), image(section), f"<div>{lines}</div>"))
    return row(*parts, style="gap: 1em") if parts else ""


def board(shown: ShownSample, color: int) -> str:
    """Return one colour's frames, each under a box with its number that can be clicked."""
    layout, faults = shown.layout, shown.faults()
    if (mosaic := mosaic_of(shown, color, pixels=_BOARD_PIXELS)) is None:
        return ""
    png, is_drawn = io.BytesIO(), ~np.isnan(mosaic.greys)
    shades = np.dstack([np.nan_to_num(mosaic.greys), is_drawn])
    Image.fromarray(np.rint(255 * shades).astype(np.uint8)).save(png, "png", compress_level=1)
    left, right, bottom, top = mosaic.extent
    span = np.array([right - left, bottom - top])
    corners, (width, height) = (mosaic.places - 0.5 - (left, top)) / span, 1 / span
    boxes = []
    for channel, caption, (x, y) in zip(
        mosaic.channels.tolist(), captions(layout, mosaic), corners.tolist(), strict=True
    ):
        style = f"left: {x:.2%}; top: {y:.2%}; width: {width:.2%}; height: {height:.2%};"
        if fault := faults.get(channel):
            style += f" border: 3px solid {FAULT_COLORS[fault]};"
        title = _escaped(channel_title(layout, channel) + f": {fault}" * bool(fault))
        boxes.append(
            f'<div data-frame="{channel}" title="{title}" style="{style}">'
            f"<span>{_escaped(caption)}</span></div>"
        )
    named = f", {color_name(layout, color)}" * (layout.colors > 1)
    order = "" if has_places(layout) else ", in their stored order"
    picture = _img(png, f"The frames on the board{named}", "max-width: 100%")
    keys = [
        f'<span style="border: 3px solid {shade}; padding: 0 0.3em">{kind}</span>'
        for kind, shade in FAULT_COLORS.items()
        if kind in map(faults.get, mosaic.channels.tolist())
    ]
    return column(
        text(f"The {MOSAIC_TITLE}{named}{order}", FAINT),
        f'<div style="position: relative; width: fit-content">{picture}{"".join(boxes)}</div>',
        row(*keys),
    )


def board_style(chosen: int) -> str:
    """Return the look of the boards' boxes, with the chosen frame outlined."""
    return (
        "<style>[data-frame] { position: absolute; overflow: clip; cursor: pointer; "
        "line-height: 1; white-space: nowrap } [data-frame] span { vertical-align: top; "
        "font-size: 10px; color: #ffe97a; background: #0009 } "
        f'[data-frame="{chosen}"] {{ outline: 3px solid #22c55e; z-index: 1 }}</style>'
    )
