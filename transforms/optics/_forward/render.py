"""The forward model: a thin specimen, a tilted plane wave per LED, a pupil, and a camera."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._program.constants import table_on, without_autocast
from multiled.transforms._program.transform import as_tensor
from multiled.transforms.optics._forward.microscope import (
    Microscope,
    Windows,
    aperture_box,
    at_camera,
    recentred,
    to_spectrum,
)

_BLOCK_PIXELS = 2**18


def render(
    field: Any, layout: LedLayout, *, pupil: Any = None, upsample: int | None = None
) -> Tensor:
    """Return the stack that a microscope records of a thin specimen. It is differentiable.

    A field of 1 gives 1 in the bright field. The specimen repeats beyond its edges, and each LED
    lights all of it from one direction.

    Parameters
    ----------
    field : (uH, uW), (colours, uH, uW) or (B, colours, uH, uW) complex array or tensor
        The specimen's transmission. A greater optical path is a positive phase, in radians. One
        plane serves all colours.
    layout : LedLayout
        The LEDs or patterns, with all the optics and an orientation.
    pupil : (H, W), (colours, H, W) or (B, colours, H, W) complex array or tensor, optional
        What the objective multiplies by within its aperture, at the frames' frequencies, with 0 in
        the middle as `numpy.fft.fftshift` puts it. `Reconstruction.pupil` is one.
    upsample : int, optional
        u, the field's pixels to one of the camera's. By default it is that of `pupil`, or else the
        one that `reconstruct` would choose.

    Returns
    -------
    (C, H, W) or (B, C, H, W) tensor
        Intensities, on the field's device.

    Examples
    --------
    >>> import torch
    >>> from multiled.transforms import LedLayout
    >>> from multiled.transforms.optics import render
    >>> optics = dict(na=0.1, pitch=8, height=60, wavelength=530, pixel_size=1.5)
    >>> layout = LedLayout.grid(1, 3, orientation="right-down", **optics)
    >>> render(torch.ones(8, 8), layout, upsample=2).mean((1, 2)).tolist()
    [0.0, 1.0, 0.0]
    """
    microscope = Microscope(layout, "render")
    given = as_tensor(field)
    fields = _by_color("field", given, len(microscope.colors))
    pupils = None
    if pupil is not None:
        pupils = _by_color("pupil", as_tensor(pupil), len(microscope.colors))
        pupils = pupils.to(fields.dtype).to(fields.device)  # in this order, as MPS has no float64
        upsample = upsample or max(1, fields.shape[-1] // pupils.shape[-1])
    upsample = microscope.upsample(upsample)
    size = [side // upsample for side in fields.shape[2:]]
    if [side * upsample for side in size] != list(fields.shape[2:]) or (
        pupils is not None and list(pupils.shape[2:]) != size
    ):
        raise InputError(
            f"The field's {fields.shape[2]} x {fields.shape[3]} pixels are not {upsample} times a "
            "frame's, and a pupil's if one is given. Pass upsample=, its pixels to a camera pixel."
        )

    spectra = to_spectrum(fields, upsample).flatten(2)
    stack = spectra.real.new_zeros(len(fields), len(layout), *size)
    for plane, color in enumerate(microscope.colors):
        lit = np.flatnonzero(microscope.is_lit & (microscope.leds.color == color))
        for leds in np.array_split(lit, 1 + len(lit) * stack[:, 0].numel() // _BLOCK_PIXELS):
            if not len(leds):
                continue
            cutoff = microscope.cutoff[leds[0]]
            shape = np.maximum(size, aperture_box(cutoff, size)).tolist()
            windows = Windows(microscope.shifts[leds], cutoff, size, upsample, shape, stack.device)
            passed = spectra[:, plane, windows.index] * windows.aperture
            if pupils is not None:
                passed = passed * recentred(pupils[:, plane, None], shape)
            wave = at_camera(passed, size)
            pictures = wave.real**2 + wave.imag**2
            if layout.patterns is None:
                stack[:, leds.tolist()] = pictures
            else:  # LEDs are mutually incoherent, so their intensities add
                weights = table_on(stack.device, layout.patterns[:, leds], stack.dtype)
                with without_autocast(stack.device):
                    stack = stack + torch.einsum("cl,blhw->bchw", weights, pictures)
    return stack if given.ndim == 4 else stack[0]


def _by_color(name: str, values: Tensor, colors: int) -> Tensor:
    """Return complex values as (B, colours, H, W)."""
    shape = (1,) * (4 - values.ndim) + tuple(values.shape)
    if not 2 <= values.ndim <= 4 or shape[1] not in (1, colors) or not math.prod(shape):
        raise InputError(
            f"{name} must be (H, W), (colours, H, W) or (B, colours, H, W), with 1 or {colors} "
            f"colours; got {tuple(values.shape)}"
        )
    dtype = torch.promote_types(values.dtype, torch.complex64)
    return values.to(dtype).reshape(shape).expand(-1, colors, -1, -1)
