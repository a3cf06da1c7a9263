"""The kernel's arguments, as plain numbers and arrays. Addresses and strides are in bytes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from multiled.transforms._base.arrays import Array

# The types that the kernel reads, in the order of their numbers.
STORED_TYPES = tuple(map(np.dtype, ("f2", "u1", "u2", "f4", "f8", "i1", "i2", "i4", "u4", "i8")))
STORED_FLOAT32 = STORED_TYPES.index(np.dtype("f4"))
# Likewise those that it converts to.
OUTPUT_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
FLOAT32, FLOAT16, BFLOAT16, FLOAT64 = range(4)
# Two more kinds of output: the stored bytes as they are, and a term of a float32 sum.
AS_STORED, WEIGHTED_SUM = 4, 5

# What the kernel returns.
DONE, OVERFLOW, OUT_OF_BOUNDS = range(3)


class Memory(NamedTuple):
    """An (N, C, H, W) array, which the caller keeps alive."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    type: int
    itemsize: int


class Program(NamedTuple):
    rounds: bool
    divisor: float
    scale: float
    mean_and_std: Array  # (S, 2) float32, with no rows if nothing is normalised
    weights: Array  # (K, C) float32, with no rows if nothing is mixed
    output_type: int
    output_size: int
    streams: bool  # whether to write past the cache


class PlanTables(NamedTuple):
    """A `Plan` as C-contiguous int64 arrays."""

    windows: Array  # (B, 4): sample, top, left and turn
    channels: Array  # (B, C) or (1, C)
    statistics: Array  # likewise: rows of mean_and_std
    height: int
    width: int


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
    plan_row: int  # the row of the plan that the batch starts at
