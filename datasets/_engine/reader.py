"""Carries out a read plan on a source: one pass from the stored bytes to the batch.

The work is cut into parts that threads can take, and those into blocks that stay in cache
while they are decoded, turned, normalised and summed. It indexes with numpy, whose calls cost a
fraction of torch's.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from multiled.datasets._engine.blocks import channel_blocks, cut, without_blanks
from multiled.datasets._engine.conversions import convert_into, narrowed
from multiled.datasets._engine.source import Source
from multiled.datasets._runtime.buffers import aligned_bytes
from multiled.transforms._base.arrays import Array
from multiled.transforms._program.plan import (
    BLANK,
    FLIP_COLS,
    FLIP_ROWS,
    TRANSPOSE,
    Plan,
    all_channels,
)
from multiled.transforms._program.steps import Mix, Pointwise

# Sizes are counts of values. A batch is cut into about _PARTS parts, within these bounds.
_LEAST_PART, _MOST_PART, _PARTS = 2**21, 2**24, 8
_BLOCK = 2**20
# From this size, a sample or a run of planes is worth calls of its own. Less is gathered first.
_LONG_RUN, _FEW_RUNS = 2**18, 2
# Rows that are a power of two apart share cache sets, which halves the speed of a transpose.
_ROW_PADDING = 16


class _Scratch:
    """Working memory that a part borrows, since new memory costs page faults."""

    def __init__(self) -> None:
        self._slots: dict[str, Array] = {}

    def array(self, slot: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if slot not in self._slots or len(self._slots[slot]) < size:
            self._slots[slot] = aligned_bytes(size)
        return np.ndarray(shape, dtype, self._slots[slot])


_idle_scratch: collections.deque[_Scratch] = collections.deque(maxlen=32)


class Reader:
    """Fills `out` with what a plan takes from a source, after `pointwise` steps and a `mix`.

    Those are computed in the type `working`. Without any, `out` may have the stored type.
    """

    def __init__(
        self,
        source: Source,
        plan: Plan,
        out: Tensor,
        working: torch.dtype,
        pointwise: Sequence[Pointwise] = (),
        mix: Mix | None = None,
    ) -> None:
        self._source, self._plan, self._out = source, plan, out
        self._working = np.dtype(np.float64 if working == torch.float64 else np.float32)
        self._pointwise, self._mix = pointwise, mix
        self._turns = bool(np.count_nonzero(plan.turns))
        only_copies = not (pointwise or mix or self._turns)
        # The batch as an array, if it can take values without rounding them a second time.
        exact = out.dtype == working or (only_copies and out.dtype == source.transfer_type)
        self._array = out.numpy() if exact else None
        one_pass = only_copies and exact and not source.needs_rounding
        self._block = 4 * _BLOCK if one_pass else _BLOCK

    def parts(self) -> list[Callable[[], None]]:
        """Return the work, as pieces that can run in any order or at once."""
        count, channels, height, width = shape = self._plan.shape
        size = min(max(math.prod(shape) // _PARTS, _LEAST_PART), _MOST_PART)
        # A sum must add its channels in order, and a lazy array is read once for each sample.
        whole_samples = self._mix is not None or self._source.array.memory is None
        planes = max(size // (height * width), channels if whole_samples else 1)
        return [
            functools.partial(self._read_part, members, span)
            for members in cut(slice(0, count), planes // channels)
            for span in cut(slice(0, channels), planes)
        ]

    def _read_part(self, members: slice, span: slice) -> None:
        try:
            scratch = _idle_scratch.pop()
        except IndexError:
            scratch = _Scratch()
        array, sample_size = self._source.array.memory, math.prod(self._plan.shape[1:])
        if isinstance(array, np.ndarray) and sample_size < min(_LONG_RUN, _LEAST_PART):
            for group in cut(members, self._block // sample_size):
                self._read_together(array, group, span, scratch)
        else:
            for member in range(members.start, members.stop):
                self._read_alone(member, span, scratch)
        _idle_scratch.append(scratch)

    def _read_together(self, array: Array, group: slice, span: slice, scratch: _Scratch) -> None:
        """Read small samples as one block."""
        plan, block = self._plan.part(group), self._block_for(group, span, scratch)
        if self._turns:
            for turn, members in plan.by_turn():
                upright = self._upright((len(members), plan.shape[1]), turn, scratch)
                self._gather(array, plan.part(members), upright, scratch)
                block[members] = _turned(upright, turn)
        else:
            self._gather(array, plan, block, scratch)
        self._finish(block, group, span)

    def _gather(self, array: Array, plan: Plan, out: Array, scratch: _Scratch) -> None:
        if plan.channels is all_channels(array.shape[1]) and out.shape[2:] == plan.frame:
            convert_into(self._source.rounded(_take(array, plan.samples, scratch)), out)
            return
        samples, channels, window = plan.samples[:, None], plan.channels, out.shape[2:]
        blank = channels == BLANK
        if has_blanks := np.count_nonzero(blank):
            channels = without_blanks(channels)
        if window == plan.frame and array.flags.c_contiguous and array.flags.aligned:
            values = _take(array.reshape(-1, *window), samples * array.shape[1] + channels, scratch)
        else:
            top, left = plan.corners.T[:, :, None]
            values = sliding_window_view(array, window, (2, 3))[samples, channels, top, left]
        convert_into(self._source.rounded(values), out)
        if has_blanks:
            out[np.broadcast_to(blank, out.shape[:2])] = 0

    def _read_alone(self, member: int, span: slice, scratch: _Scratch) -> None:
        """Read some channels of one large sample, a block at a time."""
        group = slice(member, member + 1)
        plan, turn = self._plan.part(group), int(self._plan.turns[member])
        planes, channels = self._windows(plan, turn)
        plane_size, rounded = math.prod(plan.size), self._source.rounded
        for piece in channel_blocks(channels, span, self._block // plane_size):
            block = self._block_for(group, piece.span, scratch)
            upright = self._upright(block.shape[:2], turn, scratch)[0] if turn else block[0]
            if (len(piece.runs) - _FEW_RUNS) * _LONG_RUN <= upright.size:
                for places, sources in piece.runs:
                    convert_into(rounded(planes[sources]), upright[places])
            else:
                convert_into(rounded(_take(planes, piece.sources, scratch)), upright)
            if piece.blanks is not None:
                upright[piece.blanks] = 0
            if turn:
                block[0] = _turned(upright, turn)
            self._finish(block, group, piece.span)

    def _windows(self, plan: Plan, turn: int) -> tuple[Array, Array]:
        """Return one sample's window in each plane, and which of those planes the plan wants."""
        (sample,), ((top, left),) = plan.samples.tolist(), plan.corners.tolist()
        (height, width), (channels,) = plan.window(turn), plan.channels
        rows, cols = slice(top, top + height), slice(left, left + width)
        array = self._source.array.memory
        if isinstance(array, np.ndarray):
            return array[sample, :, rows, cols], channels
        read = without_blanks(channels)
        first, last = int(read.min()), int(read.max())
        planes = self._source.array.read(
            slice(sample, sample + 1), slice(first, last + 1), rows, cols
        )[0]
        return planes, np.where(channels == BLANK, BLANK, channels - first)

    def _block_for(self, group: slice, span: slice, scratch: _Scratch) -> Array:
        """Return where a block is decoded to: its place in the batch, if it can be."""
        if self._array is not None and self._mix is None:
            return self._array[group, span]
        shape = (group.stop - group.start, span.stop - span.start, *self._plan.size)
        return scratch.array("block", shape, self._working)

    def _upright(self, leading: tuple[int, ...], turn: int, scratch: _Scratch) -> Array:
        height, width = self._plan.window(turn)
        shape = (*leading, height, width + _ROW_PADDING * (turn & TRANSPOSE))
        return scratch.array("upright", shape, self._working)[..., :width]

    def _finish(self, block: Array, group: slice, span: slice) -> None:
        for step in self._pointwise:
            step.on_block(block, span)
        if self._array is None:
            self._out[group, span] = narrowed(torch.from_numpy(block), self._out.dtype)
        elif self._mix is not None:
            self._mix.add_block(block, span, self._array[group])


def _take(planes: Array, index: Array, scratch: _Scratch) -> Array:
    if not (planes.flags.c_contiguous and planes.flags.aligned):  # take would copy them all
        return np.asarray(planes[index])
    taken = scratch.array("stored", (*index.shape, *planes.shape[1:]), planes.dtype)
    # Without "clip", take would gather into a temporary first.
    return planes.take(index, 0, taken, "clip")


def _turned(block: Array, turn: int) -> Array:
    if turn & TRANSPOSE:
        block = block.swapaxes(-2, -1)
    return block[..., :: -1 if turn & FLIP_ROWS else 1, :: -1 if turn & FLIP_COLS else 1]
