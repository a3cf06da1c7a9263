"""The samples that have been fetched, on disk, for all of a user's processes.

An array has one sparse file, which is named after its checksums, and not after an address:

    the bytes that it has been allowed | a mark for each row that was written | the rows

A mark is only a hint. Each process checks a row against its checksum before it first uses it, so
nothing that a kill, a full disk or a power cut leaves behind can give a wrong sample.

A full cache takes no more rows. For shuffled epochs that is better than replacing old ones, each of
which would be gone again before its turn. Only whole files that nobody has open are deleted.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from multiled.datasets._runtime.forks import fork_count, lock_held_over_forks
from multiled.datasets._runtime.paths import as_path
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import OptionError
from multiled.transforms._base.option_names import subject

CACHE = "MULTILED_CACHE"
_SUFFIX = ".samples"
# Each row has its own pages, so that machines that share a folder never write to the same one.
_PAGE, _COUNT_BYTES = 4096, 8
# A process asks for room in portions of at most this, so that it seldom needs the folder's lock.
_PORTION_BYTES = 2**28
# Left free on the disk, for checkpoints and logs, unless that is over a twentieth of it.
_SPARE_BYTES = 2**30
_LOCK_SECONDS = 5
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_lock = lock_held_over_forks()


def cache_folder() -> Path:
    import platformdirs

    given = os.environ.get(CACHE)
    return as_path(given) if given else platformdirs.user_cache_path("multiled") / "stores"


def checked_cache_size(size: object) -> int | None:
    """Return bytes, from a number or from text such as ``50 GB``."""
    if size is None:
        return None
    pattern = r"\s*(\d+\.?\d*(?:e\+?\d{1,2})?)\s*(?:([kmgt])(i?))?b?\s*"
    if not (found := re.fullmatch(pattern, str(size).lower())):
        raise OptionError(
            f'{subject("cache_size")} must be a number of bytes, or text such as "50 GB"; got '
            f"{size!r}. With 0, nothing is kept."
        )
    return int(float(found[1]) * (1024 if found[3] else 1000) ** _UNITS[found[2] or ""])


class CacheFullError(Exception):
    """The cache has reached its size, which is no fault."""


class CacheFile:
    """One array's file. `marks` and `rows` are mapped from it, and show what any process writes."""

    def __init__(self, folder: Path, limit: int | None, name: str, count: int, row_bytes: int):
        self.path, self._limit = folder / f"{name}{_SUFFIX}", limit
        self._header, self._stride = _whole_pages(_COUNT_BYTES + count), _whole_pages(row_bytes)
        self._size = self._header + count * self._stride
        self._credit, self._credit_of, self.is_full = 0, fork_count(), False
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with _lock, _folder_lock(folder):
            self._room(0)  # the limit may be lower than it was
            flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
            self._descriptor = os.open(self.path, flags, 0o666)
            weakref.finalize(self, os.close, self._descriptor)
            is_alone = _try_lock(self._descriptor, shared=False)
            _try_lock(self._descriptor, shared=True)  # which keeps it from being deleted
            if os.fstat(self._descriptor).st_size != self._size:
                if not is_alone:  # Grown again, it would show zeros to those who have checked it.
                    raise OSError(f"{self.path.name} was truncated while it was in use")
                self._create()
            self.mapping = mmap.mmap(self._descriptor, self._size, access=mmap.ACCESS_READ)
            self.marks: Array = np.ndarray(count, np.uint8, self.mapping, _COUNT_BYTES)
            self.rows: Array = np.ndarray(
                (count, row_bytes), np.uint8, self.mapping, self._header, (self._stride, 1)
            )
            if is_alone and _supports_sparse_files(
                folder
            ):  # take back what earlier processes left unused
                self._set_allowed(self._header + int(np.count_nonzero(self.marks)) * self._stride)

    def _create(self) -> None:
        needed = self._header if _supports_sparse_files(self.path.parent) else self._size
        try:
            os.ftruncate(self._descriptor, 0)
            if self._room(needed) < needed:
                raise CacheFullError
            self._write(0, bytes(self._header))
            self._set_allowed(needed)
            os.ftruncate(self._descriptor, self._size)
        except (OSError, CacheFullError):
            with contextlib.suppress(OSError):
                self.path.unlink()
            raise

    def keep(self, first: int, rows: Array) -> int:
        """Write as many of some rows of bytes as there is room for, and return how many."""
        count = 0
        while count < len(rows) and (self.marks[first + count] or self._reserve_space()):
            count += 1
        if count > 1:  # in one write, since each must wait its turn for the GIL afterwards
            padded = np.zeros((count, self._stride), np.uint8)
            padded[:, : rows.shape[1]] = rows[:count]
            rows = padded
        # Never through the map, where a full disk would kill the process.
        self._write(self._header + first * self._stride, rows[:count].reshape(-1).data)
        self._write(_COUNT_BYTES + first, b"\x01" * count)
        return count

    def check(self) -> None:
        if os.fstat(self._descriptor).st_size < self._size:
            raise OSError(f"{self.path} was truncated while it was in use. Open the store again.")

    def _reserve_space(self) -> bool:
        with _lock:
            if self._credit_of != fork_count():  # what the parent was allowed stays its own
                self._credit, self._credit_of = 0, fork_count()
            if not self._credit and not self.is_full:
                with _folder_lock(self.path.parent):
                    self._credit = self._ask_for_rows()
                self.is_full = not self._credit
            self._credit -= not self.is_full
            return not self.is_full

    def _ask_for_rows(self) -> int:
        allowed = int.from_bytes(self.mapping[:_COUNT_BYTES], "little")
        if allowed >= self._size:  # there is room for every row, whoever writes it
            return sys.maxsize
        room = self._room(self._stride)
        portion = max(self._stride, min(_PORTION_BYTES, room // 16))
        count = max(0, min(portion, room, self._size - allowed)) // self._stride
        self._set_allowed(allowed + count * self._stride)
        return count

    def _room(self, needed: int) -> int:
        """Return the bytes that the cache may grow by, after deleting what `needed` calls for."""
        files = sorted(_files_in(self.path.parent))
        used, disk = sum(size for _, size, _ in files), shutil.disk_usage(self.path.parent)
        limit = (used + disk.free) // 2 if self._limit is None else self._limit
        spare = max(0, disk.free - min(_SPARE_BYTES, disk.total // 20))
        room = min(limit - used, spare)
        # This array's own file is the last to go, and only for a limit that it is over by itself.
        for _, size, path in sorted(files, key=lambda file: file[2] == self.path):
            is_spared = path == self.path and size <= limit
            if room < needed and not is_spared and _delete_if_unused(path):
                room += size
        if room < needed and spare < needed <= limit - used:
            raise OSError("its disk is nearly full")
        return room

    def _set_allowed(self, size: int) -> None:
        self._write(0, size.to_bytes(_COUNT_BYTES, "little"))

    def _write(self, offset: int, data: bytes | memoryview) -> None:
        if sys.platform == "win32":  # it has no pwrite, and the file was given all its room
            with self.path.open("r+b") as file:
                file.seek(offset)
                file.write(data)
            return
        left = memoryview(data)
        while left:
            written = os.pwrite(self._descriptor, left, offset)
            left, offset = left[written:], offset + written


def _whole_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _files_in(folder: Path) -> Iterator[tuple[float, int, Path]]:
    """Yield when each file was last opened or written, the bytes that it is allowed, and itself."""
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
            status, allowed = path.stat(), int.from_bytes(file.read(_COUNT_BYTES), "little")
            yield status.st_mtime, min(allowed, status.st_size), path


def _supports_sparse_files(folder: Path) -> bool:
    """Whether the parts of a file that were never written take no room in a folder."""
    if sys.platform == "win32":
        return False
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(2**25)
        return os.fstat(file.fileno()).st_blocks * 512 < 2**24


def _delete_if_unused(path: Path) -> bool:
    with contextlib.suppress(OSError):  # Windows refuses to delete a file that is open
        with path.open("r+b") as file:
            if not _try_lock(file.fileno(), shared=False):
                return False
        path.unlink()
        return True
    return False


@contextlib.contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Let one process at a time count the cache. One that was killed holds no lock."""
    with (folder / "lock").open("ab") as file:
        deadline = time.monotonic() + _LOCK_SECONDS
        while not _try_lock(file.fileno(), shared=False):
            if time.monotonic() > deadline:
                raise TimeoutError("another process keeps it locked")
            time.sleep(0.002)
        yield


def _try_lock(descriptor: int, shared: bool) -> bool:
    """Lock a file until it is closed, without waiting. filelock has no shared locks of a file."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
