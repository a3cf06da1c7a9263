"""The read plan: which channels and which window each sample of a batch is taken from.

Every selection, shift, crop and flip is an edit of a plan, so any run of them is one gather.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from multiled.transforms._base.arrays import Array, read_only_copy

# The channel number that stands for zeros.
BLANK = -1
# A turn is a sum of these. The transpose happens first.
TRANSPOSE, FLIP_ROWS, FLIP_COLS = 1, 2, 4


@functools.cache
def all_channels(count: int) -> Array:
    """Return the channels of an unedited plan."""
    return read_only_copy([range(count)], np.int64)


class Plan(NamedTuple):
    """Output sample b is ``turn(source[samples[b], channels[b], window at corners[b]])``."""

    samples: Array  # (B,)
    channels: Array  # (B, C), or (1, C) when all samples agree
    corners: Array  # (B, 2): top and left, in the source
    turns: Array  # (B,)
    size: tuple[int, int]  # of the output
    frame: tuple[int, int]  # of the source
    # Once a normalisation has been planned: the channel that each output was at that point,
    # whose mean and std it gets, or BLANK for zeros that came later. Shaped as `channels` is.
    statistics: Array | None = None

    @classmethod
    def unchanged(cls, samples: Array, shape: tuple[int, ...]) -> Plan:
        """Plan to read these samples of an (N, C, H, W) source as they are."""
        _, channels, height, width = shape
        count, frame = len(samples), (height, width)
        corners, turns = np.zeros((count, 2), np.int64), np.zeros(count, np.int64)
        return cls(samples, all_channels(channels), corners, turns, frame, frame)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.samples), self.channels.shape[1], *self.size

    @property
    def keeps_pixels(self) -> bool:
        return self.size == self.frame and not self.turns.any()

    def take(self, channels: Array) -> Plan:
        """Then pick (B, C') or (1, C') channels."""

        def picked(table: Array) -> Array:
            return np.where(channels == BLANK, BLANK, np.take_along_axis(table, channels, axis=1))

        statistics = None if self.statistics is None else picked(self.statistics)
        return self._replace(channels=picked(self.channels), statistics=statistics)

    def crop(self, corners: Array, size: tuple[int, int]) -> Plan:
        """Then cut out a window, at (B, 2) or (1, 2) corners."""
        flipped = (self.turns[:, None] & [FLIP_ROWS, FLIP_COLS]) > 0
        corners = np.where(flipped, np.subtract(self.size, size) - corners, corners)
        corners = np.where(self.turns[:, None] & TRANSPOSE, corners[:, ::-1], corners)
        return self._replace(corners=self.corners + corners, size=size)

    def turn(self, turns: Array) -> Plan:
        """Then turn each sample. Unless the output is square, all transpose or none does."""
        old = self.turns
        swapped = old & TRANSPOSE | (old & FLIP_ROWS) << 1 | (old & FLIP_COLS) >> 1
        size = self.size[::-1] if turns[0] & TRANSPOSE else self.size
        return self._replace(turns=np.where(turns & TRANSPOSE, swapped, old) ^ turns, size=size)

    def window(self, turn: int) -> tuple[int, int]:
        """Return the size of the source's window, before this turn."""
        return self.size[::-1] if turn & TRANSPOSE else self.size

    def subset(self, members: slice | Array) -> Plan:
        """Return the plan for some of the batch's samples."""

        def rows(table: Array) -> Array:
            return table if len(table) == 1 else table[members]

        return self._replace(
            samples=self.samples[members],
            channels=rows(self.channels),
            corners=self.corners[members],
            turns=self.turns[members],
            statistics=None if self.statistics is None else rows(self.statistics),
        )
