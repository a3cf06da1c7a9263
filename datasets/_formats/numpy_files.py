"""``.npy`` and ``.npz`` files. Nothing is unpickled."""

from __future__ import annotations

import contextlib
import functools
import math
import shutil
import tempfile
import tokenize
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from multiled.datasets._formats.file_array import FileArray, Read, reading
from multiled.datasets._formats.python_arrays import MemoryArray
from multiled.datasets._formats.stored_array import Index
from multiled.datasets._runtime.output_files import check_room
from multiled.datasets._runtime.paths import existing_file
from multiled.transforms._base.arrays import Array


def npy_arrays(path: Path) -> list[FileArray]:
    mapped = map_npy(path)
    return [FileArray(path, None, mapped.shape, mapped.dtype, lambda: _open_npy(path))]


@contextlib.contextmanager
def _open_npy(path: Path) -> Iterator[Read]:
    mapped = MemoryArray(map_npy(path), path)

    def read(index: Index) -> Array:
        values = np.array(mapped.read(*index))
        mapped.release()
        return values

    yield read


def npz_arrays(path: Path) -> list[FileArray]:
    arrays = []
    with reading(path), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                key = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    shape, dtype = npy_header(file, member.file_size, f"{path}:{key}")
                opener = functools.partial(_open_member, path, member)
                arrays.append(FileArray(path, key, shape, dtype, opener))
    return arrays


@contextlib.contextmanager
def _open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[Read]:
    """Unpack a member to a temporary file, since a compressed one can't be read in pieces."""
    with tempfile.TemporaryDirectory(prefix="multiled-", ignore_cleanup_errors=True) as folder:
        unpacked = Path(folder) / "member.npy"
        check_room(unpacked, member.file_size)
        with reading(path), zipfile.ZipFile(path) as archive, unpacked.open("wb") as out:
            shutil.copyfileobj(archive.open(member), out)
        with _open_npy(unpacked) as read:
            yield read


def npy_header(file: IO[bytes], size: int, name: object) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and type in a ``.npy`` file of `size` bytes, if all its array is there."""
    try:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (
            np.lib.format.read_array_header_1_0(file)
            if first_version
            else np.lib.format.read_array_header_2_0(file)
        )
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(
            f"{name} is not a .npy array; it may be truncated, or pickled, and a pickle is never "
            f"opened ({error}). Copy it again, or save it with numpy.save."
        ) from None
    needed = file.tell() + math.prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise ValueError(
            f"{name} is truncated: its header claims {dtype} {shape}, which takes {needed} bytes, "
            f"but it has {size}. Copy or save it again."
        )
    return shape, dtype


def map_npy(path: Path) -> Array:
    """Map a ``.npy`` file read-only."""
    with existing_file(path).open("rb") as file:
        _, dtype = npy_header(file, path.stat().st_size, path)
    if dtype.hasobject:
        raise ValueError(
            f"{path} holds pickled Python objects, which are never opened. "
            "Save an array of numbers with numpy.save."
        )
    mapped: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    return mapped
