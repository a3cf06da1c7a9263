"""Carries out plans in host memory: by the kernel, or by torch for the types that it leaves."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._engine import torch_executor
from multiled.datasets._engine.conversions import as_movable_tensor
from multiled.datasets._engine.kernel.arguments import (
    AS_STORED,
    DONE,
    OUT_OF_BOUNDS,
    OUTPUT_TYPES,
    STORED_TYPES,
    Memory,
    Output,
    Part,
    PlanTables,
    Program,
)
from multiled.datasets._engine.kernel.loading import kernel
from multiled.datasets._engine.parts import cut_into_parts
from multiled.datasets._engine.program import ReadProgram
from multiled.datasets._engine.source import Source
from multiled.datasets._engine.staging import staged
from multiled.transforms._base.arrays import Array
from multiled.transforms._program.plan import Plan

# A part reads about this many values at least, or handing it to a thread costs too much.
_LEAST_PART = 2**18
# And at most, so that an epoch that is left ends soon, and what is staged stays small.
_MOST_PART, _MOST_STAGED_PART = 2**24, 2**22
# A batch of this many bytes leaves the cache before it is used, so it is written past it.
_LEAST_STREAMED = 2**22


class HostExecutor:
    """Carries out one plan, which may span many batches. Any thread may run any part."""

    def __init__(self, source: Source, program: ReadProgram, plan: Plan, batch_size: int) -> None:
        self._source, self._program, self._plan = source, program, plan
        self.sample_shape = program.sample_shape(plan)
        self._plane_bytes = math.prod(plan.size) * program.output_type.itemsize
        self._sample_bytes = self.sample_shape[0] * self._plane_bytes
        array = source.array
        takes_type = array.dtype.newbyteorder("=") in STORED_TYPES
        self._kernel = kernel() if takes_type and program.working_type == torch.float32 else None
        # The kernel's view of the source and of the plan. Without one, each part is staged first.
        self._direct: tuple[Memory, PlanTables] | None = None
        if self._kernel is not None:
            streams = batch_size * self._sample_bytes >= _LEAST_STREAMED
            self._kernel_program = _kernel_program(program, source, streams)
            if array.memory is not None and array.dtype.isnative:
                self._direct = _kernel_memory(array.memory), _plan_tables(plan)

    def parts(self, count: int, threads: int) -> tuple[Part, ...]:
        """Return the work on a batch of `count` samples, in pieces for this many threads."""
        _, channels, height, width = self._plan.shape
        values, array = count * channels * height * width, self._source.array
        # A lazy read may well be a wait, whatever its size.
        shared = threads if array.memory is None else min(threads, values // _LEAST_PART)
        wanted = max(
            shared, math.ceil(values / (_MOST_PART if self._direct else _MOST_STAGED_PART))
        )
        # A chunk that several parts need is decompressed for each, and a sum cannot be divided.
        _, chunk_depth, *chunk_sides = array.chunks or (1, 1, 1, 1)
        channel_cuts = channels // chunk_depth if self._program.weights is None else 1
        row_cuts = height // max(chunk_sides)
        shape = (count, channels, height, width)
        return cut_into_parts(shape, wanted, max(1, channel_cuts), max(1, row_cuts))

    def run(self, plan_row: int, part: Part, out: Tensor) -> None:
        """Fill a part of `out`, a contiguous batch whose samples start at a row of the plan."""
        if self._direct is not None and self._kernel is not None:
            memory, tables = self._direct
            output = Output(
                out.data_ptr(), out.nbytes, self._sample_bytes, self._plane_bytes, plan_row
            )
            if _is_done(self._kernel(memory, self._kernel_program, tables, part, output)):
                return
        self._run_staged(plan_row, part, out)

    def _run_staged(self, plan_row: int, part: Part, out: Tensor) -> None:
        plan = self._plan.subset(slice(plan_row + part.first_sample, plan_row + part.end_sample))
        plan = plan.take(np.arange(part.first_channel, part.end_channel)[None])
        plan = plan.crop(
            np.array([[part.first_row, 0]]), (part.end_row - part.first_row, plan.size[1])
        )
        stacks, plan = staged(self._source.array, plan)
        # A part of a sum has all the channels, and fills every pattern.
        channels = slice(
            part.first_channel, part.end_channel if self._program.weights is None else None
        )
        target = out[part.first_sample : part.end_sample, channels, part.first_row : part.end_row]
        if self._kernel is not None:
            room = out.data_ptr() + out.nbytes - target.data_ptr()
            output = Output(target.data_ptr(), room, self._sample_bytes, self._plane_bytes, 0)
            everything = Part(0, len(stacks), 0, plan.shape[1], 0, plan.size[0])
            memory, tables = _kernel_memory(stacks), _plan_tables(plan)
            if _is_done(self._kernel(memory, self._kernel_program, tables, everything, output)):
                return
        # After an overflow too, since the reference says which value it is.
        transfer_type = self._source.transfer_type or self._program.working_type
        values = as_movable_tensor(self._source.rounded(stacks), transfer_type)
        target.copy_(torch_executor.execute(self._program, plan, values, transfer_type))


def _is_done(status: int) -> bool:
    if status == OUT_OF_BOUNDS:
        raise IndexError(
            "A read plan reaches outside its data or its batch. This is a bug in multiled."
        )
    return status == DONE


def _kernel_memory(stacks: Array) -> Memory:
    stored_type = STORED_TYPES.index(stacks.dtype)
    return Memory(stacks.ctypes.data, stacks.shape, stacks.strides, stored_type, stacks.itemsize)


def _kernel_program(program: ReadProgram, source: Source, streams: bool) -> Program:
    as_stored = (
        program.only_copies and not program.rounds and program.output_type == source.transfer_type
    )
    nothing = np.empty((0, 2))
    statistics = nothing if program.mean_and_std is None else program.mean_and_std
    weights = nothing if program.weights is None else program.weights
    return Program(
        program.rounds,
        program.divisor,
        program.scale,
        np.ascontiguousarray(statistics, np.float32),
        np.ascontiguousarray(weights, np.float32),
        AS_STORED if as_stored else OUTPUT_TYPES.index(program.output_type),
        program.output_type.itemsize,
        streams,
    )


def _plan_tables(plan: Plan) -> PlanTables:
    windows = np.column_stack([plan.samples, plan.corners, plan.turns])
    statistics = plan.channels if plan.statistics is None else plan.statistics
    windows, channels, statistics = (
        np.ascontiguousarray(table, np.int64) for table in (windows, plan.channels, statistics)
    )
    return PlanTables(windows, channels, statistics, *plan.size)
