"""Opens a store."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.labels import Labels
from multiled.datasets._data.samples import Samples, TaskContents
from multiled.datasets._engine.source import Source
from multiled.datasets._formats.file_array import raise_if_system_error
from multiled.datasets._formats.hdf5 import H5_ERRORS, dataset_array, open_hdf5
from multiled.datasets._formats.mapping import FileStamp
from multiled.datasets._runtime.paths import existing_file
from multiled.datasets._store import format as store_format
from multiled.datasets._store.schema import Metadata
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import subject

DEFAULT_LEVEL = 2


class DamagedStoreError(InputError):
    """A store is not as it was written.

    Parameters
    ----------
    path : pathlib.Path
        The store.
    cause : object
        What was found.

    Examples
    --------
    >>> from multiled.datasets import DamagedStoreError
    >>> print(DamagedStoreError("a.h5", "no metadata"))
    a.h5 is damaged (no metadata). Restore a copy, or make it again.
    """

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, cause)  # so that it can be pickled, as from a worker

    def __str__(self) -> str:
        return f"{self.args[0]} is damaged ({self.args[1]}). Restore a copy, or make it again."


@contextlib.contextmanager
def open_store(path: Path) -> Iterator[tuple[Any, Metadata]]:
    """Yield a store's h5py file and its metadata."""
    with open_hdf5(existing_file(path)) as file:
        try:
            _check_format(file, path)
            if not store_format.is_intact(file[store_format.METADATA]):
                raise DamagedStoreError(path, "its metadata does not match its checksum")
            yield file, _metadata(file, path)
        except H5_ERRORS as error:
            raise_if_system_error(error)
            raise DamagedStoreError(path, error) from None


def _metadata(file: Any, path: Path) -> Metadata:
    try:
        return Metadata.from_json(file[store_format.METADATA][()], file.attrs["format_version"])
    except (ValueError, TypeError) as error:
        raise DamagedStoreError(path, error) from None


def is_store(path: Path) -> bool:
    """Whether an HDF5 file is a finished store."""
    with open_hdf5(path) as file:
        return _is_store(file)


def _is_store(file: Any) -> bool:
    name = file.attrs.get("format")
    return isinstance(name, str | bytes) and name in (
        store_format.FORMAT,
        store_format.FORMAT.encode(),
    )


def _check_format(file: Any, path: Path) -> None:
    if not _is_store(file):
        raise InputError(
            f"{path} is an HDF5 file, but not a finished multiled store. "
            f"To make one of it, run: multiled import {path.name} -o OUT.h5"
        )
    if (version := file.attrs["format_version"]) not in range(1, store_format.VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this multiled reads up to "
            f"version {store_format.VERSION}. Upgrade multiled."
        )


class Store:
    """An open store. Its metadata is read once, here, and all its arrays share one map."""

    def __init__(self, path: Path) -> None:
        self.path, stamp = path, FileStamp.of(existing_file(path))
        with open_store(path) as (file, metadata):
            file_bytes = stamp.map()

            def source(key: str, divisor: float = 1) -> Source:
                name = str(path) if key == store_format.STACKS else f"{path}:{key}"
                return Source(
                    dataset_array(file[key], stamp, file_bytes, name), name, divisor=divisor
                )

            self.metadata = metadata
            self.levels: list[int] = metadata.levels
            self.origin: dict[str, Any] = metadata.origin
            self._stacks = source(store_format.STACKS, metadata.divisor)
            self._labels = {
                level: source(store_format.labels_path(level)) for level in metadata.label_levels
            }
            self._columns = {
                name: source(store_format.column_path(name)) for name in metadata.columns
            }
            self._version = int(file.attrs["format_version"])
            for name, texts in metadata.long_texts.items():
                numbers = self._columns[name].array.read()
                self._columns[name] = Source(np.array(texts, object)[numbers], f"{path}:{name}")
            self.splits = {
                name: file[store_format.split_path(name)][()] for name in metadata.splits
            }
        used = np.concatenate([np.zeros(0, np.int64), *self.splits.values()])
        if len(np.unique(used)) < len(used) or ((used < 0) | (used >= len(self._stacks))).any():
            raise DamagedStoreError(path, "its splits overlap, or name samples that it lacks")

    @property
    def simulated(self) -> bool:
        return bool(self.origin["kind"] == "simulated")

    def stack_checksums(self) -> Array:
        with open_store(self.path) as (file, _):
            return np.asarray(file[store_format.checksums_path(store_format.STACKS)])

    def contents(self, level: int | None) -> TaskContents:
        samples = self.samples(level)
        splits = {name: samples.subset(rows) for name, rows in self.splits.items()}
        return TaskContents(samples, splits, self.origin, self.path, self._version)

    def samples(self, level: int | None) -> Samples:
        """Return all samples, with the labels of a level."""
        labels, metadata = self._labels.get(self._chosen_level(level)), self.metadata
        names = metadata.class_names
        return Samples.of(
            self._stacks,
            None if labels is None else Labels(labels, metadata.label_kind),
            metadata.layout,
            columns=self._columns,
            scale=metadata.scale,
            group=metadata.group,
            class_names=None if names is None else tuple(names),
            simulated=self.simulated,
            label_planes=metadata.label_planes,
            frame=metadata.frame,
        )

    def samples_of_any_level(self) -> Samples:
        """Return all samples, for work in which the labels' level plays no part."""
        return self.samples(next(iter(self.metadata.label_levels), None))

    def _chosen_level(self, level: int | None) -> int | None:
        if not self.levels:
            if level is not None:
                raise InputError(
                    f"{subject('level')} does not apply to {self.path}, whose labels have no levels"
                )
            return None
        if level is None:
            only = self.levels[0] if len(self.levels) == 1 else DEFAULT_LEVEL
            level = self.origin.get("default_level", only)
        if level not in self.levels:
            raise InputError(
                f"{self.path} has no labels at level {level}. Pass one of its levels: "
                f"{', '.join(map(str, self.levels))}."
            )
        return level
