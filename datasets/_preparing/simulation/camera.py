"""What the simulated microscope's camera records."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._ops.noise import DetectorNoise
from multiled.transforms.optics import render
from multiled.transforms.optics._microscope import Microscope

# A blank slide's bright field, on a sensor that saturates at 1.
_EXPOSURE = 0.5
_NOISE = DetectorNoise(photons=20_000, read=1.5e-4)


def recorded(field: Tensor, layout: LedLayout, upsample: int, seed: int) -> Tensor:
    """Return a specimen's noisy stack, from 0 to 1. All patterns have the brightest's exposure."""
    exposure = _EXPOSURE
    if layout.patterns is not None:
        blank = layout.patterns @ Microscope(layout, "simulate").is_bright
        exposure /= float(np.max(blank)) or 1.0
    return _NOISE(render(field, layout, upsample=upsample) * exposure, seed=seed)[0].clamp_(0, 1)
