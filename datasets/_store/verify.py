"""Checks a store against its checksums."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.progress import progress_bar
from multiled.datasets._store import format as store_format
from multiled.datasets._store.reader import DamagedStoreError, open_store

_BLOCK_BYTES = 2**25


class Verification(NamedTuple):
    """What `verify` found. It is true if all is well."""

    damaged_samples: list[int]
    damaged_parts: list[str]

    def __bool__(self) -> bool:
        return not self.damaged_parts


def verify(path: PathLike, *, progress: bool = True) -> Verification:
    """Read a whole store, and compare it with its checksums.

    Parameters
    ----------
    path : path
        The store.
    progress : bool
        Show progress bars.

    Returns
    -------
    named tuple
        True if they agree. Its ``damaged_samples`` are rows of the store, and its ``damaged_parts``
        the HDF5 datasets.

    Raises
    ------
    ValueError
        If the file is too damaged to open.

    Examples
    --------
    >>> from multiled.datasets import simulate, verify
    >>> bool(verify(simulate("mnist", "data", samples=2)))
    True
    """
    path = as_path(path)
    with open_store(path) as (file, metadata):
        small = [
            *map(store_format.split_path, metadata.splits),
            *map(store_format.column_path, metadata.columns),
        ]
        parts = [name for name in small if not store_format.is_intact(file[name])]
        per_sample = [store_format.STACKS, *map(store_format.labels_path, metadata.label_levels)]
        samples: set[int] = set()
        with progress_bar(
            sum(file[name].nbytes for name in per_sample), path.name, progress
        ) as shown:
            for name in per_sample:
                expected = file[store_format.checksums_path(name)][()].tolist()
                found = _row_checksums(file[name], shown)
                damaged = [row for row, one in enumerate(expected) if found.get(row) != one]
                if damaged or len(file[name]) != len(expected):
                    samples.update(damaged)
                    parts.append(name)
    return Verification(sorted(samples), parts)


def check_sample(path: Path, row: int) -> None:
    """Raise if one sample's stack or labels do not match their checksums."""
    with open_store(path) as (file, metadata):
        for name in (store_format.STACKS, *map(store_format.labels_path, metadata.label_levels)):
            expected = int(file[store_format.checksums_path(name)][row])
            if store_format.checksum(file[name][row : row + 1]) != expected:
                raise DamagedStoreError(path, f"sample {row} of {name} does not match its checksum")


def _row_checksums(dataset: Any, shown: Any) -> dict[int, int]:
    """Return the checksum of each row that can be read."""
    found = {}
    row_bytes = max(1, dataset.nbytes // len(dataset))
    step = max(1, _BLOCK_BYTES // row_bytes)
    for start in range(0, len(dataset), step):
        try:
            if row_bytes <= _BLOCK_BYTES:
                rows = dataset[start : start + step]
                found.update(
                    {start + n: store_format.checksum(rows[n : n + 1]) for n in range(len(rows))}
                )
            else:
                hasher = xxhash.xxh3_64()
                for plane in range(dataset.shape[1]):
                    hasher.update(store_format.stored_bytes(dataset[start, plane]))
                found[start] = hasher.intdigest()
        except OSError:  # a compressed chunk that no longer unpacks
            continue
        shown.update(row_bytes * min(step, len(dataset) - start))
    return found
