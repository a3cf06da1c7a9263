"""The pictures and sentences for one setting of the explorer's controls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from multiled.datasets._core.dataset import pipeline_of
from multiled.datasets._view import scaled_pictures, stack_plot
from multiled.datasets._view.explorer.catalog import Opened
from multiled.datasets._view.explorer.patterns import checked_shift, lighting
from multiled.datasets._view.explorer.remarks import Remarks
from multiled.datasets._view.sample_plot import shift_title
from multiled.datasets._view.scaled_pictures import Picture
from multiled.datasets._view.shown_sample import ShownSample
from multiled.transforms._base.choices import Pattern, ShiftMode
from multiled.transforms._geometry.board_plot import draw_board, draw_discs, new_figure
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.layout_words import color_name
from multiled.transforms._ops.shift import Shift, source_channels
from multiled.transforms._program.plan import BLANK
from multiled.transforms._program.spec import BatchSpec
from multiled.transforms.optics._calibration.calibrate import calibration_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# So that a figure is no wider than a page of 1280 pixels, and its text is not scaled down.
_PAGE_INCHES, _MOST_PANEL_INCHES, _PICTURES_ACROSS = 10.6, 4.6, 3
# The first stands beside the board.
_FRAME_INCHES, _WIDE_FRAME_INCHES, _WIDE_LABEL_INCHES = (5.2, 6.7), (11.4, 12.6), (11.6, 10.9)
_PATTERNS_ACROSS, _MOST_PATTERNS = 8, 64


class Section(NamedTuple):
    title: str
    figure: Figure
    lines: Sequence[str] = ()


class SampleView(NamedTuple):
    """One sample. It has no `shown` if it could not be read, and a remark says why."""

    remarks: list[str]
    shown: ShownSample | None = None
    title: str = ""
    facts: Sequence[tuple[str, str]] = ()


def sample_view(opened: Opened, split: str, index: int) -> SampleView:
    """Read a sample."""
    if (dataset := opened.splits.get(split)) is None:
        return SampleView([])
    remarks, view = Remarks(), SampleView([])
    # Before, since a file that was cut short must not be read. And after, for what it gave.
    if not opened.has_changed():
        with remarks.collecting():
            shown = ShownSample.read(pipeline_of(dataset), index)
            remarks.add(*shown.warnings())
            facts = [*_place_in_splits(opened, split, shown), *shown.facts().items()]
            view = SampleView([], shown, shown.title(), facts)
    if opened.has_changed():
        return SampleView(["The data has just changed on disk. The page follows in a moment."])
    return view._replace(remarks=remarks.sentences)


def _place_in_splits(opened: Opened, split: str, shown: ShownSample) -> list[tuple[str, str]]:
    """Return the sample's split, and its number there or else among all samples."""
    splits = {name: pipeline_of(dataset).samples for name, dataset in opened.splits.items()}
    if all(dataset.stacks is shown.samples.stacks for dataset in splits.values()):
        places = {
            name: np.flatnonzero(dataset.rows == shown.row) for name, dataset in splits.items()
        }
        numbers = {name: int(found[0]) for name, found in places.items() if len(found)}
    elif split == "all":  # the splits have files of their own, and follow each other in it
        numbers, number = {}, shown.index
        for name in list(splits)[1:]:
            numbers |= {name: number} if 0 <= number < len(splits[name]) else {}
            number -= len(splits[name])
    else:
        numbers = {split: shown.index}
    own = next((name for name in numbers if name != "all"), "none")
    for name, rows in opened.left_out.items():
        if shown.row in rows:
            own = f"left out of {name}, for its label's score"
    others = [
        (f"number in {name}", str(number)) for name, number in numbers.items() if name != split
    ]
    return [("split", own), *others]


def opening_frame(shown: ShownSample) -> int:
    """Return the first faulty frame, or else the brightest."""
    return min(shown.faults(), default=int(np.nan_to_num(shown.means).argmax()))


