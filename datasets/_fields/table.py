"""What is known about each field of view that a data set's samples come from.

A field's alignment is always the board as seen from its own middle. The import sees to that, so
no later step has to know for which place a layout was declared or calibrated.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._arrays.source import Source
from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry.alignment import (
    FITTED,
    alignment_of,
    drift_from,
    is_far_from,
    realigned,
    seen_from,
)
from multiled.transforms._geometry.layout import LedLayout

# In a column of whole numbers. Other numbers have NaN, and text is empty.
NOT_KNOWN = -1
# The columns that hold the number of a step of the store's history.
STEP_COLUMNS = ("imported_by", "labelled_by")
# It holds 1 for a field whose reconstructed phase may have the wrong sign.
THINNER_COLUMN = "seems_thinner"
# In a sentence, the likely reason why a field's reconstructed label scores low; else empty.
CAUSE_COLUMN = "low_quality_cause"
# What each channel was divided by with the camera's offset still in it, which the solver must know.
DIVISORS_COLUMN = "offset_divided_by"
# For the samples' columns time and depth, those that say what a step of 1 is: seconds, micrometres.
SPACING_COLUMNS = {"time": "interval", "depth": "depth_step"}


class FieldTable(NamedTuple):
    """A row for each field. docs/store.md lists the columns, of which only ``size`` is certain."""

    of_sample: Source  # each stored sample's row of this table
    columns: Mapping[str, Source]

    @classmethod
    def of(cls, of_sample: Array, columns: Mapping[str, Array]) -> FieldTable:
        sources = {name: Source(values, f"the fields' {name}") for name, values in columns.items()}
        return cls(Source(of_sample, "the samples' fields"), sources)

    @classmethod
    def of_whole_samples(cls, count: int, size: Sequence[int]) -> FieldTable:
        """Return the table of samples that are each a field of their own."""
        return cls.of(np.arange(count), {"size": np.tile(size, (count, 1))})

    @property
    def num_fields(self) -> int:
        return len(self.columns["size"])

    def column(self, name: str) -> Array:
        return self.columns[name].read()

    def entry(self, name: str, number: int) -> Any:
        """Return one field's value, without reading the whole column."""
        return self.columns[name].array.read(slice(number, number + 1))[0]

    def plain_columns(self) -> dict[str, Array]:
        return {name: self.column(name) for name in self.columns}

    def with_columns(self, columns: Mapping[str, Array]) -> FieldTable:
        """Return the table with some columns added or replaced."""
        return FieldTable.of(self.of_sample.read(), {**self.plain_columns(), **columns})

    def for_samples(self, rows: Array) -> FieldTable:
        """Return the table for a store of some of these samples, which may repeat."""
        kept, of_sample = np.unique(self.of_sample.read()[rows], return_inverse=True)
        return FieldTable.of(of_sample, {name: self.column(name)[kept] for name in self.columns})

    @property
    def has_own_alignments(self) -> bool:
        """Whether the board lay otherwise for some field than the data set's layout says."""
        return "center" in self.columns

    def alignments(self, layout: LedLayout) -> dict[str, Array]:
        """Return how the board lay for each field."""
        if self.has_own_alignments:
            return {name: self.column(name).copy() for name in FITTED}
        shared = alignment_of(layout).items()
        return {name: np.repeat(value[None], self.num_fields, axis=0) for name, value in shared}

    def with_alignments(self, alignments: Mapping[str, Array], layout: LedLayout) -> FieldTable:
        """Return the table with these alignments, which it holds unless all are the layout's."""
        others = {
            name: column for name, column in self.plain_columns().items() if name not in FITTED
        }
        differ = any(
            (alignments[name] != value).any() for name, value in alignment_of(layout).items()
        )
        return FieldTable.of(self.of_sample.read(), {**others, **(alignments if differ else {})})

    def off_axis(self, rows: Array, layout: LedLayout) -> dict[str, dict[str, Array]]:
        """Return, by name, the alignments of some samples' fields that are far from a layout's."""
        if not self.has_own_alignments:
            return {}
        fields = np.unique(self.of_sample.read()[rows])
        is_far = is_far_from(layout, self.column("center")[fields], self.column("rotation")[fields])
        far, own = fields[is_far], self.alignments(layout)
        return {
            name: {part: values[field] for part, values in own.items()}
            for name, field in zip(self.names(far), far, strict=True)
        }

    def names(self, fields: Array) -> list[str]:
        """Name some fields as a message does: by their number, and their source if it is known."""
        sources = self.column("source")[fields] if "source" in self.columns else [""] * len(fields)
        return [
            f"field {number} ({source})" if source else f"field {number}"
            for number, source in zip(fields.tolist(), sources, strict=True)
        ]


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
            start = realigned(layout, {name: values[nearest] for name, values in known.items()})
    own = seen_from(start, field_middles(fields)[0] - place)
    return fields.with_alignments(fields.alignments(own), layout)


def list_column(entries: Sequence[Array]) -> Array:
    """Return a column in which each field has an array of its own length, such as its dead LEDs.

    The arrays agree in their other axes. Fields may share one, and a store then holds it once.
    """
    return np.fromiter(entries, object, len(entries))


def is_list_column(values: Array) -> bool:
    return values.dtype.kind == "O" and isinstance(values.flat[0], np.ndarray)


def missing_entries(like: Array, count: int) -> Array:
    """Return a column of the table for fields of which that is not known."""
    if is_list_column(like):
        return list_column([like[0][:0]] * count)
    filler = {"U": "", "O": "", "f": np.nan}.get(like.dtype.kind, NOT_KNOWN)
    return np.full((count, *like.shape[1:]), filler, object if filler == "" else None)
