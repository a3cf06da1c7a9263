"""Which fields are the times and depths of one place, and so make one image for a viewer."""

from __future__ import annotations

import collections
import math
from typing import NamedTuple

import numpy as np

from multiled.datasets._core.columns import column_values
from multiled.datasets._fields.table import SPACING_COLUMNS
from multiled.datasets._formats.ome_writing import Axis
from multiled.datasets._results.whole_fields import WholeFields
from multiled.transforms._base.arrays import Array


class Series(NamedTuple):
    name: str
    fields: list[int]  # places among the whole fields, with the depths the faster
    time: Axis = Axis()
    depth: Axis = Axis()


def series_of(fields: WholeFields, sizes: Array) -> list[Series]:
    """Return the images in the order of their first fields. Each field is in one of them."""
    samples, rows = fields.pipeline.samples, fields.rows
    alone = [Series(name, [number]) for number, name in enumerate(fields.names)]

    def column(name: str) -> Array:
        if name not in samples.columns:
            return np.zeros(len(rows), np.int64)
        return column_values(samples.columns, name, rows)

    places = [column(name) for name in SPACING_COLUMNS]
    if samples.fields is None or "position" not in samples.columns:
        return alone
    # A user's own column may have such a name, and no steps.
    places = [own if own.dtype.kind in "iu" else np.zeros(len(rows), np.int64) for own in places]
    table, numbers = samples.fields, samples.fields.of_sample.read()[rows]
    steps = [
        table.column(name)[numbers] if name in table.columns else np.full(len(rows), math.nan)
        for name in SPACING_COLUMNS.values()
    ]
    together = collections.defaultdict(list)
    keys = (column(name).tolist() for name in ("source", "position", "position_name", "variant"))
    for number, key in enumerate(zip(*keys, strict=True)):
        together[key].append(number)

    def joined(members: list[int]) -> list[Series]:
        """Return the images that some fields make together, or none."""
        times, depths = (own[members] for own in places)
        time, depth = (
            _axis(own[members], step[members[0]]) for own, step in zip(places, steps, strict=True)
        )
        repeats = collections.Counter(zip(times, depths, strict=True))
        # With a gap, a viewer would show each later picture at a wrong time or depth.
        if (
            time is None
            or depth is None
            or time.length * depth.length != len(repeats)
            or len(set(repeats.values())) > 1
            or np.ptp(sizes[members], axis=0).any()
        ):
            return []
        # Places that look alike count as one position. Their fields are a fixed number apart.
        in_order = np.take(members, np.lexsort((numbers[members], depths, times)))
        of_places = in_order.reshape(len(repeats), -1).T
        if np.ptp(np.diff(numbers[of_places], axis=0), axis=1).any():
            return []
        return [Series(fields.names[own[0]], own, time, depth) for own in of_places.tolist()]

    found = []
    for members in together.values():
        found += joined(members) or [alone[number] for number in members]
    return sorted(found, key=lambda series: min(series.fields))


def _axis(places: Array, step: float) -> Axis | None:
    """Return the axis that some places make, if they are evenly spaced."""
    gaps = np.diff(np.unique(places))
    if not len(gaps):
        return Axis()
    if np.ptp(gaps):
        return None
    return Axis(len(gaps) + 1, None if math.isnan(step) else float(step * gaps[0]))
