"""DPC as it is usually done: the linear inverse of a whole field, and nothing after it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.derived_layouts import nominal
from multiled.transforms._geometry.half_circles import half_circles
from multiled.transforms._program.constants import table_on
from multiled.transforms.optics._fit.linear import Transfer, resized
from multiled.transforms.optics._fit.method import REGULARIZATION, Method
from multiled.transforms.optics._fit.patch_solver import Patch, Solution
from multiled.transforms.optics._fit.quality import evidence_of
from multiled.transforms.optics._forward.microscope import to_field
from multiled.transforms.optics._forward.pupil import Pupil

# No real specimen changes the amplitude by a factor of over e to this power.
_MOST_LOG_AMPLITUDE = 10
# Slower changes than those that are shown so well are no detail, and are for the user to smooth.
_DETAIL_TRANSFER = 0.1


class LinearSolver:
    """It stands in for a `PatchSolver`, whose patch is then the whole field."""

    def __init__(
        self, method: Method, plane: int, size: Sequence[int], device: torch.device
    ) -> None:
        self._method, self._size, self._device = method, size, device
        self.channels, microscope = method.channels[plane], method.microscope
        # (pictures, channels). Single LEDs are added up into half circles.
        self._sums = np.eye(len(self.channels))
        if method.layout.patterns is None:
            halves = half_circles(coordinates.places(nominal(method.layout), "DPC")[self.channels])
            self._sums = np.array([weights for weights in halves.values() if weights.any()])
        lights = self._sums @ method.patterns[self.channels] * microscope.is_bright
        leds, self._totals = np.flatnonzero(lights.any(axis=0)), lights.sum(axis=1)
        self._weights = lights[:, leds] / self._totals[:, None]
        self._cutoff = float(microscope.cutoff[leds[0]])
        self._places, self._radius = (
            microscope.shifts[leds] / self._cutoff,
            self._cutoff * np.array(size),
        )
        box = (2 * np.ceil(self._radius + 1).astype(int) + 1).tolist()
        self.pupil = Pupil(self._cutoff, self._radius, box, method.pupil(plane), 0)
        self._defocus = method.edge_defocus(plane) or 0.0

    def batch_size(self, free_bytes: int) -> int:
        return 1

    def solve(self, patches: Sequence[Patch]) -> list[Solution]:
        (patch,), zoom = patches, self._method.upsample
        regularization = self._method.regularization or REGULARIZATION
        pictures = torch.zeros(1, len(self._sums), *self._size, device=self._device)
        for place, shares in enumerate(self._sums.T):
            frame = patch.mended(patch.read(self.channels[place : place + 1]))[0]
            pictures.addcmul_(frame, self._tensor(shares[:, None, None]))
        means = pictures.mean((2, 3), True)
        contrasts = pictures / means.clamp_min(torch.finfo(means.dtype).tiny) - 1
        pupils = self.pupil.on(self._tensor([self._defocus]))[0]
        places, weights = self._tensor(self._places[None]), self._tensor(self._weights[None])
        transfer = Transfer(places, weights, pupils, self._radius, self._size)
        absorbed, delayed = transfer.inverse(contrasts, regularization)
        exponent = resized(absorbed + 1j * delayed, [side * zoom for side in self._size])
        exponent = to_field(torch.fft.ifftshift(exponent[0]), zoom)

        # Half a contrast is an amplitude.
        passed, errors = (one / 2 for one in transfer.left_out(contrasts, regularization))
        every = torch.ones_like(means[..., 0, 0])
        by_place = evidence_of(passed, errors, errors.isfinite(), every, every > 0).by_place
        if tuple(regularization) != REGULARIZATION:
            # That judges the pictures, but the label may have become noise or lost its contrast.
            own, usual = (
                torch.stack(one)
                for one in ((absorbed, delayed), transfer.inverse(contrasts, REGULARIZATION))
            )
            is_detail = transfer.phase.abs().amax(1) > _DETAIL_TRANSFER
            is_detail |= transfer.absorption.abs().amax(1) < 1
            powers = [(one * is_detail).abs().square().sum() for one in (own - usual, own, usual)]
            by_place[:, 0] += by_place[:, 1] * powers[0] / (powers[1] + powers[2] + 1e-30)
        misses = (transfer.contrasts(absorbed, delayed) - contrasts).square_().mean((2, 3), True)
        level = float((means.flatten() / self._tensor(self._totals)).mean())
        ones = np.ones(len(self.channels), np.float32)
        solution = Solution(
            exponent.exp().cpu().numpy() * np.float32(max(level, 0) ** 0.5),
            by_place[0].cpu().numpy() * (1 if len(self._sums) > 2 else math.nan),
            np.zeros((4, len(ones)), np.float32),
            ones,
            0 * ones,
            self._defocus,
            np.zeros(0),
            np.zeros(5),
            np.zeros(()),
            np.zeros((1, 2)),
            float((misses * means).sum() / 4),
            float(means.sum()),
        )
        is_blank = not (pictures > 0).flatten(2).any(2).all()
        if is_blank or not exponent.real.abs().max() < _MOST_LOG_AMPLITUDE:
            return [solution.as_glass(level, not is_blank)]
        return [solution]

    def _tensor(self, values: object) -> Tensor:
        return table_on(self._device, np.asarray(values, np.float32))
