"""Divides an import into splits that share no field, and notices when they share a picture."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, TypedDict

import numpy as np
from pydantic import FiniteFloat

from multiled.datasets._core.columns import shown_columns
from multiled.datasets._core.groups import group_numbers, linked_groups, touching_groups
from multiled.datasets._core.splits import VAL_FRACTION, draw_splits, fraction, split_by_region
from multiled.datasets._fields.grid import Tiling
from multiled.datasets._import.fields import Fields
from multiled.datasets._import.labels import FieldLabels
from multiled.datasets._import.like import OlderStore
from multiled.datasets._import.settings import Setting
from multiled.datasets._import.twins import Twins
from multiled.datasets._store.schema import Int64
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option


class SplitOptions(TypedDict, total=False):
    group: Annotated[str | None, Setting(str)]
    val_fraction: Annotated[float | None, Setting(FiniteFloat, default=VAL_FRACTION)]
    test_fraction: Annotated[float, Setting(FiniteFloat, default=0.0)]
    split_seed: Annotated[int, Setting(Int64, default=0)]


def held_out_fractions(options: SplitOptions) -> dict[str, float]:
    fractions = {
        "test": fraction("test_fraction", options["test_fraction"]),
        "val": fraction("val_fraction", options["val_fraction"]),
    }
    if sum(fractions.values()) >= 1:
        val, test = (option(f"{name}_fraction", fractions[name]) for name in ("val", "test"))
        raise InputError(f"{val} and {test} must add up to less than 1")
    return {split: share for split, share in fractions.items() if share}


class ImportSplits:
    """An import's columns, and its splits. `labels` has a row for each sample."""

    def __init__(
        self,
        fields: Fields,
        tiling: Tiling,
        labels: FieldLabels,
        options: SplitOptions,
        older: OlderStore | None,
        table: str,
    ) -> None:
        self._options, self._older, self._labels = options, older, labels
        group, given = options["group"], labels.columns
        own = {name: values[tiling.fields] for name, values in fields.columns().items()}
        if taken := sorted(set(given) & {*own, "top", "left", "index"}):
            raise InputError(
                f"{option(table)} has a column named {taken[0]}, as the store's own is. Rename it."
            )
        self.columns = {**own, **given, "top": tiling.corners[:, 0], "left": tiling.corners[:, 1]}
        self._tiling, place = tiling, "position" if "position" in own else "field"
        self.group = group or place
        if self.group not in (
            choices := dict.fromkeys(["source", "field", place, *shown_columns(given)])
        ):
            raise InputError(
                f"{option('group', group)} is no column of {option(table)}. There are: "
                f"{', '.join(choices)}."
            )
        self.other_groups = older.other_groups(self.group, choices) if older else []
        kept_whole = [self.columns[name] for name in (self.group, *self.other_groups)]
        if any(divides_fields(column, tiling) for column in kept_whole):
            self.other_groups.append(place)
        self.has_positions = place == "position"
        self.notes: list[str] = []
        self._draw([self.group, *self.other_groups])

    def keep_together(self, twins: Twins) -> None:
        """Take fields that are the same picture for one position, and draw the splits again."""
        if self._show_one_place or self._options["group"] == "field":
            return
        fields = self._tiling.fields
        known = group_numbers(self.columns["position" if self.has_positions else "field"], "field")
        places = linked_groups([known, twins.numbers()[fields]])
        if places.max() == known.max():
            return
        firsts = np.unique(places, return_index=True)[1][places]
        at, names = int((known != known[firsts]).argmax()), self.columns["source"]
        self.notes.append(
            f"Field {fields[at]} ({names[at]}) is the same picture as field {fields[firsts[at]]} "
            f"({names[firsts[at]]}). Such fields count as one position, and stay in one split."
        )
        if "position" in self._labels.columns:
            raise InputError(f"{self.notes[0]} Rename the column position of {option('labels')}.")
        self.columns["position"], self.has_positions = places, True
        self.group = self._options["group"] or "position"
        if self.group != "position":
            self.other_groups = [*dict.fromkeys([*self.other_groups, "position"])]
        try:
            self._draw([self.group, *self.other_groups])
        except InputError as error:
            raise InputError(f"{self.notes[0]} {error}") from None

    def _draw(self, names: list[str]) -> None:
        tiling, older, seed = self._tiling, self._older, self._options["split_seed"]
        fractions = held_out_fractions(self._options)
        classes = self._labels.values if self._labels.kind == "class" else None
        place = "position" if self.has_positions else "field"
        kept_whole = {name: self.columns[name] for name in names}
        is_one_place = not np.ptp(self.columns[place])
        numbered = {name: group_numbers(column, name) for name, column in kept_whole.items()}
        if is_one_place and place in names[1:]:  # its cells have groups of their own
            numbered[place] = touching_groups(tiling.corners, tiling.size)
        groups = linked_groups(list(numbered.values()))
        self._show_one_place = is_one_place and not groups.any()
        by_region = self._show_one_place and np.ptp(tiling.corners, 0).any() and names == [place]
        if older is not None and not by_region:
            fixed = older.fixed_splits(groups, kept_whole, fractions)
            drawn = draw_splits(groups, fractions, seed, classes=classes, fixed=fixed)
            self.splits = {name: np.sort(rows) for name, rows in drawn.rows().items()}
        elif self._show_one_place and place not in names[1:]:
            self.splits = splits_of_one_place(tiling, fractions)
        elif groups.max() < len(fractions) <= numbered[names[0]].max():
            ties = "cells that share pixels" if is_one_place else "fields or other groups"
            raise InputError(
                f"The groups of {names[0]!r} cannot fill the splits, since they are tied to each "
                f"other by {ties}. Split by something else, or pass {option('val_fraction', 0)}."
            )
        else:
            self.splits = splits_of_groups(groups, fractions, seed, classes)


def divides_fields(column: Array, tiling: Tiling) -> bool:
    """Whether some field's samples differ in a column, as only cells can."""
    return bool((column != column[tiling.fields.searchsorted(tiling.fields)]).any())


def splits_of_one_place(tiling: Tiling, fractions: Mapping[str, float]) -> dict[str, Array]:
    """Split fields that show one place by region, all alike. Untiled, they get no split."""
    corners, places = np.unique(tiling.corners, axis=0, return_inverse=True)
    if len(corners) == 1:
        return {}
    regions = split_by_region(corners, tiling.size[0], fractions)
    return {split: np.flatnonzero(np.isin(places, own)) for split, own in regions.items()}


def splits_of_groups(
    groups: Array, fractions: Mapping[str, float], seed: int, classes: Array | None = None
) -> dict[str, Array]:
    """Return the splits that a store is to record, none of which may be empty."""
    if (count := groups.max() + 1) <= len(fractions):
        raise InputError(
            f"{count} fields or groups cannot fill train and {' and '.join(fractions)}, since "
            f"each stays in one split. Add sources, or pass {option('val_fraction', 0)}."
        )
    return draw_splits(groups, fractions, seed, classes=classes).rows()
