"""An epoch's order, as a pure function of seed and epoch, and its division among ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from multiled.datasets._data.splits import members_by_class
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.hashing import hashed

# Keeps the order's hashes apart from the transforms', which number their streams from 0.
_ORDER_STREAM = -1
# An epoch's order is held in memory.
_MOST_REPEATED = 10**8


class Order:
    """The sequence in which an epoch visits `count` samples, `repeats` times over.

    With `classes`, it goes round them in turn until the commonest has been seen that often. A rarer
    class is used up before any of it comes again.
    """

    def __init__(
        self, count: int, shuffle: bool, seed: int, classes: Array | None, repeats: int = 1
    ) -> None:
        self.shuffles, self._seed = shuffle, seed
        self._members = [np.arange(count)]
        if classes is not None:
            self._members = members_by_class(classes)
        self.cycle = len(self._members)
        self._rounds = repeats * max(map(len, self._members))
        if repeats > 1 and len(self) > _MOST_REPEATED:
            raise InputError(f"repeats={repeats} makes an epoch of over {_MOST_REPEATED} samples")

    def __len__(self) -> int:
        return self.cycle * self._rounds

    def of_epoch(self, epoch: int) -> tuple[Array, Array]:
        """Return the samples, and how often each has come before."""
        samples, repeats = np.empty((2, self._rounds, self.cycle), np.int64)
        for column, members in enumerate(self._members):
            passes = np.arange(-(-self._rounds // len(members)))[:, None]
            visits = np.tile(members, (len(passes), 1))
            if self.shuffles:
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

    def sample_count(self, length: int) -> int:
        """Return how many places this rank takes of a whole order."""
        full_steps, left = divmod(length, self.batch_size * self.world_size)
        return full_steps * self.batch_size + len(self._short_step(length - left, length))

    def steps(self, start: int, length: int) -> tuple[Array, list[int]]:
        """Return this rank's places in the order, and how far all ranks are after each step.

        Places from `length` on are padding.
        """
        stride = self.batch_size * self.world_size
        end_of_full_steps = length - (length - start) % stride
        full = np.arange(start, end_of_full_steps).reshape(-1, self.world_size, self.batch_size)
        positions = list(range(start + stride, length + 1, stride))
        if short := self._short_step(end_of_full_steps, length):
            positions.append(length)
        elif self.drop_last and positions:
            positions[-1] = length
        places = [full[:, self.rank].ravel(), np.arange(short.start, short.stop)]
        return np.concatenate(places), positions

    def _short_step(self, start: int, length: int) -> range:
        """Return this rank's part of the places that are too few for a full step."""
        if self.drop_last:
            return range(0)
        unit = self.cycle if self.batch_size % self.cycle == 0 else 1
        each, spare = divmod((length - start) // unit, self.world_size)
        if self.pad and spare:
            each, spare = each + 1, 0
        first = start + unit * (self.rank * each + min(self.rank, spare))
        return range(first, first + unit * (each + (self.rank < spare)))
