"""HDF5 files of any origin."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._formats.hdf5 import open_hdf5
from multiled.datasets._formats.stored_array import (
    Index,
    Read,
    StoredArray,
    UnusableFileError,
    reading,
)
from multiled.transforms._base.checks import Array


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
