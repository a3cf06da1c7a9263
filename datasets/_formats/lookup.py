"""Finds the arrays in a file of any format, and the one that the user means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from multiled.datasets._formats.file_array import FileArray
from multiled.datasets._formats.hdf5 import hdf5_arrays
from multiled.datasets._formats.images import image_arrays
from multiled.datasets._formats.matlab import mat_arrays
from multiled.datasets._formats.numpy_files import npy_arrays, npz_arrays
from multiled.datasets._formats.tiff import tiff_arrays
from multiled.datasets._runtime.paths import PathLike, as_path, existing_file
from multiled.transforms._base.errors import InputError

IMAGE_FORMATS = {
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf2", ".tf8"), tiff_arrays),
    **dict.fromkeys((".png", ".bmp", ".jpg", ".jpeg"), image_arrays),
}
FORMATS = {
    **IMAGE_FORMATS,
    ".mat": mat_arrays,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), hdf5_arrays),
    ".npy": npy_arrays,
    ".npz": npz_arrays,
}


def arrays_in(path: Path) -> list[FileArray]:
    existing_file(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(
            f"{path} is of no format that can be imported. Those are {', '.join(FORMATS)}, "
            "and folders of images."
        )
    return FORMATS[path.suffix.lower()](path)


def listing(arrays: Sequence[FileArray]) -> str:
    def described(array: FileArray) -> str:
        description = array.description
        axes = f" {description.axes[0]}" if len(description.axes) == 1 else ""
        name = array.key or description.position or array.path.name
        return f"{name} {array.dtype} {array.shape}{axes}"

    return ", ".join(map(described, arrays)) or "none"


def by_key(path: Path, arrays: Sequence[FileArray], key: str) -> FileArray:
    """Return the array with a key. A struct's field may be written ``a.b`` or ``a/b``."""
    for spelling in (key.strip("/"), key.replace(".", "/")):
        for array in arrays:
            if spelling in (array.key, array.description.position):
                return array
    raise InputError(f"{path} has no array {key!r}. Its arrays are: {listing(arrays)}.")


def real_numbers(array: FileArray) -> FileArray:
    if array.dtype.kind not in "biuf":
        held = "pickled objects, which are never opened" if array.dtype.hasobject else array.dtype
        raise InputError(f"{array} holds {held}. It must hold real numbers.")
    return array


def split_key(spec: PathLike) -> tuple[Path, str | None]:
    """Split ``FILE:KEY``. A name that exists is a file, whatever it holds."""
    name, colon, key = str(spec).rpartition(":")
    if colon and not as_path(spec).exists() and as_path(name).is_file():
        return as_path(name), key
    return as_path(spec), None


def one_array(spec: PathLike, is_real: bool = True) -> FileArray:
    """Return the array that ``FILE`` or ``FILE:KEY`` names."""
    path, key = split_key(spec)
    arrays = arrays_in(path)
    if key is not None:
        arrays = [by_key(path, arrays, key)]
    candidates = [one for one in arrays if math.prod(one.shape) > 1] or arrays
    candidates = [one for one in candidates if not one.description.is_gathered] or candidates
    if len(candidates) != 1:
        raise InputError(
            f"Name one array of {path}, as {path.name}:KEY. It has: {listing(arrays)}."
        )
    return real_numbers(candidates[0]) if is_real else candidates[0]
