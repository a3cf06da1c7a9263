"""The part of a loader's schedule that users and frameworks see."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from multiled.datasets._loading.lightning_trainer import finish_resume
from multiled.datasets._loading.schedule import Schedule


class Sampler:
    """A loader's `sampler`. Iterating over it gives this rank's samples in the coming epoch."""

    def __init__(self, count: int, schedule: Schedule) -> None:
        self._count, self._schedule = count, schedule

    @functools.cached_property
    def indices(self) -> list[int]:
        """0 to ``len(dataset) - 1``, on every rank."""
        return list(range(self._count))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. A position restored within it is kept."""
        finish_resume(self)
        self._schedule.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        yield from self._schedule.batches_from(self._schedule.next_cursor).samples.tolist()

    def __len__(self) -> int:
        return self._schedule.samples_in_epoch()
