"""Steps are what transforms become once they are bound to a layout.

A step acts on a whole batch, on any device, and may overwrite it. The kinds below can also
be compiled into a read program, and are then done while the samples are read.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._program.constants import Constant
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.gather import gather, spans_to_work_on
from multiled.transforms._program.image_labels import follow
from multiled.transforms._program.plan import Plan, all_channels


class Step:
    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def suits_whole_fields(self) -> bool:
        """Say no for a step that only cuts out or varies the samples that a model learns from."""
        return True


@dataclasses.dataclass(kw_only=True)
class Rearrange(Step):
    """A step that moves values and changes none: an edit of the read plan."""

    moves_label: bool = False
    # Then it gives the same before a `Mix` as after it.
    moves_only_pixels: ClassVar[bool] = False

    def edit(self, plan: Plan, draws: Draws) -> Plan:
        raise NotImplementedError

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        plan = self.edit(Plan.unchanged(np.arange(len(x)), tuple(x.shape)), draws)
        return gather(x, plan), follow(y, plan) if self.moves_label else y


@dataclasses.dataclass
class TakeChannels(Rearrange):
    channels: Array

    def edit(self, plan: Plan, draws: Draws) -> Plan:
        return plan.take(self.channels[None])


class LabelStep(Step):
    """A step that changes each value of an image label by itself, and no value of the stack."""

    def on_label(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        return as_float(x), self.on_label(y)


@dataclasses.dataclass
class Standardize(Step):
    """A step that gives ``(x - mean) / std``."""

    mean: Array  # (C,)
    std: Array

    def __post_init__(self) -> None:
        self._statistics = Constant(np.stack([self.mean, self.std])[:, :, None, None])

    def edit(self, plan: Plan, draws: Draws) -> Plan:
        return plan._replace(statistics=all_channels(len(self.mean)))

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        x = as_float(x)
        mean, std = self._statistics.beside(x)
        return x.sub_(mean).div_(std), y


@dataclasses.dataclass
class Mix(Step):
    """A step whose K outputs are weighted sums of the channels."""

    weights: Array  # (K, C)

    def __post_init__(self) -> None:
        self._weights = Constant(self.weights)

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        x = as_float(x)
        weights, spans = self._weights.beside(x), spans_to_work_on(slice(0, len(x)), x.shape)
        return torch.cat([mixed(x[span], weights) for span in spans]), y


def mixed(x: Tensor, weights: Tensor) -> Tensor:
    """Return (K, C) weighted sums of a batch's channels, in the type of the weights.

    Not by a matrix product, whose sums depend on the batch size and the thread count, and which
    a GPU may take in TF32.
    """
    return torch.stack([(x * pattern).sum(dim=1) for pattern in weights[:, :, None, None]], dim=1)


def as_float(x: Tensor) -> Tensor:
    """Return `x` in a type that arithmetic is safe in."""
    return x if x.dtype == torch.float64 else x.float()


def run_steps(steps: Iterable[Step], x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Run steps on a batch, which they may overwrite."""
    for step in steps:
        x, y = step.run(x, y, draws)
    return x, y
