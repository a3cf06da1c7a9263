"""The pictures and sentences for one setting of the explorer's controls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._data import sample_plot
from multiled.datasets._data.dataset import pipeline_of
from multiled.datasets._reports.explorer.catalog import Opened, Remarks
from multiled.datasets._store.verify import check_samples
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.choices import Pattern, ShiftMode
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.board_plot import draw_board, new_figure
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._ops.illuminate import Illuminate, weights_for
from multiled.transforms._ops.shift import Shift, source_channels
from multiled.transforms._program.plan import BLANK
from multiled.transforms._program.spec import BatchSpec
from multiled.transforms._program.transform import bind_transform, spec_for_stacks
from multiled.transforms.optics._calibrate import calibration_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# So that a figure is no wider than a page of 1280 pixels, and its text is not scaled down.
_PAGE_INCHES, _MOST_PANEL_INCHES, _PICTURES_ACROSS = 12.0, 5.0, 4
# The more telling first. "all" applies to any data.
_OPENING_PATTERNS: tuple[Pattern, ...] = ("dpc", "brightfield", "center", "all")


class Section(NamedTuple):
    title: str
    figure: Figure
    lines: Sequence[str] = ()


class View(NamedTuple):
    remarks: list[str]
    sections: list[Section]


def opening_pattern(opened: Opened) -> Pattern:
    """Return a pattern that applies to this data."""
    for pattern in _OPENING_PATTERNS if opened.dataset is not None else ():
        with (remarks := Remarks()).collecting():
            x, _, spec = _sample(opened, 0)
            _under_pattern(x, spec, Shift(""), pattern)
        if not remarks.sentences:
            return pattern
    return "all"


def view(opened: Opened, index: int, shift: str, mode: ShiftMode, pattern: Pattern) -> View:
    """Return all that can be shown. What cannot is left out, and a remark says why."""
    remarks, sections, sample = Remarks(), [], None
    remarks.sentences += opened.remarks
    if opened.dataset is not None:
        with remarks.collecting():
            sample = _sample(opened, index)
    if sample is None or opened.dataset is None:
        return View(remarks.sentences, [_bare_board(opened.layout)] if opened.layout else [])

    x, y, spec = sample
    moved, dropped = Shift(""), np.zeros(len(x), dtype=bool)
    with remarks.collecting():
        dropped = sample_plot.dropped_channels(Shift(shift, mode), x, spec.layout)
        moved = Shift(shift, mode)
        sections.append(_under_pattern(x, spec, moved, pattern))
    samples = pipeline_of(opened.dataset).samples
    lines = [sample_plot.shift_title(moved, dropped) + "."] if moved.code else []
    figure, panels = _figure(2, spec.layout.colors)
    sample_plot.draw_stack(panels, spec.layout, x.numpy(), dropped)
    sections.append(
        Section(f"{sample_plot.sample_title(samples, index, y)} on the board", figure, lines)
    )
    if pictures := sample_plot.label_pictures(samples, y.numpy()):
        across = min(len(pictures), _PICTURES_ACROSS)
        figure, panels = _figure(math.ceil(len(pictures) / across), across)
        sample_plot.draw_pictures(panels, pictures)
        sections.append(Section("Its label", figure))
    if opened.contents is not None and (found := opened.contents.origin.get("calibration")):
        with remarks.collecting():
            sections.append(_calibration(spec.layout, found["confidence"]))
    return View(remarks.sentences, sections)


def _sample(opened: Opened, index: int) -> tuple[Tensor, Tensor, BatchSpec]:
    if opened.dataset is None:
        raise InputError(opened.description)
    if opened.contents is not None and isinstance(opened.contents.path, Path):
        check_samples(opened.contents.path, [int(opened.dataset.indices[index])])
    x, y = opened.dataset[index]
    return x, y, spec_for_stacks(x[None], opened.dataset.layout)


def _figure(rows: int, cols: int) -> tuple[Figure, Array]:
    return new_figure(rows, cols, min(_PAGE_INCHES / cols, _MOST_PANEL_INCHES))


def _under_pattern(x: Tensor, spec: BatchSpec, shift: Shift, pattern: Pattern) -> Section:
    sources, (_, shifted) = source_channels(shift, spec), bind_transform(shift, spec)
    (weights,) = weights_for(Illuminate(pattern), shifted)
    is_lit = (weights != 0) & (sources != BLANK)
    if not weights.any():
        raise InputError(f"The pattern {pattern} lights no LED of this board. Choose another.")
    if not is_lit.any():
        raise InputError(
            f"After the shift {shift.code} in fill mode, the pattern {pattern} lights only blank "
            "channels, so its picture would be black. Shift by less, or choose another pattern."
        )
    lit_weights = torch.from_numpy(weights[is_lit])[:, None, None]
    picture = (x[sources[is_lit].tolist()] * lit_weights).sum(dim=0)
    figure, (panels,) = _figure(1, 1 + shifted.layout.colors)
    panels[0].imshow(picture.numpy(), cmap="gray")
    panels[0].set(title="the picture", xticks=[], yticks=[])
    draw_board(panels[1:], shifted.layout, weights * is_lit, "weight")
    line = f"It lights {np.count_nonzero(is_lit)} of {len(weights)} channels."
    return Section(f"Under the pattern {pattern}", figure, [line])


def _bare_board(layout: LedLayout) -> Section:
    figure, (panels,) = _figure(1, layout.colors)
    draw_board(panels, layout, np.zeros(len(layout)), "no data")
    return Section("The board", figure)


def _calibration(layout: LedLayout, confidence: float) -> Section:
    from matplotlib.patches import Circle

    down, across = (layout.leds or layout).directions.T
    figure, ((axes,),) = _figure(1, 1)
    axes.scatter(across, down, s=10)
    axes.add_patch(Circle((0, 0), layout.na or 0, fill=False, color="orange"))
    axes.set(title="each LED's direction, and the NA", aspect=1)
    axes.set(xlabel="sine along the image's columns", ylabel="sine along its rows")
    axes.invert_yaxis()
    return Section("Calibration", figure, calibration_summary(layout, confidence))
