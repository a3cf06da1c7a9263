"""Cuts a store's samples into tiles, and keeps its splits or draws them anew."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from multiled.datasets._core.columns import column_values
from multiled.datasets._core.groups import (
    PLACE_COLUMNS,
    column_groups,
    group_numbers,
    groups_to_keep,
    linked_groups,
    shows_one_place,
    touching_groups,
)
from multiled.datasets._core.labels import QUALITY_COLUMN
from multiled.datasets._core.sample_fields import TILE_COLUMNS, have_true_places, tile_places
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields.grid import Raster, Tiling
from multiled.datasets._fields.table import FieldTable
from multiled.datasets._formats.file_array import MAX_SAMPLES
from multiled.datasets._formats.tables import heading
from multiled.datasets._import.cells import Cells, with_cell_columns
from multiled.datasets._import.settings import given_options, with_defaults
from multiled.datasets._import.splitting import (
    SplitOptions,
    divides_fields,
    held_out_fractions,
    splits_of_groups,
    splits_of_one_place,
)
from multiled.datasets._store.deriving import InputStore
from multiled.datasets._store.writer import StoreContents
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import spellings_of
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._base.option_names import option


class Retiling:
    """The tiles of some samples, in their order, and the `columns` that they have as cells.

    The `fields` of its `tiling` are the samples that the tiles are cut from.
    """

    def __init__(
        self, tiling: Tiling, is_tiled: bool, columns: Mapping[str, Array] | None = None
    ) -> None:
        self.tiling, self.is_tiled, self.columns = tiling, is_tiled, columns or {}
        self.parents = tiling.fields

    @classmethod
    def of_raster(
        cls, store: InputStore, tile: int | None, stride: int | None, cover: bool
    ) -> Retiling:
        """A place that several of the store's samples cover comes once."""
        samples = store.samples
        raster = Raster(samples.stacks.shape[2:], tile, stride, cover)
        if (count := len(samples) * len(raster)) > MAX_SAMPLES:
            raise InputError(
                f"That makes {count} tiles, and the limit is {MAX_SAMPLES}. Check "
                f"{option('stride')}."
            )
        tiling, places = raster.of_fields(len(samples)), tile_places(samples.columns, samples.rows)
        if tile is not None and places is not None and have_true_places(samples, samples.stacks):
            parents = tiling.fields
            keys = np.column_stack([places[0][parents], places[1][parents] + tiling.corners])
            # A sample that lies across a border is in no split, and parts of it are in one.
            by_rank = np.argsort(store.split_of_samples()[parents] == "", kind="stable")
            firsts = by_rank[np.unique(keys[by_rank], axis=0, return_index=True)[1]]
            tiling = tiling.subset(np.sort(firsts))
        return cls(tiling, tile is not None)

    @classmethod
    def of_cells(cls, cells: Cells) -> Retiling:
        """Their label is a column, since the store's labels are to be pictures."""
        labels, columns = cells.labels, dict(cells.labels.columns)
        if (values := labels.values) is not None:
            names = labels.class_names
            columns["label"] = values if names is None else np.array(names, object)[values]
        return cls(cells.tiling, True, columns)


def cut_into_tiles(contents: StoreContents, samples: Samples, tiles: Retiling) -> None:
    """Change the description of a copy of these samples into that of their tiles."""
    if not tiles.is_tiled:
        return
    columns = dict(contents.columns)
    if tile_places(samples.columns, samples.rows) is None:
        if taken := sorted(set(TILE_COLUMNS) & set(columns)):
            raise InputError(
                f"{samples.stacks.name} has a column {taken[0]!r} of yours, and tiles need one of "
                f"that name. Rename yours, or leave {option('tile')} out."
            )
        columns |= {"field": samples.rows, "top": 0 * samples.rows, "left": 0 * samples.rows}
    columns = {name: values[tiles.parents] for name, values in columns.items()}
    for name, offsets in zip(("top", "left"), tiles.tiling.corners.T, strict=True):
        columns[name] = columns[name] + offsets
    if taken := sorted(tiles.columns.keys() & {*TILE_COLUMNS, "index", QUALITY_COLUMN}):
        raise InputError(
            f"{option('cells')} has a column named {taken[0]}, as the store's own is. Rename it."
        )
    contents.columns = with_cell_columns(columns, tiles.columns, samples.stacks.name)
    contents.shape = (len(tiles.parents), contents.shape[1], *tiles.tiling.size)
    contents.splits = _of_tiles(contents.splits, tiles)
    if contents.fields:  # A field without tiles stays, and so the others keep their numbers.
        of_sample = contents.fields.of_sample.read()[tiles.parents]
        contents.fields = FieldTable.of(of_sample, contents.fields.plain_columns())
    contents.group = contents.group or "field"


def _of_tiles(splits: Mapping[str, Array], tiles: Retiling) -> dict[str, Array]:
    found = {name: tiles.tiling.tiles_of(rows) for name, rows in splits.items()}
    if emptied := [name for name, rows in found.items() if len(splits[name]) and not len(rows)]:
        warn(f"No cell lies in the fields of {' or '.join(emptied)}, so that split is lost")
    return {name: rows for name, rows in found.items() if name not in emptied}


