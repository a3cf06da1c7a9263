"""Reads a batch of patches of one size and colour, fits them, and makes their labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multiled.transforms._base.arrays import Array
from multiled.transforms._program.constants import table_on
from multiled.transforms.optics._fit.faults import Findings
from multiled.transforms.optics._fit.fit import Fit
from multiled.transforms.optics._fit.frames import TERMS, Frames, clipped_pixels, polynomials
from multiled.transforms.optics._fit.illumination import Illumination
from multiled.transforms.optics._fit.method import FAST_ITERATIONS, Method
from multiled.transforms.optics._fit.phase import levelled
from multiled.transforms.optics._fit.quality import Evidence, evidence_of, held_out_pixels
from multiled.transforms.optics._fit.shapes import Shapes
from multiled.transforms.optics._fit.stacks import Stacks, filled_in

# Frames hold no detail beyond twice the pupil's radius. Pixels that are much finer than that needs
# are made larger, until the radius has so many cycles in each.
_WORKING_CUTOFF, _LEAST_BINNING = 0.25, 1.2
# The dark field makes up for a bright field of which only a part is saturated.
_HIDING = 3
_MOST_STRAY_ERROR = 0.02  # of the bright field


class _Schedule(NamedTuple):
    """The most steps of each close fit."""

    inner: int  # of the inner frames
    before_score: int  # of all frames
    after_score: int  # and of all their pixels
    # The share of its contrast by which a slow phase that has settled still moves.
    tolerance: float = 0


_USUAL = _Schedule(48, 4, 12, 0.04)
# Where all frames are inner ones, the first steps only tell how large the errors are.
_WITHOUT_OUTER = _Schedule(4, 6, 48, 0.03)


class Patch(NamedTuple):
    stacks: Stacks
    sample: int
    findings: Findings
    window: tuple[slice, slice]
    middle: Array  # in pixels from the field's middle

    def read(self, channels: Array) -> Tensor:
        return self.stacks.values(self.sample, channels, self.window)

    def mended(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return frames on the working device with their stuck pixels filled in, and a mask."""
        stuck = self.stacks.stuck_within(self.findings, self.window)
        return filled_in(self.stacks.sent(frames), stuck), stuck


class Solution(NamedTuple):
    """What was found in a patch of h x w pixels. The frames are in the channels' order."""

    field: Array  # (uh, uw)
    by_place: Array  # as in `Evidence`, and so is the next
    by_frame: Array
    gains: Array
    background: Array
    defocus: float
    pupil: Array  # as in `Instrument`, and so are the next three
    board: Array
    dark_gain: Array
    drift: Array
    # The squared error of the frames' amplitudes, and the intensity that it compares with.
    error: float
    energy: float
    has_diverged: bool = False

    def as_glass(self, intensity: float, has_diverged: bool) -> Solution:
        """Return even glass, for a patch of which nothing else can be said."""
        empty = Solution._make([*map(np.zeros_like, self[:-1]), has_diverged])
        field = empty.field + np.float32(np.nan_to_num(intensity, posinf=0).clip(0) ** 0.5)
        return empty._replace(field=field, gains=empty.gains + 1)


def binning(cutoff: float) -> float:
    """Return how many of the camera's pixels make one of the solver's, along each axis."""
    factor = _WORKING_CUTOFF / cutoff
    return factor if factor >= _LEAST_BINNING else 1.0


