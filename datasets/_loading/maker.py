"""Makes an epoch's batches: in what portions, on how many threads, and into which memory."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Iterator, Mapping

import torch

from multiled.datasets._data.batches import BatchJob, PlannedBatches
from multiled.datasets._data.labels import as_extra
from multiled.datasets._data.pipeline import Pipeline
from multiled.datasets._loading import destinations
from multiled.datasets._loading.batch import Batch, cut_into_batches
from multiled.datasets._loading.destinations import Handover, Host
from multiled.datasets._loading.prefetch import prefetched
from multiled.datasets._runtime.machine import thread_share
from multiled.datasets._runtime.modes import in_plain_modes
from multiled.transforms._base.arrays import Array
from multiled.transforms._program.draws import Draws

# Handing a batch with fewer stored values than this to a thread takes longer than making it.
_WORTH_THREADS = 2**17
# A batch that the user keeps also keeps the memory of those that were made with it.
_MOST_TOGETHER = 16
# An epoch is planned in pieces of about this many planes, as a plan can have a number for each.
_PLANNED_PLANES = 2**17


class BatchMaker:
    """A job is one batch, or several small ones. Options have the meanings that `Loader` gives."""

    def __init__(
        self,
        pipeline: Pipeline,
        extras: Mapping[str, Array],
        batch_size: int,
        epoch_length: int,
        *,
        dtype: torch.dtype,
        device: torch.device | str | int | None,
        pin_memory: bool,
        num_workers: int | None,
        prefetch: int,
    ) -> None:
        self._samples, self._steps = pipeline.samples, pipeline.compiled(dtype)
        self._extras, self._batch_size = extras, batch_size
        self._num_workers, self._prefetch = num_workers, prefetch
        self._batch_values = min(batch_size, epoch_length) * math.prod(
            self._samples.stacks.shape[1:]
        )
        kind, target = destinations.choose(device, pin_memory, self._samples.on_device)
        self._job_size = batch_size
        if kind is Host and dtype == torch.float32 and not self._can_fail():
            self._job_size *= self._batches_together(epoch_length // batch_size)
        # In use at most: the batch in hand, the one being delivered, and those ahead.
        self._destination = kind(dtype, min(self._job_size, epoch_length), prefetch + 2, target)

    def _can_fail(self) -> bool:
        """Whether one sample can cause an error, which must then come at its own batch."""
        sources = (self._samples.stacks, self._samples.labels.as_returned)
        may_not_read = any(one.needs_rounding or one.array.addressable is None for one in sources)
        return may_not_read or bool(self._steps.later_steps)

    def _batches_together(self, batches_in_epoch: int) -> int:
        """Return how many batches to make as one, so that small ones share Python's time."""
        values = self._batch_values + self._batch_size * math.prod(self._samples.labels.shape)
        # A short epoch has nothing to gain.
        return max(
            1, min(_WORTH_THREADS // values, batches_in_epoch // _MOST_TOGETHER, _MOST_TOGETHER)
        )

    def batches(self, draws: Draws) -> Generator[Batch, None, None]:
        """Yield the batches of the samples that were drawn. All but the last are full."""
        threads = self._num_workers
        if threads is None:
            threads = thread_share() if self._batch_values >= _WORTH_THREADS else 0
        jobs = self._jobs(draws, self._destination.for_epoch(), threads)
        job_count = math.ceil(len(draws.samples) / self._job_size)
        with contextlib.closing(prefetched(jobs, job_count, threads, self._prefetch)) as made:

            def next_batches() -> list[Batch]:
                """Return a job's batches, with the first one last."""
                if self._job_size == self._batch_size:
                    return [next(made)()]
                return cut_into_batches(next(made)(), self._batch_size)[::-1]

            for _ in range(job_count):
                batches = in_plain_modes(next_batches)
                while batches:
                    # No variable holds it, so its buffer is free once the user drops it.
                    yield batches.pop()

    def _jobs(self, draws: Draws, destination: Host, threads: int) -> Iterator[BatchJob[Handover]]:
        size = self._job_size
        together = size * max(1, _PLANNED_PLANES // (size * self._samples.stacks.shape[1]))

        def deliver(job: BatchJob[Handover]) -> Handover:
            return destination.complete(lambda: self._batch(job))

        for first in range(0, len(draws.samples), together):
            some = draws.subset(slice(first, first + together))
            planned = PlannedBatches(self._samples, self._steps, some, destination, threads)
            count = len(some.samples)
            for start in range(0, count, size):
                yield BatchJob(planned, slice(start, min(start + size, count)), deliver)

    def _batch(self, job: BatchJob[Handover]) -> Batch:
        batch = Batch(*job.tensors())
        for name, values in self._extras.items():
            batch.extras[name] = as_extra(values[job.planned.draws.samples[job.span]])
        return batch
