"""Random numbers as hashes, so that workers and batch sizes cannot change them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.hashing import hashed


class Draws(NamedTuple):
    """The source of a batch's random parameters, one of each per sample."""

    seed: int
    epoch: int
    samples: Array
    repeats: Array  # how often each sample has come before in this epoch

    def subset(self, members: slice) -> Draws:
        return self._replace(samples=self.samples[members], repeats=self.repeats[members])

    def keys(self, stream: int, which: int = 0) -> Array:
        """Return a uint64 for draw number `which` of the random transform numbered `stream`."""
        return hashed(self.seed, self.epoch, stream, which, self.repeats, self.samples)

    def below(self, limit: int, stream: int, which: int = 0) -> Array:
        """Return an integer from 0 to `limit` - 1."""
        return (self.keys(stream, which) % np.uint64(limit)).astype(np.int64)
