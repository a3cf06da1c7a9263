"""Steps are what transforms become once they are bound to a layout.

A step acts on a whole batch, on any device, and may overwrite it. The three kinds below can
also be carried out by a reader, a block at a time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import follow
from multiled.transforms._program.plan import Plan, gather

# A reader's array, or a batch on any device.
Block: TypeAlias = "Array | Tensor"


class Step:
    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


@dataclasses.dataclass(kw_only=True)
class Rearrange(Step):
    """A step that moves values and changes none: an edit of the read plan."""

    moves_label: bool = False
    turns_pixels: ClassVar[bool] = False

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


class Pointwise(Step):
    """A step that changes each value by itself, in place."""

    def on_block(self, block: Block, channels: slice) -> None:
        """Change a (b, c, h, w) float block that holds these channels."""
        raise NotImplementedError

    def on_label(self, y: Tensor) -> Tensor:
        return y

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        x = as_float(x)
        self.on_block(x, slice(None))
        return x, self.on_label(y)


@dataclasses.dataclass
class Mix(Step):
    """A step whose K outputs are weighted sums of the channels."""

    weights: Array  # (K, C)

    def add_block(self, block: Array, channels: slice, total: Array) -> None:
        """Add the share of a (b, c, h, w) block to a (b, K, h, w) total, which the first starts."""
        # Not by BLAS, whose sums depend on the batch size and the thread count.
        terms = ("kc,bchw->bkhw", self.weights[:, channels].astype(block.dtype), block)
        if channels.start == 0:
            np.einsum(*terms, out=total)
        else:
            total += np.einsum(*terms)

    def run(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        x = as_float(x)
        total = x.new_zeros(len(x), len(self.weights), *x.shape[2:])
        weights = constant(self.weights.T[:, :, None, None], x)
        # Nor here, where a GPU may also multiply matrices in TF32.
        for plane, weight in zip(torch.split(x, 1, dim=1), weights.unbind(), strict=True):
            total.addcmul_(plane, weight)
        return total, y


def as_float(x: Tensor) -> Tensor:
    """Return `x` in a type that arithmetic is safe in."""
    return x if x.dtype == torch.float64 else x.float()


def constant(values: Array | float, like: Tensor) -> Tensor:
    """Return numbers as a tensor beside `like`.

    Dividing by this is exact on CUDA, which multiplies by the reciprocal of a Python number.
    """
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def as_operand(values: Array | float, block: Block) -> Any:
    """Return numbers in the form that arithmetic with a block needs."""
    return constant(values, block) if isinstance(block, Tensor) else np.asarray(values, block.dtype)


def run_steps(steps: Iterable[Step], x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Run steps on a batch, which they may overwrite."""
    for step in steps:
        x, y = step.run(x, y, draws)
    return x, y
