"""Epochs from a file that is not in the page cache, and the pages that they need. Linux only."""

from __future__ import annotations

import dataclasses
import gc
import mmap
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import evict, quickest_read

from multiled.datasets import LedDataset, Loader
from multiled.transforms import RandomCrop, SelectLeds


class ColdEpoch(NamedTuple):
    samples_per_second: float
    bare_rate: float  # if the same pages are only read
    bytes_read: int
    bytes_needed: int  # the pages that hold what was delivered


@dataclasses.dataclass(frozen=True)
class ColdWork:
    """One rank's share of a shuffled epoch over a mapped file of float16.

    With several `ranks` it stands for a file that is too large for memory, in which what the system
    reads beside a sample is gone before it is wanted.
    """

    path: Path
    shape: tuple[int, int, int, int]
    batch_size: int
    ranks: int
    channels: tuple[int, ...] | None = None
    crop: int | None = None

    def write(self) -> None:
        """Write random values. The first plane holds its row numbers, which tell a crop's place."""
        sample = np.random.default_rng(0).random(self.shape[1:], np.float32).astype(np.float16)
        header = {"descr": "<f2", "fortran_order": False, "shape": self.shape}
        with self.path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for number in range(self.shape[0]):
                stack = np.roll(sample, number)
                stack[0] = np.arange(self.shape[2])[:, None]
                file.write(stack.data)

    def epoch(self) -> ColdEpoch:
        gc.collect()  # the pages of an earlier epoch's map cannot be evicted
        transforms = [SelectLeds(list(self.channels))] if self.channels else []
        transforms += [RandomCrop(self.crop)] if self.crop else []
        mapped = np.load(self.path, mmap_mode="r")
        shares = {"shard": "exact", "rank": 0, "world_size": self.ranks}
        dataset = LedDataset(mapped, transform=transforms)
        loader = Loader(dataset, self.batch_size, shuffle=True, extras="index", **shares)
        evict([self.path])
        samples, corners = [], []
        before, start = _bytes_read(), time.perf_counter()
        for batch in loader:
            samples += batch.extras["index"].tolist()
            corners += batch.x[:, 0, 0, 0].tolist()
        rate, read = len(samples) / (time.perf_counter() - start), _bytes_read() - before
        tops = list(map(int, corners)) if self.crop else [0] * len(samples)
        is_needed = self._pages_needed(mapped, samples, tops)
        del mapped, dataset, loader
        gc.collect()
        edges = np.flatnonzero(np.diff(is_needed, prepend=False, append=False)) * mmap.PAGESIZE
        bare = len(samples) / quickest_read(self.path, edges.reshape(-1, 2).tolist())
        return ColdEpoch(rate, bare, read, int(is_needed.sum()) * mmap.PAGESIZE)

    def _pages_needed(self, mapped: np.memmap, samples: list[int], tops: list[int]) -> np.ndarray:
        """Count whole rows, of which there are several in a page."""
        is_needed = np.zeros(self.path.stat().st_size // mmap.PAGESIZE + 1, bool)
        sample_bytes, plane_bytes, row_bytes, _ = mapped.strides
        for sample, top in zip(samples, tops, strict=True):
            for channel in self.channels or range(self.shape[1]):
                first = mapped.offset + sample * sample_bytes + channel * plane_bytes
                first += top * row_bytes
                last = first + (self.crop or self.shape[2]) * row_bytes - 1
                is_needed[first // mmap.PAGESIZE : last // mmap.PAGESIZE + 1] = True
        return is_needed


def _bytes_read() -> int:
    fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(fields["read_bytes"])
