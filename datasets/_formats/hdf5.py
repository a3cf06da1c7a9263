"""Reading HDF5: mapped where that is safe, through h5py where it is not."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._formats.mapping import FileStamp, FileView
from multiled.datasets._formats.stored_array import (
    Index,
    Read,
    StoredArray,
    UnusableFileError,
    reading,
)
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
            raise ValueError(
                f"{path} is not a whole HDF5 file; it may be truncated or damaged ({error}). "
                "Copy or make it again."
            ) from None
        with file:
            yield file


def array_of(dataset: Any, stamp: FileStamp) -> Array | LazyDataset:
    """Return a dataset's array, which outlives the open file."""
    offset = dataset.id.get_offset()
    size, dtype = dataset.nbytes, dataset.dtype
    # An offset can be reported for data that was never written, so the size is checked too.
    if offset is None or offset % dtype.alignment or dataset.id.get_storage_size() != size:
        return LazyDataset(stamp, dataset.name, dataset.shape, dtype)
    strides = np.cumprod([dtype.itemsize, *dataset.shape[:0:-1]])[::-1].tolist()
    return FileView(stamp, offset, dataset.shape, tuple(strides), dtype).map()


class LazyDataset:
    """A chunked or compressed dataset. Each process opens the file for itself, once."""

    def __init__(
        self, stamp: FileStamp, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._stamp, self._name, self.shape, self.dtype = stamp, name, shape, dtype
        self._by_process: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyDataset, (self._stamp, self._name, self.shape, self.dtype)

    def __getitem__(self, index: Any) -> Any:
        if os.getpid() not in self._by_process:
            self._stamp.check()
            opened = contextlib.ExitStack()
            weakref.finalize(self, opened.close)
            dataset = opened.enter_context(open_hdf5(self._stamp.path))[self._name]
            self._by_process.setdefault(os.getpid(), dataset)
        dataset = self._by_process[os.getpid()]
        # Past the end of a file that has been cut short, HDF5 would read zeros.
        if self._stamp.path.exists() and self._stamp.path.stat().st_size < self._stamp.size:
            self._stamp.check()
        try:
            return dataset[index]
        except OSError as error:
            raise OSError(f"{self._stamp.path}: {self._name} cannot be read ({error})") from None


def hdf5_arrays(path: Path, from_matlab: bool = False) -> list[StoredArray]:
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
            arrays.append(StoredArray(path, key, shape, item.dtype, opener, axes))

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
