"""Cuts a sample's channels into blocks, and finds the runs that lie side by side in the source."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._program.plan import BLANK


class ChannelBlock(NamedTuple):
    """Some consecutive channels of the output."""

    span: slice
    sources: Array  # the channel that each comes from; for a blank, one that is read anyway
    runs: list[tuple[slice, slice]]  # places in the block, and their channels in the source
    blanks: Array | None


def cut(span: slice, most: int) -> Iterator[slice]:
    """Cut a range into the fewest equal pieces of at most `most`, which counts as at least 1."""
    length = span.stop - span.start
    step = math.ceil(length / math.ceil(length / max(1, most)))
    return (slice(one, min(one + step, span.stop)) for one in range(span.start, span.stop, step))


def without_blanks(channels: Array) -> Array:
    """Replace each blank with a channel that its sample reads anyway, so nothing more is read."""
    return np.where(channels == BLANK, channels.max(axis=-1, keepdims=True), channels).clip(0)


def channel_blocks(channels: Array, span: slice, planes: int) -> list[ChannelBlock]:
    """Return a span of one sample's channels as blocks of at most `planes`."""
    return _channel_blocks(channels[span].astype(np.int64).tobytes(), span.start, planes)


# Batch after batch asks the same, and Python's time is the one thing that threads cannot share.
@functools.lru_cache(maxsize=1024)
def _channel_blocks(channel_bytes: bytes, first: int, planes: int) -> list[ChannelBlock]:
    channels, blocks = np.frombuffer(channel_bytes, np.int64), []
    for piece in cut(slice(0, len(channels)), planes):
        wanted = channels[piece]
        blanks = np.flatnonzero(wanted == BLANK)
        span = slice(first + piece.start, first + piece.stop)
        runs = list(_runs(wanted.tolist()))
        blocks.append(
            ChannelBlock(span, without_blanks(wanted), runs, blanks if len(blanks) else None)
        )
    return blocks


def _runs(channels: list[int]) -> Iterator[tuple[slice, slice]]:
    start = 0
    offsets = (None if one == BLANK else one - place for place, one in enumerate(channels))
    for offset, run in itertools.groupby(offsets):
        stop = start + len(list(run))
        if offset is not None:
            yield slice(start, stop), slice(start + offset, stop + offset)
        start = stop
