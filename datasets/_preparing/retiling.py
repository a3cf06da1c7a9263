"""Cuts a store's samples into tiles, and keeps or redraws its splits."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from multiled.datasets._data.groups import PLACE_COLUMNS, groups_to_keep, shows_one_place
from multiled.datasets._data.samples import Samples
from multiled.datasets._engine.source import Source
from multiled.datasets._formats.file_array import MAX_SAMPLES
from multiled.datasets._formats.tables import heading
from multiled.datasets._preparing.copying import copy_rows
from multiled.datasets._preparing.importing.splitting import held_out_fractions, split_samples
from multiled.datasets._preparing.importing.tiles import Tiling
from multiled.datasets._store.writer import ArrayWriter, StoreContents
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option

_BLOCK_VALUES = 2**21


class NewSplits(NamedTuple):
    """The import's; None where not given."""

    group: str | None
    val_fraction: float | None
    test_fraction: float | None
    split_seed: int | None


def tiled_contents(
    contents: StoreContents, samples: Samples, tiling: Tiling, options: NewSplits
) -> StoreContents:
    """Return what a store of these samples becomes once they are tiled."""
    count, columns = len(samples) * len(tiling), dict(contents.columns)
    if count > MAX_SAMPLES:
        raise InputError(
            f"That makes {count} tiles, and the limit is {MAX_SAMPLES}. Check {option('stride')}."
        )
    group = contents.group
    if options.group is not None and group in (None, *PLACE_COLUMNS):
        group = options.group if options.group in columns else heading(options.group)
    if tiling.is_tiled:
        columns.setdefault("field", np.arange(len(samples)))
        columns = {name: np.repeat(one, len(tiling), axis=0) for name, one in columns.items()}
        for name, corners in zip(("top", "left"), tiling.corners(), strict=True):
            columns[name] = columns.get(name, 0) + np.tile(corners, len(samples))
        group = group or "field"
    return dataclasses.replace(
        contents,
        shape=(count, contents.shape[1], *tiling.size),
        splits=_splits(contents, samples, tiling, options),
        columns=columns,
        group=group,
        frame=contents.frame or (None if "top" in contents.columns else contents.shape[2:]),
    )


def _splits(
    contents: StoreContents, samples: Samples, tiling: Tiling, options: NewSplits
) -> dict[str, Array]:
    if all(one is None for one in options) and (contents.splits or not tiling.is_tiled):
        tiles = np.arange(len(tiling))
        return {
            name: (rows[:, None] * len(tiles) + tiles).ravel()
            for name, rows in contents.splits.items()
        }
    one_place = len(samples) == 1 or (shows_one_place(samples) and options.group is None)
    was_tiled = any(np.any(contents.columns.get(name)) for name in ("top", "left"))
    if was_tiled and shows_one_place(samples):
        raise InputError(
            f"The tiles of {samples.stacks.name} show one place, and its regions are already "
            f"split. Leave the split options out, or import it without {option('tile')}."
        )
    fractions = held_out_fractions(options.val_fraction, options.test_fraction or 0)
    groups = groups_to_keep(samples, options.group)
    return split_samples(groups, one_place, tiling, fractions, options.split_seed or 0)


def copy_tiles(stacks: Source, tiling: Tiling, writer: ArrayWriter) -> None:
    """Write all of a source's stacks, cut into tiles."""
    if not tiling.is_tiled:
        copy_rows([(stacks, np.arange(len(stacks)))], writer)
        return
    planes = max(1, _BLOCK_VALUES // math.prod(stacks.shape[2:]))
    for row in range(len(stacks)):
        for channel in range(0, stacks.shape[1], planes):
            values = stacks.read(slice(row, row + 1), slice(channel, channel + planes))
            for sample, tiles in tiling.cut(row, values):
                writer.put([sample, channel], tiles)
            stacks.array.release()
