"""A store on the loopback server, and what that server was asked for."""

import os
from pathlib import Path

import h5py
import numpy as np
from numpy.testing import assert_array_equal
from support import noise

from multiled.datasets import LedDataset, prepare, register_task

COUNT = 40
SAMPLE_BYTES = 4 * 16 * 16 * 4


def write_store(folder, seed=0):
    """Write a store whose stacks take a page each, and whose labels are pictures."""
    x, y = noise(COUNT, 4, 16, 16, seed=seed), noise(COUNT, 16, 16, seed=seed + 100)
    splits = {
        split: LedDataset(x[rows], y[rows], label_kind="image")
        for split, rows in {"train": slice(32), "val": slice(32, None)}.items()
    }
    register_task("cells", lambda root: splits, replace=True)
    Path(folder).mkdir(exist_ok=True)
    return prepare("cells", folder, progress=False)


def publish(server, path, name="/cells.h5"):
    server.files[name] = Path(path).read_bytes()
    return server.address + name


def stored(path, key="x"):
    with h5py.File(path) as file:
        return file[key][()]


def offset_of(path, key, row=0):
    with h5py.File(path) as file:
        return file[key].id.get_offset() + row * file[key][0].nbytes


def fetched_rows(server, path, key="x"):
    """Return the row of each fetch that the server has seen since the last call."""
    borders = offset_of(path, key) + stored(path, key)[0].nbytes * np.arange(COUNT + 1)
    asked, server.ranges = server.ranges, []
    return sorted(
        row
        for one in asked
        for row in range(COUNT)
        if one.start < borders[row + 1] and borders[row] < one.stop
    )


def assert_holds(batches, path, rows):
    """Compare batches with what plain h5py reads."""
    for key, found in zip("xy", zip(*batches, strict=True), strict=True):
        assert_array_equal(np.concatenate(found), stored(path, key)[rows])


def cache_files():
    return sorted(Path(os.environ["MULTILED_CACHE"]).glob("*.samples"))


def cache_bytes():
    return sum(path.stat().st_blocks * 512 for path in cache_files())
