"""Crops of the stack and its image label together."""

from __future__ import annotations

import dataclasses
from typing import ClassVar

import numpy as np

from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.plan import Plan
from multiled.transforms._program.spec import BatchSpec
from multiled.transforms._program.steps import Rearrange
from multiled.transforms._program.transform import BoundSteps, Transform


class _Crop(Transform):
    _random: ClassVar[bool]

    def __init__(self, size: int | tuple[int, int]) -> None:
        sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
        if len(sides) != 2:
            raise InputError(f"size must be a number or (height, width), got {size!r}")
        self.size = (whole_number("size", sides[0], 1), whole_number("size", sides[1], 1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size})"

    def _bind(self, spec: BatchSpec) -> BoundSteps:
        if self.size[0] > spec.size[0] or self.size[1] > spec.size[1]:
            raise InputError(
                f"{self!r} does not fit in frames of {spec.size[0]} x {spec.size[1]}. "
                "Choose a smaller size."
            )
        stream = spec.random_stream if self._random else None
        step = _CropStep(self.size, stream, moves_label=spec.label_is_picture)
        spec = spec.resized(self.size, self)
        return [step], spec.after_random() if self._random else spec


class RandomCrop(_Crop):
    """Cut a window from a random place in each sample, and in an image label alike.

    Parameters
    ----------
    size : int or (int, int)
        Its side, or its height and width, in pixels.

    Examples
    --------
    >>> import torch
    >>> from multiled.transforms import RandomCrop
    >>> x, y = RandomCrop(4)(torch.ones(9, 8, 8), torch.ones(16, 16))
    >>> tuple(x.shape), tuple(y.shape)
    ((9, 4, 4), (8, 8))
    """

    _random = True


class CenterCrop(_Crop):
    """Cut the central window. An odd pixel is dropped at the bottom and the right.

    Parameters
    ----------
    size : int or (int, int)
        Its side, or its height and width, in pixels.

    Examples
    --------
    >>> from multiled.transforms import CenterCrop
    >>> CenterCrop((1, 2))([[[1, 2, 3, 4]]])[0].tolist()
    [[[2, 3]]]
    """

    _random = False


@dataclasses.dataclass
class _CropStep(Rearrange):
    size: tuple[int, int]
    stream: int | None  # None for the centre
    moves_only_pixels: ClassVar[bool] = True

    def suits_whole_fields(self) -> bool:
        return False

    def edit(self, plan: Plan, draws: Draws) -> Plan:
        slack = np.subtract(plan.size, self.size)
        if self.stream is None:
            return plan.crop(slack[None] // 2, self.size)
        corners = [draws.below(int(slack[axis]) + 1, self.stream, axis) for axis in range(2)]
        return plan.crop(np.stack(corners, axis=1), self.size)
