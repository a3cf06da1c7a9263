"""The kernel's arguments. Addresses and strides are in bytes.

Every field is a 64-bit number or a tuple of them, so that Python can pack a record as the compiled
code lays it out.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

# The types that the kernel reads, in the order of their numbers.
STORED_TYPES = tuple(map(np.dtype, ("f2", "u1", "u2", "f4", "f8", "i1", "i2", "i4", "u4", "i8")))
STORED_FLOAT16, STORED_UINT8, STORED_UINT16, STORED_FLOAT32 = range(4)
# Likewise those that it converts to.
OUTPUT_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
FLOAT32, FLOAT16, BFLOAT16, FLOAT64 = range(4)
# Two more kinds of output: the stored bytes as they are, and a term of a float32 sum.
AS_STORED, WEIGHTED_SUM = 4, 5

# From a packed `Setup` and a packed `Work` to a status.
Kernel: TypeAlias = Callable[[bytes, bytes], int]
# What the kernel returns.
DONE, OVERFLOW, OUT_OF_BOUNDS, OUT_OF_MEMORY = range(4)


class Table(NamedTuple):
    """A C-contiguous matrix."""

    address: int
    rows: int
    cols: int


class Memory(NamedTuple):
    """An (N, C, H, W) array."""

    address: int
    shape: tuple[int, int, int, int]
    strides: tuple[int, int, int, int]
    type: int
    itemsize: int


class Program(NamedTuple):
    rounds: int
    divisor: float
    scale: float
    mean_and_std: Table  # (S, 2) float32, with no rows if nothing is normalised
    weights: Table  # (K, C) float32, with no rows if nothing is mixed
    output_type: int
    output_size: int


class PlanTables(NamedTuple):
    """A `Plan` as tables of int64."""

    windows: Table  # (B, 4): sample, top, left and turn
    channels: Table  # (B, C) or (1, C)
    statistics: Table  # likewise: rows of mean_and_std
    height: int
    width: int


class Setup(NamedTuple):
    """What all the calls for one plan share."""

    source: Memory
    program: Program
    plan: PlanTables


class Part(NamedTuple):
    """Ranges of a batch's samples, of the plan's channels, and of the output's rows."""

    first_sample: int
    end_sample: int
    first_channel: int
    end_channel: int
    first_row: int
    end_row: int


class Output(NamedTuple):
    """Memory for a batch, whose planes are each contiguous."""

    address: int
    size: int
    sample_stride: int
    channel_stride: int
    streams_from: int  # the address from which to write past the cache
    plan_row: int  # the row of the plan that the batch starts at


class Work(NamedTuple):
    """What one call does."""

    part: Part
    output: Output


def packed(record: tuple[Any, ...]) -> bytes:
    """Return a record as the compiled code lays it out."""
    numbers = list(_flattened(record))
    codes = "".join("d" if isinstance(number, float) else "q" for number in numbers)
    return struct.pack(codes, *numbers)


def _flattened(record: tuple[Any, ...]) -> Iterator[float]:
    for field in record:
        if isinstance(field, tuple):
            yield from _flattened(field)
        else:
            yield field
