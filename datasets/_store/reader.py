"""Opens a store."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.labels import Labels
from multiled.datasets._data.samples import Samples, TaskContents
from multiled.datasets._engine.source import Source
from multiled.datasets._formats.hdf5 import H5_ERRORS, array_of, open_hdf5
from multiled.datasets._formats.mapping import FileStamp
from multiled.datasets._runtime.paths import existing_file
from multiled.datasets._store import format as store_format
from multiled.transforms._geometry.layout import from_plain_data
from multiled.transforms._program.spec import NO_LABEL

DEFAULT_LEVEL = 2


class DamagedStoreError(ValueError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}). Restore a copy, or make it again.")


@contextlib.contextmanager
def open_store(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield a store's h5py file and its metadata."""
    with open_hdf5(existing_file(path)) as file:
        try:
            _check_format(file, path)
            if not store_format.is_intact(file[store_format.METADATA]):
                raise DamagedStoreError(path, "its metadata does not match its checksum")
            yield file, json.loads(file[store_format.METADATA][()])
        except H5_ERRORS as error:
            raise DamagedStoreError(path, error) from None


def _check_format(file: Any, path: Path) -> None:
    if file.attrs.get("format") not in (store_format.FORMAT, store_format.FORMAT.encode()):
        raise ValueError(
            f"{path} is an HDF5 file, but not a finished multiled store. "
            f"To make one of it, run: multiled import {path.name} -o OUT.h5"
        )
    if (version := file.attrs["format_version"]) != store_format.VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this multiled reads version "
            f"{store_format.VERSION}. Upgrade multiled."
        )


def read_metadata(path: Path) -> dict[str, Any]:
    with open_store(path) as (_, metadata):
        return metadata


def is_simulated(metadata: dict[str, Any]) -> bool:
    return bool(metadata["origin"]["kind"] == "simulated")


def read_store(path: Path, level: int | None) -> TaskContents:
    stamp = FileStamp.of(existing_file(path))
    with open_store(path) as (file, metadata):

        def source(name: str, divisor: float = 1) -> Source:
            shown = path if name == store_format.STACKS else f"{path}:{name}"
            return Source(array_of(file[name], stamp), shown, divisor=divisor)

        level = _chosen_level(path, metadata["levels"], level)
        kind, names = metadata["label_kind"], metadata["class_names"]
        all_samples = Samples.of(
            source(store_format.STACKS, metadata["divisor"]),
            None if kind == NO_LABEL else Labels(source(store_format.labels_path(level)), kind),
            from_plain_data(metadata["layout"]),
            columns={name: source(store_format.column_path(name)) for name in metadata["columns"]},
            scale=metadata["scale"],
            group=metadata["group"],
            class_names=None if names is None else tuple(names),
            simulated=is_simulated(metadata),
        )
        splits = {name: file[store_format.split_path(name)][()] for name in metadata["splits"]}
    used = np.concatenate([np.zeros(0, np.int64), *splits.values()])
    if len(np.unique(used)) < len(used) or ((used < 0) | (used >= len(all_samples))).any():
        raise DamagedStoreError(path, "its splits overlap, or name samples that it lacks")
    return TaskContents(
        all_samples, {name: all_samples.subset(rows) for name, rows in splits.items()}
    )


def _chosen_level(path: Path, levels: list[int], level: int | None) -> int | None:
    if not levels:
        if level is not None:
            raise ValueError(f"level does not apply to {path}, whose labels have no levels")
        return None
    if level is None:
        level = levels[0] if len(levels) == 1 else DEFAULT_LEVEL
    if level not in levels:
        raise ValueError(
            f"{path} has no labels at level {level}. Pass one of its levels: "
            f"{', '.join(map(str, levels))}."
        )
    return level
