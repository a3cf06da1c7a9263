"""The one protocol behind which every array is read, by loaders and by the import alike."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from multiled.datasets._arrays.mapping import FileView
from multiled.transforms._base.arrays import Array

# A slice for each axis. Each has a step of 1.
Index: TypeAlias = tuple[slice, ...]


class ScatteredSamples(NamedTuple):
    """Samples that lie in several arrays, which have one type and the same strides in a sample."""

    arrays: Sequence[Array]
    addresses: Array  # of each sample


class Regions(NamedTuple):
    """What is going to be read of some samples. What is None is read in full.

    Only the samples of an (N, C, H, W) array are ever read in part.
    """

    samples: Array  # (B,): rows of the first axis, in the order of use. A row may come twice.
    # (B, C'), or (1, C') when all samples agree. They are in any order, and may come twice.
    # A negative number stands for no channel.
    channels: Array | None = None
    windows: Array | None = None  # (B, 4): top, left, bottom and right, the last two exclusive
    # Whether this machine is going to read at least half of all the samples in this epoch.
    is_dense: bool = False

    def subset(self, members: slice | Array) -> Regions:
        channels, windows = self.channels, self.windows
        return Regions(
            self.samples[members],
            channels if channels is None or len(channels) == 1 else channels[members],
            None if windows is None else windows[members],
            self.is_dense,
        )


class Prefetch:
    """An array's answer to `announce`. This one stands for others, or for nothing to be done."""

    def __init__(self, parts: Sequence[Prefetch] = ()) -> None:
        self._parts = parts

    def wait(self) -> None:
        """Return once it pays to start reading. Each thread that reads calls this first."""
        for part in self._parts:
            part.wait()

    def close(self) -> None:
        """Drop what is held or still to be fetched: the regions have been read, or never will be.

        It never blocks, and may come from any thread, also from the garbage collector.
        """
        for part in self._parts:
            part.close()


