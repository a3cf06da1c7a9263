"""Random numbers as a hash of who asks, so that workers and batch sizes cannot change them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from multiled.transforms._base.checks import Array


def hashed(*parts: int | Array) -> Array:
    """Hash integers, or arrays of them that broadcast, to uint64 (SplitMix64's mixer).

    The result is one-to-one in the last part, so sorting it gives a shuffle with no ties.
    """
    state: Array = np.zeros(1, dtype=np.uint64)
    for part in parts:
        word = np.uint64(part % 2**64) if isinstance(part, int) else part.astype(np.uint64)
        state = (state ^ word) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


class Draws(NamedTuple):
    """The source of a batch's random parameters, one of each per sample."""

    seed: int
    epoch: int
    samples: Array
    repeats: Array  # how often each sample has come before in this epoch

    def keys(self, place: int, which: int = 0) -> Array:
        """Return a uint64 for draw number `which` of the random transform at `place`."""
        return hashed(self.seed, self.epoch, place, which, self.repeats, self.samples)

    def below(self, limit: int, place: int, which: int = 0) -> Array:
        """Return an integer from 0 to `limit` - 1."""
        return (self.keys(place, which) % np.uint64(limit)).astype(np.int64)
