"""An epoch's order, as a pure function of seed and epoch, and its division among ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.hashing import hashed

# Keeps the order's hashes apart from the transforms', which number their streams from 0.
_ORDER_STREAM = -1


class Order:
    """The sequence in which an epoch visits `count` samples.

    With `classes`, it goes round them in turn until the commonest has been seen once. A rarer
    class is used up before any of it comes again.
    """

    def __init__(self, count: int, shuffle: bool, seed: int, classes: Array | None) -> None:
        self._shuffle, self._seed = shuffle, seed
        self._members = [np.arange(count)]
        if classes is not None:
            self._members = [np.flatnonzero(classes == one) for one in np.unique(classes)]
        self.cycle = len(self._members)
        self._rounds = max(map(len, self._members))

    def __len__(self) -> int:
        return self.cycle * self._rounds

    def of_epoch(self, epoch: int) -> tuple[Array, Array]:
        """Return the samples, and how often each has come before."""
        samples, repeats = np.empty((2, self._rounds, self.cycle), np.int64)
        for column, members in enumerate(self._members):
            passes = np.arange(-(-self._rounds // len(members)))[:, None]
            visits = np.tile(members, (len(passes), 1))
            if self._shuffle:
                keys = hashed(self._seed, epoch, _ORDER_STREAM, passes, members)
                visits = members[keys.argsort(axis=1)]
            samples[:, column] = visits.ravel()[: self._rounds]
            repeats[:, column] = np.arange(self._rounds) // len(members)
        return samples.ravel(), repeats.ravel()


class Share(NamedTuple):
    """One rank's part of an order. At each step the ranks take consecutive batches of it."""

    rank: int
    world_size: int
    batch_size: int
    pad: bool
    drop_last: bool
    cycle: int  # the last, short step is divided in multiples of this, to stay balanced

    def steps(self, start: int, length: int) -> list[tuple[range, int]]:
        """Return this rank's places in the order at each step, and how far all then have come.

        Places from `length` on are padding.
        """
        stride = self.batch_size * self.world_size
        full, left = divmod(length - start, stride)
        starts = [start + step * stride + self.rank * self.batch_size for step in range(full)]
        steps = [
            (range(first, first + self.batch_size), start + (step + 1) * stride)
            for step, first in enumerate(starts)
        ]
        if self.drop_last:
            return [*steps[:-1], (steps[-1][0], length)] if steps else []
        unit = self.cycle if self.batch_size % self.cycle == 0 else 1
        each, spare = divmod(left // unit, self.world_size)
        if self.pad and spare:
            each, spare = each + 1, 0
        first = length - left + unit * (self.rank * each + min(self.rank, spare))
        if size := unit * (each + (self.rank < spare)):
            steps.append((range(first, first + size), length))
        return steps
