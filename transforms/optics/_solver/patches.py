"""Cuts a large field into overlapping patches, and joins their solutions without seams."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms.optics._fit.linear_solver import LinearSolver
from multiled.transforms.optics._fit.method import Method
from multiled.transforms.optics._fit.patch_solver import PatchSolver, Solution, binning
from multiled.transforms.optics._fit.phase import unwrapped
from multiled.transforms.optics._fit.quality import (
    BLANK,
    DIVERGED,
    LOW_QUALITY,
    Verdict,
    frame_misfits,
    is_only_noise,
    likely_cause,
    quality_map,
)
from multiled.transforms.optics._fit.shapes import MOST_WIDENING

# In the solver's pixels. Larger patches waste less on their overlap and hold larger cells, but each
# has only one pupil, and its frames must fit into memory several times.
_LEAST_SIDE, _MOST_VALUES = 128, 2**23
# The most for a side, and the overlap in the pupil's finest periods. A cell that a patch's edge
# cuts loses mass, so the overlap must hold it. An even source shows wider cells.
_USUAL, _OF_EVEN_SOURCE, _LEAST_OVERLAP = (288.0, 13), (640.0, 24), 32
# Light from beyond a patch reaches its edges, which are therefore less certain.
_SPOILT_EDGE = 0.25  # of the overlap
# The fit of the NA is uncertain by about this share.
_CERTAIN_NA_CHANGE = 0.015


class Patches:
    """The patches of a frame, row by row. They are as few as can be, and no larger than need be."""

    def __init__(self, frame: Sequence[int], method: Method) -> None:
        self.frame = tuple(frame)
        pixel = binning(cutoff := float(method.microscope.cutoff.max()))
        most, periods = _OF_EVEN_SOURCE if method.is_even else _USUAL
        fitting = math.sqrt(_MOST_VALUES / max(map(len, method.channels))) / pixel
        most = np.clip(fitting, _LEAST_SIDE, most) * pixel
        self._overlap = overlap = min(max(_LEAST_OVERLAP, periods / cutoff), most / 4)
        most = math.inf if method.is_linear else most
        counts = [max(1, math.ceil((side - overlap) / (most - overlap))) for side in frame]
        sides = (
            math.ceil((side - overlap) / count + overlap)
            for side, count in zip(frame, counts, strict=True)
        )
        # With an even number to spare, the patches lie alike from either end.
        self.size = tuple(
            min(whole, side + (whole - side) % 2) for side, whole in zip(sides, frame, strict=True)
        )
        self.corners = list(itertools.product(*map(_starts, frame, self.size, counts)))

    def window(self, number: int, zoom: int = 1) -> tuple[slice, slice]:
        (top, left), (height, width) = self.corners[number], self.size
        return slice(top * zoom, (top + height) * zoom), slice(left * zoom, (left + width) * zoom)

    def middle(self, number: int) -> Array:
        """Return it in pixels from the frame's."""
        return np.asarray(self.corners[number] + np.subtract(self.size, self.frame) / 2)

    def blend(self, pictures: Sequence[Array], zoom: int = 1) -> Array:
        """Return one picture of the field, from one of each patch."""
        if len(pictures) == 1:
            return pictures[0]
        unused, ramp = _SPOILT_EDGE * self._overlap, (1 - 2 * _SPOILT_EDGE) * self._overlap
        places = ((np.arange(side * zoom, dtype=np.float32) + 0.5) / zoom for side in self.size)
        weight = np.outer(
            *(((np.minimum(one, one[::-1]) - unused) / ramp).clip(1e-3, 1) for one in places)
        )
        total = np.zeros([side * zoom for side in self.frame], np.float32)
        whole = np.zeros((*pictures[0].shape[:-2], *total.shape), pictures[0].dtype)
        for number, picture in enumerate(pictures):
            window, part = (..., *self.window(number, zoom)), picture * weight
            if np.iscomplexobj(part):
                # No frame shows a patch's phase as a whole, so it is matched to its neighbours'.
                part *= np.exp(1j * np.angle((part.conj() * whole[window]).sum()))
            whole[window] += part
            total[window] += weight
        whole /= total
        return whole


def _starts(length: int, side: int, count: int) -> list[int]:
    spare, last = length - side, max(1, count - 1)
    return [
        spare * at // last if 2 * at <= last else spare - spare * (last - at) // last
        for at in range(count)
    ]


