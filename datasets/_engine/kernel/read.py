"""The kernel's outer loops, over the samples, planes and rows of a part.

A plane that is contiguous in the source is converted straight into the batch. Any other goes a
band of rows at a time through scratch memory that stays in the first-level cache, as do sums.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._engine.kernel import memory
from multiled.datasets._engine.kernel.arguments import (
    DONE,
    OUT_OF_BOUNDS,
    OVERFLOW,
    STORED_FLOAT32,
    WEIGHTED_SUM,
    Memory,
    Output,
    Part,
    PlanTables,
    Program,
)
from multiled.datasets._engine.kernel.bounds import fits
from multiled.datasets._engine.kernel.memory import CACHE_LINE, TILE
from multiled.datasets._engine.kernel.runs import (
    SPARE_BYTES,
    Conversion,
    Window,
    compiled,
    convert,
    gather,
)
from multiled.transforms._base.arrays import Array
from multiled.transforms._program.plan import BLANK, FLIP_COLS, FLIP_ROWS, TRANSPOSE

_BAND_VALUES = 4096
# How far ahead to prefetch within a contiguous run, in bytes.
_LOOKAHEAD = 2048
_ZERO, _ONE = np.float32(0), np.float32(1)


class _Scratch(NamedTuple):
    """Addresses in a part's own memory."""

    spare: int
    band: int  # stored values, gathered
    sums: int  # a float32 band for each pattern of a mix
    band_rows: int


class _Planes(NamedTuple):
    """One sample's windows."""

    first: Window  # in channel 0
    channel_stride: int
    width: int
    itemsize: int
    contiguous: bool
    # Where channel 0's window starts in memory, if it has no gaps, however it is turned; else 0.
    gapless_start: int


