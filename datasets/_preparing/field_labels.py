"""A complex field as an image label."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry.layout import LedLayout


def as_label(amplitude: Tensor, phase: Tensor) -> Array:
    """Return two (..., colours, H, W) as all the amplitudes, and then all the phases in radians."""
    return torch.cat([amplitude, phase], dim=-3).float().cpu().numpy()


def plane_names(layout: LedLayout, how_made: str) -> list[str]:
    wavelengths = np.take(layout.wavelength or (), np.unique(layout.color))
    return [
        f"{how_made} {part}, {nm:g} nm" for part in ("amplitude", "phase") for nm in wavelengths
    ]
