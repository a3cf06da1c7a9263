"""Opens a store."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from multiled.datasets._arrays.checked import CheckedArray, DamagedStoreError, mismatch
from multiled.datasets._arrays.mapping import FileStamp
from multiled.datasets._arrays.source import Source
from multiled.datasets._arrays.stored_array import StoredArray
from multiled.datasets._core.labels import Labels
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields.table import NOT_KNOWN, STEP_COLUMNS, FieldTable
from multiled.datasets._formats.file_array import raise_if_system_error
from multiled.datasets._formats.hdf5 import H5_ERRORS, dataset_array, open_hdf5
from multiled.datasets._remote.link import DownloadError
from multiled.datasets._runtime.paths import Address, existing_file
from multiled.datasets._store import format as store_format
from multiled.datasets._store.older_versions import (
    findings_as_arrays,
    upgraded_fields,
    upgraded_metadata,
)
from multiled.datasets._store.reconstructed_labels import RECIPE_COLUMN, LabelChecksums
from multiled.datasets._store.schema import Metadata, Step
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import subject
from multiled.transforms._geometry.alignment import FITTED, alignment_of

DEFAULT_LEVEL = 2

# Text names a list of stores that are opened as one.
Place: TypeAlias = Path | Address | str
# It takes a dataset's key, and the name that messages give it.
ArrayOpener: TypeAlias = Callable[[str, str], StoredArray]


class OpenFile(NamedTuple):
    file: Any  # h5py's
    version: int
    metadata: Metadata
    frame: list[int] | None  # what version 2 has in place of the table of fields

    @property
    def small_datasets(self) -> list[str]:
        """Those that have one checksum for the whole, but for the metadata."""
        return [
            *map(store_format.split_path, self.metadata.splits),
            *map(store_format.column_path, self.metadata.columns),
            *[store_format.SAMPLE_FIELDS] * (self.version >= 3),
            *map(store_format.field_column_path, self.metadata.fields),
            *map(store_format.field_list_path, self.metadata.field_lists),
        ]

    @property
    def large_datasets(self) -> list[str]:
        """Those that have a checksum for each sample."""
        return [store_format.STACKS, *map(store_format.labels_path, self.metadata.label_levels)]

    def damaged_small_datasets(self) -> list[str]:
        return [key for key in self.small_datasets if not store_format.is_intact(self.file[key])]

    def verify_small_datasets(self, place: Place) -> None:
        if damaged := self.damaged_small_datasets():
            raise DamagedStoreError(place, mismatch(damaged))

    def checksums(self, key: str) -> Array:
        """Return those of a large dataset's samples."""
        found: Array = self.file[store_format.checksums_path(key)][()]
        if found.shape != self.file[key].shape[:1]:
            raise InputError(f"{key} does not fit its checksums")
        return found


@contextlib.contextmanager
def open_store(path: Path) -> Iterator[OpenFile]:
    """Yield a store's open file. Whatever cannot be made sense of within counts as damage."""
    with open_hdf5(existing_file(path)) as file, as_store(file, path) as opened:
        yield opened


@contextlib.contextmanager
def as_store(file: Any, path: Place) -> Iterator[OpenFile]:
    """Do the work of `open_store` on a file that h5py has opened."""
    with _as_damage(path):
        recorded = file.attrs["format_version"] if _is_store(file) else None
    version = _checked_version(recorded, path)
    with _as_damage(path):
        if not store_format.is_intact(file[store_format.METADATA]):
            raise InputError("its metadata does not match its checksum")
        values, frame = json.loads(file[store_format.METADATA][()]), None
        if version < store_format.VERSION:
            values, frame = upgraded_metadata(values, version)
        yield OpenFile(file, version, Metadata.checked(values), frame)


