"""Where a sample's planes lie in the source, and how their rows become a run of values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from multiled.datasets._engine.kernel import memory
from multiled.datasets._engine.kernel.arguments import (
    Memory,
    PlanTables,
    Program,
    Table,
)
from multiled.datasets._engine.kernel.marks import compiled, inlined
from multiled.datasets._engine.kernel.memory import float_in, integer_in
from multiled.datasets._engine.kernel.runs import (
    Statistics,
    Window,
    gather,
)
from multiled.transforms._program.plan import BLANK, FLIP_COLS, FLIP_ROWS, TRANSPOSE


class Scratch(NamedTuple):
    """Addresses in a part's own memory."""

    spare: int
    band: int  # stored values, gathered
    sums: int  # a float32 band for each pattern of a mix
    band_rows: int


class Planes(NamedTuple):
    """One sample's windows."""

    first: Window  # in channel 0
    channel_stride: int
    width: int
    itemsize: int
    contiguous: bool
    # Where channel 0's window starts in memory, if it has no gaps, however it is turned; else 0.
    gapless_start: int


@compiled
def planes_of(source: Memory, plan: PlanTables, plan_row: int) -> Planes:
    sample, top = integer_in(plan.windows, plan_row, 0), integer_in(plan.windows, plan_row, 1)
    left, turn = integer_in(plan.windows, plan_row, 2), integer_in(plan.windows, plan_row, 3)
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
    return Planes(
        first, channel_stride, plan.width, source.itemsize, contiguous, corner if gapless else 0
    )


@compiled
def run_of_rows(planes: Planes, channel: int, row: int, rows: int, scratch: Scratch) -> int:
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
def rows_to_prefetch(planes: Planes, channel: int, row: int, otherwise: int) -> int:
    """Return what to prefetch of a channel while the band at `row` of another is converted."""
    if channel == BLANK or not planes.gapless_start:
        return otherwise
    return (
        planes.gapless_start
        + channel * planes.channel_stride
        + row * planes.width * planes.itemsize
    )


@inlined
def statistics_of(program: Program, plan: PlanTables, plan_row: int, place: int) -> Statistics:
    table = program.mean_and_std
    row = table_entry(plan.statistics, plan_row, place) if table.rows else BLANK
    if row == BLANK:
        return Statistics(False, np.float32(0), np.float32(1))
    return Statistics(True, float_in(table, row, 0), float_in(table, row, 1))


@inlined
def table_entry(table: Table, plan_row: int, place: int) -> int:
    """Return an entry of a table that has a row for each sample, or one that all share."""
    entry: int = integer_in(table, 0 if table.rows == 1 else plan_row, place)
    return entry
