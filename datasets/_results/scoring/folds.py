"""The labels and the groups of one data set, or of several folds that are scored as one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from multiled.datasets._arrays.source import Source
from multiled.datasets._core.columns import joined_with_twin, with_twin
from multiled.datasets._core.fingerprint import sample_checksums
from multiled.datasets._core.groups import PLACE_COLUMNS, column_groups, linked_groups
from multiled.datasets._core.sample_fields import tile_places
from multiled.datasets._core.samples import Samples
from multiled.datasets._results.scoring.labels import ServedLabels
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError

_FEW_GROUPS = 10


class Folds:
    """The samples of some folds, one fold after another. `first` says what their labels are."""

    def __init__(self, parts: Sequence[ServedLabels]) -> None:
        self.parts, self.first = parts, parts[0]
        self.starts = np.cumsum([0, *map(len, parts)])
        self.of_sample = np.repeat(np.arange(len(parts)), np.diff(self.starts))
        for number, part in enumerate(parts[1:], 1):
            for trait, own in part.traits().items():
                if own != (usual := self.first.traits()[trait]):
                    raise InputError(
                        f"Folds are scored together only if their labels mean the same, and folds "
                        f"0 and {number} differ in the {trait}: {usual} against {own}."
                    )
        samples = [part.samples for part in parts]
        # For each fold, the first that is a part of the same data.
        self._origins = [
            next(at for at, other in enumerate(samples) if _are_same(own.stacks, other.stacks))
            for own in samples
        ]
        self._refuse_shared_samples(samples)

    def __len__(self) -> int:
        return len(self.of_sample)

    def _refuse_shared_samples(self, samples: Sequence[Samples]) -> None:
        content = functools.cache(lambda at: sample_checksums(samples[at].stacks, samples[at].rows))
        for one, other in itertools.combinations(range(len(samples)), 2):
            if self._origins[one] == self._origins[other]:
                is_shared = np.isin(samples[other].rows, samples[one].rows)
            else:
                is_shared = np.isin(content(other), content(one))
            if is_shared.any():
                raise InputError(
                    f"Folds {one} and {other} share {is_shared.sum()} of their samples, such as "
                    f"sample {is_shared.argmax()} of fold {other}, which would count twice. Pass "
                    "each fold's val once, all drawn with the same options."
                )

    def read(self, start: int, stop: int) -> Array:
        spans = zip(self.parts, self.starts[:-1].tolist(), strict=True)
        return np.concatenate(
            [
                part.read(max(start - first, 0), stop - first)
                for part, first in spans
                if first < stop and start < first + len(part)
            ]
        )

    def own_pixels(self, place: int) -> Array | None:
        fold = int(self.of_sample[place])
        return self.parts[fold].own_pixels(place - int(self.starts[fold]))

    @functools.cached_property
    def are_unwrapped(self) -> Array:
        return np.concatenate([part.are_unwrapped for part in self.parts])

    def known_classes(self, true: Array) -> tuple[Sequence[str] | None, Array]:
        """Return the names and the numbers of the classes, also those that only train has."""
        stored: list[Any] = [part.samples.labels.classes for part in self.parts]
        served: list[Any] = [part.samples.classes for part in self.parts]
        if stored[0] is None or not np.array_equal(np.concatenate(served), true):
            return None, np.unique(true)  # a transform has renumbered them
        names = self.first.samples.class_names
        return names, np.arange(len(names)) if names else np.unique(np.concatenate(stored))

    def column_groups(self, name: str) -> Array:
        """Number a column's groups. A name holds in all data, and a field's number in its own."""
        samples = [part.samples for part in self.parts]
        if len(samples) == 1:
            return column_groups(samples[0], name)
        table = joined_with_twin([with_twin(s.columns, name, s.rows) for s in samples], name)
        columns = {key: Source(values, f"column {key!r}") for key, values in table.items()}
        groups = column_groups(samples[0].replace(columns=columns, rows=np.arange(len(self))), name)
        return self._within_own_data(groups) if name in PLACE_COLUMNS else groups

    def finest_groups(self) -> tuple[Array, str]:
        """Number the fields, or else the samples. One that a subset repeats is no more evidence."""
        samples = [part.samples for part in self.parts]
        if all(tile_places(own.columns, own.rows) is not None for own in samples):
            if len(samples) == 1 and (places := tile_places(samples[0].columns, samples[0].rows)):
                return places[0], "field"
            return self.column_groups("field"), "field"
        return self._within_own_data(np.concatenate([own.rows for own in samples])), "sample"

    def _within_own_data(self, numbers: Array) -> Array:
        origins = np.array(self._origins)[self.of_sample]
        return np.unique(origins * (numbers.max() + 1) + numbers, return_inverse=True)[1]


def _are_same(one: Source, other: Source) -> bool:
    """Whether two sources are the same data, as a store is that has been opened twice."""
    if one is other or one.checksums is None or other.checksums is None:
        return one is other
    first, second = (sample_checksums(own, np.arange(len(own))) for own in (one, other))
    return np.array_equal(first, second)


class Groups(NamedTuple):
    """The sets of samples that count as independent of each other."""

    of_sample: Array  # numbered from 0
    unit: str  # what one is, in words

    @classmethod
    def of(cls, folds: Folds, column: str | None, per: str | None) -> Groups:
        """Divide no field, and no group of the columns. The first is by default what split them."""
        samples = [part.samples for part in folds.parts]
        recorded = [
            name for own in samples for name in (own.drawn_by, own.group, *own.other_groups)
        ]
        columns = [*filter(None, dict.fromkeys([*([column] if column else recorded), per]))]
        finest, unit = folds.finest_groups()
        linked = linked_groups([finest, *map(folds.column_groups, columns)])
        if linked.max() < finest.max():
            unit = f"group of {' and '.join(repr(name) for name in columns if name != unit)}"
        return cls(linked, unit)

    @property
    def number(self) -> int:
        return int(self.of_sample.max()) + 1

    @property
    def _units(self) -> str:
        first, *rest = self.unit.split(" ", 1)
        return " ".join([f"{first}s", *rest])

    def note(self) -> str:
        if self.number == 1:
            return (
                f"There is no interval, since all of this is one {self.unit}, which cannot show "
                "how the scores vary from one to the next."
            )
        caveat = " With so few, they tend to be too narrow." * (self.number < _FEW_GROUPS)
        return f"The intervals come from resampling {self.number} {self._units}.{caveat}"

    def divided_by(self, folds: Folds) -> str | None:
        """Say how many lie in several folds, if any do."""
        pairs = np.unique(np.column_stack([self.of_sample, folds.of_sample]), axis=0)
        count = np.count_nonzero(np.bincount(pairs[:, 0]) > 1)
        if self.number == 1 or not count:
            return None
        return (
            f"Of {self.number} {self._units}, {count} lie in several folds. A model that was "
            "trained on the other folds has seen them, so its scores may be too good."
        )
