"""A stored array, and how its numbers are meant."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch

from multiled.datasets._engine.conversions import TRANSFER_TYPES, to_half, unlocked
from multiled.datasets._formats.mapping import FileView, file_behind
from multiled.transforms._base.arrays import Array


class LazyArray(Protocol):
    """An array that is read when it is indexed by numbers and slices, as h5py's and zarr's are."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class Source:
    """An array whose first axis is the samples, in whatever memory order it is stored.

    Its values are rounded to float16 if `rounds`, and then divided by `divisor`.
    """

    def __init__(self, array: Any, name: object, rounds: bool = False, divisor: float = 1) -> None:
        self.name, self.rounds, self.divisor = str(name), rounds, divisor
        self.array: Array | LazyArray = _as_array(array, self.name)
        self.file: FileView | None = None
        self.mapping: mmap.mmap | None = None
        if isinstance(self.array, np.ndarray) and (found := file_behind(self.array)):
            self.file, self.mapping = found
        if isinstance(self.array, np.ndarray) and self.array.dtype.kind == "f":
            self.array = unlocked(self.array)  # once, and not for every block
        self.shape: tuple[int, ...] = tuple(self.array.shape)
        stored = np.dtype(self.array.dtype)
        self.needs_rounding = rounds and not np.can_cast(stored, np.float16)
        # The type of the values once they are rounded, and the one in which they go to a device.
        self.dtype = np.dtype(np.float16) if self.needs_rounding else stored.newbyteorder("=")
        self.transfer_type = TRANSFER_TYPES.get(self.dtype.name)
        # Filled for storage="device".
        self.device_copies: dict[tuple[torch.device, torch.dtype], torch.Tensor] = {}

    @property
    def in_memory(self) -> bool:
        return isinstance(self.array, np.ndarray) and self.mapping is None

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        # Also a copy in memory travels as its file, which gives the same values.
        meaning = (self.name, self.rounds, self.divisor)
        return (_remap, (self.file, *meaning)) if self.file else (Source, (self.array, *meaning))

    def copied_to(self, array: Array) -> Source:
        """Return this source with its rounded values in `array`."""
        copy = Source(array, self.name, self.rounds, self.divisor)
        copy.file = self.file
        return copy

    def rounded(self, values: Array) -> Array:
        """Round values that were taken from the array, if that is this source's rule."""
        return to_half(values, self.name) if self.needs_rounding else values

    def rows(self, rows: Array) -> Array:
        """Return a rounded copy of whole samples."""
        self.check()
        if isinstance(self.array, np.ndarray):
            return self.rounded(self.array[rows])
        return self.rounded(np.stack([self.array[row] for row in rows.tolist()]))

    def everything(self) -> Array:
        self.check()
        return np.asarray(self.array[:])

    def check(self) -> None:
        """Refuse to read a mapped file that has been cut short, which would kill the process."""
        if self.mapping is not None and self.file and self.mapping.size() < self.file.stamp.size:
            raise OSError(
                f"{self.file.stamp.path} was truncated from {self.file.stamp.size} to "
                f"{self.mapping.size()} bytes while it was open. Restore it, and open it again."
            )

    def release_pages(self) -> None:
        """Stop counting what has been read of a mapped file towards this process's memory."""
        if self.mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            self.mapping.madvise(mmap.MADV_DONTNEED)

    def require_numbers(self) -> None:
        if np.dtype(self.array.dtype).kind not in "biuf":
            raise TypeError(
                f"{self.name} must hold real numbers, got {self.array.dtype}. Convert it first: "
                "text to class numbers, or a complex field to its intensity."
            )


class Concatenated:
    """Some rows of each of several sources, as one lazy array."""

    def __init__(self, parts: Sequence[tuple[Source, Array]]) -> None:
        self._sources = [source for source, _ in parts]
        if len({source.shape[1:] for source in self._sources}) > 1:
            shapes = ", ".join(f"{source.name} {source.shape}" for source in self._sources)
            raise ValueError(f"These must have samples of one shape: {shapes}")
        self._part = np.repeat(np.arange(len(parts)), [len(rows) for _, rows in parts])
        self._row = np.concatenate([rows for _, rows in parts])
        self.shape = (len(self._row), *self._sources[0].shape[1:])
        self.dtype = np.result_type(*(source.dtype for source in self._sources))

    def __getitem__(self, index: Any) -> Array:
        samples, *rest = index if isinstance(index, tuple) else (index,)
        if isinstance(samples, slice):
            return np.stack([self[(one, *rest)] for one in range(len(self._row))[samples]])
        source = self._sources[self._part[samples]]
        source.check()
        values = np.asarray(source.array[(int(self._row[samples]), *rest)])
        return source.rounded(values).astype(self.dtype, copy=False)


def _remap(file: FileView, *meaning: Any) -> Source:
    return Source(file.map(), *meaning)


def _as_array(values: Any, name: str) -> Array | LazyArray:
    if isinstance(values, torch.Tensor):
        tensor = values.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Give them a value with its filled method.")
    # pandas indexes by label, and its data is in memory anyway.
    is_lazy = not isinstance(values, np.ndarray) and not hasattr(values, "to_numpy")
    if is_lazy and isinstance(getattr(values, "dtype", None), np.dtype):
        lazy: LazyArray = values
        return lazy
    return np.asarray(values)
