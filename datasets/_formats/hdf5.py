"""Reading HDF5: mapped where that is safe, through h5py where it is not."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._formats.file_array import (
    FileArray,
    Read,
    UnusableFileError,
    raise_if_system_error,
    reading,
)
from multiled.datasets._formats.mapping import FileStamp
from multiled.datasets._formats.python_arrays import MemoryArray
from multiled.datasets._formats.stored_array import Index, StoredArray
from multiled.transforms._base.arrays import Array

# What h5py raises for a file that is damaged.
H5_ERRORS = (OSError, KeyError, RuntimeError)


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open a file to read.

    h5py is given a Python file, so it takes no lock, and cannot clash with the user's own handle.
    """
    import h5py

    with path.open("rb") as raw:
        try:
            file = h5py.File(raw, "r")
        except H5_ERRORS as error:
            raise_if_system_error(error)
            raise ValueError(
                f"{path} is not a whole HDF5 file; it may be truncated or damaged ({error}). "
                "Copy or make it again."
            ) from None
        with file:
            yield file


def dataset_array(dataset: Any, stamp: FileStamp, file_bytes: Array, name: str) -> StoredArray:
    """Return a dataset as an array that outlives the open file. `file_bytes` is that file's map."""
    offset, shape, dtype = dataset.id.get_offset(), dataset.shape, dataset.dtype
    # An offset can be reported for data that was never written, so the size is checked too.
    if (
        offset is None
        or offset % dtype.alignment
        or dataset.id.get_storage_size() != dataset.nbytes
    ):
        key = dataset.name.lstrip("/")
        opener = functools.partial(_open_unchanged, stamp, key)
        return FileArray(stamp.path, key, shape, dtype, opener, chunks=dataset.chunks)
    return MemoryArray(np.ndarray(shape, dtype, file_bytes, offset), name)


@contextlib.contextmanager
def _open_unchanged(stamp: FileStamp, key: str) -> Iterator[Read]:
    """Open a chunked or compressed dataset for as long as a loader needs it."""
    stamp.check()
    with open_hdf5(stamp.path) as file:
        dataset = file[key]

        def read(index: Index) -> Array:
            try:
                return np.asarray(dataset[index])
            except OSError as error:
                raise OSError(f"{stamp.path}: {key} cannot be read ({error})") from None
            finally:  # past the end of a file that has been cut short, HDF5 reads zeros
                stamp.check_not_overwritten()

        yield read


def hdf5_arrays(path: Path, from_matlab: bool = False) -> list[FileArray]:
    """List a file's arrays. MATLAB writes their axes in reverse, which is undone."""
    import h5py

    arrays = []

    def visit(key: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.shape is None or key.startswith("#"):
            return
        if item.dtype.kind in "biufc" and item.attrs.get("MATLAB_class") != b"char":
            reverse = from_matlab or "MATLAB_class" in item.attrs
            shape = item.shape[::-1] if reverse else item.shape
            axes = "CYX" if key == "ptychogram" and not reverse else None
            opener = functools.partial(_open, path, key, reverse)
            chunks = item.chunks and (item.chunks[::-1] if reverse else item.chunks)
            arrays.append(FileArray(path, key, shape, item.dtype, opener, axes, chunks))

    with open_hdf5(path) as file, reading(path):
        file.visititems(visit)
    return arrays


@contextlib.contextmanager
def _open(path: Path, key: str, reverse: bool) -> Iterator[Read]:
    with open_hdf5(path) as file:
        dataset = file[key]
        if dataset.is_virtual or dataset.external or not dataset.id.get_storage_size():
            raise UnusableFileError(
                f"{path}:{key} claims shape {dataset.shape}, but its values were never written, "
                "or lie in other files. Import a file that holds them."
            )

        def read(index: Index) -> Array:
            with reading(path):
                return np.asarray(dataset[index[::-1]].T if reverse else dataset[index])

        yield read