def read(source: Memory, program: Program, plan: PlanTables, part: Part, output: Output) -> int:
    """Carry out a part of a plan, and return DONE, OVERFLOW or OUT_OF_BOUNDS."""
    if not fits(source, program, plan, part, output):
        return OUT_OF_BOUNDS
    band_rows = max(_BAND_VALUES // plan.width // TILE, 1) * TILE
    band_values = min(band_rows, part.end_row - part.first_row) * plan.width
    band_bytes = _whole_lines(band_values * source.itemsize)
    sums_bytes = 4 * band_values * len(program.weights)
    owner = np.empty(CACHE_LINE + SPARE_BYTES + band_bytes + sums_bytes, np.uint8)
    spare = _whole_lines(int(np.int64(owner.ctypes.data)))
    memory.clear_bytes(spare, SPARE_BYTES)
    scratch = _Scratch(spare, spare + SPARE_BYTES, spare + SPARE_BYTES + band_bytes, band_rows)
    if len(program.weights):
        overflow = _mix_planes(source, program, plan, part, output, scratch)
    else:
        overflow = _copy_planes(source, program, plan, part, output, scratch)
    memory.store_fence()
    owner[0] = 0  # numba frees an array after its last use, whatever has its address
    return OVERFLOW if overflow else DONE


@compiled
def _copy_planes(
    source: Memory,
    program: Program,
    plan: PlanTables,
    part: Part,
    output: Output,
    scratch: _Scratch,
) -> bool:
    conversion = _conversion(source, program, program.output_type, program.output_size, scratch)
    rows, row_bytes = part.end_row - part.first_row, plan.width * program.output_size
    overflow = False
    for member in range(part.first_sample, part.end_sample):
        plan_row = output.plan_row + member
        planes, channels = _planes(source, plan, plan_row), _table_row(plan.channels, plan_row)
        # Then neighbouring channels are one run, which matters for small frames.
        planes_adjoin = (
            planes.contiguous
            and not len(program.mean_and_std)
            and planes.channel_stride == rows * planes.first.row_stride
            and output.channel_stride == rows * row_bytes
        )
        place = part.first_channel
        while place < part.end_channel:
            channel, end = plan.channels[channels, place], place + 1
            if planes_adjoin and channel != BLANK:
                while (
                    end < part.end_channel and plan.channels[channels, end] == channel + end - place
                ):
                    end += 1
            following = plan.channels[channels, min(end, part.end_channel - 1)]
            mean, std = _mean_and_std(program.mean_and_std, plan.statistics, plan_row, place)
            plane = output.address + member * output.sample_stride + place * output.channel_stride
            in_place = planes.contiguous and channel != BLANK
            step = rows if in_place else scratch.band_rows
            for row in range(part.first_row, part.end_row, step):
                band_rows = min(step, part.end_row - row)
                run = _run(planes, channel, row, band_rows, scratch)
                upcoming = run + _LOOKAHEAD if in_place else _same_rows(planes, following, row, run)
                target, count = plane + row * row_bytes, (end - place) * band_rows * plan.width
                overflow |= convert(conversion, run, target, count, mean, std, _ONE, upcoming)
            place = end
    return overflow


@compiled
def _mix_planes(
    source: Memory,
    program: Program,
    plan: PlanTables,
    part: Part,
    output: Output,
    scratch: _Scratch,
) -> bool:
    """Every sum adds its channels in order, so no division of the work can change it."""
    to_sum = _conversion(source, program, np.int64(WEIGHTED_SUM), np.int64(4), scratch)
    kind, size = program.output_type, program.output_size
    to_output = Conversion(STORED_FLOAT32, 4, False, _ONE, _ONE, kind, size, False, scratch.spare)
    patterns, overflow = len(program.weights), False
    for member in range(part.first_sample, part.end_sample):
        plan_row = output.plan_row + member
        planes, channels = _planes(source, plan, plan_row), _table_row(plan.channels, plan_row)
        for row in range(part.first_row, part.end_row, scratch.band_rows):
            band_rows = min(scratch.band_rows, part.end_row - row)
            count = band_rows * plan.width
            memory.clear_bytes(scratch.sums, 4 * count * patterns)
            for place in range(part.first_channel, part.end_channel):
                run = _run(planes, plan.channels[channels, place], row, band_rows, scratch)
                following = plan.channels[channels, min(place + 1, part.end_channel - 1)]
                upcoming = _same_rows(planes, following, row, run)
                mean, std = _mean_and_std(program.mean_and_std, plan.statistics, plan_row, place)
                for pattern in range(patterns):
                    total, weight = (
                        scratch.sums + 4 * count * pattern,
                        program.weights[pattern, place],
                    )
                    overflow |= convert(to_sum, run, total, count, mean, std, weight, upcoming)
            band = output.address + member * output.sample_stride + row * plan.width * size
            for pattern in range(patterns):
                total, target = (
                    scratch.sums + 4 * count * pattern,
                    band + pattern * output.channel_stride,
                )
                overflow |= convert(to_output, total, target, count, _ZERO, _ONE, _ONE, total)
    return overflow


@compiled
def _planes(source: Memory, plan: PlanTables, plan_row: int) -> _Planes:
    sample, top = plan.windows[plan_row, 0], plan.windows[plan_row, 1]
    left, turn = plan.windows[plan_row, 2], plan.windows[plan_row, 3]
    sample_stride, channel_stride, row_stride, col_stride = source.strides
    corner = source.address + sample * sample_stride + top * row_stride + left * col_stride
    window_width = plan.height if turn & TRANSPOSE else plan.width
    gapless = col_stride == source.itemsize and row_stride == window_width * col_stride
    address = corner
    if turn & TRANSPOSE:
        row_stride, col_stride = col_stride, row_stride
    if turn & FLIP_ROWS:
        address, row_stride = address + (plan.height - 1) * row_stride, -row_stride
    if turn & FLIP_COLS:
        address, col_stride = address + (plan.width - 1) * col_stride, -col_stride
    contiguous = col_stride == source.itemsize and row_stride == plan.width * col_stride
    first = Window(address, row_stride, col_stride)
    return _Planes(
        first, channel_stride, plan.width, source.itemsize, contiguous, corner if gapless else 0
    )


@compiled
def _run(planes: _Planes, channel: int, row: int, rows: int, scratch: _Scratch) -> int:
    """Return where some rows of a channel lie one after another, in their stored type."""
    if channel == BLANK:
        memory.clear_bytes(scratch.band, rows * planes.width * planes.itemsize)
        return scratch.band
    address, row_stride, col_stride = planes.first
    address += channel * planes.channel_stride + row * row_stride
    if planes.contiguous:
        return address
    gather(
        Window(address, row_stride, col_stride), rows, planes.width, planes.itemsize, scratch.band
    )
    return scratch.band


@compiled
def _same_rows(planes: _Planes, channel: int, row: int, otherwise: int) -> int:
    """Return what to prefetch of a channel while the band at `row` of another is converted."""
    if channel == BLANK or not planes.gapless_start:
        return otherwise
    return (
        planes.gapless_start
        + channel * planes.channel_stride
        + row * planes.width * planes.itemsize
    )


@compiled
def _conversion(
    source: Memory, program: Program, kind: Any, size: Any, scratch: _Scratch
) -> Conversion:
    divisor, scale = np.float32(program.divisor), np.float32(program.scale)
    streams = program.streams and kind != WEIGHTED_SUM
    return Conversion(
        source.type,
        source.itemsize,
        program.rounds,
        divisor,
        scale,
        kind,
        size,
        streams,
        scratch.spare,
    )


@compiled
def _mean_and_std(
    table: Array, statistics: Array, plan_row: int, place: int
) -> tuple[np.float32, np.float32]:
    row = statistics[_table_row(statistics, plan_row), place] if len(table) else BLANK
    return (_ZERO, _ONE) if row == BLANK else (table[row, 0], table[row, 1])


@compiled
def _table_row(table: Array, plan_row: int) -> int:
    return 0 if len(table) == 1 else plan_row


@compiled
def _whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE
