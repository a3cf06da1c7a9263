"""Carries out a read plan on a source: one pass from the stored bytes to the batch.

The work is cut into parts that threads can take, and those into blocks that stay in cache
while they are decoded, turned, normalised and summed.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from multiled.datasets._data.decode import convert_into, narrowed
from multiled.datasets._data.source import Source
from multiled.transforms._checks import Array
from multiled.transforms._plan import BLANK, FLIP_COLS, FLIP_ROWS, TRANSPOSE, Plan
from multiled.transforms._steps import Mix, Pointwise

# Sizes are counts of values.
_PART = 2**23
_BLOCK = 2**19
# From this size, a run of planes is worth a copy of its own. Smaller ones are gathered first.
_LONG_RUN = 2**16
# Rows that are a power of two apart share cache sets, which slows a transpose threefold.
_ROW_PADDING = 16


class _Scratch:
    """Working memory that a part borrows, since new memory costs page faults."""

    def __init__(self) -> None:
        self._slots: dict[str, Array] = {}

    def array(self, slot: str, shape: Sequence[int], dtype: Any) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if slot not in self._slots or len(self._slots[slot]) < size:
            self._slots[slot] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._slots[slot])

    def floats(self, slot: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.from_numpy(self.array(slot, shape, f"f{dtype.itemsize}"))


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
        self._working, self._pointwise, self._mix = working, pointwise, mix
        only_copies = not pointwise and mix is None and not plan.turns.any()
        same_type = str(out.dtype) == f"torch.{source.dtype.name}"
        self._in_place = mix is None and (out.dtype == working or (only_copies and same_type))
        one_pass = only_copies and self._in_place and not source.needs_rounding
        self._block = _PART if one_pass else _BLOCK

    def parts(self) -> list[Callable[[], None]]:
        """Return the work, as pieces that can run in any order or at once."""
        count, channels, height, width = self._plan.shape
        # A sum must add its channels in order, and a lazy array is read once for each sample.
        whole_samples = self._mix is not None or not isinstance(self._source.array, np.ndarray)
        planes = max(_PART // (height * width), channels if whole_samples else 1)
        return [
            functools.partial(self._read_part, members, some)
            for members in _cut(slice(0, count), planes // channels)
            for some in _cut(slice(0, channels), planes)
        ]

    def _read_part(self, members: slice, channels: slice) -> None:
        try:
            scratch = _idle_scratch.pop()
        except IndexError:
            scratch = _Scratch()
        _, count, height, width = self._plan.shape
        planes = max(1, self._block // (height * width))
        together = isinstance(self._source.array, np.ndarray) and count * height * width < _LONG_RUN
        for group in _cut(members, planes // count if together else 1):
            array, plan = self._in_reach(self._plan.part(group))
            out = self._out[group]
            if self._mix is not None:
                out.zero_()
            for some in _cut(channels, planes):
                block_plan = plan._replace(channels=plan.channels[:, some])
                self._read_block(array, block_plan, out, some, scratch)
        _idle_scratch.append(scratch)

    def _in_reach(self, plan: Plan) -> tuple[Array, Plan]:
        """Return an ndarray that holds what the plan needs, and the plan in its terms."""
        array = self._source.array
        if isinstance(array, np.ndarray):
            return array, plan
        (top, left), (height, width) = plan.corners[0].tolist(), plan.window(int(plan.turns[0]))
        last = max(0, int(plan.channels.max()))
        first = int(plan.channels.min(initial=last, where=plan.channels != BLANK))
        rows, cols = slice(top, top + height), slice(left, left + width)
        span = np.asarray(array[int(plan.samples[0]), first : last + 1, rows, cols])
        return span[None], plan._replace(
            samples=0 * plan.samples,
            channels=np.where(plan.channels == BLANK, BLANK, plan.channels - first),
            corners=0 * plan.corners,
        )

    def _read_block(
        self, array: Array, plan: Plan, out: Tensor, channels: slice, scratch: _Scratch
    ) -> None:
        block = (
            out[:, channels]
            if self._in_place
            else scratch.floats("block", plan.shape, self._working)
        )
        if not plan.turns.any():
            self._decode(array, plan, plan.size, block, scratch)
        else:
            for turn, members in plan.by_turn():
                height, width = plan.window(turn)
                shape = (len(members), plan.shape[1], height, width + _ROW_PADDING)
                upright = scratch.floats("upright", shape, self._working)[..., :width]
                self._decode(array, plan.part(members), (height, width), upright, scratch)
                everyone = len(members) == len(plan.samples)
                block.numpy()[slice(None) if everyone else members] = _turned(upright.numpy(), turn)
        for step in self._pointwise:
            step.on_block(block, channels)
        if self._mix is not None:
            self._mix.add_block(block, channels, out)
        elif not self._in_place:
            out[:, channels] = narrowed(block, out.dtype)

    def _decode(
        self, array: Array, plan: Plan, window: tuple[int, int], out: Tensor, scratch: _Scratch
    ) -> None:
        """Fill `out` with the plan's windows, not yet turned."""
        for channels, values in _stored_pieces(array, plan, window, scratch):
            convert_into(self._source.rounded(values), out[:, channels])
        if plan.channels.min() == BLANK:
            out.numpy()[np.broadcast_to(plan.channels == BLANK, out.shape[:2])] = 0