def frame_section(shown: ShownSample, channel: int, is_wide: bool = False) -> Section:
    figure, ((picture,), (histogram,)) = new_figure(2, 1)
    figure.set_size_inches(_WIDE_FRAME_INCHES if is_wide else _FRAME_INCHES)
    picture.get_gridspec().set_height_ratios([9 if is_wide else 5.5, 1])
    stack_plot.draw_frame(picture, histogram, shown, channel)
    values = stack_plot.frame_range(shown.stack[channel])
    return Section(f"{stack_plot.frame_title(shown, channel)}. {values}", figure)


def label_sections(shown: ShownSample, is_wide: bool = False) -> list[Section]:
    if not (pictures := scaled_pictures.label_pictures(shown)):
        return []
    quality = "" if shown.quality is None else f", of quality {shown.quality:.2f}"
    if is_wide:
        return [Section(f"Its label{quality}: {one.title}", _wide(one)) for one in pictures]
    pupils = scaled_pictures.pupil_pictures(shown)
    if len(pictures) == 2 * len(pupils):  # a row for each colour
        pictures = _by_color(pictures, pupils)
    else:
        pictures += pupils
    return [Section(f"Its label{quality}", _figure_of(pictures))]


def _wide(picture: Picture) -> Figure:
    figure, panels = new_figure(1, 1)
    figure.set_size_inches(_WIDE_LABEL_INCHES)
    scaled_pictures.draw_pictures(panels, [picture])
    return figure


def _by_color(planes: list[Picture], pupils: list[Picture]) -> list[Picture]:
    amplitudes = [plane for plane in planes if "amplitude" in plane.title]
    phases = [plane for plane in planes if "amplitude" not in plane.title]
    if len(amplitudes) != len(phases):
        return [*planes, *pupils]
    return [cell for row in zip(amplitudes, phases, pupils, strict=True) for cell in row]


def difference_sections(shown: ShownSample) -> list[Section]:
    pictures = scaled_pictures.difference_pictures(shown)
    return [Section("The differences of opposite halves", _figure_of(pictures))] if pictures else []


def brightness_sections(shown: ShownSample) -> list[Section]:
    figure, (panels,) = _figure(1, shown.layout.colors)
    stack_plot.draw_brightness(panels, shown)
    return [Section("The brightness of each frame", figure)]


def board_facts(opened: Opened) -> list[Section]:
    """Return what holds for all samples: the patterns and the calibration, or else a bare board."""
    if (layout := opened.layout) is None:
        return []
    if not opened.splits:
        figure, (panels,) = _figure(1, layout.colors)
        draw_board(panels, layout, np.zeros(len(layout)), "no data")
        return [Section("The board", figure)]
    sections = [] if layout.leds is None else [_recorded_patterns(layout, layout.leds)]
    if opened.calibration_confidence is not None:
        sections.append(_calibration(layout, opened.calibration_confidence))
    return sections


def _recorded_patterns(layout: LedLayout, leds: LedLayout) -> Section:
    count = min(len(layout), _MOST_PATTERNS)
    across = min(count, _PATTERNS_ACROSS)
    figure, panels = new_figure(math.ceil(count / across), across, min(2.4, _PAGE_INCHES / across))
    for channel, axes in enumerate(panels.flat):
        axes.set_axis_off()
        if channel < count:
            weights = np.asarray(layout.patterns)[channel]
            color = leds.color[weights.argmax()]
            draw_discs(axes, leds, color, weights / (weights.max() or 1), 1)
            axes.set_title(stack_plot.pattern_name(layout, channel), fontsize=10, parse_math=False)
    lines = ["Yellow is a pattern's brightest LED, and purple one that is off."]
    lines += [f"These are the first {count} of {len(layout)}."] * (count < len(layout))
    return Section("The LEDs of each pattern", figure, lines)


