"""Whether a source is read from its file batch by batch, or copied to memory first."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from multiled.datasets._arrays.checked import CheckedCopy, Damage
from multiled.datasets._arrays.concatenated import WholeSources
from multiled.datasets._arrays.python_arrays import MemoryArray
from multiled.datasets._arrays.source import Source
from multiled.datasets._runtime import machine
from multiled.datasets._runtime.progress import progress_bar, size_text
from multiled.datasets._runtime.threads import Workers
from multiled.transforms._base.choices import Storage

STORAGES = get_args(Storage)
_BLOCK_BYTES = 2**22
# Chunks of a compressed array span samples, and each block decompresses all that it touches.
_LAZY_BLOCK_BYTES = 2**25


def stored_as(storage: str, source: Source, progress: bool) -> Source:
    """Return the source to read batches from. Its values are the same."""
    if source.in_memory or storage in ("mmap", "device"):
        return source
    if storage == "auto" and isinstance(source.array, WholeSources):
        parts = [stored_as(storage, part, progress) for part in source.array.sources]
        stored = Source(WholeSources(parts, source.name), source.name, divisor=source.divisor)
        stored.checksums = source.checksums
        return stored
    size = math.prod(source.shape) * source.dtype.itemsize
    if storage == "auto":
        ranks = machine.ranks_on_host()
        as_planes = source.array.memory is not None and source.array.memory.flags.c_contiguous
        # A copy pays only if it saves work on every read, and ranks would each make their own.
        saves_work = not as_planes or (source.needs_rounding and ranks == 1)
        if not saves_work or source.array.is_remote or size > machine.free_memory() / (2 * ranks):
            return source
    elif size > (free := machine.free_memory()):
        raise MemoryError(
            f"{source.name} takes {size_text(size)} in memory, and {size_text(free)} is free. "
            'Use storage="mmap".'
        )
    return source.copied_to(load(source, Path(source.name).name, progress, source.dtype))


def load(source: Source, title: str, progress: bool, dtype: np.dtype[Any]) -> MemoryArray:
    """Return a source's rounded values in C order."""
    loaded, damage = np.empty(source.shape, dtype), Damage()

    def copy(index: tuple[slice, ...]) -> int:
        def fill(rows: slice) -> None:
            loaded[(rows, *index[1:])] = source.read(rows, *index[1:])

        damage.copy_rows(index[0], fill)
        return int(loaded[index].nbytes)

    with (
        progress_bar(loaded.nbytes, title, progress) as shown,
        Workers(machine.thread_share()) as workers,
    ):
        for size in workers.map(copy, blocks(source)):
            shown.update(size)
    if source.array.has_checksums:
        return CheckedCopy(loaded, source.array, damage)
    return MemoryArray(loaded, source.name)


def blocks(source: Source, whole_frames: bool = False) -> Iterator[tuple[slice, ...]]:
    """Yield indices that cover a source in C order, each of a bounded number of bytes."""
    shape, itemsize = source.shape, source.array.dtype.itemsize
    limit = _LAZY_BLOCK_BYTES if source.array.memory is None else _BLOCK_BYTES
    if whole_frames:
        limit = max(limit, math.prod(shape[-2:]) * itemsize)
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) * itemsize <= limit)
    step = limit // max(1, math.prod(shape[axis + 1 :]) * itemsize)
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            last = slice(start, min(start + step, shape[axis]))
            yield (*(slice(place, place + 1) for place in outer), last)
