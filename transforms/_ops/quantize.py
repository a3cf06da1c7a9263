"""Quantisation of image labels."""

from __future__ import annotations

import dataclasses
import math

from torch import Tensor

from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError
from multiled.transforms._program.constants import scalar
from multiled.transforms._program.spec import BatchSpec
from multiled.transforms._program.steps import LabelStep, as_float
from multiled.transforms._program.transform import BoundSteps, Transform


class Quantize(Transform):
    """Round an image label to the nearest of some evenly spaced values.

    Parameters
    ----------
    level : int
        How many values.
    low, high : float
        The first and the last, in the label's units. What lies outside goes to the nearer.

    Examples
    --------
    >>> from multiled.transforms import Quantize
    >>> Quantize(3)([[[0, 0, 0]]], [[0.2, 0.4, 0.9]])[1].tolist()
    [[0.0, 0.5, 1.0]]
    """

    def __init__(self, level: int, *, low: float = 0.0, high: float = 1.0) -> None:
        self.level = whole_number("level", level, 2)
        self.low, self.high = float(low), float(high)
        if not 0 < self.high - self.low < math.inf:
            raise InputError(f"low must be below high, and both finite; got {low} and {high}")

    def __repr__(self) -> str:
        return f"Quantize({self.level}, low={self.low}, high={self.high})"

    def _bind(self, spec: BatchSpec) -> BoundSteps:
        spec.require_image_label(self)
        return [QuantizeStep(self.level, self.low, self.high)], spec


@dataclasses.dataclass
class QuantizeStep(LabelStep):
    level: int
    low: float
    high: float

    def on_label(self, y: Tensor) -> Tensor:
        y = as_float(y)
        span, steps = scalar(self.high - self.low, y), scalar(self.level - 1, y)
        return (((y - self.low) / span).clamp(0, 1) * steps).round() / steps * span + self.low
