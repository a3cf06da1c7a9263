"""An array in a user's file, known by its header until it is read, and the limits on it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._runtime.progress import size_text
from multiled.transforms._base.arrays import Array

MAX_FRAME_PIXELS = 8192 * 8192
MAX_SAMPLES = 5_000_000
# For what cannot be read a piece at a time: a MAT v5 variable, a dark stack, an array of labels.
MAX_LOADED_BYTES = 4 * 10**9

Index = tuple[slice, ...]
Read = Callable[[Index], Array]


class StoredArray(NamedTuple):
    path: Path
    key: str | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[], AbstractContextManager[Read]]
    axes: str | None = None  # where the format settles them

    def __str__(self) -> str:
        return str(self.path) if self.key is None else f"{self.path}:{self.key}"

    def read_all(self) -> Array:
        check_size_to_load(self, math.prod(self.shape) * self.dtype.itemsize)
        with self.open() as read:
            return read(tuple(slice(None) for _ in self.shape))


class UnusableFileError(ValueError):
    """A file was read, and is not what the import needs. The message names it."""


def check_size_to_load(name: object, size: int) -> None:
    if size > MAX_LOADED_BYTES:
        raise UnusableFileError(
            f"{name} claims {size_text(size)}, and the limit for what must be read whole is "
            f"{size_text(MAX_LOADED_BYTES)}. Split it, or save stacks as MAT v7.3, HDF5 or .npy."
        )


def check_frame_size(name: object, size: tuple[int, ...]) -> None:
    if not 0 < math.prod(size) <= MAX_FRAME_PIXELS:
        raise UnusableFileError(
            f"{name} claims frames of {' x '.join(map(str, size))} pixels, and the limit is "
            f"1 to {MAX_FRAME_PIXELS} pixels. Check the file, or crop it."
        )


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Name the file in whatever a format's library raises, which for damage can be anything."""
    try:
        yield
    except UnusableFileError:
        raise
    except Exception as error:
        raise UnusableFileError(
            f"{path} cannot be read; it may be damaged, truncated or of another format "
            f"({type(error).__name__}: {error})"
        ) from error
