"""Carries out a plan's moves with torch, on any device, and never waits for that device."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._program.constants import table_on
from multiled.transforms._program.plan import (
    BLANK,
    FLIP_COLS,
    FLIP_ROWS,
    TRANSPOSE,
    Plan,
    all_channels,
)

# From so many values, a few plain copies for each sample take less than indexing a whole batch.
_LARGE_SAMPLE = 2**22


def is_large(batch_shape: Sequence[int]) -> bool:
    """Whether a batch's samples are best worked on one at a time."""
    return math.prod(batch_shape[1:]) >= _LARGE_SAMPLE


def spans_to_work_on(span: slice, batch_shape: Sequence[int]) -> list[slice]:
    """Return a span of samples as it is, or cut into single samples if they are large."""
    if not is_large(batch_shape):
        return [span]
    return [slice(place, place + 1) for place in range(span.start, span.stop)]


class DevicePlan:
    """A plan for many batches. Each table goes to the device once, when it is first needed.

    A batch is a `span` of the plan's samples, and a source is an (N, C, H, W) tensor.
    """

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device

    def gather(self, source: Tensor, span: slice) -> Tensor:
        """Return a batch in new memory."""
        if not is_large(self.plan.shape):
            return self.piece(source, span)
        out = torch.empty(
            (span.stop - span.start, *self.plan.shape[1:]), dtype=source.dtype, device=self.device
        )
        for place, one in enumerate(spans_to_work_on(span, self.plan.shape)):
            out[place : place + 1] = self.piece(source, one)
        return out

    def piece(self, source: Tensor, span: slice) -> Tensor:
        """Return one of `spans_to_work_on`. A large sample may be a view of the source."""
        selects = not (self._channels_in_order and self.plan.shape[1] == source.shape[1])
        if is_large(self.plan.shape):
            picked = self._one_sample(source, span.start, selects)
        elif selects or not self._keeps_pixels:
            picked = self._many_samples(source, span)
        else:
            return source.index_select(0, self._samples[span]).contiguous()
        if self._blanks is not None:
            picked.masked_fill_(_rows(self._blanks, span), 0)
        return picked

    def statistics(self, span: slice) -> Tensor:
        """Return the plan's `statistics` for some samples."""
        return _rows(self._statistics, span)

    def _one_sample(self, source: Tensor, place: int, selects: bool) -> Tensor:
        plan = self.plan
        sample, turn = int(plan.samples[place]), int(plan.turns[place])
        (top, left), (height, width) = plan.corners[place].tolist(), plan.window(turn)
        # The source may be host memory that the device reads directly.
        stack = source[sample : sample + 1].to(self.device, non_blocking=True)
        window = stack[:, :, top : top + height, left : left + width]
        if selects:
            window = window.index_select(1, _rows(self._channels, slice(place, place + 1))[0])
        return _turned(window, turn)

    def _many_samples(self, source: Tensor, span: slice) -> Tensor:
        if len(self._places_by_turn) == 1:
            return self._turned_alike(source, span, *self._places_by_turn).contiguous()
        out = source.new_empty(span.stop - span.start, *self.plan.shape[1:])
        for turn, places in self._groups(span):
            out[places - span.start] = self._turned_alike(source, places, turn)
        return out

    def _turned_alike(self, source: Tensor, places: slice | Tensor, turn: int) -> Tensor:
        height, width = self.plan.window(turn)
        top, left = self._corners[places].T[:, :, None]
        windows = source.unfold(2, height, 1).unfold(3, width, 1)
        samples, channels = self._samples[places][:, None], _rows(self._channels, places)
        return _turned(windows[samples, channels, top, left], turn)

    def _groups(self, span: slice) -> Iterator[tuple[int, Tensor]]:
        """Yield each turn in a span, with the places in the plan that have it."""
        before = 0
        for turn, places in self._places_by_turn.items():
            first, end = before + places.searchsorted([span.start, span.stop])
            before += len(places)
            if first < end:
                yield turn, self._places_in_order_of_turn[first:end]

    @functools.cached_property
    def _channels_in_order(self) -> bool:
        return bool((self.plan.channels == all_channels(self.plan.shape[1])).all())

    @functools.cached_property
    def _keeps_pixels(self) -> bool:
        return self.plan.keeps_pixels

    @functools.cached_property
    def _places_by_turn(self) -> dict[int, Array]:
        turns = self.plan.turns
        return {turn: np.flatnonzero(turns == turn) for turn in set(turns.tolist())}

    @functools.cached_property
    def _places_in_order_of_turn(self) -> Tensor:
        return self._table(np.concatenate(list(self._places_by_turn.values())))

    @functools.cached_property
    def _samples(self) -> Tensor:
        return self._table(self.plan.samples)

    @functools.cached_property
    def _corners(self) -> Tensor:
        return self._table(self.plan.corners)

    @functools.cached_property
    def _channels(self) -> Tensor:
        return self._table(self.plan.channels.clip(0))

    @functools.cached_property
    def _statistics(self) -> Tensor:
        return self._table(np.asarray(self.plan.statistics))

    @functools.cached_property
    def _blanks(self) -> Tensor | None:
        blanks = self.plan.channels == BLANK
        return table_on(self.device, blanks[:, :, None, None]) if blanks.any() else None

    def _table(self, numbers: Array) -> Tensor:
        return table_on(self.device, numbers, torch.int64)


def gather(source: Tensor, plan: Plan) -> Tensor:
    """Carry out all of a plan on its source's device, into new memory."""
    return DevicePlan(plan, source.device).gather(source, slice(0, len(plan.samples)))


def _rows(table: Tensor, places: slice | Tensor) -> Tensor:
    """Return some samples' rows of a table, which has just one if all samples agree."""
    return table if table.shape[0] == 1 else table[places]


def _turned(stacks: Tensor, turn: int) -> Tensor:
    if turn & TRANSPOSE:
        stacks = stacks.transpose(2, 3)
    flips = [axis for axis, flip in ((2, FLIP_ROWS), (3, FLIP_COLS)) if turn & flip]
    return stacks.flip(flips) if flips else stacks
