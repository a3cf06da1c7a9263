"""The one way from samples to batches: compile once, plan many batches at once, make each."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._arrays.conversions import narrowed
from multiled.datasets._arrays.stored_array import Index, Prefetch, Regions, StoredArray
from multiled.datasets._core.batch import Batch
from multiled.datasets._core.columns import as_extra
from multiled.datasets._core.samples import Samples
from multiled.datasets._engine.host_executor import HostExecutor
from multiled.datasets._engine.kernel.arguments import Part
from multiled.datasets._engine.program import CompiledSteps, ReadProgram
from multiled.datasets._runtime.buffers import Destination
from multiled.datasets._runtime.threads import Job
from multiled.transforms._base.arrays import Array
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import cut_first, follow
from multiled.transforms._program.plan import TRANSPOSE, Plan, all_channels
from multiled.transforms._program.steps import run_steps

R = TypeVar("R")

# Handing a batch with fewer stored values than this to a thread takes longer than making it.
WORTH_THREADS = 2**17
# A label with this many values is quicker to crop by itself, before it is converted.
_LARGE_LABEL = 2**15


class Recipe(NamedTuple):
    """What all of a loader's batches are made from."""

    samples: Samples
    steps: CompiledSteps
    dtype: torch.dtype
    extras: Mapping[str, Array]  # with a row for each sample

    def plan(self, draws: Draws) -> Plan:
        return self.steps.plan(self.samples.rows[draws.samples], self.samples.stacks, draws)

    @property
    def samples_ahead(self) -> int:
        """How far ahead the stacks and labels are announced, or 0 if neither wants that."""
        arrays = (self.samples.stacks.array, self.stored_labels)
        wishes = [array.samples_ahead for array in arrays if array is not None]
        # The one with the smaller samples can afford more, which would be too much of the other.
        return min(filter(None, wishes), default=0)

    @property
    def stored_labels(self) -> StoredArray | None:
        """The array that each batch reads its labels from. Classes are in memory."""
        labels = self.samples.labels
        return labels.source.array if labels.classes is None else None

    def labels(self, plan: Plan) -> Tensor:
        """Return a plan's labels on the host, with all done to them that is no later step."""
        labels, windows = self.samples.labels, list[Index]()
        is_large = self.steps.moves_label and math.prod(labels.shape) >= _LARGE_LABEL
        if is_large and labels.source.array.addressable is not None:
            windows, plan = cut_first(labels.shape, plan) or (windows, plan)
        y = labels.read(plan.samples, self.dtype, windows)
        if self.steps.moves_label:
            y = follow(y, plan)
        for step in self.steps.label_steps:
            y = step.on_label(y)
        return y if self.steps.later_steps else self.narrowed_labels(y)

    def narrowed_labels(self, y: Tensor) -> Tensor:
        is_image = self.samples.labels.kind == "image" and y.is_floating_point()
        return narrowed(y, self.dtype) if is_image else y


class PlannedBatches:
    """Consecutive batches with one plan, so that little Python is left to do for each.

    A batch is a `span` of the samples that were drawn. These are made on the host.
    """

    def __init__(
        self, recipe: Recipe, draws: Draws, destination: Destination, threads: int
    ) -> None:
        self._recipe, self._draws, self._destination = recipe, draws, destination
        self._plan, self._threads = recipe.plan(draws), threads
        self._parts: dict[int, Sequence[Part]] = {}
        program = self._host_program()
        self._host_type = program.output_type
        self.host = HostExecutor(recipe.samples.stacks, program, self._plan)

    def __len__(self) -> int:
        return len(self._draws.samples)

    def _host_program(self) -> ReadProgram:
        return self._recipe.steps.program

    def parts(self, count: int) -> Sequence[Part]:
        """Return the host's work on a batch of so many samples."""
        if count not in self._parts:
            self._parts[count] = self.host.parts(count, self._threads)
        return self._parts[count]

    def buffer(self, count: int) -> Tensor:
        """Return the memory that the host reads a batch into."""
        return self._destination.buffer((count, *self.host.sample_shape), self._host_type)

    def announce(self, span: slice, is_dense: bool = False) -> Prefetch:
        """Tell the stacks and the labels what some of these batches are going to read."""
        stacks, labels = self._recipe.samples.stacks.array, self._recipe.stored_labels
        prefetches = []
        if stacks.wants_prefetch():
            prefetches.append(stacks.announce(self._regions(self._plan.subset(span), is_dense)))
        if labels is not None and labels.wants_prefetch():
            prefetches.append(labels.announce(Regions(self._plan.samples[span], is_dense=is_dense)))
        return Prefetch(prefetches)

    def _regions(self, plan: Plan, is_dense: bool) -> Regions:
        is_unedited = plan.channels is all_channels(self._recipe.samples.stacks.shape[1])
        windows = None
        if sorted(plan.size) != sorted(plan.frame):
            sizes = np.where(plan.turns[:, None] & TRANSPOSE, plan.size[::-1], plan.size)
            windows = np.hstack([plan.corners, plan.corners + sizes])
        return Regions(plan.samples, None if is_unedited else plan.channels, windows, is_dense)

    def check(self, span: slice) -> None:
        self._recipe.samples.stacks.array.check_samples(self._plan.samples[span])

    def _verify(self, span: slice) -> None:
        """Refuse damage, however the stacks were read. The host's parts have mostly done so."""
        if self.host.needs_verifying:
            self._recipe.samples.stacks.array.verify(self._plan.samples[span])

    def finish(self, span: slice, read: Tensor) -> Batch:
        """Return a batch, given what the host has read for it."""
        recipe = self._recipe
        self._verify(span)
        x, y = self._stacks(span, read), self._labels(span)
        self.check(span)  # again, as the file may have changed while it was read
        if recipe.steps.later_steps:
            x, y = run_steps(recipe.steps.later_steps, x, y, self._draws.subset(span))
            x, y = narrowed(x, recipe.dtype), recipe.narrowed_labels(y)
        return Batch(x, y, {name: self._extra(name, span) for name in recipe.extras})

    def _stacks(self, span: slice, read: Tensor) -> Tensor:
        return read

    def _labels(self, span: slice) -> Tensor:
        return self._recipe.labels(self._plan.subset(span))

    def _extra(self, name: str, span: slice) -> Any:
        return as_extra(self._recipe.extras[name][self._draws.samples[span]])


class BatchJob(Job[R]):
    """The making of one planned batch. Its result is what `deliver` makes of the finished job."""

    def __init__(
        self,
        planned: PlannedBatches,
        span: slice,
        deliver: Callable[[BatchJob[R]], R],
        prefetch: Prefetch | None = None,
    ) -> None:
        self._planned, self._span, self._deliver = planned, span, deliver
        self._prefetch = prefetch
        self._count = span.stop - span.start
        self.parts = planned.parts(self._count)

    def begin(self) -> None:
        if self._prefetch is not None:
            self._prefetch.wait()
        self._planned.check(self._span)
        self._read = self._planned.buffer(self._count)

    def run_part(self, part: Part) -> None:
        self._planned.host.run(self._span.start, part, self._read)

    def finish(self) -> R:
        return self._deliver(self)

    def batch(self) -> Batch:
        """Return the batch, once all parts have run."""
        return self._planned.finish(self._span, self._read)
