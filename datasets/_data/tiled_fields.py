"""The whole fields that a data set's samples were cut from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from multiled.datasets._data.labels import column_values
from multiled.datasets._data.samples import Samples
from multiled.datasets._data.splits import members_by_class
from multiled.transforms._base.arrays import Array

TILE_COLUMNS = ("field", "top", "left")


class Field(NamedTuple):
    members: Array  # its samples' places in the data set
    corners: Array  # (members, 2): their tops and lefts
    size: tuple[int, ...]  # as far as they reach


def tiled_fields(samples: Samples) -> list[Field] | None:
    """Return the fields in ascending order; None if the samples do not record them."""
    if not set(TILE_COLUMNS) <= set(samples.columns):
        return None
    field, *places = (column_values(samples.columns, name, samples.rows) for name in TILE_COLUMNS)
    corners, tile = np.stack(places, axis=1).astype(np.int64), samples.stacks.shape[2:]
    return [
        Field(members, corners[members], tuple((corners[members].max(axis=0) + tile).tolist()))
        for members in members_by_class(np.unique(field, return_inverse=True)[1])
    ]


def whole_pictures(samples: Samples) -> list[Field]:
    """Return the fields if their tiles leave no gaps, and else each sample as a field."""
    fields, tile = tiled_fields(samples), samples.stacks.shape[2:]

    def has_no_gaps(field: Field) -> bool:
        starts = [np.unique(along) for along in field.corners.T]
        steps = (np.diff(one, prepend=-side) for one, side in zip(starts, tile, strict=True))
        is_grid = len(field.members) == len(starts[0]) * len(starts[1])
        return is_grid and all(one.max() <= side for one, side in zip(steps, tile, strict=True))

    if fields and len({field.size for field in fields}) == 1 and all(map(has_no_gaps, fields)):
        return fields
    return [Field(np.array([one]), np.zeros((1, 2), np.int64), tile) for one in range(len(samples))]


class FieldStacks:
    """Fields of one size as a lazy (B, C, H, W) array, with the values that loaders give."""

    def __init__(self, samples: Samples, fields: Sequence[Field]) -> None:
        self._samples, self._fields = samples, fields
        self.shape = (len(fields), len(samples.layout), *fields[0].size)

    def __getitem__(self, index: tuple[int, slice, slice, slice]) -> Array:
        number, channels, rows, cols = index
        field, source = self._fields[number], self._samples.stacks
        start, stop = np.array([rows.start, cols.start]), np.array([rows.stop, cols.stop])
        out = np.empty((channels.stop - channels.start, *(stop - start)), np.float32)
        firsts = np.maximum(field.corners, start)
        lasts = np.minimum(field.corners + source.shape[2:], stop)
        for tile in np.flatnonzero((firsts < lasts).all(axis=1)):
            row, corner = self._samples.rows[field.members[tile]], field.corners[tile]
            in_tile = map(slice, firsts[tile] - corner, lasts[tile] - corner)
            in_out = map(slice, firsts[tile] - start, lasts[tile] - start)
            out[(slice(None), *in_out)] = source.read(slice(row, row + 1), channels, *in_tile)[0]
        source.array.release()
        return np.asarray(out * np.float32(self._samples.scale / source.divisor))
