"""The one way from samples to batches: compile once, plan many batches at once, make each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from multiled.datasets._data.samples import Samples
from multiled.datasets._data.storage import device_copy
from multiled.datasets._engine import torch_executor
from multiled.datasets._engine.conversions import movable, narrowed
from multiled.datasets._engine.host_executor import HostExecutor
from multiled.datasets._engine.kernel.arguments import Part
from multiled.datasets._engine.program import CompiledSteps, ReadProgram
from multiled.datasets._runtime.threads import Job
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import follow
from multiled.transforms._program.steps import run_steps

R = TypeVar("R")


class Destination:
    """Where a batch is built. This one is ordinary host memory."""

    # Where the read program's arithmetic and the later steps happen; None is on the host.
    device: torch.device | None = None
    # Whether a worker may take a batch's buffer as it starts on it, which needs the fewest.
    workers_take_buffers = True

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Return contiguous host memory to read into."""
        return torch.empty(shape, dtype=dtype, device="cpu")

    def send(self, tensor: Tensor) -> Tensor:
        """Move a host tensor to `device`."""
        return tensor


class PlannedBatches:
    """Consecutive batches with one plan, so that little Python is left to do for each.

    A batch is a `span` of the samples that were drawn.
    """

    def __init__(
        self,
        samples: Samples,
        steps: CompiledSteps,
        draws: Draws,
        destination: Destination,
        threads: int,
    ) -> None:
        self._samples, self._steps, self.draws = samples, steps, draws
        self.destination = destination
        source, program = samples.stacks, steps.program
        self._plan = steps.plan(samples.rows[draws.samples], source, draws)
        self._transfer_type = source.transfer_type or program.working_type
        if destination.device is not None:  # the host only gathers, and sends the fewest bytes
            program = ReadProgram.copying(source, self._transfer_type)
        self._host_type = program.output_type
        self.host = HostExecutor(source, program, self._plan)
        self._is_resident = samples.on_device and destination.device is not None
        self.parts = functools.cache(
            functools.partial(_parts, self.host, self._is_resident, threads)
        )

    def buffer(self, count: int) -> Tensor:
        """Return the memory that the host reads a batch into, which is none for resident data."""
        if self._is_resident:
            return torch.empty(0, device="cpu")
        return self.destination.buffer((count, *self.host.sample_shape), self._host_type)

    def check(self) -> None:
        self._samples.stacks.array.check()

    def finish(self, span: slice, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return a batch's `x` and `y`, given the `x` that the host has read for it."""
        steps, destination, labels = self._steps, self.destination, self._samples.labels
        self.check()  # again, as the file may have changed while it was read
        y = labels.read(self._plan.samples[span], destination.dtype)
        if steps.moves_label:
            y = follow(y, self._plan.subset(span))
        for step in steps.label_steps:
            y = step.on_label(y)
        if destination.device is not None:
            x, y = self._on_device(span, x, destination.device), destination.send(y)
        if steps.later_steps:
            x, y = run_steps(steps.later_steps, x, y, self.draws.subset(span))
            x = narrowed(x, destination.dtype)
        if labels.kind == "image" and y.is_floating_point():
            y = narrowed(y, destination.dtype)
        return x, y

    def _on_device(self, span: slice, gathered: Tensor, device: torch.device) -> Tensor:
        program, plan, destination = self._steps.program, self._plan.subset(span), self.destination
        if not self._is_resident:
            sent = destination.send(movable(gathered))
            return torch_executor.decode(program, plan, sent, self._transfer_type)
        resident = device_copy(self._samples.stacks, device, self._transfer_type)
        return torch_executor.execute(program, plan, resident, self._transfer_type)


def _parts(host: HostExecutor, is_resident: bool, threads: int, count: int) -> Sequence[Part]:
    return () if is_resident else host.parts(count, threads)


class BatchJob(Job[R]):
    """The making of one planned batch. Its result is what `deliver` makes of the finished job."""

    def __init__(
        self, planned: PlannedBatches, span: slice, deliver: Callable[[BatchJob[R]], R]
    ) -> None:
        self.planned, self.span, self._deliver = planned, span, deliver
        self._count = span.stop - span.start
        self.parts = planned.parts(self._count)
        if not planned.destination.workers_take_buffers:
            self._read = planned.buffer(self._count)

    def begin(self) -> None:
        self.planned.check()
        if self.planned.destination.workers_take_buffers:
            self._read = self.planned.buffer(self._count)

    def run_part(self, part: Part) -> None:
        self.planned.host.run(self.span.start, part, self._read)

    def finish(self) -> R:
        return self._deliver(self)

    def tensors(self) -> tuple[Tensor, Tensor]:
        """Return `x` and `y`, once all parts have run."""
        return self.planned.finish(self.span, self._read)
