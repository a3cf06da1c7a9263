"""What stores must agree on before they are merged."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._data.groups import PLACE_COLUMNS, group_key, group_numbers
from multiled.datasets._data.samples import Samples
from multiled.datasets._data.splits import SplitRule
from multiled.datasets._store.reader import Store
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._base.option_names import option_of_another_command
from multiled.transforms._geometry.layout import geometry_of


class Part(NamedTuple):
    """A store, with the splits that it is served in."""

    store: Store
    samples: Samples
    splits: Mapping[str, Array]

    @classmethod
    def of(cls, store: Store) -> Part:
        samples = store.samples_of_any_level()
        drawn = {} if store.splits else SplitRule().apply(samples)
        splits = {**store.splits, **{name: one.rows for name, one in drawn.items() if len(one)}}
        return cls(store, samples, splits)

    def sides(self) -> Array:
        """Return each sample's split; empty text for one that is in none."""
        sides = np.full(len(self.samples), "", "U5")
        for name, rows in self.splits.items():
            sides[rows] = name
        return sides


def _traits(part: Part) -> dict[str, Any]:
    samples, origin = part.samples, part.store.origin
    return {
        "the shape of a stack": samples.stacks.shape[1:],
        **{f"the layout's {name}": value for name, value in geometry_of(samples.layout).items()},
        "the scale": (samples.scale, samples.stacks.divisor),
        "the kind of label": samples.labels.public_kind,
        "the shape of a label": samples.labels.shape,
        "the labels' planes": samples.label_planes,
        "the levels": part.store.levels,
        "the range that levels stand for": origin.get("quantised_range"),
        "the method of reconstruction": origin.get("reconstruction", {}).get("method"),
        "whether classes have names": samples.class_names is not None,
        "whether it is simulated": samples.simulated,
    }


def check_traits(parts: Sequence[Part]) -> None:
    first, expected = parts[0], _traits(parts[0])
    for part in parts[1:]:
        found = _traits(part)
        differences = [
            f"{name} ({str(expected.get(name))[:60]} against {str(found.get(name))[:60]})"
            for name in {**expected, **found}
            if expected.get(name) != found.get(name)
        ]
        names = [one.samples.layout.channel_names for one in (first, part)]
        if all(names) and names[0] != names[1]:
            differences.append(f"the channels' names ({names[0]} against {names[1]})")
        if differences:
            raise InputError(
                f"{first.store.path} and {part.store.path} cannot be merged, since they differ in "
                f"{'; '.join(differences)}. Import the newer with the older as "
                f"{option_of_another_command('like')}."
            )


def own_groups(parts: Sequence[Part]) -> list[str]:
    """Return the users' columns, such as the patient, that any of the stores was split by."""
    columns = dict.fromkeys(part.samples.group for part in parts)
    return [name for name in columns if name is not None and name not in PLACE_COLUMNS]


def check_groups(parts: Sequence[Part], column: str, values: Array) -> None:
    """Refuse groups that two stores have on different sides. `values` are all stores' in a row."""
    if lacking := [part for part in parts if column not in part.samples.columns]:
        raise InputError(
            f"{lacking[0].store.path} has no column {column!r}, by which another store is split, "
            "so a group could land on both sides. Import it again with that column."
        )
    has_numbers = any(part.samples.columns[column].dtype.kind in "iuf" for part in parts)
    keys = np.array([group_key(one, has_numbers) for one in values.tolist()], object)
    groups, sides = group_numbers(keys, column), np.concatenate([one.sides() for one in parts])
    owners = np.repeat(np.arange(len(parts)), [len(part.samples) for part in parts])
    places: dict[int, set[tuple[str, int]]] = collections.defaultdict(set)
    for group, side, owner in set(
        zip(groups.tolist(), sides.tolist(), owners.tolist(), strict=True)
    ):
        if side:
            places[group].add((side, owner))
    divided = [
        f"{values[np.argmax(groups == group)]} ("
        + ", ".join(f"{side} in {parts[owner].store.path.name}" for side, owner in sorted(found))
        + ")"
        for group, found in sorted(places.items())
        if all(len(set(one)) > 1 for one in zip(*found, strict=True))
    ]
    if divided:
        raise InputError(
            f"These groups of {column!r} would land on both sides: {first_few(divided, 10, '; ')}. "
            f"Import the newer store with the older as {option_of_another_command('like')}, which "
            "puts a known group where it already is."
        )


def warn_of_copies(parts: Sequence[Part]) -> None:
    """Warn if a store has the very same stacks as an earlier one."""
    seen = np.zeros(0, np.uint64)
    for part in parts:
        checksums = part.store.stack_checksums()
        if count := np.count_nonzero(np.isin(checksums, seen)):
            warn(
                f"{count} samples of {part.store.path} are copies of an earlier store's. If they "
                "are in different splits, scores will be too good."
            )
        seen = np.union1d(seen, checksums)
