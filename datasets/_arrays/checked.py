"""Compares each sample of a store with its checksum, the first time that it is read."""

from __future__ import annotations

import copy
import functools
import math
import mmap
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from multiled.datasets._arrays.python_arrays import MemoryArray
from multiled.datasets._arrays.source import stored_bytes
from multiled.datasets._arrays.stored_array import Index, Prefetch, Regions, StoredArray
from multiled.datasets._runtime.forks import fork_count
from multiled.datasets._runtime.paths import Address
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few

_UNKNOWN, _INTACT, _DAMAGED = range(3)
# Threads may share the reading of a sample that is larger, and only one of them should hash it.
_LARGE_SAMPLE_BYTES = 2**20
# No more of a lazy array is held at once, unless one plane is larger.
_BLOCK_BYTES = 2**25
# Less is hashed sooner than the GIL is handed over.
_WORTH_RELEASING_GIL = 2**19
# So much of a large sample is read and then hashed, while it is in the processor's cache.
_CACHED_BYTES = 2**21


class DamagedStoreError(InputError):
    """A store is not as it was written.

    Parameters
    ----------
    path : pathlib.Path
        The store.
    cause : object, optional
        What was found. Without it, `path` is the whole message.

    Examples
    --------
    >>> from multiled.datasets import DamagedStoreError
    >>> print(DamagedStoreError("a.h5", "no metadata"))
    a.h5 is damaged (no metadata). Restore a copy, or make it again.
    """

    # A DataLoader makes its worker's error anew from the message alone.
    def __init__(self, path: object, cause: object = None) -> None:
        # So that it can be pickled, as from a worker, and holds no secret of an address.
        super().__init__(str(path) if isinstance(path, Address) else path, cause)

    def __str__(self) -> str:
        path, cause = self.args
        if cause is None:
            return str(path)
        return f"{path} is damaged ({cause}). Restore a copy, or make it again."


class UnreadableError(OSError):
    """What a file holds cannot be decoded, such as a compressed chunk that no longer unpacks."""


def mismatch(parts: Sequence[str], samples: Sequence[int] = ()) -> str:
    """Return the cause of a `DamagedStoreError`, for some datasets or for some samples of them."""
    listed = first_few([str(row) for row in samples], 20)
    which = f"sample{'s' * (len(samples) > 1)} {listed} of " if samples else ""
    return f"the checksum does not match for {which}{', '.join(parts)}"


def row_checksums(values: Array, rows: Array | None = None) -> Array:
    """Return the `checksum` of each row, or of some."""
    data, size = stored_bytes(values), values[:1].nbytes
    rows = np.arange(len(values)) if rows is None else rows
    repeats: Array | slice = slice(None)
    if size == 8:  # most likely classes, which are read all at once, and have few values
        numbers = np.frombuffer(data, np.int64)[rows]
        _, firsts, repeats = np.unique(numbers, return_index=True, return_inverse=True)
        rows = rows[firsts]
    pieces = (data[at * size : (at + 1) * size] for at in rows.tolist())
    hashed = _without_gil if size > _WORTH_RELEASING_GIL else xxhash.xxh3_64_intdigest
    found: Array = np.fromiter(map(hashed, pieces), np.uint64, len(rows))[repeats]
    return found


def _without_gil(data: memoryview) -> int:
    return xxhash.xxh3_64(data).intdigest()  # xxhash 3 releases it only in a hasher