class SolvedField(NamedTuple):
    """`Reconstruction` says what the parts are."""

    field: Array
    phase: Array
    pupil: Array
    gains: Array
    background: Array
    misfits: Array
    quality_map: Array
    dark_gain: Array  # for each colour, and so is the next
    drift: Array  # rows and columns, from the first frame to the last
    error: float
    energy: float
    verdict: Verdict
    layout: LedLayout


def joined(
    planes: Sequence[Sequence[Solution]],
    patches: Patches,
    method: Method,
    solvers: Sequence[PatchSolver | LinearSolver],
) -> SolvedField:
    """Put a field together from each colour's solutions."""
    layout, problem, of_colors, boards = method.layout, None, [], []
    gains, background, misfits = (np.full(len(layout), one, np.float32) for one in (1, 0, np.nan))
    is_bright = method.patterns @ method.microscope.is_bright > 0
    for plane, (solutions, solver) in enumerate(zip(planes, solvers, strict=True)):
        field = patches.blend([one.field for one in solutions], method.upsample)
        if len(solutions) > 1:  # Where patches differ in phase, their sum would be too dark.
            amplitude = patches.blend([abs(one.field) for one in solutions], method.upsample)
            field *= amplitude / (abs(field) + 1e-30)
        field *= np.exp(-1j * np.angle(field.sum()))
        unexplained, shown = patches.blend([one.by_place for one in solutions])
        by_frame = np.sum([one.by_frame for one in solutions], 0)
        quality = quality_map(unexplained, shown, method.pictures(plane))
        # Noise alone gets a score by chance. But a faint specimen can be told by its good one.
        if quality is None or (
            quality.mean() < LOW_QUALITY
            and is_only_noise(by_frame[2], by_frame[3], is_bright[solver.channels])
        ):
            quality, problem = np.zeros(patches.frame, np.float32), BLANK
        for number, solution in enumerate(solutions):
            if solution.has_diverged:
                quality[patches.window(number)], problem = 0, DIVERGED
        gains[solver.channels] = np.mean([one.gains for one in solutions], axis=0)
        background[solver.channels] = np.mean([one.background for one in solutions], axis=0)
        misfits[solver.channels] = frame_misfits(*by_frame[:2])
        # Bare glass shows nothing of the microscope, so the patch with most detail speaks for it.
        best = max(solutions, key=lambda one: one.by_frame[1].sum())
        if quality.mean() >= LOW_QUALITY and not method.is_rough:
            boards.append(best.board)
        pupil = solver.pupil.at_frame(best.defocus, best.pupil, patches.frame)
        fitted = np.exp(best.dark_gain), 2 * best.drift[::2].sum(axis=0)
        of_colors.append((field, unwrapped(field), pupil, quality, *fitted))
    fields, phases, pupils, qualities, *instrument = map(np.stack, zip(*of_colors, strict=True))
    # A label is as good as its worst colour.
    quality, cause = qualities.min(axis=0), ""
    if quality.mean() < LOW_QUALITY:
        of_worst = layout.color == method.colors[qualities.mean(axis=(1, 2)).argmin()]
        own = np.where(of_worst, misfits, np.nan)
        cause = likely_cause(own, is_bright, quality, of_worst.sum() if layout.leds else math.inf)
    return SolvedField(
        fields,
        phases,
        pupils,
        gains,
        background,
        misfits,
        quality,
        instrument[0],
        instrument[1],
        math.fsum(one.error for solutions in planes for one in solutions),
        math.fsum(one.energy for solutions in planes for one in solutions),
        Verdict(float(quality.mean()), problem, cause),
        _as_fitted(layout, *np.median(boards, axis=0).tolist()[:3]) if boards else layout,
    )


def _as_fitted(layout: LedLayout, growth: float, radians: float, widening: float) -> LedLayout:
    if radians or growth:
        layout = layout.replace(
            rotation=round((layout.rotation or 0) + math.degrees(radians), 2) + 0.0,
            board_scale=round(((layout.leds or layout).board_scale or 1) * (1 + growth), 4),
        )
    na = round((layout.na or 0) * (1 + min(widening, MOST_WIDENING)), 4)
    return layout.replace(na=na) if abs(widening) > _CERTAIN_NA_CHANGE and na < 1 else layout
