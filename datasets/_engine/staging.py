"""Reads what a plan needs of a source into memory, for an executor that cannot reach it."""

from __future__ import annotations

import math

import numpy as np

from multiled.datasets._engine.source import Source
from multiled.transforms._base.arrays import Array
from multiled.transforms._program.plan import BLANK, Plan

# A sample in memory with no more values is quicker to copy in full than to pick from.
_SMALL_SAMPLE = 2**17


def staged(source: Source, plan: Plan) -> tuple[Array, Plan]:
    """Return the planes and windows that a plan takes, and the plan that takes them from there.

    Each is read once, in its stored order and type. The bytes are in this machine's order.
    """
    array, native = source.array, source.array.dtype.newbyteorder("=")
    is_small = array.is_quick_to_take and math.prod(array.shape[1:]) <= _SMALL_SAMPLE
    # Rounding would also report an overflow in what the plan leaves out.
    if is_small and not source.needs_rounding:
        stacks = array.take(plan.samples).astype(native, copy=False)
        return stacks, plan._replace(samples=np.arange(len(stacks)))
    wanted = [np.unique(channels[channels != BLANK]) for channels in plan.channels]
    windows = [plan.window(turn) for turn in plan.turns.tolist()]
    frame = max(height for height, _ in windows), max(width for _, width in windows)
    shape = (len(plan.samples), max(1, *map(len, wanted)), *frame)
    stacks = np.zeros(shape, native)
    places = zip(plan.samples.tolist(), plan.corners.tolist(), windows, strict=True)
    for member, (sample, (top, left), (height, width)) in enumerate(places):
        channels = wanted[member % len(wanted)]
        rows, cols = slice(top, top + height), slice(left, left + width)
        array.read_planes(
            sample, channels, rows, cols, stacks[member, : len(channels), :height, :width]
        )
    planes = np.stack(list(map(np.searchsorted, wanted, plan.channels)))
    return stacks, plan._replace(
        samples=np.arange(len(stacks)),
        channels=np.where(plan.channels == BLANK, BLANK, planes),
        corners=np.zeros_like(plan.corners),
        frame=frame,
    )
