"""Measures a loader in a process of its own. Linux only."""

from __future__ import annotations

import dataclasses
import importlib
import mmap
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch


@dataclasses.dataclass
class Timing:
    first_batch: float  # seconds, from opening
    first_epoch: float  # seconds, from opening
    rate: float  # samples a second: the median of the later epochs
    memory: int = 0  # peak bytes beyond the imports, not counting the page cache


def time_loader(open_loader: Callable, epochs: int, check: Callable | None = None) -> Timing:
    """Time the opening, a first epoch, and up to `epochs` more. -1 stops at the first batch."""
    start = time.perf_counter()
    loader = open_loader()
    first_batch = None
    for _batch in loader:
        first_batch = first_batch or time.perf_counter() - start
        if epochs < 0:
            break
    first_epoch = time.perf_counter() - start
    rates, deadline = [], time.perf_counter() + 8
    while len(rates) < epochs and time.perf_counter() < deadline:
        start, samples = time.perf_counter(), 0
        for _batch in loader:
            samples += len(_batch[0])
        rates.append(samples / (time.perf_counter() - start))
    if check is not None:
        check(*(part.numpy()[-2:] for part in _batch))
    return Timing(first_batch, first_epoch, statistics.median(rates or [np.nan]))


def measure(
    open_loader: Callable, epochs: int, check: Callable | None = None, modules: Sequence[str] = ()
) -> Timing:
    timing, memory = in_new_process(time_loader, open_loader, epochs, check, modules=modules)
    return dataclasses.replace(timing, memory=memory)


def in_new_process(function: Callable, *arguments, modules: Sequence[str] = ()) -> tuple:
    """Return a function's result, and the peak memory that it and its workers took."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    process = context.Process(target=_child, args=(there, function, arguments, modules))
    process.start()
    there.close()
    before = peak = here.recv()
    while not here.poll(0.02):
        peak = max(peak, _private_memory())
    result = here.recv()
    process.join()
    return result, peak - before


def _child(pipe, function: Callable, arguments: tuple, modules: Sequence[str]) -> None:
    # DataLoader workers start as they would in a user's script.
    multiprocessing.set_start_method("fork", force=True)
    for name in modules:
        importlib.import_module(name)
    pipe.send(_private_memory())
    pipe.send(function(*arguments))


def _private_memory() -> int:
    """Machine-wide, since adding up processes would count a forked array twice."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields[name].split()[0]) * 1024 for name in ("AnonPages", "Shmem"))


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def evict(files: Iterable[Path]) -> None:
    os.sync()
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_through(path: Path, flags: int = 0) -> float:
    """Read a file from end to end, and return the bytes a second."""
    block, start = mmap.mmap(-1, 2**24), time.perf_counter()
    with os.fdopen(os.open(path, os.O_RDONLY | flags), "rb", buffering=0) as file:
        while file.readinto(block):
            pass
    return path.stat().st_size / (time.perf_counter() - start)


def warm(files: Iterable[Path]) -> None:
    os.sync()
    for path in files:
        read_through(path)


def disk_rate(path: Path) -> float:
    """Return the better of a cold sequential read through the page cache and past it."""
    rates = []
    for flags in (os.O_DIRECT, 0):
        evict([path])
        rates.append(read_through(path, flags))
    return max(rates)


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, Python "
        f"{platform.python_version()}, torch {torch.__version__}, numpy {np.__version__}"
    )


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
