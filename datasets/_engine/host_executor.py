"""Runs a read program on the host: cuts a batch into parts, and stages what lazy arrays give."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._arrays.conversions import as_movable_tensor, narrowed
from multiled.datasets._arrays.source import Source
from multiled.datasets._engine import torch_executor
from multiled.datasets._engine.kernel.arguments import Output, Part
from multiled.datasets._engine.kernel.call import KernelCall, kernel_for
from multiled.datasets._engine.program import ReadProgram
from multiled.transforms._base.arrays import Array
from multiled.transforms._program.plan import BLANK, Plan

# A part reads about this many values at least, or handing it to a thread costs too much.
_LEAST_PART = 2**18
# And at most, so that an epoch that is left ends soon, and what is staged stays small.
_MOST_PART, _MOST_STAGED_PART = 2**26, 2**22
# So much of a batch is written into the cache, where the user finds it. The rest would not stay
# there, and is streamed past it, which halves the traffic to memory.
_CACHED_BYTES = 2**21
# A batch of up to so many times that is written there whole, since all that are in use then fit.
_CACHED_WHOLE = 3
# A sample in memory with no more values is quicker to copy in full than to pick from.
_SMALL_SAMPLE = 2**17
# So much of the source is still in the cache when it is hashed, just after the kernel's read.
_VERIFIED_BYTES = 2**22


class HostExecutor:
    """Carries out one plan, which may span many batches. Any thread may run any part."""

    def __init__(self, source: Source, program: ReadProgram, plan: Plan) -> None:
        self._source, self._program, self._plan = source, program, plan
        self.sample_shape = program.sample_shape(plan)
        self._plane_bytes = math.prod(plan.size) * program.output_type.itemsize
        self._sample_bytes = self.sample_shape[0] * self._plane_bytes
        array = source.array
        self._kernel = kernel_for(program, array.dtype)
        # The call that reads the source where it lies. Without one, each part is staged first.
        self._direct = None
        memory = array.addressable if array.cached is None else array.cached
        if self._kernel is not None and memory is not None and array.dtype.isnative:
            self._direct = KernelCall(self._kernel, program, plan, memory)
        # Asked once for the whole plan, so that a later epoch pays nothing for a batch.
        self.needs_verifying = array.needs_verifying(plan.samples)

    def parts(self, count: int, threads: int) -> tuple[Part, ...]:
        """Return the work on a batch of `count` samples, in pieces for this many threads."""
        _, channels, height, width = self._plan.shape
        values, array = count * channels * height * width, self._source.array
        # A lazy read may well be a wait, whatever its size.
        is_lazy = array.addressable is None and array.cached is None
        shared = threads if is_lazy else min(threads, values // _LEAST_PART)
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
        # Of the parts that share a sample, the first hashes it. A staged read checks by itself.
        if not (self.needs_verifying and self._direct) or part.first_channel or part.first_row:
            self._fill(plan_row, part, out)
            return
        array = self._source.array
        sample_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
        step = max(1, _VERIFIED_BYTES // sample_bytes)
        is_whole = (part.end_channel, part.end_row) == self._plan.shape[1:3]
        in_pieces = is_whole and sample_bytes > _VERIFIED_BYTES and self._program.weights is None
        for first in range(part.first_sample, part.end_sample, step):
            some = Part(first, min(first + step, part.end_sample), *part[2:])
            rows = self._plan.samples[plan_row + first : plan_row + some.end_sample]
            if in_pieces:
                array.verify_while(rows, functools.partial(self._fill_share, plan_row, some, out))
            else:
                self._fill(plan_row, some, out)
                array.verify(rows)

    def _fill_share(self, plan_row: int, part: Part, out: Tensor, stored: range) -> None:
        """Fill the share of a sample that some stored channels are. Most plans keep their order."""
        count = self._source.shape[1]
        first, end = (part.end_channel * at // count for at in (stored.start, stored.stop))
        if first < end:
            self._fill(plan_row, part._replace(first_channel=first, end_channel=end), out)

    def _fill(self, plan_row: int, part: Part, out: Tensor) -> None:
        direct, array = self._direct, self._source.array
        if direct is not None and array.cached is not None:
            samples = self._plan.samples[plan_row + part.first_sample : plan_row + part.end_sample]
            direct = direct if array.are_cached(samples) else None
        if direct is None or not direct.fill(part, self._output(out, 0, plan_row)):
            self._run_staged(plan_row, part, out)

    def _output(self, out: Tensor, offset: int, plan_row: int) -> Output:
        start, strides = out.data_ptr(), (self._sample_bytes, self._plane_bytes)
        cached = out.nbytes if out.nbytes <= _CACHED_WHOLE * _CACHED_BYTES else _CACHED_BYTES
        return Output(start + offset, out.nbytes - offset, *strides, start + cached, plan_row)

    def _run_staged(self, plan_row: int, part: Part, out: Tensor) -> None:
        plan = self._plan.subset(slice(plan_row + part.first_sample, plan_row + part.end_sample))
        plan = plan.take(np.arange(part.first_channel, part.end_channel)[None])
        plan = plan.crop(
            np.array([[part.first_row, 0]]), (part.end_row - part.first_row, plan.size[1])
        )
        stacks, plan = staged(self._source, plan)
        # A part of a sum has all the channels, and fills every pattern.
        channels = slice(
            part.first_channel, part.end_channel if self._program.weights is None else None
        )
        target = out[part.first_sample : part.end_sample, channels, part.first_row : part.end_row]
        if self._kernel is not None:
            output = self._output(out, target.data_ptr() - out.data_ptr(), 0)
            everything = Part(0, len(stacks), 0, plan.shape[1], 0, plan.size[0])
            call = KernelCall(self._kernel, self._program, plan, stacks)
            if call.fill(everything, output):
                return
        # After an overflow too, since the reference says which value it is.
        target.copy_(self._by_torch(plan, stacks))

    def _by_torch(self, plan: Plan, stacks: Array) -> Tensor:
        program = self._program
        transfer_type = self._source.transfer_type or program.working_type
        values = as_movable_tensor(self._source.rounded(stacks), transfer_type)
        if program.weights is None or program.working_type != torch.float32:
            return torch_executor.execute_on_host(program, plan, values, transfer_type)
        # Channel after channel, as the kernel adds them, so that even the last bits are its own.
        unmixed = program._replace(weights=None, output_type=torch.float32)
        terms = torch_executor.execute_on_host(unmixed, plan, values, transfer_type)
        weights = torch.from_numpy(program.weights.astype(np.float32))
        sums = terms.new_zeros(len(terms), *program.sample_shape(plan))
        for planes, weight in zip(terms.unbind(1), weights.unbind(1), strict=True):
            sums += planes[:, None] * weight[:, None, None]
        return narrowed(sums, program.output_type)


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


@functools.lru_cache(maxsize=256)
def cut_into_parts(
    shape: tuple[int, int, int, int], wanted: int, max_channel_cuts: int, max_row_cuts: int
) -> tuple[Part, ...]:
    """Cut a plan's (B, C, H, W) into about `wanted` parts: by samples, then channels, then rows.

    A sample is divided only once each part has just one.
    """
    count, channels, height, _ = shape
    per_sample = math.ceil(wanted / count)
    channel_cuts = min(per_sample, max_channel_cuts)
    row_cuts = min(math.ceil(per_sample / channel_cuts), max_row_cuts)
    ranges = itertools.product(
        _ranges(count, wanted), _ranges(channels, channel_cuts), _ranges(height, row_cuts)
    )
    return tuple(Part(*samples, *planes, *rows) for samples, planes, rows in ranges)


def _ranges(length: int, pieces: int) -> list[tuple[int, int]]:
    pieces = min(pieces, length)
    return list(itertools.pairwise(length * piece // pieces for piece in range(pieces + 1)))
