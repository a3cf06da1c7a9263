"""Cuts a large field into overlapping patches, and joins their solutions without seams."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array

# In camera pixels. A field up to the largest whole one is a patch by itself.
_SIDE, _LARGEST_WHOLE, _LEAST_OVERLAP = 128, 160, 32
# A patch is solved as if it repeated, which spoils its edges.
_SPOILT_EDGE = 8


class Patches:
    """The patches of a frame, row by row."""

    def __init__(self, frame: Sequence[int], whole: bool = False) -> None:
        self.frame = tuple(frame)
        self.size = tuple(side if whole or side <= _LARGEST_WHOLE else _SIDE for side in frame)
        self.corners = list(itertools.product(*map(_starts, frame, self.size)))

    def window(self, number: int, zoom: int = 1) -> tuple[slice, slice]:
        (top, left), (height, width) = self.corners[number], self.size
        return slice(top * zoom, (top + height) * zoom), slice(left * zoom, (left + width) * zoom)

    def middles(self) -> Array:
        """Return each patch's middle, in pixels from the frame's."""
        return np.asarray(np.add(self.corners, np.subtract(self.size, self.frame) / 2))


def _starts(length: int, side: int) -> list[int]:
    """Return evenly spread starts, which are the same from the other end where that can be."""
    spare = length - side
    steps = math.ceil(spare / (_SIDE - _LEAST_OVERLAP))
    steps += steps % 2 == 0 and spare % 2 == 1  # no patch can lie in the very middle
    starts = [spare * number // max(1, steps) for number in range(steps + 1)]
    return [one if 2 * at <= steps else spare - starts[steps - at] for at, one in enumerate(starts)]


def taper(
    size: Sequence[int], unused: float, ramp: float, device: torch.device | None = None
) -> Tensor:
    """Return weights that rise from nearly 0, `unused` pixels within the edge, to 1."""
    from_edges = (
        side / 2 - (torch.arange(side, device=device) + 0.5 - side / 2).abs() for side in size
    )
    down, across = (((distance - unused) / ramp).clamp(1e-3, 1) for distance in from_edges)
    return torch.outer(down, across)


class Mosaic:
    """Blends patches into `field`, which starts as zeros. They must come row by row."""

    def __init__(self, field: Tensor, patches: Patches, upsample: int) -> None:
        self._field, self._patches, self._upsample = field, patches, upsample
        self._weight = taper(
            [side * upsample for side in patches.size],
            _SPOILT_EDGE * upsample,
            (_LEAST_OVERLAP - 2 * _SPOILT_EDGE) * upsample,
            field.device,
        )
        self._total = torch.zeros_like(field.real)

    def add(self, number: int, patch: Tensor) -> None:
        window, patch = self._patches.window(number, self._upsample), patch.to(self._field.device)
        # No picture shows a patch's phase as a whole, so it is matched to its neighbours'.
        offset = (self._field[window] * patch.conj() * self._weight).sum().angle()
        self._field[window] += patch * (torch.exp(1j * offset) * self._weight)
        self._total[window] += self._weight

    def finish(self) -> None:
        """Divide by the weights, and give the field's mean a phase of 0."""
        self._field /= self._total
        self._field *= torch.exp(-1j * self._field.sum().angle())
