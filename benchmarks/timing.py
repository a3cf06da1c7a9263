"""The page cache, the disk, and the printing of tables. Linux only."""

from __future__ import annotations

import importlib
import importlib.metadata
import itertools
import mmap
import os
import platform
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def evict(files: Iterable[Path]) -> None:
    os.sync()
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_spans(path: Path, spans: list[list[int]], flags: int = 0, threads: int = 1) -> float:
    """Read some (start, stop) of a file, in a stretch for each thread, and return the seconds."""
    size = 2**23
    blocks = [
        (at, min(size, stop - at)) for start, stop in spans for at in range(start, stop, size)
    ]

    def read_stretch(thread: int) -> None:
        buffer = memoryview(mmap.mmap(-1, size))
        first, end = (len(blocks) * at // threads for at in (thread, thread + 1))
        with os.fdopen(os.open(path, os.O_RDONLY | flags), "rb", buffering=0) as file:
            for at, length in blocks[first:end]:
                os.preadv(file.fileno(), [buffer[:length]], at)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_stretch, range(threads)))
    return time.perf_counter() - start


def _all_of(path: Path) -> list[list[int]]:
    return [[0, -(-path.stat().st_size // mmap.PAGESIZE) * mmap.PAGESIZE]]


def warm(files: Iterable[Path]) -> None:
    os.sync()
    for path in files:
        read_spans(path, _all_of(path))


def touch_free_memory(size: int) -> None:
    """A virtual machine's first touch of a page costs far less if it was in use a moment ago.

    Without this, a first epoch would depend on how much the process before it had freed.
    """
    np.ones(size, np.uint8)


def quickest_read(path: Path, spans: list[list[int]], ways=(os.O_DIRECT, 0)) -> float:
    """Return the least seconds of cold reads past the page cache and through it."""
    seconds = []
    for flags, threads in itertools.product(ways, (1, 2, 8, 32)):
        evict([path])
        seconds.append(read_spans(path, spans, flags, threads))
    return min(seconds)


def disk_rates(path: Path) -> list[float]:
    """Return the best bytes a second past the page cache, and through it."""
    size = path.stat().st_size
    return [size / quickest_read(path, _all_of(path), [way]) for way in (os.O_DIRECT, 0)]


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, Python "
        f"{platform.python_version()}, torch {torch.__version__}, numpy {np.__version__}, "
        f"numba {importlib.metadata.version('numba')}"
    )


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def report(what: str, ours: float, other: float, unit: str, least=None, most=None) -> None:
    ratio = ours / other
    target = f"at least {least}" if least else f"at most {number(most)}" if most else ""
    met = ratio >= least if least else ratio <= most if most else None
    result = {True: "met", False: "**missed**", None: ""}[met]
    row(what, f"{number(ours)} {unit}", f"{number(other)} {unit}", number(ratio), target, result)
