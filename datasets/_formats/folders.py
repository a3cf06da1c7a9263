"""Folders: of image files, or of an acquisition in a format of many files."""

from __future__ import annotations

import re
from pathlib import Path

from multiled.datasets._formats import ndtiff
from multiled.datasets._formats.description import Description
from multiled.datasets._formats.file_array import FileArray
from multiled.datasets._formats.file_names import (
    by_pattern,
    gives_cells,
    natural_order,
    order_by_name,
    words_that_differ,
)
from multiled.datasets._formats.frames import joined_frames
from multiled.datasets._formats.lookup import IMAGE_FORMATS, arrays_in
from multiled.datasets._formats.micro_manager import micro_manager_arrays, micro_manager_files
from multiled.datasets._formats.ome_zarr import is_zarr, ome_zarr_arrays
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn

# Beside frames of a better kind, files of these kinds are previews.
_LESSER_KINDS = {".bmp": 1, ".jpg": 2, ".jpeg": 2}


def image_files(folder: Path) -> list[Path]:
    """Return a folder's images in natural order."""
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_FORMATS and not path.name.startswith(".") and path.is_file()
    ]
    if not files:
        raise InputError(
            f"{folder} has no TIFF or PNG file, nor BMP or JPEG. If each of its files or folders "
            "is a field of view, pass those as the sources."
        )
    return natural_order(files)


def of_the_best_kind(images: list[Path]) -> list[Path]:
    """Return the images without their previews: a kind counts once it has two files."""
    kinds = [
        [path for path in images if _LESSER_KINDS.get(path.suffix.lower(), 0) == rank]
        for rank in range(3)
    ]
    return next((files for files in kinds if len(files) > 1), None) or next(filter(None, kinds), [])


def folder_arrays(
    folder: Path, name_pattern: re.Pattern[str] | None, others: set[Path]
) -> list[FileArray]:
    """Return a folder's frames as an array, or as one for each stage position.

    `others` are inputs of another kind, such as the dark frame.
    """
    if name_pattern is None:
        if is_zarr(folder):
            return ome_zarr_arrays(folder)
        if index := ndtiff.index_of(folder):
            return ndtiff.ndtiff_arrays(folder, index)
        if files := [path for path in micro_manager_files(folder) if path not in others]:
            return micro_manager_arrays(folder, files)
    images = [path for path in image_files(folder) if path not in others]
    if not images:
        raise InputError(f"{folder} has no images but those given as other inputs")
    cells = grid_order = None
    if name_pattern is None:
        if described := _described_set(of_the_best_kind(images)):
            _warn_of_ignored(
                folder, images, [f for one in described for f in one.description.files]
            )
            return described
        files, grid_order = order_by_name(of_the_best_kind(images))
    else:
        by_place = by_pattern(of_the_best_kind(images), name_pattern)
        files = list(by_place.values())
        cells = [(row, col) for row, col in by_place] if gives_cells(name_pattern) else None
    _warn_of_ignored(folder, images, files)

    description = Description(
        axes=("C",),
        axis_values={0: names} if (names := words_that_differ(files)) else {},
        has_file_per_frame=True,
        cells=cells,
        named_order=grid_order,
    )
    frames = [arrays_in(path)[0] for path in files]
    return [joined_frames(folder, frames, (len(frames),), description)]


def _described_set(images: list[Path]) -> list[FileArray]:
    """Return the acquisition that a folder's OME or Micro-Manager files make up, if they do."""
    first = next((path for path in images if ".ome." in path.name.lower()), images[0])
    arrays = arrays_in(first)
    files = {file for array in arrays for file in array.description.files}
    is_all = files >= {path for path in images if path.suffix == first.suffix}
    is_frame = any(set(axes) <= set("YXS") for axes in arrays[0].description.axes)
    return arrays if len(files) > 1 or (is_all and not is_frame) else []


def _warn_of_ignored(folder: Path, images: list[Path], used: list[Path]) -> None:
    if ignored := sorted(path.name for path in set(images) - set(used)):
        listed = first_few(ignored, 20)
        warn(f"{folder}: ignored images that are not named as the frames are: {listed}")
