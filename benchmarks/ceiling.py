"""Bare loops that make the same bytes as a loader, from a store's mapped float16, on all cores.

Each thread goes through a shuffled epoch in one call, and never waits for another. There are no
labels, and each batch overwrites the last, so none is a usable loader. They share no code with
multiled, and need a processor that converts float16 itself.
"""

from __future__ import annotations

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LINE = 16  # float32 values in a cache line
_HALVES, _FLOATS = (ir.VectorType(one, LINE) for one in (ir.HalfType(), ir.FloatType()))
_WORD = ir.IntType(32)


def _widened(builder, source, ahead):
    """Load a line's worth of values, and prefetch so many bytes further on."""
    pointer = builder.inttoptr(builder.add(source, ahead), ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, _WORD, _WORD, _WORD])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(prefetch, [pointer, _WORD(0), _WORD(3), _WORD(1)])
    values = builder.load(builder.inttoptr(source, _HALVES.as_pointer()), align=2)
    return builder.fpext(values, _FLOATS)


def _line_copier(streams: bool, divisor: int):
    @intrinsic
    def copy_line(typing, source, target, ahead):
        def write(context, builder, signature, arguments):
            values = _widened(builder, arguments[0], arguments[2])
            if divisor != 1:
                values = builder.fdiv(values, ir.Constant(_FLOATS, [float(divisor)] * LINE))
            place = builder.inttoptr(arguments[1], _FLOATS.as_pointer())
            store = builder.store(values, place, align=64)
            if streams:
                store.set_metadata("nontemporal", builder.module.add_metadata([_WORD(1)]))

        return numba.void(*[numba.int64] * 3), write

    return copy_line


def _whole(shape, divisor: int, streams: bool, ahead: int):
    copy_line, lines = _line_copier(streams, divisor), int(np.prod(shape)) // LINE

    @numba.njit(nogil=True)
    def make(source, target, corner):
        for line in range(lines):
            copy_line(source + line * 2 * LINE, target + line * 4 * LINE, ahead)

    return make


def _cropped(shape, side: int, streams: bool, planes: int, rows_ahead: int):
    copy_line, (channels, height, width) = _line_copier(streams, 1), shape
    ahead = 2 * width * (rows_ahead or planes * height)  # or else the next planes

    @numba.njit(nogil=True)
    def make(source, target, corner):
        for first in range(0, channels, planes):
            for row in range(side):
                for plane in range(first, min(first + planes, channels)):
                    start = source + 2 * ((plane * height + row) * width + corner)
                    place = target + 4 * (plane * side + row) * side
                    for line in range(side // LINE):
                        copy_line(start + line * 2 * LINE, place + line * 4 * LINE, ahead)

    return make


def _summed(shape, planes: int, ahead: int):
    channels, pixels = shape[0], shape[1] * shape[2]

    @intrinsic
    def add_lines(typing, source, target):
        def write(context, builder, signature, arguments):
            source, number = arguments[0], arguments[0].type
            place = builder.inttoptr(arguments[1], _FLOATS.as_pointer())
            total = builder.load(place, align=64)
            for plane in range(planes):
                start = builder.add(source, number(2 * plane * pixels))
                total = builder.fadd(total, _widened(builder, start, number(ahead)))
            builder.store(total, place, align=64)

        return numba.void(numba.int64, numba.int64), write

    @numba.njit(nogil=True)
    def make(source, target, corner):
        for plane in range(0, channels, planes):
            for line in range(pixels // LINE):
                add_lines(source + 2 * (plane * pixels + line * LINE), target + line * 4 * LINE)

    return make


def _looped(make):
    @numba.njit(nogil=True)
    def loop(sources, targets, corners):
        for sample in range(len(sources)):
            make(sources[sample], targets[sample], corners[sample])

    return loop


class Ceiling:
    """It takes the quickest of several kinds of store, prefetch and order."""

    def __init__(self, store, rows, batch_size: int, work: str = "whole", divisor: int = 1):
        with h5py.File(store) as file:
            offset, (count, *shape) = file["x"].id.get_offset(), file["x"].shape
        self._stored = np.memmap(store, np.float16, "r", offset, (count, *shape))
        self._rows, self._random = np.asarray(rows), np.random.default_rng(0)
        side, either = min(64, shape[2]), (True, False)
        self._room = shape[2] - side + 1 if work == "cropped" else 1
        if work == "whole":
            out, ways = shape, itertools.product(either, (0, 2048))
            makers = [_whole(shape, divisor, *way) for way in ways]
        elif work == "cropped":
            out, ways = (shape[0], side, side), itertools.product(either, (1, 8), (0, 2, 8))
            makers = [_cropped(shape, side, *way) for way in ways]
        else:
            out, ways = shape[1:], itertools.product((3, 5, 9, 15), (0, 512))
            makers = [_summed(shape, *way) for way in ways]
        self._buffer = torch.zeros(batch_size, *out)  # which torch starts on a cache line
        places = np.arange(len(self._rows)) % batch_size
        self._targets = self._buffer.data_ptr() + places * self._buffer[0].nbytes
        self._threads = len(os.sched_getaffinity(0))
        self._pool = ThreadPoolExecutor(self._threads)
        loops = list(map(_looped, makers))
        seconds = [[self._epoch(loop) for loop in loops] for _ in range(6)]
        self._loop = loops[np.median(seconds[1:], axis=0).argmin()]

    def _epoch(self, loop) -> float:
        start, stored = time.perf_counter(), self._stored
        sources = stored.ctypes.data + self._random.permutation(self._rows) * stored.strides[0]
        tops, lefts = self._random.integers(self._room, size=(2, len(sources)))
        work = np.stack([sources, self._targets, tops * stored.shape[3] + lefts])
        shares = (work[:, thread :: self._threads].copy() for thread in range(self._threads))
        list(self._pool.map(lambda share: loop(*share), shares))
        return time.perf_counter() - start

    def __iter__(self):
        self._epoch(self._loop)
        yield (torch.empty(len(self._rows), 0),)  # only to be counted
