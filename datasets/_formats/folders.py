"""A folder with an image file for each LED."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multiled.datasets._formats.file_array import FileArray
from multiled.datasets._formats.lookup import IMAGE_FORMATS, arrays_in
from multiled.datasets._formats.stored_array import Index
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import warn

_NUMBER = re.compile(r"[0-9]+")


class Folder(NamedTuple):
    array: FileArray
    files: list[Path]
    cells: list[tuple[int, int]] | None  # each file's (row, col), as its name gives them


def image_files(folder: Path) -> list[Path]:
    """Return a folder's TIFF and PNG files in natural order: 2 comes before 10."""
    from natsort import natsorted, ns

    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_FORMATS and not path.name.startswith(".") and path.is_file()
    ]
    if not files:
        raise ValueError(
            f"{folder} has no TIFF or PNG file. If each of its files or folders is a field of "
            "view, pass those as the sources."
        )
    return natsorted(files, key=lambda path: (path.stem, path.name), alg=ns.IGNORECASE)


def read_folder(folder: Path, name_pattern: re.Pattern[str] | None, others: set[Path]) -> Folder:
    """Find a folder's frames. `others` are inputs of another kind, such as the dark frame."""
    images = [path for path in image_files(folder) if path not in others]
    cells = None
    if name_pattern is None:
        files = _numbered_series(images)
        _check_numbering(folder, files)
    else:
        by_cell = _by_cell(folder, images, name_pattern)
        cells, files = list(by_cell), list(by_cell.values())
    if ignored := sorted(path.name for path in set(images) - set(files)):
        warn(f"{folder}: ignored images that are not named as the frames are: {', '.join(ignored)}")

    frames = [arrays_in(path)[0] for path in files]
    usual = collections.Counter(frame.shape for frame in frames).most_common(1)[0][0]
    for frame in frames:
        if math.prod(frame.shape[:-2]) > 1:
            raise ValueError(
                f"{frame} is a stack of shape {frame.shape}, and a folder must hold one frame in "
                "each file. Pass stacks as sources themselves."
            )
        if frame.shape[-2:] != usual[-2:]:
            raise ValueError(
                f"Frames of mixed size: {frame} is {frame.shape}, and the others are {usual}. "
                "Replace it, or move it out of the folder."
            )

    def read(index: Index) -> Array:
        return np.stack([one.load().reshape(usual[-2:])[index[1:]] for one in frames[index[0]]])

    dtype = np.result_type(*{frame.dtype for frame in frames})
    shape = (len(frames), *usual[-2:])
    array = FileArray(folder, None, shape, dtype, lambda: contextlib.nullcontext(read), "CYX")
    return Folder(array, files, cells)


def _numbered_series(images: list[Path]) -> list[Path]:
    """Return the images whose names differ only in numbers, if most do; else all of them."""
    shapes = [_NUMBER.sub("0", path.stem.lower()) for path in images]
    commonest, count = collections.Counter(shapes).most_common(1)[0]
    if count < 2 or 2 * count <= len(images):
        return images
    return [path for path, shape in zip(images, shapes, strict=True) if shape == commonest]


def _check_numbering(folder: Path, files: list[Path]) -> None:
    numbers = [tuple(map(int, _NUMBER.findall(path.stem))) for path in files]
    if len({_NUMBER.sub("0", path.stem.lower()) for path in files}) > 1:
        return
    for (one, number), (other, following) in itertools.pairwise(zip(files, numbers, strict=True)):
        if number == following:
            raise ValueError(f"{one} and {other.name} have the same number. Remove one of them.")
    varying = [field for field in zip(*numbers, strict=True) if len(set(field)) > 1]
    if not varying:
        return
    if len(set(varying[0])) == len(files):
        _check_steps(files, varying[0])
    elif len(set(zip(*varying[:2], strict=True))) < math.prod(len(set(f)) for f in varying[:2]):
        raise ValueError(
            f"{folder} has a gap in its numbering: names such as {files[0].name} seem to give a "
            "row and a column, and some pairs are missing. Restore those files, or, if the board "
            "has holes, pass --name-pattern."
        )


def _check_steps(files: list[Path], numbers: tuple[int, ...]) -> None:
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    usual = min(steps)
    # Numbers with no common step are times or serial numbers, and show no gap.
    if usual < 1 or any(step % usual for step in steps):
        return
    for place, step in enumerate(steps):
        if step != usual:
            raise ValueError(
                f"There is a gap in the numbering: {numbers[place] + usual} is missing between "
                f"{files[place]} and {files[place + 1].name}. Restore it, or renumber the files."
            )


def compile_name_pattern(text: str) -> re.Pattern[str]:
    example = r"r(?P<row>\d+)_c(?P<col>\d+)"
    try:
        pattern = re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise ValueError(
            f"--name-pattern is no regular expression ({error}). Try {example}"
        ) from None
    if not {"row", "col"} <= set(pattern.groupindex):
        raise ValueError(f"--name-pattern needs groups named row and col, as in {example}")
    return pattern


def _by_cell(
    folder: Path, images: list[Path], pattern: re.Pattern[str]
) -> dict[tuple[int, int], Path]:
    """Return the files that match, row by row."""
    by_cell: dict[tuple[int, int], Path] = {}
    for path in images:
        if match := pattern.search(path.name):
            if not all(
                re.fullmatch(r"[+-]?[0-9]{1,9}", match[one] or "") for one in ("row", "col")
            ):
                raise ValueError(
                    f"--name-pattern finds no whole row and col in {path}: {match.groupdict()}"
                )
            cell = (int(match["row"]), int(match["col"]))
            if by_cell.setdefault(cell, path) != path:
                raise ValueError(f"{by_cell[cell]} and {path.name} are both at {cell}. Remove one.")
    if not by_cell:
        raise ValueError(
            f"--name-pattern matches no image in {folder}: {[p.name for p in images[:3]]}"
        )
    return dict(sorted(by_cell.items()))
