"""A quick trial of the kernel, since a compiler that we have not met may have got it wrong."""

from __future__ import annotations

import numpy as np

from multiled.datasets._engine.kernel.arguments import (
    DONE,
    FLOAT32,
    STORED_TYPES,
    Kernel,
    Memory,
    Output,
    Part,
    PlanTables,
    Program,
    Setup,
    Table,
    Work,
    packed,
)
from multiled.transforms._base.arrays import Array

# More than a tile and a vector, and no multiple of either.
_SIDE = 19


def check_kernel(function: Kernel) -> None:
    """Raise unless it swaps two channels and scales them as numpy does, for each stored type."""
    values = np.arange(2 * _SIDE**2).reshape(1, 2, _SIDE, _SIDE) % 127
    windows, channels = np.zeros((1, 4), np.int64), np.array([[1, 0]], np.int64)
    nothing = Table(0, 0, 0)
    program = Program(False, 4.0, 3.0, nothing, nothing, FLOAT32, 4)
    plan = PlanTables(_table(windows), _table(channels), nothing, _SIDE, _SIDE)
    for number, stored_type in enumerate(STORED_TYPES):
        stored = values.astype(stored_type)
        for stacks in (stored, stored.swapaxes(2, 3)):
            out = np.zeros(stacks.shape, np.float32)
            shape, (sample, channel, row, col) = (1, 2, _SIDE, _SIDE), stacks.strides
            source = Memory(
                stacks.ctypes.data, shape, (sample, channel, row, col), number, stacks.itemsize
            )
            output = Output(out.ctypes.data, out.nbytes, out.strides[0], out.strides[1], 0, 0)
            work = Work(Part(0, 1, 0, 2, 0, _SIDE), output)
            status = function(packed(Setup(source, program, plan)), packed(work))
            if status != DONE or not np.array_equal(out, stacks[:, ::-1].astype(float) * 0.75):
                raise RuntimeError(f"it gave wrong values in a trial on {stored_type}")


def _table(values: Array) -> Table:
    return Table(values.ctypes.data, len(values), values.shape[1])