class PatchSolver:
    """For one colour's patches of a `size`, in a `field` of that size or larger.

    `on_host` maps the processor's share of the work over a batch, as a GPU would wait for one core.
    """

    def __init__(
        self,
        method: Method,
        plane: int,
        size: Sequence[int],
        field: Sequence[int],
        device: torch.device,
        on_host: Callable[..., Iterable[Any]] = map,
    ) -> None:
        self._method, self._size, self._device, self._on_host = method, size, device, on_host
        self.channels, microscope = method.channels[plane], method.microscope
        patterns = method.patterns[self.channels]
        self._leds = np.flatnonzero(patterns.any(axis=0))
        self._cutoff = cutoff = float(microscope.cutoff[self._leds[0]])
        self._binning = min(binning(cutoff), max(1, min(size) / 16))
        self._working_size = [round(side / self._binning) for side in size]
        places = microscope.shifts[self._leds] / cutoff
        light = Illumination(patterns[:, self._leds], places @ [1, 1j])
        spread = abs(self._shifts(np.subtract(field, size) / 2) / cutoff - places).max()
        self._defocus, pupil = method.edge_defocus(plane), method.pupil(plane)
        self.shapes = Shapes(
            light,
            cutoff * self._binning,
            self._working_size,
            device,
            method.layout.na or 0,
            spread,
            self._defocus or 0,
            None if pupil is None else (pupil, cutoff),
        )
        self.pupil = self.shapes.pupil
        # A label's amplitude is in the units of these frames, which all patches see alike.
        nearest = np.where(light.led_weights > 0, np.hypot(*places.T), np.inf).min(axis=1)
        is_whole = tuple(field) == tuple(size)
        self._is_reference = is_whole | (nearest <= max(0.6, 1.01 * nearest.min()))

    def batch_size(self, free_bytes: int) -> int:
        most = max(1, free_bytes // self.shapes.bytes_per_patch)
        return min(most, self.shapes.side_by_side) if self._device.type == "cpu" else most

    def _shifts(self, middles: Array) -> Array:
        shifts = self._method.microscope.shifts_at(middles * self._method.has_own_angles)
        return np.asarray(shifts[..., self._leds, :])

    def _frames(self, patches: Sequence[Patch], shifts: Array, dark_gain: Tensor | float) -> Frames:
        order = self.shapes.light.order
        # Other threads would not be on the caller's stream.
        each = self._on_host if patches[0].stacks.home.type == "cpu" else map
        read = each(lambda one: one.read(self.channels), patches)
        raw, stuck = map(torch.stack, zip(*map(Patch.mended, patches, read), strict=True))
        raw = raw[:, order.tolist()]
        clipped = clipped_pixels(raw)
        if self._binning > 1:
            down, across = (
                table_on(self._device, _resampling(old, new, self._binning))
                for old, new in zip(self._size, self._working_size, strict=True)
            )
            raw, clipped = down @ raw @ across.T, (down @ clipped @ across.T).round_()
            stuck = down @ stuck.float() @ across.T > 0.5
        unusable = [np.isin(self.channels[order], one.findings.unusable_leds) for one in patches]
        radii = np.hypot(shifts[..., 0], shifts[..., 1]) / self._cutoff
        divisors = np.array([one.stacks.divisors[self.channels[order]] for one in patches])
        light = self.shapes.light
        return Frames(raw, light, radii, clipped, stuck, np.array(unusable), divisors, dark_gain)

    def _inner_fit(
        self, patches: Sequence[Patch], is_used: Tensor, dark_gain: Tensor | float = 1
    ) -> Fit:
        light, shifts = self.shapes.light, self._shifts(np.array([one.middle for one in patches]))
        there, steps = (
            table_on(self._device, shifts * self._binning, torch.float32),
            self._schedule(),
        )
        fit = Fit(self.shapes, self._frames(patches, shifts, dark_gain), there, self._defocus)
        fit.model.fit_only(is_used)
        if light.lit_frames < len(self.channels):
            fit.project(light.inner)
        fit.begin(light.inner)
        fit.refine(steps.inner, steps.tolerance)
        return fit

    def solve(self, patches: Sequence[Patch]) -> list[Solution]:
        """Bad pictures give a low score or `has_diverged`, and no exception."""
        held_out = held_out_pixels(len(self.channels), self._working_size, self.shapes.cutoff)
        is_held_out, light = table_on(self._device, held_out), self.shapes.light
        fit = self._inner_fit(patches, ~is_held_out)
        # The dark field's stray light was taken off the bright field too, which has only a part
        # of it if its exposure was shorter. That would make each phase too large.
        dark_gain = fit.instrument.dark_gain.exp()
        is_wrong = fit.frames.stray_light * (1 - 1 / dark_gain.clamp_min(1)) > _MOST_STRAY_ERROR
        if is_wrong.any():
            fit = self._inner_fit(patches, ~is_held_out, torch.where(is_wrong, dark_gain, 1))
        frames, steps = fit.frames, self._schedule()
        if light.inner != light.all:
            fit.project(range(light.inner.stop, light.all.stop))
        if steps.after_score:
            fit.tell_creep_from_focus()
            fit.begin(light.all)
            fit.refine(steps.before_score)
        else:
            fit.project(light.all, 0.7)
        errors = fit.errors(light.all)
        counts = frames.may_exceed & frames.may_lack & is_held_out
        evidence = evidence_of(frames.amplitudes, errors, counts, frames.weights, frames.is_bright)
        # What saturation hides is not explained either.
        hidden = frames.saturated[..., None] ** _HIDING
        evidence.by_place[:, 0].addcmul_(evidence.by_place[:, 1], hidden)
        if steps.after_score:
            fit.take_all_pixels()
            fit.refine(steps.after_score, 1.25 * steps.tolerance)
        else:
            fit.model.fit_only(None)
            fit.project(light.all, 0.5)
        return self._solutions(fit, errors, evidence)

    def _schedule(self) -> _Schedule:
        given, light = self._method.iterations, self.shapes.light
        if self._method.is_rough:
            return _Schedule(2 * (given or FAST_ITERATIONS), 0, 0)
        usual = _WITHOUT_OUTER if light.inner == light.all else _USUAL
        if given is None:
            return usual
        before = (given - 2) // 3
        return _Schedule(2 * given if usual is _USUAL else usual.inner, before, given - 2 - before)

    def _solutions(self, fit: Fit, errors: Tensor, evidence: Evidence) -> list[Solution]:
        frames, instrument, zoom = fit.frames, fit.instrument, self._method.upsample
        gains, light = fit.model.gains(instrument)[0], self._light_on_glass(fit)
        down, across = (
            table_on(self._device, polynomials(side * zoom, self.shapes.shading))
            for side in self._size
        )
        amplitudes = (down @ (light * frames.level[..., None]) @ across.T).clamp_min_(0).sqrt_()
        down, across = (
            table_on(self._device, self._to_label(axis, bins))
            for axis, bins in enumerate(fit.spectrum.shape[1:])
        )
        units, back = frames.unit * frames.is_usable, np.argsort(self.shapes.light.order).tolist()
        parts = (
            down @ fit.spectrum @ across.T * amplitudes,
            functional.interpolate(evidence.by_place, list(self._size)),
            evidence.by_frame[:, :, back],
            (gains / light[:, None, 0, 0] * frames.is_usable)[:, back],
            (instrument.background[:, :, 0, 0] * frames.unit + frames.offset)[:, back],
            fit.model.defocus,
            instrument.pupil,
            instrument.board,
            instrument.dark_gain[:, 0],
            instrument.drift * self._binning,
            (errors.square_().mean((2, 3)) * units).sum(1),
            (frames.means.clamp_min(0) * units).sum(1),
            frames.is_blank,
            (frames.means * frames.level).amax(1),
        )
        rows = zip(*(one.cpu().numpy() for one in parts), strict=True)
        return list(self._on_host(self._finished, rows))

    def _finished(self, parts: Sequence[Any]) -> Solution:
        *found, is_blank, intensity = parts
        solution, period = Solution(*found), self._method.upsample / self._cutoff
        if is_blank or not all(np.isfinite(one).all() for one in found):
            return solution.as_glass(intensity, not is_blank)
        return solution._replace(field=levelled(solution.field, period, self.shapes.light.is_even))

    def _light_on_glass(self, fit: Fit) -> Tensor:
        """Return the polynomial that the bright frames' gains share, which is the specimen's."""
        frames, shading = fit.frames, fit.instrument.shading
        lit = np.s_[:, : shading.shape[1]]
        weights = (frames.weights * frames.is_bright)[lit]
        of_reference = weights * table_on(self._device, self._is_reference)[lit[1]]
        of_reference = torch.where(of_reference.sum(1, True) > 0, of_reference, weights)
        lights = fit.instrument.gains[lit][..., None, None] * shading
        light, rough = (
            (lights * one[..., None, None]).sum(1) / one.sum(1)[:, None, None]
            for one in (weights, of_reference)
        )
        light[:, : TERMS - 1, : TERMS - 1] = rough[:, : TERMS - 1, : TERMS - 1]
        return light

    def _to_label(self, axis: int, bins: int) -> Array:
        """Return the (label's pixels, bins) waves that turn a centred spectrum into a field."""
        zoom, pixels = (
            self._method.upsample * self._binning,
            self._size[axis] * self._method.upsample,
        )
        # The spectrum's origin is the first sample of the first pixel, not that pixel's middle.
        places = (np.arange(pixels) + 0.5) / zoom - 0.5 / self.shapes.points
        frequencies = (np.arange(bins) - bins // 2) / self.shapes.padded[axis]
        cycles = np.outer(places, frequencies)
        angles = (math.tau * (cycles - np.rint(cycles))).astype(np.float32)
        # Without the highest frequency of an even count, which has no mirror image.
        fits = (abs(frequencies) < zoom / 2) & (np.arange(bins) > 0)
        return np.asarray((np.cos(angles) + 1j * np.sin(angles)) * fits, np.complex64)


def _resampling(old: int, new: int, factor: float) -> Array:
    """Return the (new, old) matrix that makes pixels larger, and keeps all that they can hold."""
    orders = np.arange(math.ceil(old / factor))
    before, after = (
        np.cos(np.pi / old * np.outer(places, orders))
        for places in (np.arange(old) + 0.5, (np.arange(new) + 0.5) * factor)
    )
    return np.asarray(after * np.where(orders, 2, 1) @ before.T / old, np.float32)
