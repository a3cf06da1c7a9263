"""What an older store settles for an import that carries it on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.groups import PLACE_COLUMNS, group_key
from multiled.datasets._data.labels import column_values
from multiled.datasets._data.splits import SPLITS, shuffled
from multiled.datasets._preparing.merging.agreement import Part
from multiled.datasets._store.reader import Store
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option
from multiled.transforms._program.spec import PICTURE_KINDS

# The options that a store records, and hands on to an import that leaves them as they are here.
SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("key", "axes", "plane", "name_pattern", "tile", "stride", "exposure")),
    **dict.fromkeys(("fill_nan", "label_kind", "level", "group", "val_fraction", "scale")),
    **{"colors": 1, "cover": False, "test_fraction": 0.0, "split_seed": 0, "dtype": "float16"},
}


def recorded_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return an import's settings as plain data."""
    return {name: np.asarray(options[name]).tolist() for name in SETTINGS}


class Precedent:
    def __init__(self, path: Path) -> None:
        self._part = Part.of(Store(path))
        self.path, self.origin = path, self._part.store.origin
        self.layout = self._part.samples.layout
        self.class_names = self._part.samples.class_names

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the store's settings for those options that were not given."""
        own = dict(self.origin.get("settings") or self._evident_settings())
        kinds = PICTURE_KINDS if given["targets"] else ("class", "value") * bool(given["labels"])
        if own["label_kind"] not in kinds:  # these sources have other labels, or none yet
            own |= {"label_kind": None, "level": None}
        for name in ("dark", "flat"):
            if self.origin.get(name) and given[name] is None:
                warn(
                    f"{self.path} was corrected with a {name} frame, and {option(name)} is not "
                    "given"
                )
        return {
            name: value
            for name, value in own.items()
            if name in SETTINGS and np.array_equal(given[name], SETTINGS[name])
        }

    def _evident_settings(self) -> dict[str, Any]:
        """Return what shows in a store that records no settings, such as one of version 1."""
        samples, store = self._part.samples, self._part.store
        source = (self.origin.get("sources") or [{}])[0]
        settings = {
            "key": source.get("key"),
            "axes": source.get("axes"),
            "fill_nan": self.origin.get("fill_nan"),
            "label_kind": samples.labels.kind,
            "level": store.levels or None,
            "group": samples.group,
            "scale": samples.scale,
            "dtype": "float32" if samples.stacks.dtype == np.float32 else "float16",
            "test_fraction": len(self._part.splits.get("test", ())) / len(samples),
        }
        if {"source", "top", "left"} <= set(samples.columns):
            names, *corners = (
                column_values(samples.columns, name, samples.rows)
                for name in ("source", "top", "left")
            )
            settings["colors"] = max(1, len(self.origin.get("sources", ())) // len(set(names)))
            if steps := [one[one > 0].min() for one in corners if one.any()]:
                settings |= {"tile": samples.stacks.shape[2], "stride": int(min(steps))}
        return settings

    def sides_of(self, column: str, values: Array) -> list[str | None]:
        """Return the split that each of these groups is in already, if it is known."""
        samples = self._part.samples
        if column in PLACE_COLUMNS or column not in samples.columns:
            return [None] * len(values)
        old = column_values(samples.columns, column, samples.rows)
        has_numbers = "f" in (kinds := old.dtype.kind + values.dtype.kind) or "i" in kinds
        pairs = set(zip(old.tolist(), self._part.sides().tolist(), strict=True))
        # A lone field's regions are on several sides, and then count as train's.
        ranked = sorted(
            (pair for pair in pairs if pair[1]), key=lambda pair: -SPLITS.index(pair[1])
        )
        sides = {group_key(value, has_numbers): side for value, side in ranked}
        return [sides.get(group_key(value, has_numbers)) for value in values.tolist()]

    def split(
        self,
        groups: Array,
        sides: Sequence[str | None],
        tiles: int,
        fractions: Mapping[str, float],
        seed: int,
    ) -> dict[str, Array]:
        """Return each split's samples, given each field's group and any side that it has.

        Each new group goes where old and new samples together fall furthest short of their share.
        """
        shares = {"train": 1 - sum(fractions.values()), **fractions}
        counts = {name: len(self._part.splits.get(name, ())) for name in SPLITS}
        side_of = {group: side for group, side in zip(groups.tolist(), sides, strict=True) if side}
        sizes = np.bincount(groups) * tiles
        for group, side in side_of.items():
            counts[side] += sizes[group]
        for group in dict.fromkeys(groups[shuffled(groups, seed)].tolist()):
            if group not in side_of:
                total = sum(counts.values()) + sizes[group]
                side_of[group] = max(shares, key=lambda name: shares[name] * total - counts[name])
                counts[side_of[group]] += sizes[group]
        of_samples = np.repeat([side_of[group] for group in groups.tolist()], tiles)
        return {name: rows for name in SPLITS if len(rows := np.flatnonzero(of_samples == name))}
