"""Fourier ptychography of a batch of patches in one colour.

It projects each LED's wave onto its measured amplitude (Zheng 2013), and corrects both the
spectrum and the pupil (Ou 2014). LEDs at one distance from the axis are taken together, which
makes few large operations, and a result that does not depend on how the board is mirrored.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms.optics._microscope import (
    Windows,
    aperture_box,
    at_camera,
    at_pupil,
    to_field,
    translated,
)
from multiled.transforms.optics._weak_object import best_focus

ITERATIONS = 8
# Bright-field LEDs overlap more, and those taken together share one step.
_LEAST_BRIGHT_GROUP, _LEAST_DARK_GROUP = 4, 12
_FIRST_GROUPS = 6
# The last pass takes this share of a full step, so that noise averages out.
_LAST_STEP = 0.35
# Dark-field gains can trade against the spectrum's strength, so each update draws them towards 1.
_DARK_GAIN_KEPT = 0.9
_GAIN_LIMIT = 4
# Within this share of the NA from the pupil's edge, brightness says on which side an LED is.
_EDGE, _LIT = 0.15, 0.35


class Solution(NamedTuple):
    field: Tensor  # (B, uH, uW)
    pupil: Tensor  # (B, h, w): centred frequencies, as far as the aperture reaches
    gains: Tensor  # (B, L)
    background: Tensor  # (B, L)
    # (B, frames): the squared error of the amplitudes, and the intensity that it compares with.
    error: Tensor
    energy: Tensor


@dataclasses.dataclass
class _Group:
    """LEDs that are taken together. Tensors are (B, LEDs, ...)."""

    leds: list[int]
    index: Tensor  # into the flattened spectra; outside the aperture, to a spare bin of zero
    share: Tensor  # of each window in the correction of a bin
    amplitude: Tensor
    gain: Tensor
    background: Tensor
    gain_kept: Tensor
    error: Tensor
    was_seen: bool = False


def solve(frames: Tensor, shifts: Array, cutoff: float, upsample: int, iterations: int) -> Solution:
    """Solve (B, L, H, W) frames, whose LEDs put the pupil at (B, L, 2) `shifts`."""
    frames = frames.clamp_min(0)
    means = frames.mean((2, 3))
    shifts, is_bright = _agreeing_with_brightness(
        shifts, means.cpu().numpy(), cutoff, frames.shape[2:]
    )
    bright = torch.as_tensor(is_bright, device=frames.device)
    level = ((means * bright).sum(1) / bright.sum(1)).clamp_min(1e-30)
    frames = frames / level[:, None, None, None]

    solver = _Solver(frames, shifts, is_bright, cutoff, upsample)
    for iteration in range(iterations):
        step = _LAST_STEP ** (max(0, 2 * iteration / max(1, iterations - 1) - 1))
        # The outer LEDs join over the first half, as the pupil and the low frequencies settle.
        share = min(1, 2 * (iteration + 1) / (iterations + 2)) if iteration < iterations - 1 else 1
        groups = solver.groups[: max(_FIRST_GROUPS, math.ceil(share**2 * len(solver.groups)))]
        solver.run_pass(groups, step, is_first=iteration == 0, is_last=iteration == iterations - 1)
    field, pupil = solver.field_and_pupil()

    order = np.argsort([led for group in solver.groups for led in group.leds]).tolist()
    gains, background, error = (
        torch.cat([getattr(group, name) for group in solver.groups], dim=1)[:, order, 0, 0]
        for name in ("gain", "background", "error")
    )
    usual_gain = (gains * bright).sum(1) / bright.sum(1)
    return Solution(
        field * (level * usual_gain).sqrt()[:, None, None],
        pupil,
        gains / usual_gain[:, None],
        background * level[:, None],
        error * level[:, None],
        frames.sum((2, 3)) * level[:, None],
    )


def _agreeing_with_brightness(
    shifts: Array, means: Array, cutoff: float, size: torch.Size
) -> tuple[Array, Array]:
    """Move LEDs at the pupil's edge to the side that their brightness shows, and say which it is.

    A slight error there would predict a black frame for a bright one, and ruin the spectrum.
    """
    radius = np.linalg.norm(shifts, axis=2) / cutoff
    if not (radius < 1 + _EDGE).any(axis=1).all():
        raise InputError("Fourier ptychography needs a bright-field LED, and the optics give none")
    level = np.where(radius < 1 + _EDGE, means, 0).max(axis=1, keepdims=True)
    is_bright = np.where(abs(radius - 1) < _EDGE, means >= _LIT * level, radius < 1)
    slack = 0.01 / (cutoff * min(size))
    wanted = np.where(is_bright, radius.clip(max=1 - slack), radius.clip(min=1 + slack))
    return shifts * np.divide(wanted, radius, where=radius > 0, out=wanted)[..., None], is_bright


def _rings(radius: Array, cutoff: float) -> list[list[int]]:
    """Group LEDs from the axis outwards, never parting two at the same distance."""
    groups: list[list[int]] = [[]]
    for led in np.argsort(radius, kind="stable").tolist():
        least = _LEAST_BRIGHT_GROUP if radius[led] < cutoff else _LEAST_DARK_GROUP
        if len(groups[-1]) >= least and radius[led] - radius[groups[-1][-1]] > 1e-6 * cutoff:
            groups.append([])
        groups[-1].append(led)
    return groups


class _Solver:
    """The estimates for frames whose bright field is about 1."""

    def __init__(
        self, frames: Tensor, shifts: Array, is_bright: Array, cutoff: float, upsample: int
    ) -> None:
        count, device = len(frames), frames.device
        self._size, self._upsample, self._cutoff = frames.shape[2:], upsample, cutoff
        self._box = aperture_box(cutoff, self._size)
        self._bins = math.prod(self._size) * upsample**2
        self._spectra = torch.zeros(count * self._bins + 1, dtype=torch.complex64, device=device)
        self._spectra[: -1 : self._bins] = 1
        self.groups = [
            self._group(leds, frames[:, leds], shifts[:, leds], is_bright[:, leds])
            for leds in _rings(np.linalg.norm(shifts.mean(axis=0), axis=1), cutoff)
        ]
        defocus = [
            best_focus(patch[np.flatnonzero(bright).tolist()], its_shifts[bright], cutoff)
            for patch, its_shifts, bright in zip(frames, shifts, is_bright, strict=True)
        ]
        down, across = self._frequencies()
        self._radius = torch.hypot(down, across) / cutoff
        phase = torch.tensor(defocus, device=device)[:, None, None, None] * self._radius**2
        self._pupil = torch.exp(1j * phase)
        self._pupil_weight = torch.zeros_like(phase)

    def _frequencies(self) -> tuple[Tensor, Tensor]:
        down, across = (
            (torch.arange(width, device=self._spectra.device) - width // 2) / side
            for width, side in zip(self._box, self._size, strict=True)
        )
        return down[:, None], across

    def _group(self, leds: list[int], frames: Tensor, shifts: Array, is_bright: Array) -> _Group:
        device, spare = frames.device, len(self._spectra) - 1
        windows = Windows(shifts, self._cutoff, self._size, self._upsample, self._box, device)
        starts = torch.arange(len(frames), device=device)[:, None, None, None] * self._bins
        index = (windows.index + starts).masked_fill_(~windows.aperture, spare)
        overlaps = torch.bincount(index.flatten(), minlength=spare + 1)[index]
        bright = torch.as_tensor(is_bright, device=device)[:, :, None, None]
        means = frames.mean((2, 3), keepdim=True)
        # The darkest pixels of a dark-field frame have little but stray light and the offset.
        floor = frames.amin(3).mean(2)[:, :, None, None] / 2 + means / 100
        return _Group(
            leds,
            index,
            (windows.aperture / overlaps).to(torch.complex64),
            frames.sqrt(),
            torch.where(bright, means.clamp(1 / _GAIN_LIMIT, _GAIN_LIMIT), 1),
            torch.where(bright, 0, floor),
            torch.where(bright, 1, _DARK_GAIN_KEPT),
            torch.zeros_like(means),
        )

    def run_pass(self, groups: list[_Group], step: float, is_first: bool, is_last: bool) -> None:
        pupil_weight = torch.zeros_like(self._pupil_weight)
        for group in groups:
            window = self._spectra.index_select(0, group.index.flatten()).view(group.index.shape)
            wave = at_camera(window * self._pupil, self._size)
            intensity = torch.addcmul(wave.real * wave.real, wave.imag, wave.imag)
            predicted = torch.addcmul(group.background + 1e-12, intensity, group.gain).sqrt_()
            if is_last:
                group.error = (predicted - group.amplitude).square_().sum((2, 3), True)
            ratio = torch.div(group.amplitude, predicted, out=predicted)
            if group.was_seen and not is_last:
                _fit_brightness(group, intensity, ratio)
            group.was_seen = True
            change = at_pupil(wave.mul_(ratio.sub_(1).mul_(step)), self._box)

            correction = (change * self._pupil.conj()).mul_(group.share)
            self._spectra.index_add_(0, group.index.flatten(), correction.flatten())
            weight = torch.addcmul(window.real * window.real, window.imag, window.imag).sum(1, True)
            pupil_weight += weight
            if not is_first:
                # Faint LEDs have a say only where no others have much.
                weight += 1e-3 * self._pupil_weight + 1e-20
                self._pupil = (self._pupil + (window.conj() * change).sum(1, True) / weight).sgn()
        self._pupil_weight = pupil_weight

    def field_and_pupil(self) -> tuple[Tensor, Tensor]:
        """Return both without what the pictures leave open: a phase, and the pupil's tilt.

        A tilt would be made up for by moving the field, which must lie over the frames.
        """
        pupil = self._pupil[:, 0]
        inside = pupil * (self._radius < 0.95)
        slopes = torch.stack(
            [
                (inside[:, 1:] * inside[:, :-1].conj()).sum((1, 2)).angle() * self._size[0],
                (inside[:, :, 1:] * inside[:, :, :-1].conj()).sum((1, 2)).angle() * self._size[1],
            ],
            dim=1,
        )
        down, across = self._frequencies()
        tilt = slopes[:, :1, None] * down + slopes[:, 1:, None] * across
        pupil = pupil * torch.exp(-1j * tilt)
        pupil = pupil * pupil[:, self._box[0] // 2, self._box[1] // 2, None, None].conj()

        fine = [side * self._upsample for side in self._size]
        spectra = self._spectra[:-1].view(-1, *fine)
        spectra = spectra * torch.exp(-1j * spectra[:, :1, :1].angle())
        moved = translated(spectra, -slopes * self._upsample / (2 * math.pi))
        return to_field(moved, self._upsample), pupil


def _fit_brightness(group: _Group, intensity: Tensor, ratio: Tensor) -> None:
    """Move each LED's gain and background towards what its frame asks for."""
    asked = (ratio * intensity).sum((2, 3), True) / (intensity.sum((2, 3), True) + 1e-30)
    group.gain = (group.gain * asked).pow(group.gain_kept).clamp(1 / _GAIN_LIMIT, _GAIN_LIMIT)
    group.background = group.background * ratio.mean((2, 3), True).square()
