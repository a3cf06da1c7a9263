"""Cuts a batch into parts that threads can take."""

from __future__ import annotations

import functools
import itertools
import math

from multiled.datasets._engine.kernel.arguments import Part


@functools.lru_cache(maxsize=256)
def cut_into_parts(
    shape: tuple[int, int, int, int], wanted: int, most_channel_cuts: int, most_row_cuts: int
) -> tuple[Part, ...]:
    """Cut a plan's (B, C, H, W) into about `wanted` parts: by samples, then channels, then rows.

    A sample is divided only once each part has just one.
    """
    count, channels, height, _ = shape
    per_sample = math.ceil(wanted / count)
    channel_cuts = min(per_sample, most_channel_cuts)
    row_cuts = min(math.ceil(per_sample / channel_cuts), most_row_cuts)
    ranges = itertools.product(
        _ranges(count, wanted), _ranges(channels, channel_cuts), _ranges(height, row_cuts)
    )
    return tuple(Part(*samples, *planes, *rows) for samples, planes, rows in ranges)


def _ranges(length: int, pieces: int) -> list[tuple[int, int]]:
    pieces = min(pieces, length)
    return list(itertools.pairwise(length * piece // pieces for piece in range(pieces + 1)))
