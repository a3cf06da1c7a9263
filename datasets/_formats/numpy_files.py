"""``.npy`` and ``.npz`` files. Nothing is unpickled."""

from __future__ import annotations

import contextlib
import functools
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from multiled.datasets._engine.source import Source
from multiled.datasets._formats.mapping import map_npy, npy_header
from multiled.datasets._formats.stored_array import Index, Read, StoredArray, reading
from multiled.datasets._runtime.output_files import check_room
from multiled.transforms._base.checks import Array


def npy_arrays(path: Path) -> list[StoredArray]:
    mapped = map_npy(path)
    return [StoredArray(path, None, mapped.shape, mapped.dtype, lambda: _open_npy(path))]


@contextlib.contextmanager
def _open_npy(path: Path) -> Iterator[Read]:
    source = Source(map_npy(path), path)

    def read(index: Index) -> Array:
        source.check()
        values = np.array(source.array[index])
        source.release_pages()
        return values

    yield read


def npz_arrays(path: Path) -> list[StoredArray]:
    arrays = []
    with reading(path), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                key = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    shape, dtype = npy_header(file, member.file_size, f"{path}:{key}")
                opener = functools.partial(_open_member, path, member)
                arrays.append(StoredArray(path, key, shape, dtype, opener))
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
