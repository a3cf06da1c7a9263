"""The kernel's two inner loops: gathering a window into a run of values, and converting a run."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._engine.kernel import memory, vectors
from multiled.datasets._engine.kernel.arguments import (
    AS_STORED,
    FLOAT16,
    FLOAT32,
    STORED_FLOAT16,
    STORED_FLOAT32,
    STORED_UINT8,
    STORED_UINT16,
    WEIGHTED_SUM,
)
from multiled.datasets._engine.kernel.marks import compiled, compiled_apart, inlined
from multiled.datasets._engine.kernel.memory import CACHE_LINE, TILE
from multiled.datasets._engine.kernel.vectors import LANES

# Room for one vector of the widest type on its way in, and for one on its way out.
_WIDEST_VECTOR = 8 * LANES
SPARE_BYTES = 2 * _WIDEST_VECTOR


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
    streams_from: int
    spare: int  # the address of SPARE_BYTES


class Run(NamedTuple):
    """Values that lie one after another, both in the source and in the target."""

    source: int
    target: int
    length: int
    # As many bytes are prefetched from here as are read, so that reading goes on during writing.
    upcoming: int
    weight: np.float32  # for a WEIGHTED_SUM


class Statistics(NamedTuple):
    """Those of one channel."""

    normalises: bool
    mean: np.float32
    std: np.float32


@compiled_apart
def gather(window: Window, rows: int, cols: int, itemsize: int, target: int) -> None:
    """Copy a window's items to `target`, row after row."""
    start, row_stride, col_stride = window
    row_bytes = cols * itemsize
    if abs(row_stride) == itemsize != abs(col_stride) and rows >= TILE and cols >= TILE:
        # A strip is loaded from its lowest address, which is its last row if rows run backwards.
        lowest, target_stride = (0, row_bytes) if row_stride > 0 else (TILE - 1, -row_bytes)
        for strip in range(0, rows, TILE):
            row = min(strip, rows - TILE) + lowest  # the last strip overlaps the one before
            first, place = start + row * row_stride, target + row * row_bytes
            memory.copy_transposed(first, col_stride, place, target_stride, cols, itemsize)
        return
    for row in range(rows):
        first, place = start + row * row_stride, target + row * row_bytes
        if col_stride == itemsize:
            memory.copy_bytes(first, place, row_bytes)
        elif col_stride == -itemsize and cols >= TILE:
            memory.copy_mirrored(first, place, cols, itemsize)
        else:
            memory.copy_strided(first, col_stride, place, cols, itemsize)


@compiled_apart
def convert(conversion: Conversion, run: Run, statistics: Statistics) -> bool:
    """Convert a run of stored values, and return whether any overflowed float16."""
    source, target, count, upcoming, weight = run
    stored_size, output_size = conversion.stored_size, conversion.output_size
    if conversion.output_type == AS_STORED:
        memory.copy_bytes(source, target, count * stored_size)
        return False
    # Streaming stores start at a cache line, so the values before the first are done apart.
    streams = target + count * output_size > conversion.streams_from and target % output_size == 0
    head = min(count, -target % CACHE_LINE // output_size) if streams else 0
    tail = count - (count - head) % LANES
    start, place = source + head * stored_size, target + head * output_size
    body = Run(start, place, tail - head, upcoming, weight)
    overflow = _convert_vectors(conversion, body, statistics, streams)
    # Less than a vector goes through spare memory, so that nothing beyond the run is touched.
    spare = Run(conversion.spare, conversion.spare + _WIDEST_VECTOR, LANES, upcoming, weight)
    for first, end in ((0, head), (tail, count)):
        if first < end:
            place, size = target + first * output_size, (end - first) * output_size
            memory.copy_bytes(
                source + first * stored_size, spare.source, (end - first) * stored_size
            )
            if conversion.output_type == WEIGHTED_SUM:
                memory.copy_bytes(place, spare.target, size)
            lanes = _convert_vectors(conversion, spare, statistics, np.bool_(False))
            overflow |= lanes & ((1 << (end - first)) - 1)
            memory.copy_bytes(spare.target, place, size)
    return overflow != 0


@compiled
def _convert_vectors(conversion: Conversion, run: Run, statistics: Statistics, streams: Any) -> int:
    """Convert whole vectors, and return a bit for each lane that overflowed in any of them.

    The common conversions each get a copy of the loop, in which LLVM knows the types. With its
    branches on them, the loop is slower than memory.
    """
    stored, kind = conversion.stored_type, conversion.output_type
    if not conversion.rounds and kind in (FLOAT32, WEIGHTED_SUM):
        if stored == STORED_FLOAT16:
            return _loop(
                _in_float32(conversion, np.int64(STORED_FLOAT16)), run, statistics, streams
            )
        if stored == STORED_UINT8:
            return _loop(_in_float32(conversion, np.int64(STORED_UINT8)), run, statistics, streams)
        if stored == STORED_UINT16:
            return _loop(_in_float32(conversion, np.int64(STORED_UINT16)), run, statistics, streams)
        if stored == STORED_FLOAT32:
            return _loop(
                _in_float32(conversion, np.int64(STORED_FLOAT32)), run, statistics, streams
            )
    return _loop(conversion, run, statistics, streams)


@inlined
def _in_float32(conversion: Conversion, stored_type: Any) -> Conversion:
    """Return a conversion as it is, with constants for what has been found out about it."""
    kind = FLOAT32 if conversion.output_type == FLOAT32 else WEIGHTED_SUM
    size, divisor, scale = conversion.stored_size, conversion.divisor, conversion.scale
    return Conversion(
        stored_type, size, False, divisor, scale, kind, 4, conversion.streams_from, conversion.spare
    )


@inlined
def _loop(conversion: Conversion, run: Run, statistics: Statistics, streams: bool) -> int:
    overflow = 0
    for first in range(0, run.length, LANES):
        offset, place = first * conversion.stored_size, run.target + first * conversion.output_size
        memory.prefetch(run.upcoming + offset)
        if conversion.stored_type == STORED_FLOAT32:
            memory.prefetch(run.upcoming + offset + CACHE_LINE)
        values = vectors.load(run.source + offset, conversion.stored_type, conversion.rounds)
        if conversion.rounds:
            overflow |= vectors.overflowing_lanes(values)
            values = vectors.round_to_half(values)
        values = rescaled(values, conversion, statistics)
        if conversion.output_type == WEIGHTED_SUM:
            term = vectors.multiply(values, vectors.repeated(run.weight))
            total = vectors.add(vectors.load(place, STORED_FLOAT32, False), term)
            vectors.store(place, total, FLOAT32, False)
        else:
            if conversion.output_type == FLOAT16:
                overflow |= vectors.overflowing_lanes(values)
            vectors.store(place, values, conversion.output_type, streams)
    return overflow


@inlined
def rescaled(values: Any, conversion: Conversion, statistics: Statistics) -> Any:
    """Return a vector of rounded values, divided, scaled and normalised."""
    if conversion.divisor != 1:
        values = vectors.divide(values, vectors.repeated(conversion.divisor))
    if conversion.scale != 1:
        values = vectors.multiply(values, vectors.repeated(conversion.scale))
    if statistics.normalises:
        values = vectors.subtract(values, vectors.repeated(statistics.mean))
        values = vectors.divide(values, vectors.repeated(statistics.std))
    return values
