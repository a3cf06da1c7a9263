"""The one way from samples to a batch.

sampler -> read plan -> gather in the stored type -> transfer, if any -> decode -> transforms
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._data.samples import Samples
from multiled.datasets._data.storage import device_copy
from multiled.datasets._engine import conversions
from multiled.datasets._engine.reader import Reader
from multiled.datasets._runtime.threads import Job, in_plain_modes
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number
from multiled.transforms._geometry.brightness import Brightness
from multiled.transforms._program.binding import Function, bind
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import follow
from multiled.transforms._program.plan import Plan, gather
from multiled.transforms._program.spec import BatchSpec
from multiled.transforms._program.steps import (
    Block,
    Mix,
    Pointwise,
    Rearrange,
    Step,
    as_operand,
    run_steps,
)

T = TypeVar("T")
S = TypeVar("S", bound=Step)


class Destination:
    """Where a batch is built. This one is ordinary host memory."""

    # Where decoding and transforms happen; None is in the reader, on the host.
    device: torch.device | None = None

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Return host memory to read into."""
        return torch.empty(shape, dtype=dtype, device="cpu")

    def send(self, tensor: Tensor) -> Tensor:
        """Move a host tensor to `device`."""
        return tensor


class Pipeline:
    """Samples with transforms bound to them."""

    def __init__(
        self, samples: Samples, transforms: Sequence[Function], brightness: Brightness, seed: int
    ) -> None:
        self.samples, self.seed = samples, whole_number("seed", seed, None)
        self.transforms = (*samples.own_transforms, *transforms)
        _, _, height, width = samples.stacks.shape
        labels = samples.labels
        stored = BatchSpec(samples.layout, (height, width), labels.kind, labels.shape, brightness)
        self._steps, spec = bind(
            self.transforms, stored, lambda steps: self._sample(steps, 0, 0, 0)
        )
        self.layout, self.size = spec.layout, spec.size

    def subset(self, indices: Array) -> Pipeline:
        """Return the same steps over some of the samples."""
        subset = copy.copy(self)
        subset.samples = self.samples.subset(indices)
        return subset

    def sample(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        """Return a batch of one, made in this thread."""
        return self._sample(self._steps, self.seed, epoch, index)

    def job(self, draws: Draws, destination: Destination) -> Job[tuple[Tensor, Tensor]]:
        """Plan a batch. Call this, and run what it returns, by `in_plain_modes`."""
        return self._job(self._steps, draws, destination)

    def _sample(
        self, steps: Sequence[Step], seed: int, epoch: int, index: int
    ) -> tuple[Tensor, Tensor]:
        draws = Draws(seed, epoch, np.array([index]), np.zeros(1, np.int64))
        return in_plain_modes(lambda: self._job(steps, draws, Destination()).run())

    def _job(
        self, steps: Sequence[Step], draws: Draws, destination: Destination
    ) -> Job[tuple[Tensor, Tensor]]:
        samples, source, device = self.samples, self.samples.stacks, destination.device
        source.array.check()
        rows = samples.rows[draws.samples]
        working = conversions.working_type(source.dtype, destination.dtype)

        edits, later = _leading(steps, Rearrange)
        if device is not None:  # it turns pixels far faster than the host can
            edits = list(itertools.takewhile(lambda edit: not edit.turns_pixels, edits))
            later = list(steps[len(edits) :])
        plan = Plan.unchanged(rows, source.shape)
        for edit in edits:
            plan = edit.edit(plan, draws)
        if source.divisor != 1 or samples.scale != 1:
            later = [_Rescale(source.divisor, samples.scale), *later]

        pointwise: list[Pointwise] = []
        if device is None:
            pointwise, later = _leading(later, Pointwise)
            mix = later[0] if later and isinstance(later[0], Mix) else None
            shape, dtype = plan.shape, working if later else destination.dtype
            if mix is not None:
                shape, later = (len(rows), len(mix.weights), *plan.size), later[1:]
            out = destination.buffer(shape, dtype)
            parts = Reader(source, plan, out, working, pointwise, mix).parts()

            def read_x() -> Tensor:
                return out
        else:
            parts, read_x = self._stored_on_device(plan, working, device, destination)

        def finish() -> tuple[Tensor, Tensor]:
            y = samples.labels.read(rows, destination.dtype)
            if any(edit.moves_label for edit in edits):
                y = follow(y, plan)
            for step in pointwise:
                y = step.on_label(y)
            x, y = run_steps(later, read_x(), destination.send(y), draws)
            if samples.labels.kind == "image" and y.is_floating_point():
                y = conversions.narrowed(y, destination.dtype)
            return conversions.narrowed(x, destination.dtype), y

        return Job(parts, finish)

    def _stored_on_device(
        self, plan: Plan, working: torch.dtype, device: torch.device, destination: Destination
    ) -> tuple[list[Callable[[], None]], Callable[[], Tensor]]:
        """Return the host's parts, and what then gives the plan's values on the device."""
        source = self.samples.stacks
        transfer_type = source.transfer_type or working
        if self.samples.on_device:
            resident = device_copy(source, device, transfer_type)
            return [], lambda: conversions.widened(gather(resident, plan), transfer_type, working)
        staged = destination.buffer(plan.shape, transfer_type)
        return (
            Reader(source, plan, staged, working).parts(),
            lambda: conversions.widened(
                destination.send(conversions.movable(staged)), transfer_type, working
            ),
        )


@dataclasses.dataclass
class _Rescale(Pointwise):
    divisor: float
    scale: float

    def on_block(self, block: Block, channels: slice) -> None:
        if self.divisor != 1:
            block /= as_operand(self.divisor, block)
        if self.scale != 1:
            block *= as_operand(self.scale, block)


def _leading(steps: Sequence[Step], kind: type[S]) -> tuple[list[S], list[Step]]:
    """Split steps into those of one kind at the start, and the rest."""
    head: list[S] = []
    for step in steps:
        if not isinstance(step, kind):
            break
        head.append(step)
    return head, list(steps[len(head) :])
