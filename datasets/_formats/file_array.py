"""An array in a user's file, known by its header until it is read, and the limits on it."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import itertools
import math
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._arrays.stored_array import Index, StoredArray
from multiled.datasets._runtime.progress import size_text
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError

# The letters that name an array's axes, here and in --axes.
AXIS_NAMES = {
    "N": "sample",
    "P": "position",
    "T": "time",
    "Z": "depth",
    "Q": "other",
    "C": "LED",
    "Y": "row",
    "X": "column",
    "S": "colour plane",
}
MAX_FRAME_PIXELS = 8192 * 8192
MAX_SAMPLES = 5_000_000
# For the frames that an acquisition's metadata lists. Each costs memory, there or not.
MAX_LISTED_FRAMES = 5_000_000
# For what cannot be read a piece at a time: a MAT v5 variable, a dark stack, an array of labels.
MAX_LOADED_BYTES = 4 * 10**9

_MAX_LISTED = 20

Read = Callable[[Index], Array]


class CameraMetadata(NamedTuple):
    """What a file says of how its frames were taken."""

    # In seconds, along the array's first axes. NaN for a frame that has none.
    exposures: Array | None = None
    # In micrometres at the sample: each one that is given, for any frame and either direction.
    pixel_sizes: frozenset[float] = frozenset()
    # The seconds from one time to the next, and the micrometres from one depth to the next.
    interval: float | None = None
    depth_step: float | None = None

    @classmethod
    def joined(cls, frames: Sequence[CameraMetadata], leading: tuple[int, ...]) -> CameraMetadata:
        """Put together that of single frames, which are in C order."""
        times = [math.nan if one.exposures is None else one.exposures.item() for one in frames]
        sizes = frozenset(size for frame in frames for size in frame.pixel_sizes)
        return frames[0]._replace(
            exposures=if_any_known(np.reshape(times, leading)), pixel_sizes=sizes
        )

    def completed(self, other: CameraMetadata) -> CameraMetadata:
        """Take from another source what this one lacks."""
        exposures = other.exposures if self.exposures is None else self.exposures
        rest: list[Any] = [own or its for own, its in zip(self[1:], other[1:], strict=True)]
        return CameraMetadata(exposures, *rest)


def if_any_known(times: Array) -> Array | None:
    return None if np.isnan(times).all() else times


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """All that is known of an array besides its shape and type."""

    # Each way to name the axes that the file allows, the likeliest first. Empty if it says nothing.
    axes: tuple[str, ...] = ()
    # What the places along an axis stand for, such as the channels' names, by the axis's number.
    axis_values: Mapping[int, Sequence[int | str]] = dataclasses.field(default_factory=dict)
    # The stage position, if the array is one of the several of an acquisition.
    position: str | None = None
    # The files that hold the values, if they are not just the array's own.
    files: tuple[Path, ...] = ()
    # Other files after which the user may name the array, in labels and targets.
    other_names: tuple[Path, ...] = ()
    # Whether `files` has a file for each frame, in the array's order.
    has_file_per_frame: bool = False
    # Each frame's (row, col) on the board, as its file's name gives them.
    cells: Sequence[tuple[int, int]] | None = None
    # "raster" or "column", if the files' names show that the frames come in that order.
    named_order: str | None = None
    # Whether only words tell the frames' files apart, so that their order means nothing.
    is_alphabetical: bool = False
    # What the user must hear before these values are taken as measurements.
    caveats: tuple[str, ...] = ()
    # The colours that the values are numbers of, as (colours, 3).
    palette: Array | None = None
    # Whether the array was put together from a list of small ones, such as a MAT cell array.
    is_gathered: bool = False
    # Whether the first axis is the fastest in the file, as MATLAB and Fortran have it.
    is_column_major: bool = False
    is_compressed: bool = False
    # Whether multiled exported it, so that its values must come back without rounding.
    is_exported: bool = False
    camera: CameraMetadata = dataclasses.field(default_factory=CameraMetadata)
    # In words, a curve other than linear that the file says its values have been through.
    curve: str | None = None


class FileArray(StoredArray):
    """An array in a file, known by its header. Each process opens the file at its first read.

    `opener` gives a context in which a function reads an index. It is used by one thread at a time.
    """

    def __init__(
        self,
        path: Path,
        key: str | None,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        opener: Callable[[], AbstractContextManager[Read]],
        description: Description | None = None,
        chunks: tuple[int, ...] | None = None,
    ) -> None:
        part = key or (description and description.position)
        super().__init__(f"{path}:{part}" if part else path)
        self.path, self.key, self.shape, self.dtype, self.chunks = path, key, shape, dtype, chunks
        self.description = description or Description()
        self._opener = opener
        self._by_process: dict[int, _OpenFile] = {}

    @property
    def is_real(self) -> bool:
        return self.dtype.kind in "biuf"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_process": {}}

    def _read(self, index: Index) -> Array:
        opened = self._by_process.setdefault(os.getpid(), _OpenFile())
        with opened.lock:
            if opened.read is None:
                opened.read = opened.files.enter_context(self._opener())
                opened.close = weakref.finalize(opened, opened.files.close)
            return opened.read(index)

    def release(self) -> None:
        if (opened := self._by_process.pop(os.getpid(), None)) and opened.close:
            with opened.lock:
                opened.close()

    @contextlib.contextmanager
    def opened(self) -> Iterator[Read]:
        """Serve as the opener of an array that is made of this one."""
        try:
            yield self._read
        finally:
            self.release()

    def described(self, **changes: Any) -> FileArray:
        """Return the same values with a changed description."""
        description = dataclasses.replace(self.description, **changes)
        return FileArray(
            self.path, self.key, self.shape, self.dtype, self._opener, description, self.chunks
        )

    def load(self) -> Array:
        """Return all of an array that is small enough for that, and close its file."""
        check_size_to_load(self, math.prod(self.shape) * self.dtype.itemsize)
        try:
            return self.read()
        finally:
            self.release()


@dataclasses.dataclass(eq=False)
class _OpenFile:
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    files: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    read: Read | None = None
    close: Callable[[], object] | None = None


def name_from_metadata(name: object) -> str:
    """Return a channel's or a position's name, without the characters that no store can hold."""
    return re.sub(r"[\x00\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", str(name))


class UnusableFileError(InputError):
    """A file was read, and is not what the import needs. The message names it.

    Examples
    --------
    >>> from pathlib import Path
    >>> from multiled.datasets import UnusableFileError, import_data
    >>> _ = Path("empty.tif").write_bytes(b"")
    >>> try:
    ...     import_data("empty.tif", "out.h5")
    ... except UnusableFileError as error:
    ...     print("empty.tif" in str(error))
    True
    """


def missing_frames_error(name: object, missing: Iterable[str], count: int) -> UnusableFileError:
    """Return the error for an acquisition that lacks `count` frames. Only the first are listed."""
    listed = list(itertools.islice(missing, _MAX_LISTED))
    more = f", and {count - len(listed)} more" if count > len(listed) else ""
    return UnusableFileError(
        f"{name} is incomplete: these frames are missing or were never written: "
        f"{'; '.join(listed)}{more}. Restore its files, or save the whole fields as a new stack."
    )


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


def check_frame_count(name: object, count: float) -> None:
    if count > MAX_LISTED_FRAMES:
        raise UnusableFileError(
            f"{name} claims {count} frames, and the limit is {MAX_LISTED_FRAMES}. Its metadata "
            "may be damaged. Check it, or split the acquisition."
        )


def raise_if_system_error(error: Exception) -> None:
    """Raise an error that says nothing about a file's content, as too many open files does."""
    # A damaged address makes a library seek to where no file can reach.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.EOVERFLOW):
        raise error


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Name the file in whatever a format's library raises, which for damage can be anything."""
    try:
        yield
    except UnusableFileError:
        raise
    except Exception as error:
        raise_if_system_error(error)
        raise UnusableFileError(
            f"{path} cannot be read; it may be damaged, truncated or of another format "
            f"({type(error).__name__}: {error})"
        ) from error