class StoredArray(abc.ABC):
    """An array wherever it is kept. Any thread may read it, and none may write to what it gives."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # The shape of the pieces that are read or decompressed as a whole, if there are such.
    chunks: tuple[int, ...] | None = None
    # The values themselves, if they are in memory or mapped. An array without is called lazy.
    memory: Array | None = None
    # Where that memory is mapped from.
    file: FileView | None = None
    # How many samples before their use it wants them announced. With 0, nothing is announced.
    samples_ahead: int = 0
    # Whether it lies on a server. Such an array is never loaded whole unless the user asks.
    is_remote: bool = False
    # Memory of this shape, which has the right values only for samples that `are_cached`.
    cached: Array | ScatteredSamples | None = None
    # Whether some of it comes from a store. Its reads then raise at a damaged sample.
    has_checksums: bool = False

    def __init__(self, name: object) -> None:
        self.name = str(name)

    def __str__(self) -> str:
        return self.name

    @property
    def addressable(self) -> Array | ScatteredSamples | None:
        """The values, if they can be read where they lie: as `memory`, or in several arrays."""
        return self.memory

    def are_cached(self, samples: Array) -> bool:
        """Whether `cached` has all of some samples. From then on it keeps them."""
        return False

    @property
    def is_quick_to_take(self) -> bool:
        """Whether `take` only copies memory."""
        return self.memory is not None

    @property
    def files(self) -> list[FileView]:
        """Where its values are mapped from, also if they lie in several arrays."""
        return [] if self.file is None else [self.file]

    def read(self, *leading: slice) -> Array:
        """Return a range of each of the leading axes, and all of the other axes."""
        return self._read((*leading, *[slice(None)] * (len(self.shape) - len(leading))))

    @abc.abstractmethod
    def _read(self, index: Index) -> Array: ...

    def read_copy(self, index: Index) -> Array:
        """Return values in new memory, and give back what reading them took."""
        values = np.array(self._read(index))
        self.release()
        return values

    def take(self, rows: Array) -> Array:
        """Return a copy of some rows of the first axis."""
        return np.concatenate([self.read(slice(row, row + 1)) for row in rows.tolist()])

    def read_planes(
        self, sample: int, channels: Array, rows: slice, cols: slice, out: Array
    ) -> None:
        """Fill `out` with one window of some ascending channels of an (N, C, H, W) array."""
        for run in _runs(channels, 1 if self.chunks is None else self.chunks[1]):
            first, last = int(channels[run.start]), int(channels[run.stop - 1])
            (planes,) = self.read(slice(sample, sample + 1), slice(first, last + 1), rows, cols)
            has_gaps = len(planes) > run.stop - run.start
            out[run] = planes[channels[run] - first] if has_gaps else planes

    def wants_prefetch(self) -> bool:
        """Whether to announce the next portion. Saying no spares the work of describing it."""
        return self.samples_ahead > 0

    def announce(self, regions: Regions) -> Prefetch:
        """Start to fetch what is going to be read. This is a hint, and changes no value.

        It never waits for data, and any thread may call it. A failed fetch is not raised here,
        but by the read that needs it. A read that nobody announced must work too.

        A loader announces its rank's samples in their order, from wherever its epoch starts or
        resumes. It does so in portions of whole batches, and stays `samples_ahead` and up to a
        portion beyond the batches that are being made. `collate` knows only the batch in hand.
        Each prefetch is closed once: when its batches are delivered, or the epoch is left.
        Several loaders may have prefetches open at a time, also for the same sample.
        """
        return Prefetch()

    def check(self) -> None:  # noqa: B027 (most arrays have nothing to check)
        """Raise if `memory` is no longer what it was, or cannot be read safely."""

    def check_samples(self, rows: Array) -> None:
        """Do as much of `check` as it takes to read some rows of the first axis."""
        self.check()

    def needs_verifying(self, rows: Array) -> bool:
        """Whether `verify` may have anything to do for some rows."""
        return False

    def verify(self, rows: Array, always: bool = False) -> None:  # noqa: B027
        """Raise if one of some rows is damaged; if `always`, even where the user wants no check.

        Reads do this by themselves. Whoever takes values from `addressable` or `cached` must call
        it before giving them out.
        """

    def verify_while(self, row: Array, read: Callable[[range], None]) -> None:
        """`verify` one large sample. `read` gets each run of its channels before that is hashed."""
        read(range(self.shape[1]))
        self.verify(row)

    def release(self) -> None:  # noqa: B027
        """Give back the open files and the memory that reading took. Reading may go on."""


def _runs(channels: Array, chunk_depth: int) -> Iterator[slice]:
    """Yield the runs of ascending channels that take one read.

    A run goes on across a gap within a chunk, which would otherwise be decompressed again.
    """
    apart = (np.diff(channels) > 1) & (np.diff(channels // chunk_depth) > 0)
    edges = [0, *(np.flatnonzero(apart) + 1).tolist(), len(channels)] if len(channels) else []
    return itertools.starmap(slice, itertools.pairwise(edges))


class Announcer:
    """For work that reads rows one by one in a known order, and not through a loader.

    Only arrays on a server are told. Their prefetches end when they are dropped.
    """

    def __init__(self, arrays: Sequence[StoredArray | None], rows: Array) -> None:
        self._arrays = [array for array in arrays if array is not None and array.is_remote]
        self._rows, self._open = rows, dict[int, list[Prefetch]]()
        self._portion = min((array.samples_ahead for array in self._arrays), default=0)

    def reach(self, start: int, stop: int) -> None:
        """Say that some places in the order are about to be read."""
        if size := self._portion:
            self._open = {
                number: self._open.get(number) or self._announce(number * size)
                for number in range(start // size, (stop - 1) // size + 2)
            }

    def _announce(self, start: int) -> list[Prefetch]:
        rows = self._rows[start : start + self._portion]
        return [array.announce(Regions(rows)) for array in self._arrays if len(rows)]
