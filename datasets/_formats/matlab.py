"""MAT files. Their arrays have the shapes that MATLAB shows."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._formats.file_array import FileArray, Read, check_size_to_load, reading
from multiled.datasets._formats.hdf5 import hdf5_arrays
from multiled.transforms._base.arrays import Array

_NUMBER_CLASSES = {
    "double": "f8",
    "single": "f4",
    "logical": "u1",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def mat_arrays(path: Path) -> list[FileArray]:
    import h5py
    from scipy.io import whosmat

    if h5py.is_hdf5(path):  # v7.3
        return hdf5_arrays(path, from_matlab=True)
    with reading(path):
        variables = whosmat(path)
    arrays = []
    for name, shape, kind in variables:
        if kind in _NUMBER_CLASSES:
            found = {name: (shape, np.dtype(_NUMBER_CLASSES[kind]))}
        elif kind == "struct":  # its fields are listed only inside it
            check_size_to_load(path, path.stat().st_size)
            found = {key: (one.shape, one.dtype) for key, one in _load(path, name).items()}
        else:
            continue
        for key, (found_shape, dtype) in found.items():
            size = math.prod(found_shape) * dtype.itemsize
            opener = functools.partial(_open, path, name, key, size)
            arrays.append(FileArray(path, key, found_shape, dtype, opener))
    return arrays


@contextlib.contextmanager
def _open(path: Path, variable: str, key: str, size: int) -> Iterator[Read]:
    check_size_to_load(f"{path}:{key}", size)
    yield _load(path, variable)[key].__getitem__


def _load(path: Path, variable: str) -> dict[str, Array]:
    from scipy.io import loadmat

    with reading(path):
        return dict(_numbers_in(variable, loadmat(path, variable_names=[variable])[variable]))


def _numbers_in(key: str, value: Any) -> Iterator[tuple[str, Array]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _numbers_in(f"{key}/{field}", value[field].item())
    elif value.dtype.kind in "biufc":
        yield key, value
