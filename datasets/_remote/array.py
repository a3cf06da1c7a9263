"""A store's stacks or labels on a server."""

from __future__ import annotations

import functools
import hashlib
import math
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._arrays.checked import Damage, DamagedStoreError, mismatch, row_checksums
from multiled.datasets._arrays.stored_array import Index, Prefetch, Regions, StoredArray
from multiled.datasets._remote.cache import CACHE, CacheFile, CacheFullError
from multiled.datasets._remote.client import Client
from multiled.datasets._remote.fetches import CONCURRENT_REQUESTS, Fetch
from multiled.datasets._remote.link import DownloadError
from multiled.datasets._runtime.forks import fork_count
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import warn

# What is fetched ahead waits in memory if the cache has no room for it.
_MAX_BYTES_AHEAD = 2**28
# A request costs as much as this many bytes, so small samples that lie side by side share one.
_SHARED_REQUEST_BYTES = 2**19
# So that a first batch never brings much of a small store.
_MIN_BLOCKS = 512

# A fetch gives the samples that the cache did not take, by their row.
RowFetch = Fetch[dict[int, Array]]


class DamagedOnServerError(DamagedStoreError, DownloadError):
    """From here, a damaged file cannot be told from one that is spoilt on its way."""


class RemoteDataset(NamedTuple):
    """Where a contiguous HDF5 dataset lies in its file, and what its rows must be."""

    client: Client
    key: str
    offset: int
    checksums_offset: int | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    checksums: Array
    verifies: bool

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def fetch(self, rows: range) -> tuple[Array, list[int]]:
        """Return some rows, and the numbers of those that do not match their checksums."""
        start, stop = (self.offset + row * self.row_bytes for row in (rows.start, rows.stop))
        for _ in range(2):  # it may have been damaged on the way
            values = np.frombuffer(self.client.read(start, stop), self.dtype)
            values = values.reshape(len(rows), *self.shape[1:])
            if not (damaged := self.damaged(rows.start, values)):
                return values, damaged
        if self.checksums_offset is not None:
            expected = self.checksums[damaged[0] :][:1].tobytes()
            at = self.checksums_offset + damaged[0] * len(expected)
            if self.client.read(at, at + len(expected)) != expected:
                raise self.client.changed_error()
        return values, damaged

    def damaged(self, first_row: int, values: Array) -> list[int]:
        differs = row_checksums(values) != self.checksums[first_row : first_row + len(values)]
        return list((first_row + np.flatnonzero(differs)).tolist())

    def error(self, row: int) -> DamagedStoreError:
        cause = f"{mismatch([self.key], [row])} in what was fetched"
        return DamagedOnServerError(str(self.client.address), cause)


