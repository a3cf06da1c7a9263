"""A bare kernel that widens a mapped float16 file into one buffer, on all cores.

It has no shuffle and no labels, and each batch overwrites the last, so it is no usable loader.
It shares no code with multiled, and needs a processor that converts float16 itself.
"""

from __future__ import annotations

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LINE = 16  # float32 values in a cache line


def _kernel(streams: bool, lookahead: int):
    @intrinsic
    def widen_line(typing, source, target):
        def write(context, builder, signature, arguments):
            halves, floats = (ir.VectorType(one, LINE) for one in (ir.HalfType(), ir.FloatType()))
            word, (source, target) = ir.IntType(32), arguments
            if lookahead:
                ahead = builder.add(source, source.type(lookahead))
                pointer = builder.inttoptr(ahead, ir.IntType(8).as_pointer())
                kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
                prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
                builder.call(prefetch, [pointer, word(0), word(3), word(1)])
            values = builder.load(builder.inttoptr(source, halves.as_pointer()), align=2)
            place = builder.inttoptr(target, floats.as_pointer())
            store = builder.store(builder.fpext(values, floats), place, align=64)
            if streams:
                store.set_metadata("nontemporal", builder.module.add_metadata([word(1)]))

        return numba.void(numba.int64, numba.int64), write

    @numba.njit(nogil=True)
    def widen(source, sample_stride, samples, target, batch_size, sample_lines, first, end):
        for sample in range(samples):
            start = source + sample * sample_stride
            place = target + sample % batch_size * sample_lines * 4 * LINE
            for line in range(first, end):
                widen_line(start + line * 2 * LINE, place + line * 4 * LINE)

    return widen


class Ceiling:
    """Takes the quickest of its kinds of store and prefetch, so that it is a true ceiling."""

    def __init__(self, path, batch_size: int, channels: int | None = None):
        self._stored = np.load(path, mmap_mode="r")[:, :channels]
        self._batch_size, self._lines = batch_size, self._stored[0].size // LINE
        self._buffer = np.zeros((batch_size * self._lines + 1) * LINE, np.float32)
        self._threads = len(os.sched_getaffinity(0))
        self._pool = ThreadPoolExecutor(self._threads)
        kernels = [_kernel(*way) for way in itertools.product((True, False), (0, 2048))]
        seconds = [[self._epoch(kernel) for kernel in kernels] for _ in range(6)]
        self._kernel = kernels[np.median(seconds[1:], axis=0).argmin()]

    def _epoch(self, kernel) -> float:
        stored, address, start = self._stored, self._buffer.ctypes.data, time.perf_counter()
        source = (stored.ctypes.data, stored.strides[0], len(stored))
        target = (address + -address % 64, self._batch_size, self._lines)
        edges = [self._lines * thread // self._threads for thread in range(self._threads + 1)]
        list(
            self._pool.map(
                lambda lines: kernel(*source, *target, *lines), itertools.pairwise(edges)
            )
        )
        return time.perf_counter() - start

    def __iter__(self):
        self._epoch(self._kernel)
        yield (torch.empty(len(self._stored), 0),)  # only to be counted
