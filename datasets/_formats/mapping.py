"""Paths, and arrays that are mapped from files."""

from __future__ import annotations

import math
import mmap
import os
import tokenize
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from multiled.transforms._base.checks import Array

PathLike: TypeAlias = "str | os.PathLike[str]"


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def existing_file(path: PathLike) -> Path:
    path = as_path(path)
    if not path.is_file():
        found = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise FileNotFoundError(f"{path} {found}. Check the path.")
    return path


def size_text(size: float) -> str:
    """Return a count of bytes as people read it."""
    from tqdm import tqdm

    return str(tqdm.format_sizeof(size, "B"))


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


class FileStamp(NamedTuple):
    """Tells whether a path still leads to the file that it did."""

    path: Path
    size: int
    inode: int
    modified_ns: int | None  # None for a file that its owner may go on writing to

    @classmethod
    def of(cls, path: Path, writable: bool = False) -> FileStamp:
        status = path.stat()
        return cls(path, status.st_size, status.st_ino, None if writable else status.st_mtime_ns)

    def check(self) -> None:
        if FileStamp.of(existing_file(self.path), self.modified_ns is None) != self:
            raise OSError(f"{self.path} has changed since it was opened. Open the data set again.")


class FileView(NamedTuple):
    """Where in a file an array lies: all that another process needs to map it too."""

    stamp: FileStamp
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def map(self) -> Array:
        self.stamp.check()
        whole_file = np.memmap(self.stamp.path, dtype=np.uint8, mode="r")
        return np.ndarray(self.shape, self.dtype, whole_file, self.offset, self.strides)


def file_behind(array: Array) -> tuple[FileView, mmap.mmap] | None:
    """Return the file and the mapping that an array is a view of, if it is one."""
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)):
        return None
    # A copy-on-write map may no longer hold what its file does.
    if root.mode == "c" or root.filename is None or not Path(root.filename).is_file():
        return None
    stamp = FileStamp.of(Path(root.filename), writable=root.mode != "r")
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return FileView(stamp, offset, array.shape, array.strides, array.dtype), root.base
