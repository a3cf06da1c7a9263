"""Where in the camera's frame each field was cut, and how the board looks from there.

A field's alignment is always the board as seen from its own middle. The import sees to that, so
no later step has to know for which place a layout was declared or calibrated.
"""

from __future__ import annotations

import numpy as np

from multiled.datasets._data.field_table import FieldTable
from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry.alignment import drift_from, realigned, seen_from
from multiled.transforms._geometry.layout import LedLayout


def field_middles(fields: FieldTable) -> Array:
    """Return each field's middle in (rows, columns) from the camera's; NaN where not recorded."""
    if not {"corner", "camera_frame"} <= set(fields.columns):
        return np.full((fields.num_fields, 2), np.nan)
    corner, size, frame = map(fields.column, ("corner", "size", "camera_frame"))
    return np.where((corner < 0) | (frame < 0), np.nan, corner + (size - frame) / 2)


def aligned_by_place(
    fields: FieldTable, layout: LedLayout, older: FieldTable | None = None
) -> FieldTable:
    """Give the fields of one import, which share a crop, the board as it looks from that crop.

    A layout holds for the camera's middle. If it is that of a store with the `older` fields, the
    one of those that saw it most nearly so is the start.
    """
    start, place = layout, np.zeros(2)
    if older is not None:
        known = older.alignments(layout)
        nearest = int(drift_from(layout, known["center"], known["rotation"])[0].argmin())
        place = field_middles(older)[nearest]
        if older.has_own_alignments:
            start = realigned(layout, {name: one[nearest] for name, one in known.items()})
    own = seen_from(start, field_middles(fields)[0] - place)
    return fields.with_alignments(fields.alignments(own), layout)
