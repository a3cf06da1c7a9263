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


def read_through(path: Path, flags: int = 0, threads: int = 1) -> float:
    """Read a file, in a stretch for each thread, and return the bytes a second."""
    size, block_size = path.stat().st_size, 2**23
    blocks = range(0, size, block_size)

    def read_stretch(thread: int) -> None:
        block = mmap.mmap(-1, block_size)
        with os.fdopen(os.open(path, os.O_RDONLY | flags), "rb", buffering=0) as file:
            for at in blocks[
                len(blocks) * thread // threads : len(blocks) * (thread + 1) // threads
            ]:
                os.preadv(file.fileno(), [block], at)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_stretch, range(threads)))
    return size / (time.perf_counter() - start)


def warm(files: Iterable[Path]) -> None:
    os.sync()
    for path in files:
        read_through(path)


def touch_free_memory(size: int) -> None:
    """A virtual machine's first touch of a page costs far less if it was in use a moment ago.

    Without this, a first epoch would depend on how much the process before it had freed.
    """
    np.ones(size, np.uint8)


def disk_rate(path: Path) -> float:
    """Return the best of cold reads through the page cache and past it, on 1 to 8 threads."""
    rates = []
    for flags, threads in itertools.product((os.O_DIRECT, 0), (1, 2, 8)):
        evict([path])
        rates.append(read_through(path, flags, threads))
    return max(rates)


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