class CheckedArray(StoredArray):
    """A store's stacks or labels. Unless `verifies` is off, no read gives a damaged sample."""

    has_checksums = True

    def __init__(
        self, array: StoredArray, checksums: Array, store: object, key: str, verifies: bool = True
    ) -> None:
        super().__init__(array.name)
        self._array, self._checksums, self._store, self._key = array, checksums, store, key
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.memory, self.file, self.samples_ahead = array.memory, array.file, array.samples_ahead
        self._verifies, self._row_bytes = verifies, math.prod(self.shape[1:]) * self.dtype.itemsize
        # Shared with forked children, or a DataLoader's workers would start anew in every epoch.
        self._states: Array = np.ndarray(self.shape[0], np.uint8, mmap.mmap(-1, self.shape[0] + 1))
        self._locks: dict[tuple[int, int], threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckedArray, (self._array, self._checksums, self._store, self._key, self._verifies)

    def needs_verifying(self, rows: Array) -> bool:
        return self._verifies and self._states[rows].tobytes().count(_INTACT) < len(rows)

    def verify(self, rows: Array, always: bool = False) -> None:
        if (always or self.needs_verifying(rows)) and (damaged := self.damaged(rows)):
            self.check()  # a file that was written to meanwhile has an error of its own
            raise DamagedStoreError(self._store, mismatch([self._key], damaged))

    def verify_while(self, row: Array, read: Callable[[range], None]) -> None:
        number, channels = row.item(), self.shape[1]
        if self.memory is None or not self._verifies or self._states[number] != _UNKNOWN:
            super().verify_while(row, read)
            return
        hasher, step = xxhash.xxh3_64(), max(1, _CACHED_BYTES * channels // self._row_bytes)
        for first in range(0, channels, step):
            read(range(first, min(first + step, channels)))
            hasher.update(stored_bytes(self.memory[number, first : first + step]))
        self._note(row, np.array([hasher.intdigest()], np.uint64))
        self.verify(row)

    def damaged(self, rows: Array) -> list[int]:
        """Return those of some rows that differ from their checksums, or cannot be read."""
        unknown = rows[self._states[rows] == _UNKNOWN] % self.shape[0]
        if self._row_bytes > _LARGE_SAMPLE_BYTES:
            for row in unknown.tolist():
                with self._locks.setdefault((fork_count(), row), threading.Lock()):
                    if self._states[row] == _UNKNOWN:
                        self._examine(np.array([row]))
        elif len(unknown):
            self._examine(unknown)
        return sorted(set(rows[self._states[rows] != _INTACT].tolist()))

    def _examine(self, rows: Array) -> None:
        if self.memory is not None and self.dtype.str[0] != ">":
            self.check()
            self._note(rows, row_checksums(self.memory, rows))
            return
        rows, step = np.unique(rows), max(1, _BLOCK_BYTES // max(1, self._row_bytes))
        starts = np.flatnonzero((np.diff(rows) > 1) | (rows[1:] % step == 0)) + 1
        for run in np.split(rows, starts):
            try:
                self._note(run, self._read_checksums(slice(run.item(0), run.item(-1) + 1)))
            except UnreadableError:
                self._states[run] = _DAMAGED if len(run) == 1 else _UNKNOWN
                for row in run[self._states[run] == _UNKNOWN, None]:
                    self._examine(row)

    def _read_checksums(self, rows: slice) -> Array:
        if self._row_bytes <= _BLOCK_BYTES:
            return row_checksums(self._array.read(rows))
        hasher, step = xxhash.xxh3_64(), max(1, _BLOCK_BYTES * self.shape[1] // self._row_bytes)
        for first in range(0, self.shape[1], step):
            hasher.update(stored_bytes(self._array.read(rows, slice(first, first + step))))
        return np.array([hasher.intdigest()], np.uint64)

    def _note(self, rows: Array, found: Array) -> None:
        self._states[rows] = np.where(found == self._checksums[rows], _INTACT, _DAMAGED)

    def _read(self, index: Index) -> Array:
        rows = np.arange(*index[0].indices(self.shape[0]))
        return self._verified(rows, functools.partial(self._array.read, *index))

    def take(self, rows: Array) -> Array:
        return self._verified(rows, functools.partial(self._array.take, rows))

    def _verified(self, rows: Array, read: Callable[[], Array]) -> Array:
        if not self.needs_verifying(rows):
            return read()
        try:
            values = read()
        except UnreadableError:
            self.verify(rows)
            raise
        if self.memory is None and values.shape[1:] == self.shape[1:]:
            self._note(rows, row_checksums(values))  # so that nothing is unpacked twice
        self.verify(rows)
        return values

    def wants_prefetch(self) -> bool:
        return self._array.wants_prefetch()

    def announce(self, regions: Regions) -> Prefetch:
        if not self.needs_verifying(regions.samples):
            return self._array.announce(regions)
        is_new = self._states[regions.samples] == _UNKNOWN
        whole = Regions(regions.samples[is_new], is_dense=regions.is_dense)
        parts = whole, regions.subset(~is_new)
        return Prefetch([self._array.announce(part) for part in parts if len(part.samples)])

    def check(self) -> None:
        self._array.check()

    def release(self) -> None:
        self._array.release()


class Damage(dict[int, DamagedStoreError]):
    """The rows that a copy lacks, each with the error that is kept for whoever asks for it."""

    def copy_rows(self, rows: slice, fill: Callable[[slice], object]) -> None:
        """Call `fill` on some rows, or if that meets damage, on each one that is intact."""
        try:
            fill(rows)
        except DamagedStoreError as error:
            if rows.stop - rows.start == 1:
                self[rows.start] = copy.copy(error)  # without the frames that it holds
                return
            for row in range(rows.start, rows.stop):
                self.copy_rows(slice(row, row + 1), fill)

    def refuse(self, rows: Array) -> None:
        if self and (lacking := self.keys() & rows.tolist()):
            raise copy.copy(self[min(lacking)])


class CheckedCopy(MemoryArray):
    """A copy of an array that has checksums. It lacks the damaged samples, and refuses those."""

    has_checksums = True

    def __init__(self, memory: Array, original: StoredArray, damage: Damage) -> None:
        super().__init__(memory, original.name)
        self._original, self._damage = original, damage

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckedCopy, (self.memory, self._original, self._damage)

    def needs_verifying(self, rows: Array) -> bool:
        return bool(self._damage)

    def verify(self, rows: Array, always: bool = False) -> None:
        self._damage.refuse(rows)
        if always:
            self._original.verify(rows, always)

    def _read(self, index: Index) -> Array:
        self.verify(np.arange(*index[0].indices(self.shape[0])))
        return super()._read(index)

    def take(self, rows: Array) -> Array:
        self.verify(rows)
        return super().take(rows)