def split_anew_if_asked(
    contents: StoreContents, store: InputStore, tiles: Retiling, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Draw the splits of the samples' tiles. Return the settings of that, if it was done."""
    samples, is_tiled = store.samples, tiles.is_tiled
    given = given_options(SplitOptions, options)
    if "group" in given:
        spellings = spellings_of(given["group"], {*samples.columns, *tiles.columns})
        given["group"] = spellings[0] if len(spellings) == 1 else heading(given["group"])
    is_one_place = len(samples) == 1 or shows_one_place(samples)
    if is_tiled and not contents.splits and not is_one_place:
        # Those that loaders served. Drawn anew for the tiles, they would come out otherwise.
        contents.splits = _of_tiles(store.served_splits(), tiles)
    is_recorded = "group" in given and given["group"] == samples.group
    if is_recorded and contents.splits and _keep_whole(contents.splits, samples, tiles):
        del given["group"]
    if not given and (contents.splits or not is_tiled):
        return {}

    settings: SplitOptions = with_defaults(SplitOptions, given)
    test = contents.splits.get("test")
    keeps_test = test is not None and "test_fraction" not in given
    contents.splits = _drawn(samples, tiles, settings, test if keeps_test else None)
    if test is not None and not keeps_test:
        warn(
            f"{option('test_fraction')} replaces the test split of {samples.stacks.name}, so "
            "samples that were held out may now be in train. Leave it out to keep that split."
        )
    if group := settings["group"]:
        earlier = [*{samples.group} - {None, *PLACE_COLUMNS}, *samples.other_groups]
        if group in tiles.columns and divides_fields(tiles.columns[group], tiles.tiling):
            earlier.append(samples.group if samples.group in PLACE_COLUMNS else "field")
        contents.other_groups = [name for name in dict.fromkeys(earlier) if name and name != group]
        contents.group = group
    return {
        name: value for name, value in settings.items() if name != "test_fraction" or not keeps_test
    }


def _keep_whole(splits: Mapping[str, Array], samples: Samples, tiles: Retiling) -> bool:
    """Whether the splits of the samples' tiles divide none of the groups that are recorded."""
    groups = column_groups(samples, str(samples.group))
    found = np.concatenate([np.unique(groups[tiles.parents[rows]]) for rows in splits.values()])
    return len(np.unique(found)) == len(found)


def _classes(samples: Samples, tiles: Retiling) -> Array | None:
    """Return the tiles' classes, which may be the cells', or in a column since a reconstruction."""
    if "label" in tiles.columns:
        values = tiles.columns["label"]
    elif samples.classes is not None:
        return np.asarray(samples.classes[tiles.parents])
    elif "label" in samples.columns:
        values = column_values(samples.columns, "label", samples.rows)[tiles.parents]
    else:
        return None
    are_classes = values.ndim == 1 and values.dtype.kind != "f"
    return np.unique(values, return_inverse=True)[1] if are_classes else None


def _groups(samples: Samples, tiles: Retiling, group: str | None) -> Array:
    """Return the groups of the tiles, numbered from 0."""
    if group is None or group not in tiles.columns or group in samples.columns:
        recorded = groups_to_keep(samples, group)[tiles.parents]
        return np.unique(recorded, return_inverse=True)[1]
    places = groups_to_keep(samples, None)[tiles.parents]
    if len(samples) == 1 or shows_one_place(samples):
        places = touching_groups(tiles.tiling.corners, tiles.tiling.size)
    linked = linked_groups([group_numbers(tiles.columns[group], group), places])
    return np.unique(linked, return_inverse=True)[1]


def _drawn(
    samples: Samples, tiles: Retiling, settings: SplitOptions, test: Array | None
) -> dict[str, Array]:
    """Draw the splits of the tiles, but for those of a `test` split that is to stay."""
    places, group = tile_places(samples.columns, samples.rows), settings["group"]
    if places is not None and places[1].any() and shows_one_place(samples):
        raise InputError(
            f"The tiles of {samples.stacks.name} show one place, and its regions are already "
            f"split. Leave the split options out, or import it without {option('tile')}."
        )
    groups, classes = _groups(samples, tiles, group), _classes(samples, tiles)
    fractions = held_out_fractions(settings)
    if test is None:
        if len(samples) == 1 or (shows_one_place(samples) and group is None):
            return splits_of_one_place(tiles.tiling, fractions)
        return splits_of_groups(groups, fractions, settings["split_seed"], classes)

    others, column = np.setdiff1d(range(len(groups)), test), str(group or samples.group)
    if len(leaking := others[np.isin(groups[others], groups[test])]):
        if column in tiles.columns:
            shared = tiles.columns[column][leaking]
        else:
            shared = column_values(samples.columns, column, tiles.parents[leaking])
        names = dict.fromkeys(map(str, shared.tolist()))
        raise InputError(
            f"The test split of {samples.stacks.name} stays as it is, but it shares these groups "
            f"of {column!r} with the other samples: {first_few(list(names), 10)}. Leave the split "
            f"options out, or pass {option('test_fraction')} to draw the test split anew too."
        )
    # The share for val is of all the samples, as in an import.
    fractions = {name: share / (len(others) / len(groups)) for name, share in fractions.items()}
    if sum(fractions.values()) >= 1:
        raise InputError(f"{option('val_fraction')} and the test split leave nothing for train")
    own_groups = np.unique(groups[others], return_inverse=True)[1]
    classes = None if classes is None else classes[others]
    drawn = splits_of_groups(own_groups, fractions, settings["split_seed"], classes)
    return {name: others[rows] for name, rows in drawn.items()} | {"test": np.sort(test)}
