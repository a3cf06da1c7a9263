"""Which samples come when, and how far an epoch has come."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from multiled.datasets._loading.order import Order, Share
from multiled.datasets._runtime.machine import process_group
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of, whole_number


@dataclasses.dataclass
class Cursor:
    epoch: int
    position: int = 0  # places of the epoch's order that all ranks together have been given


class BatchSamples(NamedTuple):
    """One batch of an epoch."""

    samples: Array
    repeats: Array
    position_after: int


class Sampler:
    """A loader's `sampler`. Iterating over it gives this rank's samples in the coming epoch."""

    def __init__(
        self,
        count: int,
        order: Order,
        batch_size: int,
        drop_last: bool,
        shard: str | None,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self._count, self._order = count, order
        self._batch_size, self._drop_last = batch_size, drop_last
        self._shard = None if shard is None else one_of("shard", shard, ("pad", "exact"))
        if (rank is None) != (world_size is None):
            raise ValueError("Give both rank and world_size, or neither to ask torch.distributed")
        if rank is not None and whole_number("rank", rank) >= whole_number(
            "world_size", world_size, 1
        ):
            raise ValueError(f"rank must be below world_size, got {rank} and {world_size}")
        self._place = None if rank is None or world_size is None else (int(rank), int(world_size))
        self._coming = Cursor(0)
        self._running: Cursor | None = None
        self._epoch_was_set = False

    @functools.cached_property
    def indices(self) -> list[int]:
        """0 to ``len(dataset) - 1``, on every rank."""
        return list(range(self._count))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration. A position restored within it is kept."""
        if whole_number("epoch", epoch) != self._coming.epoch:
            self._coming = Cursor(int(epoch))
        self._running, self._epoch_was_set = None, True

    def __iter__(self) -> Iterator[int]:
        for visit in self._visits(self._next_cursor()):
            yield from visit.samples.tolist()

    def __len__(self) -> int:
        return sum(len(places) for places, _ in self._share().steps(0, len(self._order)))

    def _share(self) -> Share:
        rank, world_size = (0, 1) if self._shard is None else self._place or process_group()
        pad = self._shard == "pad"
        return Share(rank, world_size, self._batch_size, pad, self._drop_last, self._order.cycle)

    def _batch_count(self) -> int:
        return len(self._share().steps(0, len(self._order)))

    def _next_cursor(self) -> Cursor:
        # A state saved at an epoch's very end leads into the next, unless the loop names epochs.
        if self._coming.position == len(self._order) and not self._epoch_was_set:
            return Cursor(self._coming.epoch + 1)
        return self._coming

    def _visits(self, cursor: Cursor) -> list[BatchSamples]:
        length = len(self._order)
        samples, repeats = self._order.of_epoch(cursor.epoch)
        visits = []
        for places, after in self._share().steps(cursor.position, length):
            if places.stop <= length:
                span = slice(places.start, places.stop)
                visits.append(BatchSamples(samples[span], repeats[span], after))
            else:  # padding starts the order again, with draws of its own
                laps, place = np.divmod(np.array(places), length)
                visits.append(BatchSamples(samples[place], repeats[place] + laps * length, after))
        return visits

    def _begin(self) -> tuple[Cursor, list[BatchSamples]]:
        """Start an epoch. The caller moves the cursor as it delivers."""
        cursor = self._running = self._next_cursor()
        self._coming, self._epoch_was_set = Cursor(cursor.epoch + 1), False
        return cursor, self._visits(cursor)

    def _end(self, cursor: Cursor) -> None:
        cursor.position = len(self._order)

    def _cursor(self) -> Cursor:
        return self._running or self._coming

    def _restore(self, epoch: int, position: int) -> None:
        if whole_number("the state's position", position) > len(self._order):
            raise ValueError(f"The state's position {position} is past the epoch's end")
        self._coming = Cursor(whole_number("the state's epoch", epoch), position)
        self._running, self._epoch_was_set = None, False
