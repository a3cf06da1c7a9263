"""The optical model: a thin specimen, a tilted plane wave per LED, a circular pupil, a camera."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.layout import LedLayout

# Specimens are drawn this much finer than the camera's pixels, since oblique light brings
# detail through the pupil that the pixels could not hold. Odd, so that their centres coincide.
OVERSAMPLE = 3
_NEEDED_BY = "The simulator"
_BLOCK_PIXELS = 2**18


def intensities(specimen: Tensor, layout: LedLayout) -> Tensor:
    """Return the (C, H, W) pictures of a specimen; a blank slide gives 1 in the bright field.

    `specimen` is the complex transmission, (colours, 3 H, 3 W), and repeats beyond its edges.
    A channel that is no LED is dark.
    """
    if layout.wavelength is None or layout.pixel_size is None:
        raise ValueError(f"{_NEEDED_BY} needs a layout with wavelength and pixel_size")
    fine = specimen.shape[1:]
    size = [side // OVERSAMPLE for side in fine]
    # Frequencies are in cycles per micrometre, as (row, column) parts.
    wavelength = np.take(layout.wavelength, layout.color) / 1000
    cutoff = coordinates.aperture(layout, _NEEDED_BY) / wavelength
    # A tilted wave shifts the spectrum, so the pupil passes a disc around the LED's direction.
    direction = (
        coordinates.sines(layout, _NEEDED_BY) @ coordinates.board_to_image(layout, _NEEDED_BY).T
    )
    disc_center = direction / wavelength[:, None]
    bin_width = 1 / (np.array(size) * layout.pixel_size)

    spectrum = torch.fft.fft2(specimen.roll([-(OVERSAMPLE // 2)] * 2, (1, 2)), norm="forward")
    pictures = torch.zeros(len(layout), *size, dtype=spectrum.real.dtype, device="cpu")
    lit = np.flatnonzero(~np.isnan(direction[:, 0]))
    for leds in np.array_split(lit, -(-len(lit) * size[0] * size[1] // _BLOCK_PIXELS)):
        bins, squared_offsets = [], []
        for axis in range(2):
            center = disc_center[leds, axis, None] / bin_width[axis]
            near = np.rint(center).astype(np.int64) + np.arange(size[axis]) - size[axis] // 2
            offset = np.where(2 * abs(near) < fine[axis], (near - center) * bin_width[axis], np.inf)
            bins.append(torch.from_numpy(near % fine[axis]))
            squared_offsets.append(torch.from_numpy((offset / cutoff[leds, None]) ** 2))
        pupil = squared_offsets[0][:, :, None] + squared_offsets[1][:, None, :] <= 1
        color = torch.from_numpy(layout.color[leds])[:, None, None]
        passed = spectrum[color, bins[0][:, :, None], bins[1][:, None, :]] * pupil
        # Where the window lies in the spectrum only adds a phase ramp, which a camera can't see.
        field = torch.fft.ifft2(passed, norm="forward")
        pictures[torch.from_numpy(leds)] = field.real**2 + field.imag**2
    return pictures