@contextlib.contextmanager
def _as_damage(path: Place) -> Iterator[None]:
    try:
        yield
    except (DamagedStoreError, DownloadError):
        raise
    # h5py, json and numpy each have their own ways to refuse what no store holds.
    except (*H5_ERRORS, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise_if_system_error(error)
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


def _checked_version(version: Any, path: Place) -> int:
    if version is None:
        name = path.name if isinstance(path, Path) else "A_COPY_ON_THIS_MACHINE.h5"
        raise InputError(
            f"{path} is an HDF5 file, but not a finished multiled store. "
            f"To make one of it, run: multiled import {name} -o OUT.h5"
        )
    if not isinstance(version, np.integer) or version < 1:
        raise DamagedStoreError(path, f"its format version is {version}")
    if version > store_format.VERSION:
        raise InputError(
            f"{path} has format version {version}, and this multiled reads up to "
            f"version {store_format.VERSION}. Upgrade multiled."
        )
    return int(version)


@contextlib.contextmanager
def open_mapped_store(stamp: FileStamp, verify: bool) -> Iterator[tuple[OpenFile, ArrayOpener]]:
    """Yield a store's open file, and the way to its arrays, which all share one map."""
    with open_store(stamp.path) as opened:
        if verify:
            opened.verify_small_datasets(stamp.path)
        file_bytes = stamp.map()

        def open_array(key: str, name: str) -> StoredArray:
            array = dataset_array(opened.file[key], stamp, file_bytes, name)
            if key not in opened.large_datasets:
                return array
            return CheckedArray(array, opened.checksums(key), stamp.path, key, verify)

        yield opened, open_array


class OpenStore:
    """A store, wherever it is. Its metadata is read once, here."""

    def __init__(self, place: Place, opened: OpenFile, open_array: ArrayOpener) -> None:
        self.place = place
        file, self.version, metadata, _ = opened

        def source(key: str, texts: list[str] | None = None, divisor: float = 1) -> Source:
            name = str(place) if key == store_format.STACKS else f"{place}:{key}"
            array = open_array(key, name)
            values = array if texts is None else np.array(texts, object)[array.read()]
            return Source(values, name, divisor=divisor)

        self.metadata, self.layout = metadata, metadata.led_layout()
        self.levels: list[int] = metadata.levels
        self.history: list[Step] = metadata.history
        # The stacks and each level's labels, and their checksums, by their dataset's name.
        self.arrays = {
            key: source(key, divisor=metadata.divisor if key == store_format.STACKS else 1)
            for key in opened.large_datasets
        }
        self.checksums = {key: source(store_format.checksums_path(key)) for key in self.arrays}
        self._stacks = self.arrays[store_format.STACKS]
        self._columns = {
            name: source(store_format.column_path(name), metadata.long_texts.get(name))
            for name in metadata.columns
        }
        self.splits: dict[str, Array] = {
            name: file[store_format.split_path(name)][()] for name in metadata.splits
        }
        self._check_samples()
        if self.version < 3:
            self.fields = upgraded_fields(metadata, opened.frame, self._stacks, self._columns)
        else:
            columns = {
                name: source(store_format.field_column_path(name), texts)
                for name, texts in metadata.fields.items()
            }
            for name in metadata.field_lists:
                items = source(store_format.field_list_path(name)).read()
                lists = store_format.unpacked_lists(columns[name].read(), items)
                columns[name] = Source(lists, columns[name].name)
            if self.version == 3:
                columns |= findings_as_arrays(columns)
            self.fields = FieldTable(source(store_format.SAMPLE_FIELDS), columns)
            self._check_fields()
        for key, array in self.arrays.items():
            array.checksums = self.checksums[key]
            if key != store_format.STACKS and RECIPE_COLUMN in self.fields.columns:
                array.checksums = LabelChecksums(
                    self.checksums[key], self.checksums[store_format.STACKS], self.fields
                )

    def _check_samples(self) -> None:
        count, channels, _, _ = self._stacks.shape
        parts = (*self.arrays.values(), *self.checksums.values(), *self._columns.values())
        if any(part.shape[:1] != (count,) for part in parts):
            raise InputError("its arrays differ in their number of samples")
        if channels != len(self.layout):
            raise InputError("its layout does not fit its stacks")
        used = np.concatenate([np.zeros(0, np.int64), *self.splits.values()])
        if len(np.unique(used)) < len(used) or not _are_rows(used, count):
            raise InputError("its splits overlap, or name samples that it lacks")

    def _check_fields(self) -> None:
        fields, count = self.fields, self.fields.num_fields
        shapes = {name: column.shape for name, column in fields.columns.items()}
        in_pixels = {"size", *(shapes.keys() & {"corner", "camera_frame"})}
        known: dict[str, tuple[int, ...]] = dict.fromkeys(in_pixels, (count, 2))
        if set(shapes) & set(FITTED):
            alignment = alignment_of(self.layout)
            known |= {name: (count, *value.shape) for name, value in alignment.items()}
        steps = (fields.column(name) for name in STEP_COLUMNS if name in shapes)
        if (
            fields.of_sample.shape != (len(self._stacks),)
            or not _are_rows(fields.of_sample.read(), count)
            or any(shape[:1] != (count,) for shape in shapes.values())
            or any(shapes.get(name) != shape for name, shape in known.items())
            or any(fields.columns[name].dtype.kind != "i" for name in in_pixels)
            or not all(
                _are_rows(numbers[numbers != NOT_KNOWN], len(self.metadata.history))
                for numbers in steps
            )
        ):
            raise InputError("its table of fields does not fit its samples or its history")

    @property
    def simulated(self) -> bool:
        return self.history[0]["step"] == "simulate"

    def samples(self, level: int | None) -> Samples:
        """Return all samples, with the labels of a level."""
        level = self._chosen_level(level)
        labels = self.arrays.get(store_format.labels_path(level))
        metadata, names = self.metadata, self.metadata.class_names
        return Samples.of(
            self._stacks,
            None if labels is None else Labels(labels, metadata.label_kind),
            self.layout,
            columns=self._columns,
            scale=metadata.scale,
            group=metadata.group,
            class_names=None if names is None else tuple(names),
            simulated=self.simulated,
            label_planes=metadata.label_planes,
            unwrapping_steps=tuple(
                number
                for number, step in enumerate(self.history)
                if step["step"] in ("reconstruct", "simulate") and step["method_version"] >= 2
            ),
            scoring_steps=tuple(
                number
                for number, step in enumerate(self.history)
                if step["step"] == "reconstruct" and step["method_version"] >= 3
            ),
            other_groups=tuple(metadata.other_groups),
            splits_cover_classes=metadata.splits_cover_classes,
            fields=self.fields,
            level=level,
        )

    def samples_of_any_level(self) -> Samples:
        """Return all samples, for work in which the labels' level plays no part."""
        return self.samples(next(iter(self.metadata.label_levels), None))

    def _chosen_level(self, level: int | None) -> int | None:
        if not self.levels:
            if level is not None:
                raise InputError(
                    f"{subject('level')} does not apply to {self.place}, whose labels have no "
                    "levels"
                )
            return None
        if level is None:
            only = self.levels[0] if len(self.levels) == 1 else DEFAULT_LEVEL
            level = self.metadata.default_level or only
        if level not in self.levels:
            raise InputError(
                f"{self.place} has no labels at level {level}. Pass one of its levels: "
                f"{', '.join(map(str, self.levels))}."
            )
        return level


class Store(OpenStore):
    """A file on this machine. Its tables are checked at once, and its samples as they are read."""

    def __init__(self, path: Path, verify: bool = True) -> None:
        self.path = path
        with open_mapped_store(FileStamp.of(existing_file(path)), verify) as (opened, open_array):
            super().__init__(path, opened, open_array)


def _are_rows(numbers: Array, count: int) -> bool:
    return numbers.dtype.kind == "i" and bool(((numbers >= 0) & (numbers < count)).all())
