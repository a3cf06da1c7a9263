"""Differential phase contrast: the regularised inverse of the weak specimen's model."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.derived_layouts import nominal
from multiled.transforms._geometry.half_circles import half_circles
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._program.constants import table_on
from multiled.transforms.optics._microscope import Microscope, recentred, to_field
from multiled.transforms.optics._ptychography import Solution
from multiled.transforms.optics._weak_object import contrast_spectra, passed_light

# Tikhonov's weights for the absorption and the phase. A transfer function reaches 2.
REGULARIZATION = (0.1, 0.005)


def bright_field(microscope: Microscope) -> Array:
    return np.asarray(np.hypot(*microscope.shifts.T) <= microscope.cutoff)


def summing_weights(layout: LedLayout, microscope: Microscope, color: int) -> Array:
    """Return (K, C) weights that make a colour's pictures of its channels."""
    bright, of_color = bright_field(microscope), layout.color == color
    if layout.patterns is not None:
        weights = np.eye(len(layout))[of_color & layout.patterns[:, bright].any(axis=1)]
    else:
        halves = half_circles(coordinates.places(nominal(layout), "DPC"))
        weights = np.array(list(halves.values())) * (bright & of_color)
        weights = weights[weights.any(axis=1)]
    if not len(weights):
        raise InputError(f"DPC needs bright-field LEDs, and the optics give none for {layout!r}")
    return np.asarray(weights)


def solve(
    pictures: Tensor,
    led_weights: Array,
    microscope: Microscope,
    upsample: int,
    regularization: Any,
) -> Solution:
    """Solve (B, K, H, W) pictures, each under a row of the (K, L) weights of LEDs of one colour."""
    size, device = pictures.shape[2:], pictures.device
    leds = np.flatnonzero(bright_field(microscope) & led_weights.any(axis=0))
    totals = led_weights[:, leds].sum(axis=1)
    shares = led_weights[:, leds] / totals[:, None]
    cutoff = microscope.cutoff[leds[0]]
    direct, mirrored = passed_light(microscope.shifts[leds], shares, cutoff, size, device)
    # A picture's contrast is absorbing * log(amplitude) + 1j * delaying * phase.
    absorbing, delaying = direct + mirrored, direct - mirrored
    if delaying.abs().max() < 1e-4:
        raise InputError("DPC needs light from one side, and each of these patterns is symmetric")

    spectra = contrast_spectra(pictures)
    cross = (absorbing * delaying).sum(0)
    first = absorbing.square().sum(0) + regularization[0]
    second = delaying.square().sum(0) + regularization[1]
    absorbed, delayed = (absorbing * spectra).sum(1), (delaying * spectra).sum(1)
    log_amplitude = (second * absorbed - cross * delayed) / (first * second - cross**2)
    imaginary_phase = (first * delayed - cross * absorbed) / (first * second - cross**2)

    means = pictures.mean((2, 3)).clamp_min(0)
    fitted = absorbing * log_amplitude[:, None] + delaying * imaginary_phase[:, None]
    predicted = (1 + torch.fft.ifft2(fitted, norm="forward").real) * means[:, :, None, None]
    measured = pictures.clamp_min(0)
    error = (predicted.clamp_min(0).sqrt() - measured.sqrt()).square().sum((2, 3))

    levels = means / table_on(device, totals, means.dtype)
    exponent = to_field(_padded(log_amplitude + imaginary_phase, upsample), upsample)
    field = exponent.exp() * levels.mean(1).sqrt()[:, None, None]
    ones = means.new_ones(len(pictures), 1)
    pupil = torch.ones(len(pictures), 1, 1, dtype=field.dtype, device=device)
    return Solution(field, pupil, ones, 0 * ones, error, measured.sum((2, 3)))


def _padded(spectra: Tensor, upsample: int) -> Tensor:
    """Return spectra in a wider band, without the Nyquist frequency, which has no sign."""
    size = spectra.shape[1:]
    fine = [side * upsample for side in size]
    down, across = (
        2 * (torch.arange(width, device=spectra.device) - width // 2).abs() < side
        for width, side in zip(fine, size, strict=True)
    )
    centred = recentred(torch.fft.fftshift(spectra, (1, 2)), fine) * (down[:, None] & across)
    padded: Tensor = torch.fft.ifftshift(centred, (1, 2))
    return padded
