"""Finds cells in a store's fields, which know their files only by the names that were recorded."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiled.datasets._core.columns import column_values
from multiled.datasets._fields.table import NOT_KNOWN, SPACING_COLUMNS
from multiled.datasets._import.cells import Cells, Views, find_cells
from multiled.datasets._import.fields import Sources
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._store.deriving import InputStore
from multiled.transforms._base.arrays import Array


def cells_in_store(
    store: InputStore, specs: Sequence[PathLike], tile: int, group: str | None
) -> Cells:
    """Return the cells of a store whose samples are whole fields."""
    size, table = store.samples.stacks.shape[2:], store.store.fields
    numbers = table.of_sample.read()

    def of_samples(name: str, unknown: Array) -> Array:
        own = table.column(name)[numbers] if name in table.columns else NOT_KNOWN
        return np.where(own == NOT_KNOWN, unknown, own)

    # A field whose corner is not known was never cropped.
    corners, frames = (
        of_samples(name, np.tile(unknown, (len(numbers), 1)))
        for name, unknown in (("corner", (0, 0)), ("camera_frame", size))
    )
    importers = of_samples("imported_by", 0 * numbers)
    steps = np.array([2 if step["settings"].get("bayer") else 1 for step in store.history])
    columns, rows = store.samples.columns, store.samples.rows
    along = {
        name: column_values(columns, name, rows) for name in SPACING_COLUMNS if name in columns
    }
    sources, pixel_size = _sources(store, importers), store.samples.layout.pixel_size
    views = Views(sources, size, corners, frames, steps[importers], pixel_size, along)
    return find_cells(specs, views, tile, [group])


def _sources(store: InputStore, importers: Array) -> Sources:
    columns, rows = store.samples.columns, store.samples.rows
    files, positions = (
        column_values(columns, name, rows).astype(str).tolist()
        if name in columns
        else [otherwise] * len(rows)
        for name, otherwise in (("source", store.name), ("position_name", ""))
    )
    runs = [
        (importer, file or store.name, position or None, len([*fields]))
        for (importer, file, position), fields in itertools.groupby(
            zip(importers.tolist(), files, positions, strict=True)
        )
    ]
    parts_with = collections.Counter(file for _, file in {run[:2] for run in runs})
    found = []
    for importer, file, position, count in runs:
        # Two days' files may have one name, and then the store that each came with tells which.
        full = Path(str(store.history[importer]["output"] or importer), file)
        name = full.as_posix() if parts_with[file] > 1 else file
        found.append((name, position, count, [f"{importer}" / full], list[Path]()))
    return Sources(*zip(*found, strict=True))
