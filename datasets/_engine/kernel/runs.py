"""The kernel's two inner loops: gathering a window into a run of values, and converting a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np

from multiled.datasets._engine.kernel import memory, vectors
from multiled.datasets._engine.kernel.arguments import (
    AS_STORED,
    FLOAT16,
    FLOAT32,
    STORED_FLOAT32,
    WEIGHTED_SUM,
)
from multiled.datasets._engine.kernel.memory import CACHE_LINE, TILE
from multiled.datasets._engine.kernel.vectors import LANES

F = TypeVar("F", bound=Callable[..., Any])

# Room for one vector of the widest type on its way in, and for one on its way out.
_WIDEST_VECTOR = 8 * LANES
SPARE_BYTES = 2 * _WIDEST_VECTOR


def compiled(function: F) -> F:
    """Mark a function that only the kernel calls."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    result: F = numba.njit(function, **options)
    return result


class Window(NamedTuple):
    """Where the output's rows and columns lie in the source. Any turn is a choice of strides."""

    address: int
    row_stride: int
    col_stride: int


class Conversion(NamedTuple):
    """What is done to every value, in this order."""

    stored_type: int
    stored_size: int
    rounds: bool
    divisor: np.float32
    scale: np.float32
    output_type: int
    output_size: int
    streams: bool
    spare: int  # the address of SPARE_BYTES


@compiled
def gather(window: Window, rows: int, cols: int, itemsize: int, target: int) -> None:
    """Copy a window's items to `target`, row after row.

    Where a side is no multiple of TILE, the last tile overlaps the one before it.
    """
    start, row_stride, col_stride = window
    row_bytes = cols * itemsize
    if abs(row_stride) == itemsize != abs(col_stride) and min(rows, cols) >= TILE:
        # A tile is loaded from its lowest address, which is its last row if rows run backwards.
        lowest, target_stride = (0, row_bytes) if row_stride > 0 else (TILE - 1, -row_bytes)
        for next_col in range(0, cols, TILE):
            col = min(next_col, cols - TILE)
            for next_row in range(0, rows, TILE):
                row = min(next_row, rows - TILE) + lowest
                tile, place = start + row * row_stride + col * col_stride, row * cols + col
                memory.copy_transposed(
                    tile, col_stride, target + place * itemsize, target_stride, itemsize
                )
        return
    for row in range(rows):
        first, place = start + row * row_stride, target + row * row_bytes
        if col_stride == itemsize:
            memory.copy_bytes(first, place, row_bytes)
        elif col_stride == -itemsize and cols >= TILE:
            for next_col in range(0, cols, TILE):
                col = min(next_col, cols - TILE)
                memory.copy_mirrored(
                    first - (col + TILE - 1) * itemsize, place + col * itemsize, itemsize
                )
        else:
            memory.copy_strided(first, col_stride, place, cols, itemsize)


@compiled
def convert(
    conversion: Conversion,
    source: int,
    target: int,
    count: int,
    mean: np.float32,
    std: np.float32,
    weight: np.float32,
    upcoming: int,
) -> bool:
    """Convert a run of stored values, and return whether any overflowed float16.

    As many bytes are prefetched from `upcoming` as are read, so that reading goes on while this
    run is written.
    """
    stored_size, output_size = conversion.stored_size, conversion.output_size
    if conversion.output_type == AS_STORED:
        memory.copy_bytes(source, target, count * stored_size)
        return False
    # Streaming stores start at a cache line, so the values before the first are done apart.
    streams = conversion.streams and target % output_size == 0
    head = min(count, -target % CACHE_LINE // output_size) if streams else 0
    body = (count - head) // LANES
    overflow = 0
    if body:
        start, place = source + head * stored_size, target + head * output_size
        overflow = _convert_vectors(
            conversion, start, place, body, mean, std, weight, upcoming, streams
        )
    # Less than a vector goes through spare memory, so that nothing beyond the run is touched.
    tail = head + body * LANES
    for first, end in ((0, head), (tail, count)):
        if first < end:
            spare_in, spare_out = conversion.spare, conversion.spare + _WIDEST_VECTOR
            place, size = target + first * output_size, (end - first) * output_size
            memory.copy_bytes(source + first * stored_size, spare_in, (end - first) * stored_size)
            if conversion.output_type == WEIGHTED_SUM:
                memory.copy_bytes(place, spare_out, size)
            lanes = _convert_vectors(
                conversion,
                spare_in,
                spare_out,
                np.int64(1),
                mean,
                std,
                weight,
                upcoming,
                np.bool_(False),
            )
            overflow |= lanes & ((1 << (end - first)) - 1)
            memory.copy_bytes(spare_out, place, size)
    return overflow != 0


@compiled
def _convert_vectors(
    conversion: Conversion,
    source: int,
    target: int,
    count: Any,
    mean: np.float32,
    std: np.float32,
    weight: np.float32,
    upcoming: int,
    streams: Any,
) -> int:
    """Convert `count` vectors, and return a bit for each lane that overflowed in any of them."""
    divides, scales = conversion.divisor != 1, conversion.scale != 1
    # Only +0 is left out, since subtracting -0 would change a value of -0.
    normalises = np.float32(mean).view(np.int32) != 0 or std != 1
    overflow = 0
    for vector in range(count):
        offset = vector * LANES * conversion.stored_size
        place = target + vector * LANES * conversion.output_size
        memory.prefetch(upcoming + offset)
        if conversion.stored_size > 2:
            memory.prefetch(upcoming + offset + CACHE_LINE)
        values = vectors.load(source + offset, conversion.stored_type, conversion.rounds)
        if conversion.rounds:
            overflow |= vectors.overflowing_lanes(values)
            values = vectors.round_to_half(values)
        if divides:
            values = vectors.divide(values, vectors.repeated(conversion.divisor))
        if scales:
            values = vectors.multiply(values, vectors.repeated(conversion.scale))
        if normalises:
            values = vectors.subtract(values, vectors.repeated(mean))
            values = vectors.divide(values, vectors.repeated(std))
        if conversion.output_type == WEIGHTED_SUM:
            term = vectors.multiply(values, vectors.repeated(weight))
            total = vectors.add(vectors.load(place, STORED_FLOAT32, False), term)
            vectors.store(place, total, FLOAT32, False)
        else:
            if conversion.output_type == FLOAT16:
                overflow |= vectors.overflowing_lanes(values)
            vectors.store(place, values, conversion.output_type, streams)
    return overflow
