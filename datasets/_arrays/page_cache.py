"""Has the system read announced regions of a mapped file from the disk, and no others.

A page fault on a page that nobody asked for makes Linux read all around it. One on a page that is
on its way only waits. But pages that are asked for come one by one, which takes more of the
processor than a quick disk allows. So where nothing is wasted, faults are left to read huge pages.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
import sys
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from multiled.datasets._arrays.stored_array import Prefetch, Regions
from multiled.datasets._runtime.machine import free_memory
from multiled.transforms._base.arrays import Array

PAGE, _BLOCK = mmap.PAGESIZE, 512
_HAS_ADVICE = sys.platform == "linux"
_BYTES_AHEAD = 2**26
# Linux cuts a longer request down to the disk's read-ahead size, which is seldom below this.
_MAX_REQUEST = 2**17
# So many pages of a prefetch are tried, to see whether the file is in memory anyway.
_TRIED_PAGES = 6
# If it is, it is not tried again for so many seconds, which keeps the cost under a percent.
_TRUSTED_SECONDS = 0.02
# A fault reads up to two huge pages beyond what it needs, which is little beside so large a sample.
_HUGE_PAGE, _LARGE_SAMPLE = 2**21, 2**25
_MADV_HUGEPAGE, _MADV_POPULATE_READ = 14, 22  # Python names them only in some builds


def samples_ahead(memory: Array) -> int:
    """Return how far ahead to announce a mapped array's samples, or 0 if that is of no use."""
    if not memory.ndim or not memory.size or not _HAS_ADVICE:
        return 0
    low, high = _sample_extent(memory)
    if len(memory) > 1 and high - low > abs(memory.strides[0]):
        return 0  # the samples are interleaved, so each needs pages from all over the file
    return max(1, _BYTES_AHEAD // max(high - low, PAGE))


class PageFetcher:
    """Fetches the pages of one mapped array, for as long as they turn out not to be in memory."""

    def __init__(self, memory: Array) -> None:
        self._memory, self._address = memory, memory.ctypes.data
        low, high = _sample_extent(memory)
        self._middle = (low + high) // 2
        self._latest: _Fetch | None = None
        self._was_cold, self._next_sample = False, -1
        self._trusted_until = -math.inf
        self._huge_pages = _HugePages(memory)

    @property
    def was_just_found_in_memory(self) -> bool:
        return time.monotonic() < self._trusted_until

    def announce(self, regions: Regions) -> Prefetch:
        if self._is_sequential(regions) or self._huge_pages.serve(regions):
            return Prefetch()
        if not (self._was_cold or self._seems_cold(regions)):
            return Prefetch()
        self._latest = _Fetch(functools.partial(self._fetch, regions), self._latest)
        return self._latest

    def _is_sequential(self, regions: Regions) -> bool:
        """Whether the file is being read through, which Linux foresees, and does with less work."""
        samples, expected = regions.samples, self._next_sample
        self._next_sample = samples.item(-1) + 1
        return (
            samples.item(0) == expected == self._next_sample - len(samples)
            and regions.channels is None
            and regions.windows is None
            and self._memory.flags.c_contiguous
            and bool((np.diff(samples) == 1).all())
        )

    def _seems_cold(self, regions: Regions) -> bool:
        """Ask for a few of the pages, and see whether that sends this thread to the disk.

        mincore cannot tell: it calls every page resident in a file that the user may not write.
        """
        before, madvise = _blocks_read(), _madvise(releases_gil=False)
        for address in self._probe_addresses(regions):
            madvise(address - address % PAGE, PAGE, mmap.MADV_WILLNEED)
        if _blocks_read() > before:
            return True
        self._trusted_until = time.monotonic() + _TRUSTED_SECONDS
        return False

    def _probe_addresses(self, regions: Regions) -> Iterator[int]:
        """Yield addresses from all over the regions, without the work of listing them all."""
        (samples, channels, windows, _), strides = regions, self._memory.strides
        for step in range(1, 2 * _TRIED_PAGES, 2):
            member = len(samples) * step // (2 * _TRIED_PAGES)
            start = self._address + samples.item(member) * strides[0]
            if channels is None and windows is None:
                yield start + self._middle
                continue
            _, count, height, width = self._memory.shape
            channel = (
                (count if channels is None else channels.shape[1]) * step // (2 * _TRIED_PAGES)
            )
            if channels is not None:
                channel = channels.item(member % len(channels), channel)
            top, left, bottom, right = (
                (0, 0, height, width) if windows is None else windows[member].tolist()
            )
            if channel >= 0:
                row, col = (top + bottom) // 2, (left + right) // 2
                yield start + channel * strides[1] + row * strides[2] + col * strides[3]

    def _fetch(self, regions: Regions, fetch: _Fetch) -> None:
        before = _blocks_read()
        if self._huge_pages.try_on(regions):
            return
        for start, end in page_ranges(self._memory, regions).tolist():
            for address in range(start, end, _MAX_REQUEST):
                if not fetch.is_wanted:
                    return
                request_pages(address, min(_MAX_REQUEST, end - address))
        self._was_cold = _blocks_read() > before


class _HugePages:
    """Whether to leave some regions to page faults, each of which reads megabytes."""

    def __init__(self, memory: Array) -> None:
        self._memory, self._are_large = memory, memory[0].nbytes >= _LARGE_SAMPLE
        # What the process had read when a fault was seen to do so; None until then.
        self._read_before: int | None = None

    def _suit(self, regions: Regions) -> bool:
        is_whole = regions.channels is None and regions.windows is None
        return (
            is_whole and self._memory.flags.c_contiguous and (self._are_large or regions.is_dense)
        )

    def serve(self, regions: Regions) -> bool:
        if self._read_before is None or not self._suit(regions):
            return False
        # What comes with a small sample is wasted unless it stays. More reading says it has not.
        read = _BLOCK * (_blocks_read(of_process=True) - self._read_before)
        return self._are_large or read < 2 * self._memory.nbytes

    def try_on(self, regions: Regions) -> bool:
        """Give the advice, and see what a fault reads. Only some systems and disks follow it."""
        if self._read_before is not None or not self._suit(regions):
            return self.serve(regions)
        if not self._are_large and self._memory.nbytes > free_memory() / 2:
            return False
        start, madvise, before = (
            self._memory.ctypes.data,
            _madvise(releases_gil=True),
            _blocks_read(),
        )
        madvise(start - start % PAGE, self._memory.nbytes, _MADV_HUGEPAGE)
        place = start + regions.samples.item(0) * self._memory.strides[0]
        place += self._memory[0].nbytes // 4
        madvise(place - place % PAGE, PAGE, _MADV_POPULATE_READ)  # a fault that cannot kill
        if _BLOCK * (_blocks_read() - before) >= _HUGE_PAGE:
            self._read_before = _blocks_read(of_process=True)
        return self._read_before is not None


class _Fetch(Prefetch):
    """A thread asks for the pages, since that takes time, and blocks if the disk is busy."""

    def __init__(self, work: Callable[[_Fetch], None], earlier: _Fetch | None) -> None:
        self._earlier, self.is_wanted = earlier, True
        self._thread = threading.Thread(
            target=self._run, args=(work,), name="multiled-pages", daemon=True
        )
        with contextlib.suppress(RuntimeError):  # with no thread to be had, page faults do it
            self._thread.start()

    def _run(self, work: Callable[[_Fetch], None]) -> None:
        if self._earlier is not None:
            self._earlier.wait()  # so that the disk gets the batches in their order
            self._earlier = None
        work(self)

    def wait(self) -> None:
        if self._thread.is_alive():  # in a forked child it is not
            self._thread.join()

    def close(self) -> None:
        self.is_wanted = False


def page_ranges(memory: Array, regions: Regions) -> Array:
    """Return the start and end address of each run of pages that holds some of the regions."""
    starts, ends = _byte_ranges(memory, regions)
    if not len(starts):
        return np.empty((0, 2), np.int64)
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    starts, ends = starts - starts % PAGE, ends + -ends % PAGE
    is_gap = starts[1:] > ends[:-1]
    return np.column_stack([starts[np.r_[True, is_gap]], ends[np.r_[is_gap, True]]])


def _byte_ranges(memory: Array, regions: Regions) -> tuple[Array, Array]:
    samples, channels, windows, _ = regions
    origins = memory.ctypes.data + samples.astype(np.int64) * memory.strides[0]
    if channels is None and windows is None:
        low, high = _sample_extent(memory)
        return origins + low, origins + high

    channels = np.arange(memory.shape[1])[None] if channels is None else channels
    windows = np.array([[0, 0, *memory.shape[2:]]]) if windows is None else windows
    strides = np.array(memory.strides[2:])
    # Offsets of a window's first and last row and column, for each sample. Strides may be negative.
    first, last = windows[:, :2] * strides, (windows[:, 2:] - 1) * strides
    lows, highs = np.minimum(first, last), np.maximum(first, last)
    shape = (len(samples), channels.shape[1])
    is_read = np.broadcast_to(channels >= 0, shape)

    def for_each_plane(values: Array) -> Array:
        return np.broadcast_to(values[:, None], shape)[is_read]

    starts = ((origins + lows.sum(axis=1))[:, None] + channels * memory.strides[1])[is_read]
    outer = int(abs(strides).argmax())
    step, lengths = abs(strides[outer]), (highs - lows).T
    row_bytes = lengths[1 - outer] + memory.itemsize
    if step - row_bytes.min() < PAGE:  # no page lies between two rows, so a band is one range
        return starts, starts + for_each_plane(lengths[outer] + row_bytes)
    offsets = np.arange(0, lengths[outer].max() + 1, step)
    is_in_window = offsets <= for_each_plane(lengths[outer])[:, None]
    starts = starts[:, None] + offsets
    return starts[is_in_window], (starts + for_each_plane(row_bytes)[:, None])[is_in_window]


def _sample_extent(memory: Array) -> tuple[int, int]:
    """Return the offsets from a sample's first value between which all its bytes lie."""
    reaches = [(n - 1) * step for n, step in zip(memory.shape, memory.strides, strict=True)][1:]
    return sum(min(0, r) for r in reaches), sum(max(0, r) for r in reaches) + memory.itemsize


def request_pages(address: int, size: int) -> None:
    """Have the system start to read some pages. If it refuses, page faults read them later."""
    _madvise(releases_gil=True)(address, size, mmap.MADV_WILLNEED)


@functools.cache
def _madvise(releases_gil: bool) -> Callable[[int, int, int], int]:
    """Return C's own function, since that of Python's mmap never releases the GIL."""
    function = (ctypes.CDLL if releases_gil else ctypes.PyDLL)(None).madvise
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function


def _blocks_read(of_process: bool = False) -> int:
    """Return how much this thread, or its process, has had read from disks and file servers."""
    import resource  # Windows has none

    whose = resource.RUSAGE_SELF if of_process else resource.RUSAGE_THREAD
    return resource.getrusage(whose).ru_inblock
