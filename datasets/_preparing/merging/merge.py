"""Joins stores into one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.concatenated import Concatenated
from multiled.datasets._data.labels import column_values, joined_classes, joined_column
from multiled.datasets._data.splits import SPLITS
from multiled.datasets._data.tiled_fields import TILE_COLUMNS
from multiled.datasets._engine.source import Source
from multiled.datasets._formats.file_array import MAX_SAMPLES
from multiled.datasets._preparing.copying import contents_of, write_copy
from multiled.datasets._preparing.merging.agreement import (
    Part,
    check_groups,
    check_traits,
    own_groups,
    warn_of_copies,
)
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path, distinct_paths
from multiled.datasets._store.reader import Store
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn


def merge(
    stores: Sequence[PathLike], output: PathLike, *, force: bool = False, progress: bool = True
) -> Path:
    """Write the samples of several stores to one.

    Each sample keeps its split, label and columns. Classes are joined by name: the first store's
    keep their numbers, and new ones follow. ``field`` and ``position`` count on through all.

    Parameters
    ----------
    stores : list of paths
        Two or more, of one layout, scale and kind of label.
    output : path
        The store to write.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars.

    Returns
    -------
    pathlib.Path
        The new store.

    Examples
    --------
    >>> from multiled.datasets import info, merge, simulate
    >>> stores = [simulate("mnist", f"week{seed}", samples=5, seed=seed) for seed in (1, 2)]
    >>> info(merge(stores, "all.h5"))["samples"]
    10
    """
    paths, output = distinct_paths(stores), as_path(output)
    if len(paths) < 2:
        raise InputError(f"merge needs at least two stores, got {len(paths)}")
    check_output(output, force, paths)
    parts = [Part.of(Store(path)) for path in paths]
    check_traits(parts)
    starts = np.cumsum([0, *(len(part.samples) for part in parts)])
    if starts[-1] > MAX_SAMPLES:
        raise InputError(f"These have {starts[-1]} samples, and the limit is {MAX_SAMPLES}")
    columns, groups = _columns(parts), own_groups(parts)
    for group in groups:
        check_groups(parts, group, columns[group])
    warn_of_copies(parts)

    stacks = [(part.samples.stacks, part.samples.rows) for part in parts]
    labels, class_names = _labels(parts)
    splits = {
        name: np.concatenate(rows)
        for name in SPLITS
        if (
            rows := [
                one.splits[name] + at
                for one, at in zip(parts, starts, strict=False)
                if name in one.splits
            ]
        )
    }
    contents = contents_of(parts[0].samples, _origin(parts), splits)
    together = Concatenated(stacks)
    contents.shape, contents.dtype = together.shape, together.dtype
    contents.columns, contents.class_names = columns, class_names
    place = "position" if contents.origin["has_positions"] else "field"
    contents.group = next((one for one in (*groups, place) if one in columns), None)
    frames = [part.samples.frame for part in parts]
    contents.frame = np.max(frames, axis=0).tolist() if all(frames) else None  # type: ignore[arg-type]
    write_copy(output, contents, stacks, labels, force, progress)
    return output


def _columns(parts: Sequence[Part]) -> dict[str, Array]:
    """Join the columns. A store that lacks one gets missing values in it."""
    tables = [
        {name: column_values(one.columns, name, one.rows) for name in one.columns}
        for one in (part.samples for part in parts)
    ]
    names = list(dict.fromkeys(name for table in tables for name in table))
    # The import's own, which each store counts from 0. A user's table may have a position too.
    counted = ["field"] * any(set(TILE_COLUMNS) <= set(table) for table in tables)
    counted += ["position"] * any(part.store.origin.get("has_positions", False) for part in parts)
    for part, table in zip(parts, tables, strict=True):
        for name in counted:
            table.setdefault(name, table.get("field", part.samples.rows))
        if "field" in counted:
            table.update({name: table.get(name, 0 * part.samples.rows) for name in ("top", "left")})
        if lacking := [name for name in names if name not in table]:
            warn(f"{part.store.path} has no column {', '.join(lacking)}, so its samples miss them")
            table.update(dict.fromkeys(lacking, np.full(len(part.samples), np.nan)))
    for name in counted:
        start = 0
        for table in tables:
            table[name] = table[name] - table[name].min() + start
            start = table[name].max() + 1
    return {name: joined_column([table[name] for table in tables]) for name in names}


def _labels(
    parts: Sequence[Part],
) -> tuple[dict[int | None, list[tuple[Source, Array]]], list[str] | None]:
    """Return each level's labels store by store, and the names of all classes if they have such."""
    if parts[0].samples.class_names is None:
        levels = parts[0].store.metadata.label_levels
        return {
            level: [
                (one.store.samples(level).labels.as_returned, one.samples.rows) for one in parts
            ]
            for level in levels
        }, None
    names: list[str] = []
    pieces = []
    for _, samples, _ in parts:
        own = samples.labels.as_returned.read()
        classes, names = joined_classes(names, own, samples.class_names or ())
        pieces.append((Source(classes, samples.labels.source.name), samples.rows))
    return {None: pieces}, names


def _origin(parts: Sequence[Part]) -> dict[str, Any]:
    origins = [part.store.origin for part in parts]
    carried = ("settings", "quantised_range", "reconstruction", "default_level")
    origin = {
        "kind": "simulated" if parts[0].samples.simulated else "merged",
        "stores": [{"name": part.store.path.name, **part.store.origin} for part in parts],
        **{name: origins[0][name] for name in carried if name in origins[0]},
    }
    origin["has_positions"] = any(one.get("has_positions") for one in origins)
    if all("range" in one for one in origins):
        ends = [end for one in origins for end in one["range"]]
        origin["range"] = [min(ends), max(ends)]
    return origin
