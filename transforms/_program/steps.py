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
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import follow
from multiled.transforms._program.plan import Plan, all_channels, gather


class Step:
    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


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

    def edit(self, plan: Plan, draws: Draws) -> Plan:
        return plan._replace(statistics=all_channels(len(self.mean)))

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        return standardized(as_float(x), self.mean, self.std), y


@dataclasses.dataclass
class Mix(Step):
    """A step whose K outputs are weighted sums of the channels."""

    weights: Array  # (K, C)

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        return mixed(as_float(x), self.weights), y


def standardized(x: Tensor, mean: Array, std: Array) -> Tensor:
    """Standardise floats in place, by (C,) or (B, C) statistics."""
    return x.sub_(constant(mean[..., None, None], x)).div_(constant(std[..., None, None], x))


def mixed(x: Tensor, weights: Array) -> Tensor:
    """Return (K, C) weighted sums of floats' channels.

    Not by a matrix product, whose sums depend on the batch size and the thread count, and which
    a GPU may take in TF32.
    """
    total = x.new_zeros(len(x), len(weights), *x.shape[2:])
    by_channel = constant(weights.T[:, :, None, None], x).unbind()
    for plane, weight in zip(torch.split(x, 1, dim=1), by_channel, strict=True):
        total.addcmul_(plane, weight)
    return total


def as_float(x: Tensor) -> Tensor:
    """Return `x` in a type that arithmetic is safe in."""
    return x if x.dtype == torch.float64 else x.float()


def constant(values: Array | float, like: Tensor) -> Tensor:
    """Return numbers as a tensor beside `like`.

    Dividing by this is exact on CUDA, which multiplies by the reciprocal of a Python number.
    """
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def run_steps(steps: Iterable[Step], x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Run steps on a batch, which they may overwrite."""
    for step in steps:
        x, y = step.run(x, y, draws)
    return x, y
