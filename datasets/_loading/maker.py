"""Makes batches ahead of the consumer: in what portions, on how many threads, and where."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from multiled.datasets._arrays.checked import DamagedStoreError
from multiled.datasets._arrays.stored_array import Prefetch
from multiled.datasets._core.batch import Batch, cut_into_batches
from multiled.datasets._core.planned_batches import WORTH_THREADS, BatchJob, PlannedBatches, Recipe
from multiled.datasets._loading.destinations import Handover, Host, PlainDevice, choose_destination
from multiled.datasets._loading.feeds import Feed, open_feed
from multiled.datasets._runtime.machine import ranks_on_host, thread_share
from multiled.datasets._runtime.threads import Job, Running, Workers, in_plain_modes
from multiled.transforms._program.draws import Draws

R = TypeVar("R")

# On the host, a batch that the user keeps also keeps the memory of those that were made with it.
_MAX_BATCHES_PER_JOB = 16
# A device gets through about this many values in the time that Python takes to ask for them.
_DEVICE_JOB_VALUES = 2**25
# An epoch is planned in pieces of about this many planes, as a plan can have a number for each.
# For a device that is most often the whole epoch, since each piece has to be sent.
_PLANNED_PLANES, _PLANNED_PLANES_FOR_DEVICE = 2**17, 2**22
# What is read ahead is announced in about this many portions, so that small batches share the cost.
_PORTIONS = 4


class BatchMaker:
    """A job is one batch, or several small ones. Options have the meanings that `Loader` gives."""

    def __init__(
        self,
        recipe: Recipe,
        batch_size: int,
        epoch_length: int,
        *,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        register_memory: bool | None = None,
        num_workers: int | None = None,
        prefetch: int = 2,
    ) -> None:
        self._recipe, self._batch_size, samples = recipe, batch_size, recipe.samples
        self._register_memory = register_memory
        self._num_workers, self._prefetch = num_workers, prefetch
        self._full_batch = min(batch_size, epoch_length)
        self._stored_values = self._full_batch * math.prod(samples.stacks.shape[1:])
        self._read_shape = recipe.plan(Draws(0, 0, *np.zeros((2, 1), np.int64))).shape
        kind, self._device = choose_destination(device, recipe.dtype, pin_memory, samples.on_device)
        self._job_size = batch_size * self._batches_per_job(kind, epoch_length // batch_size)
        # In use at most: the batch in hand, the one being delivered, and those ahead.
        self._new_destination = functools.partial(
            kind, min(self._job_size, epoch_length), prefetch + 2, self._device
        )
        # These keep their buffers from epoch to epoch. The others depend on the thread's GPU.
        self._persistent = self._new_destination() if kind in (Host, PlainDevice) else None
        self._feed: Feed | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_feed": None}

    def _can_fail(self) -> bool:
        """Whether an intact sample can cause an error, which must then come at its own batch."""
        samples, steps = self._recipe.samples, self._recipe.steps
        if steps.later_steps or samples.on_device:
            return bool(steps.later_steps)
        sources = (samples.stacks, samples.labels.as_returned)
        narrows_labels = self._recipe.dtype == torch.float16 and samples.labels.kind == "image"
        return narrows_labels or any(
            source.needs_rounding or source.array.addressable is None for source in sources
        )

    def _batches_per_job(self, kind: type[Host], batches_in_epoch: int) -> int:
        """Return how many batches to make as one, so that small ones share Python's time."""
        label_values = self._full_batch * math.prod(self._recipe.samples.labels.shape)
        if self._can_fail():
            return 1
        if self._device is not None:
            values = self._full_batch * math.prod(self._read_shape[1:]) + label_values
            # A job that the host has to read overlaps with the steps only if there are others.
            fewest_jobs = 1 if self._recipe.samples.on_device else 4
            most = min(_DEVICE_JOB_VALUES // values, batches_in_epoch // fewest_jobs)
        elif kind is Host and self._recipe.dtype == torch.float32:
            # A short epoch has nothing to gain.
            values = self._stored_values + label_values
            most = min(WORTH_THREADS // values, batches_in_epoch // _MAX_BATCHES_PER_JOB)
        else:
            return 1
        return max(1, min(most, _MAX_BATCHES_PER_JOB))

    def batches(self, draws: Draws, singly: bool = False) -> Generator[Batch, None, None]:
        """Yield the batches of the samples that were drawn. All but the last are full."""
        destination = self._destination()
        feed = in_plain_modes(lambda: self._feed_for(destination.device))
        singly = singly or bool(feed and feed.executor.may_overflow)
        size = self._batch_size if singly else self._job_size
        threads = self._threads(feed)
        on_device = feed is not None and self._recipe.samples.on_device
        samples = self._recipe.samples
        is_dense = 2 * min(len(draws.samples) * ranks_on_host(), len(samples)) >= len(
            samples.stacks
        )
        read_ahead = _ReadAhead(0 if on_device else self._recipe.samples_ahead, size, is_dense)
        plans = self._plans(draws, size, feed, destination, threads)
        deliver = functools.partial(self._deliver, destination, size, feed is not None)
        jobs = read_ahead.jobs(plans, deliver)
        job_count = math.ceil(len(draws.samples) / size)
        made = _run_ahead(jobs, job_count, threads, self._prefetch)
        with contextlib.closing(read_ahead), contextlib.closing(made):

            def next_job() -> Iterator[Batch]:
                batches: Iterator[Batch] = next(made)()
                read_ahead.job_is_done()
                return batches

            try:
                for job in range(job_count):  # noqa: B007
                    yield from in_plain_modes(next_job)
                return
            except DamagedStoreError:
                if size == self._batch_size:
                    raise
        # The error belongs to one of the job's batches, and those before it are good.
        yield from self.batches(draws.subset(slice(job * size, None)), singly=True)

    def _destination(self) -> Host:
        if self._persistent is None and self._device is None and not torch.cuda.is_available():
            # A GPU was counted for pinning, but it cannot be used, as under too old a driver.
            self._persistent = Host(*self._new_destination.args)
        return self._persistent or self._new_destination()

    def _feed_for(self, device: torch.device | None) -> Feed | None:
        if device is not None and (self._feed is None or self._feed.device != device):
            self._feed = open_feed(self._recipe, device, self._read_shape, self._register_memory)
        return self._feed

    def _threads(self, feed: Feed | None) -> int:
        asked = self._num_workers
        if feed is not None and feed.threads is not None:
            return 0 if asked == 0 else feed.threads
        if asked is not None:
            return asked
        # For a device even small jobs get a thread, so that they are sent ahead of the step.
        return thread_share() if self._stored_values >= WORTH_THREADS else int(feed is not None)

    def _plans(
        self, draws: Draws, size: int, feed: Feed | None, destination: Host, threads: int
    ) -> Iterator[PlannedBatches]:
        plan: Callable[[Draws, Host, int], PlannedBatches]
        if feed is None:
            plan, planes = functools.partial(PlannedBatches, self._recipe), _PLANNED_PLANES
        else:
            plan, planes = feed.planned, _PLANNED_PLANES_FOR_DEVICE
        together = size * max(1, planes // (size * self._recipe.samples.stacks.shape[1]))
        for first in range(0, len(draws.samples), together):
            yield plan(draws.subset(slice(first, first + together)), destination, threads)

    def _deliver(
        self, destination: Host, size: int, copies: bool, job: BatchJob[Handover]
    ) -> Handover:
        def batches() -> list[Batch]:
            if size == self._batch_size:
                return [job.batch()]
            return cut_into_batches(job.batch(), self._batch_size, copies=copies)

        return destination.complete(batches)


class _ReadAhead:
    """Cuts an epoch into jobs, and keeps `samples_ahead` announced beyond the latest of them."""

    def __init__(self, samples_ahead: int, job_size: int, is_dense: bool) -> None:
        self._is_dense = is_dense
        self._job_size, self._jobs_ahead = job_size, math.ceil(samples_ahead / job_size)
        # An entry for each job that is not done: the prefetch that ends with it, if any.
        self._endings: collections.deque[Prefetch | None] = collections.deque()

    def jobs(
        self, plans: Iterator[PlannedBatches], deliver: Callable[[BatchJob[R]], R]
    ) -> Iterator[BatchJob[R]]:
        announced: collections.deque[BatchJob[R]] = collections.deque()
        size = self._job_size
        portion = size * max(1, self._jobs_ahead // _PORTIONS)
        for planned in plans:
            for first in range(0, len(planned), portion):
                end = min(first + portion, len(planned))
                starts = range(first, end, size)
                span = slice(first, end)
                prefetch = planned.announce(span, self._is_dense) if self._jobs_ahead else None
                self._endings.extend([None] * (len(starts) - 1) + [prefetch])
                announced.extend(
                    BatchJob(planned, slice(start, min(start + size, end)), deliver, prefetch)
                    for start in starts
                )
                while len(announced) > self._jobs_ahead:
                    yield announced.popleft()
        while announced:
            yield announced.popleft()

    def job_is_done(self) -> None:
        """Say that the oldest job has read all that it needs."""
        if (prefetch := self._endings.popleft()) is not None:
            prefetch.close()

    def close(self) -> None:
        while self._endings:
            self.job_is_done()


def _run_ahead(
    jobs: Iterator[Job[R]], count: int, threads: int, ahead: int
) -> Generator[R, None, None]:
    """Yield the results of `count` jobs, with up to `ahead` more under way.

    No variable holds a job or a result meanwhile, so a buffer is free once the user drops it.
    """
    if not threads or not count:
        yield from map(Job.run, jobs)
        return
    running: collections.deque[Running[R]] = collections.deque()
    with Workers(threads) as workers:

        def keep_running(most: int) -> None:
            running.extend(map(workers.start, itertools.islice(jobs, most - len(running))))

        for left in reversed(range(count)):
            keep_running(max(ahead, 1))
            done = [running.popleft().result()]
            # Only now, as the user holds the batch before this one for as long as we wait.
            keep_running(ahead)
            if left:
                yield done.pop()
    # The threads end first, because a consumer that counts batches never asks for another.
    yield done.pop()