class RemoteArray(StoredArray):
    """Samples are fetched whole, since only a whole one can be checked.

    They are hashed even if the user wants no check, so that the cache takes no damaged one.
    """

    is_remote = has_checksums = True
    cached: Array | None

    def __init__(self, dataset: RemoteDataset, name: str, folder: Path, limit: int | None) -> None:
        super().__init__(name)
        self._arguments = dataset, name, folder, limit
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype
        count, row_bytes = self.shape[0], dataset.row_bytes
        # Enough to keep every request busy, but never much of a small store.
        most = min(4 * CONCURRENT_REQUESTS, _MAX_BYTES_AHEAD // row_bytes, count // 8)
        self.samples_ahead = max(1, most)
        # Which rows of the cache this process has seen to be right.
        self._is_checked = np.zeros(count, bool)
        # The damaged rows that it has given out, as it does without the check.
        self._damage = Damage()
        # A number for each row, which those of one split share.
        self._split_of = np.arange(count)
        self._largest_split: int | None = None  # if one has most of the rows
        self._cache: CacheFile | None = None
        self._has_warned, self._trouble = False, ""
        self._state_of_process = _ProcessState()
        if limit == 0:
            return
        content = f"{self.shape} {self.dtype.str}".encode() + dataset.checksums.tobytes()
        try:
            file_name = hashlib.sha256(content).hexdigest()[:32]
            self._cache = CacheFile(folder, limit, file_name, count, row_bytes)
            self.cached = self._cache.rows.view(self.dtype).reshape(self.shape)
        except CacheFullError:
            pass
        except OSError as error:
            self._trouble = error.strerror or str(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            RemoteArray,
            self._arguments,
            {name: vars(self)[name] for name in ("_split_of", "_largest_split")},
        )

    def mark_split(self, rows: Array) -> None:
        """Say that an epoch which needs one of these rows is going to need the others too."""
        self._split_of[rows] = number = int(self._split_of.max()) + 1
        if 2 * len(rows) > len(self._split_of):
            self._largest_split = number

    @property
    def _state(self) -> _ProcessState:
        if self._state_of_process.fork != fork_count():
            self._state_of_process = _ProcessState()
        return self._state_of_process

    def announce(self, regions: Regions) -> Prefetch:
        rows = regions.samples
        if self._cache is not None:
            self.check()
            rows = rows[self._cache.marks[rows] == 0]
        return _HeldFetches(self._fetches(self._with_neighbours(rows)) if len(rows) else {})

    def _with_neighbours(self, rows: Array) -> list[int]:
        """Add the small samples of the same split that can share a request, and be kept."""
        count, cache = self.shape[0], self._cache
        block = min(_SHARED_REQUEST_BYTES // self._dataset.row_bytes, count // _MIN_BLOCKS)
        if block < 2 or cache is None or cache.is_full or self._trouble:
            return list(rows.tolist())
        found: dict[int, None] = {}
        for row in rows.tolist():
            if row in found:
                continue
            first = row - row % block
            near = slice(first, first + block)
            is_own, is_missing = self._split_of[near] == self._split_of[row], cache.marks[near] == 0
            is_wanted = is_own & is_missing
            if self._split_of[row] == self._largest_split:
                # The few of other splits that lie between cost less than a request for each gap.
                low, high = np.flatnonzero(is_own)[[0, -1]]
                is_wanted[low:high] = is_missing[low:high]
            # The gaps on either side of this row bound its run.
            gaps = first + np.flatnonzero(~is_wanted)
            start = gaps[gaps < row].max(initial=first - 1) + 1
            found.update(
                dict.fromkeys(range(start, gaps[gaps > row].min(initial=first + len(is_own))))
            )
        return list(found)

    def are_cached(self, samples: Array) -> bool:
        """Wait for those that are on their way, and check those that are new to this process."""
        is_checked = self._is_checked[samples]
        if is_checked.all():
            return True
        for row in samples[~is_checked].tolist():
            self._wait_for(row)
            if not self._is_cached(row):
                return False
        return True

    def _read(self, index: Index) -> Array:
        rows = np.arange(*index[0].indices(self.shape[0]))
        return self._gathered(rows, index[1:])

    def take(self, rows: Array) -> Array:
        if self.cached is not None and self._is_checked[rows].all():
            self.check()
            taken: Array = self.cached[rows]
            return taken
        return self._gathered(rows % self.shape[0], ())

    def read_planes(
        self, sample: int, channels: Array, rows: slice, cols: slice, out: Array
    ) -> None:
        (values,) = self._samples([sample])
        out[...] = values[channels, rows, cols]

    def check(self) -> None:
        if self._cache is not None:
            self._cache.check()

    def verify(self, rows: Array, always: bool = False) -> None:
        if always:
            self._damage.refuse(rows)

    def release(self) -> None:
        self._state.latest = {}

    def _gathered(self, rows: Array, within: Index) -> Array:
        shape = np.broadcast_to(0, self.shape[1:])[within].shape
        gathered = np.empty((len(rows), *shape), self.dtype)
        step = max(1, _MAX_BYTES_AHEAD // self._dataset.row_bytes)
        for first in range(0, len(rows), step):
            for at, values in enumerate(self._samples(rows[first : first + step].tolist()), first):
                gathered[at] = values[within]
        return gathered

    def _samples(self, rows: list[int]) -> list[Array]:
        """Return whole samples, which may be views of the cache."""
        self.check()
        for row in rows:
            self._wait_for(row)
        fetches = self._fetches([row for row in rows if not self._is_cached(row)])
        in_memory = {row: fetch.result().get(row) for row, fetch in fetches.items()}
        if fetches:
            # A sample that nobody announced is often read in several parts.
            self._state.latest = dict([fetches.popitem()])
        if self._trouble and not self._has_warned:
            self._has_warned = True
            warn(
                f"The cache in {self._arguments[2]} keeps no more of {self.name}: {self._trouble}. "
                f"What is not kept is fetched in every epoch. To move the cache, set ${CACHE}."
            )
        cached: Any = self.cached
        return [cached[row] if (values := in_memory.get(row)) is None else values for row in rows]

    def _wait_for(self, row: int) -> None:
        """Let a fetch end. Its error may be another row's, so a read then fetches its own anew."""
        if (fetch := self._state.fetches.get(row)) is not None:
            fetch.run(waits=True)

    def _is_cached(self, row: int) -> bool:
        if self._cache is None or self.cached is None:
            return False
        if not self._is_checked[row] and self._cache.marks[row]:
            self._is_checked[row] |= not self._dataset.damaged(row, self.cached[row : row + 1])
        return bool(self._is_checked[row])

    def _fetches(self, rows: list[int]) -> dict[int, RowFetch]:
        """Return the fetch of each row, and start those that are not under way."""
        state, fetches = self._state, {}
        runs: list[range] = []
        longest = _SHARED_REQUEST_BYTES // self._dataset.row_bytes
        with state.lock:
            for row in dict.fromkeys(rows):
                if (fetch := state.fetches.get(row)) is not None and fetch.error is None:
                    fetches[row] = fetch
                elif runs and runs[-1].stop == row and len(runs[-1]) < longest:
                    runs[-1] = range(runs[-1].start, row + 1)
                else:
                    runs.append(range(row, row + 1))
            for run in runs:
                fetch = Fetch(functools.partial(self._fetch_and_keep, run)).start()
                for row in run:
                    fetches[row] = state.fetches[row] = fetch
        return fetches

    def _fetch_and_keep(self, rows: range) -> dict[int, Array]:
        if len(rows) == 1 and self._is_cached(rows[0]):  # another rank was quicker
            return {}
        fetched, damaged = self._dataset.fetch(rows)
        if damaged and self._dataset.verifies:
            raise self._dataset.error(damaged[0])
        self._damage.update({row: self._dataset.error(row) for row in damaged})
        kept = self._keep(rows.start, fetched[: min(damaged, default=rows.stop) - rows.start])
        return dict(zip(rows[kept:], fetched[kept:], strict=True))

    def _keep(self, first: int, values: Array) -> int:
        """Return how many of some rows the cache has taken."""
        if self._cache is None or self._trouble or not len(values):
            return 0
        try:
            kept = self._cache.keep(first, values.reshape(len(values), -1).view(np.uint8))
        except OSError as error:
            self._trouble = error.strerror or str(error)
            return 0
        self._is_checked[first : first + kept] = True
        return kept


class _ProcessState:
    """What a forked child must not share, since it has none of its parent's threads."""

    def __init__(self) -> None:
        self.fork, self.lock = fork_count(), threading.Lock()
        # A fetch, and any sample that waits in it, lasts only as long as something holds it.
        self.fetches: weakref.WeakValueDictionary[int, RowFetch] = weakref.WeakValueDictionary()
        self.latest: dict[int, RowFetch] = {}


class _HeldFetches(Prefetch):
    """There is nothing to wait for at the start, as each read waits for just its own samples."""

    def __init__(self, fetches: dict[int, RowFetch]) -> None:
        super().__init__()
        self._fetches = fetches

    def close(self) -> None:
        self._fetches = {}