def _stored_pieces(
    array: Array, plan: Plan, window: tuple[int, int], scratch: _Scratch
) -> Iterator[tuple[slice, Array]]:
    """Yield ranges of the plan's channels with their stored values. Blanks get anything."""
    channels, (height, width) = plan.channels, window
    if len(plan.samples) == 1:
        wanted = channels[0].tolist()
        runs = list(_runs(wanted))
        if len(runs) <= 1 or len(wanted) * height * width >= _LONG_RUN * len(runs):
            (sample,), ((top, left),) = plan.samples.tolist(), plan.corners.tolist()
            planes = array[sample : sample + 1, :, top : top + height, left : left + width]
            for run in runs:
                yield run, planes[:, wanted[run.start] : wanted[run.stop - 1] + 1]
            return
    if channels.min() == BLANK:
        # In place of a blank, read a plane that is read anyway.
        channels = np.where(channels == BLANK, channels.max(axis=1, keepdims=True), channels).clip(
            0
        )
    samples = plan.samples[:, None]
    if window == array.shape[2:] and array.flags.c_contiguous and array.flags.aligned:
        index = samples * array.shape[1] + channels
        taken = scratch.array("stored", (*index.shape, *window), array.dtype)
        # Without "clip", take would gather into a temporary first.
        yield slice(None), np.take(array.reshape(-1, *window), index, 0, taken, "clip")
    else:
        top, left = plan.corners.T[:, :, None]
        yield slice(None), sliding_window_view(array, window, (2, 3))[samples, channels, top, left]


def _runs(channels: list[int]) -> Iterator[slice]:
    """Yield the stretches of a list whose channels lie side by side in the source."""
    start = 0
    offsets = (None if one == BLANK else one - place for place, one in enumerate(channels))
    for offset, run in itertools.groupby(offsets):
        stop = start + len(list(run))
        if offset is not None:
            yield slice(start, stop)
        start = stop


def _turned(block: Array, turn: int) -> Array:
    if turn & TRANSPOSE:
        block = block.swapaxes(2, 3)
    return block[:, :, :: -1 if turn & FLIP_ROWS else 1, :: -1 if turn & FLIP_COLS else 1]


def _cut(span: slice, most: int) -> Iterator[slice]:
    """Cut a range into the fewest equal pieces of at most `most`, which counts as at least 1."""
    length = span.stop - span.start
    step = math.ceil(length / math.ceil(length / max(1, most)))
    return (slice(one, min(one + step, span.stop)) for one in range(span.start, span.stop, step))
