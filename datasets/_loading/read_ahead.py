"""Announces an epoch's samples to the arrays that hold them, before they are read."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

from multiled.datasets._data.planned_batches import BatchJob, PlannedBatches
from multiled.datasets._formats.stored_array import Announcement

R = TypeVar("R")

# The distance is announced in about this many portions, so that small batches share the cost.
_PORTIONS = 4


class ReadAhead:
    """Cuts an epoch into jobs, and keeps `samples_ahead` announced beyond the latest of them."""

    def __init__(self, samples_ahead: int, job_size: int) -> None:
        self._job_size, self._jobs_ahead = job_size, math.ceil(samples_ahead / job_size)
        # An entry for each job that is not done: the announcement that ends with it, if any.
        self._endings: collections.deque[Announcement | None] = collections.deque()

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
                announcement = planned.announce(slice(first, end)) if self._jobs_ahead else None
                self._endings.extend([None] * (len(starts) - 1) + [announcement])
                announced.extend(
                    BatchJob(planned, slice(start, min(start + size, end)), deliver, announcement)
                    for start in starts
                )
                while len(announced) > self._jobs_ahead:
                    yield announced.popleft()
        while announced:
            yield announced.popleft()

    def job_is_done(self) -> None:
        """Say that the oldest job has read all that it needs."""
        if (announcement := self._endings.popleft()) is not None:
            announcement.close()

    def close(self) -> None:
        while self._endings:
            self.job_is_done()
