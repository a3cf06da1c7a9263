"""NDTiff, whose index says where each frame is, in whatever order the frames were taken."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiled.datasets._formats.description import Description
from multiled.datasets._formats.file_array import (
    FileArray,
    UnusableFileError,
    check_frame_size,
    reading,
)
from multiled.datasets._formats.frames import Coordinates, indexed_frames
from multiled.datasets._formats.stored_array import Index
from multiled.datasets._formats.tiff_file import raising_tiff_errors
from multiled.transforms._base.arrays import Array

INDEX = "NDTiff.index"
# The index's pixel types. All others are grey in 16 bits.
_GREY_8, _RGB_8 = 0, 2
_COUNTED_AXES = ("channel", "time", "z", "position")


def index_of(folder: Path) -> Path | None:
    """Return the index of the data set in a folder. Version 2 keeps it a level down."""
    places = (folder / INDEX, folder / "Full resolution" / INDEX)
    return next((place for place in places if place.is_file()), None)


def ndtiff_arrays(path: Path, index: Path) -> list[FileArray]:
    """Return an array for each position. `path` is the file or folder that the user named."""
    import tifffile

    # The index, and not tifffile's series of it, since that drops the names of axes and channels.
    with reading(index), raising_tiff_errors("read_ndtiff_index"):
        entries = list(tifffile.read_ndtiff_index(index))
    places = [entry[0] for entry in entries]
    if not places or any(place.keys() != places[0].keys() for place in places):
        raise UnusableFileError(
            f"{index} must list at least one frame, and give all frames the same axes. "
            "Save the frames that belong together as a stack of their own."
        )

    def changes(axis: str) -> int:
        return sum(one[axis] != other[axis] for one, other in itertools.pairwise(places))

    # Slowest first, as they were acquired.
    axes = sorted(places[0], key=changes)
    size_of = functools.cache(lambda file: file.stat().st_size if file.is_file() else 0)
    frames: dict[Coordinates, FileArray] = {}
    for place, name, offset, width, height, pixel_type, compression, *_ in entries:
        coordinates = tuple(place[axis] for axis in axes)
        if compression or coordinates in frames:
            problem = "is compressed, which cannot be read" if compression else "is listed twice"
            raise UnusableFileError(f"{index}: the frame at {place} {problem}.")
        frame = _frame(index.parent / Path(name).name, offset, (height, width), pixel_type)
        if offset + math.prod(frame.shape) * frame.dtype.itemsize <= size_of(frame.path):
            frames[coordinates] = frame
    values = {axis: _values(axis, [place[axis] for place in places]) for axis in axes}
    return indexed_frames(path, values, frames, has_file_per_frame=False)


def _values(axis: str, seen: Sequence[int | str]) -> Sequence[int | str]:
    """Return what an axis runs through: names as they first appear, and numbers ascending."""
    numbers = sorted({one for one in seen if isinstance(one, int)})
    if len(numbers) < len(distinct := dict.fromkeys(seen)):
        return list(distinct)
    return range(numbers[0], numbers[-1] + 1) if axis in _COUNTED_AXES else numbers


def _frame(file: Path, offset: int, size: tuple[int, int], pixel_type: int) -> FileArray:
    check_frame_size(file, size)
    shape = (*size, 3) if pixel_type == _RGB_8 else size
    dtype = np.dtype("u1" if pixel_type in (_GREY_8, _RGB_8) else "<u2")

    def read(index: Index) -> Array:
        with reading(file):
            return np.fromfile(file, dtype, math.prod(shape), offset=offset).reshape(shape)[index]

    description = Description(axes=("YXS"[: len(shape)],))
    return FileArray(file, None, shape, dtype, lambda: contextlib.nullcontext(read), description)