def pattern_view(
    shown: ShownSample, spec: BatchSpec, code: str, mode: ShiftMode, pattern: Pattern
) -> tuple[list[str], list[Section]]:
    """Return what a shift and a pattern make of a sample, and remarks on what cannot apply."""
    remarks, sections = Remarks(), []
    with remarks.collecting():
        shift = checked_shift(spec, code, mode)
        if shift.code:
            sections.append(_shifted(shown, spec, shift))
        sections.append(_under_pattern(shown, spec, shift, pattern))
    return remarks.sentences, sections


def _figure(rows: int, cols: int, panel_shape: float = 0.8) -> tuple[Figure, Any]:
    """Return panels that are wider than high, to have room for a colour bar."""
    inches = min(_PAGE_INCHES / cols, _MOST_PANEL_INCHES)
    figure, panels = new_figure(rows, cols, inches)
    figure.set_figheight(rows * (panel_shape * inches + 0.4))
    return figure, panels


def _figure_of(pictures: Sequence[Picture]) -> Figure:
    across = min(len(pictures), _PICTURES_ACROSS)
    figure, panels = _figure(math.ceil(len(pictures) / across), across)
    scaled_pictures.draw_pictures(panels, pictures)
    return figure


def _shifted(shown: ShownSample, spec: BatchSpec, shift: Shift) -> Section:
    layout, sources = shown.layout, source_channels(shift, spec)
    channels = np.arange(len(layout))
    dropped = ~np.isin(channels, sources)
    after = sources if shift.mode == "fill" else np.where(dropped, BLANK, channels)
    figure, panels = _figure(layout.colors, 2, panel_shape=1.15)
    for (left, right), color in zip(panels, np.unique(layout.color), strict=True):
        stack_plot.draw_mosaic(left, shown, color)
        stack_plot.mark_dropped(left, layout, color, dropped)
        stack_plot.draw_mosaic(right, shown, color, after)
        named = f", {color_name(layout, color)}" * (layout.colors > 1)
        left.set_title(f"before{named}")
        right.set_title(f"after{named}")
    return Section(f"The shift {shift.code}", figure, [f"{shift_title(shift, dropped)}."])


def _under_pattern(shown: ShownSample, spec: BatchSpec, shift: Shift, pattern: Pattern) -> Section:
    layout, sources, weights = lighting(spec, shift, pattern)
    picture = np.zeros(shown.stack.shape[1:])
    lit = np.flatnonzero(weights)
    for some, block in shown.blocks(sources[lit]):
        picture += torch.tensordot(torch.tensor(weights[lit[some]]).to(block), block, 1).numpy()
    line = f"It lights {len(lit)} of {len(weights)} channels."
    if layout.leds is not None:
        layout, weights = layout.leds, weights @ np.asarray(layout.patterns)
    figure, panels = _figure(1, 1 + layout.colors)
    span = stack_plot.grey_range(picture)
    scaled_pictures.draw_pictures(panels[:, :1], [Picture("the picture", picture, "gray", span)])
    draw_board(panels[0, 1:], layout, weights, "weight")
    return Section(f"Under the pattern {pattern}", figure, [line])


def _calibration(layout: LedLayout, confidence: float) -> Section:
    from matplotlib.patches import Circle

    down, across = (layout.leds or layout).directions.T
    figure, ((axes,),) = _figure(1, 1)
    axes.scatter(across, down, s=10)
    axes.add_patch(Circle((0, 0), layout.na or 0, fill=False, color="orange"))
    axes.set(title="each LED's direction, and the NA", aspect=1)
    axes.set(xlabel="sine along the image's columns", ylabel="sine along its rows")
    axes.invert_yaxis()
    lines = calibration_summary(layout, confidence)
    if layout.leds is not None:  # half circles are sums over a board that the user never gave
        lines = [line for line in lines if not line.startswith(("order", "center"))]
    return Section("Calibration", figure, lines)
