"""Cuts the stream of an import's frames into blocks of samples."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Iterator

import numpy as np

from multiled.datasets._fields.grid import Tiling
from multiled.datasets._import.fields import FieldBlock, Fields
from multiled.datasets._import.scratch import Scratch
from multiled.datasets._store.deriving import Block
from multiled.transforms._base.arrays import Array

_MOST_GATHERED_VALUES = 2**25
# Samples with less than this share of the frames' pixels are quicker to keep than to read again.
_FEW = 0.25


def scanned_tiles(
    scan: Iterable[FieldBlock], fields: Fields, tiling: Tiling, scratch: Scratch
) -> Iterator[Block]:
    """Go through the `scan` of some fields now, and return their samples for later."""
    channels = fields.shape[1]
    values = len(tiling) * channels * math.prod(tiling.size)
    if values < _FEW * math.prod(fields.shape):
        size = values * np.dtype(float).itemsize  # as corrections may make them
        if (kept := scratch.kept(_cut(scan, tiling, channels), size)) is not None:
            return kept
    collections.deque(scan, maxlen=0)
    return _cut(fields.blocks(), tiling, channels)


def _cut(blocks: Iterable[FieldBlock], tiling: Tiling, channels: int) -> Iterator[Block]:
    """Large frames come a few at a time. Those are gathered, or each tile's would be a write.

    Each block must be used before the next is asked for, since new memory is slow to touch.
    """
    room, most = np.empty(_MOST_GATHERED_VALUES), 0
    gathered: dict[int, list[Array]] = collections.defaultdict(list)
    for block in blocks:
        count, runs = block.values.shape[1], tiling.cut(block.field, block.values)
        area = len(tiling.tiles_of(np.array([block.field]))) * math.prod(tiling.size)
        is_small = (
            tiling.size != tiling.frame and 2 * max(most, count) * area <= _MOST_GATHERED_VALUES
        )
        if not gathered and (count == channels or not is_small):
            yield from (([sample, block.channel], tiles) for sample, tiles in runs)
            continue
        if not gathered:
            first = block.channel
        for sample, tiles in runs:
            gathered[sample].append(tiles)
        end, most = block.channel + count, max(most, count)
        if end == channels or (end + most - first) * area > _MOST_GATHERED_VALUES:
            for sample in list(gathered):
                parts = gathered.pop(sample)
                shape = (len(parts[0]), end - first, *tiling.size)
                out = room.view(np.result_type(*{part.dtype for part in parts}))[
                    : math.prod(shape)
                ].reshape(shape)
                yield [sample, first], np.concatenate(parts, axis=1, out=out)
