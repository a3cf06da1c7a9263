"""The one splitter. It reads no global random state.

A split that changed under a trained model would be a leak. So the same arguments must give the same
splits in every release.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, get_args

import numpy as np

from multiled.datasets._core.class_coverage import cover_classes
from multiled.datasets._core.groups import (
    check_tiles_apart,
    groups_to_keep,
    linked_groups,
    shows_one_place,
)
from multiled.datasets._core.samples import Samples
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import positive_number, whole_number
from multiled.transforms._base.choices import Split
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option, subject

SPLITS = get_args(Split)
VAL_FRACTION = 0.2


@dataclasses.dataclass
class SplitRule:
    """The user's options for dividing samples into train and val; None where not given."""

    val_fraction: float | None = None
    split_seed: int | None = None
    stratify: bool | None = None
    group: str | None = None
    folds: int | None = None
    fold: int | None = None

    def __post_init__(self) -> None:
        self.stratify = self.stratify or None
        if self.val_fraction is not None:
            fraction("val_fraction", self.val_fraction)
        if self.folds is not None:
            if self.val_fraction is not None:
                raise InputError("folds sets the size of val, so val_fraction does not apply")
            if whole_number("fold", self.fold or 0) >= whole_number("folds", self.folds, 2):
                raise InputError(f"fold must be from 0 to {self.folds - 1}, got {self.fold}")
        elif self.fold is not None:
            raise InputError(f"fold={self.fold} needs folds=, the number of folds")

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    def apply(self, samples: Samples) -> dict[str, Samples]:
        if self.stratify and samples.classes is None:
            raise InputError(f"stratify needs class labels, and these are {samples.labels.kind}")
        share = VAL_FRACTION if self.val_fraction is None else self.val_fraction
        groups = groups_to_keep(samples, self.group)
        distinct, repeats = np.unique(samples.rows, return_inverse=True)
        if len(distinct) < len(samples):  # as in a subset that oversamples
            groups = linked_groups([groups, repeats])
        order, part_of = draw_splits(
            groups,
            self.folds or {"val": share},
            self.split_seed or 0,
            classes=samples.classes if samples.splits_cover_classes else None,
            strata=samples.classes if self.stratify else None,
            # The published split rounds train down even to nothing; the options do better.
            may_empty_a_part=not (self.group or samples.group or self.stratify),
        )
        in_val = part_of[order] == ((self.fold or 0) if self.folds else "val")
        train, val = samples.subset(order[~in_val]), samples.subset(order[in_val])
        if shows_one_place(samples):
            check_tiles_apart(train, val)
        return {"train": train, "val": val}


def fraction(name: str, value: object) -> float:
    share = positive_number(name, value, allow_zero=True)
    if share >= 1:
        raise InputError(f"{subject(name)} must be a fraction below 1, such as 0.2; got {value}")
    return share


class Fixed(NamedTuple):
    """What an older store has settled, for new samples that are to join it."""

    split_of_group: Mapping[int, str]  # for those of the new samples' groups that it has too
    sizes: Mapping[str, int]  # of its own splits
    classes: Mapping[str, Array]  # those that each of its splits has


class Drawn(NamedTuple):
    order: Array  # the samples, shuffled by whole groups
    part_of: Array  # each sample's split by name, or its fold by number

    def rows(self) -> dict[str, Array]:
        """Return the samples of each split that has any, in the shuffled order."""
        splits = {name: self.order[self.part_of[self.order] == name] for name in SPLITS}
        return {name: rows for name, rows in splits.items() if len(rows)}


def draw_splits(
    groups: Array,
    parts: Mapping[str, float] | int,
    seed: int,
    *,
    classes: Array | None = None,
    strata: Array | None = None,
    fixed: Fixed | None = None,
    may_empty_a_part: bool = False,
) -> Drawn:
    """Divide samples into parts, and keep whole each of their `groups`, which count from 0.

    `parts` is a number of folds, or the shares that are held out of train. Each of the `strata` is
    divided by itself. Each of the `classes` gets into every part, where the groups allow that.
    """
    order = _shuffled(groups, seed)
    pieces = [order] if strata is None else _strata(order, groups, strata)
    sizes, part_of = np.bincount(groups), np.full(groups.max() + 1, -1)
    in_turn = groups[(by_stratum := np.concatenate(pieces))[_group_edges(by_stratum, groups)[:-1]]]
    if not isinstance(parts, Mapping):
        if len(sizes) < parts:
            raise InputError(
                f"folds={parts} needs as many samples or groups, got {len(sizes)}. The tiles or "
                "cells of one field or position count as one."
            )
        _deal(part_of, in_turn, sizes, [1 / parts] * parts, [0] * parts)
        if classes is not None:
            cover_classes(part_of, groups, classes, in_turn, range(parts))
        return Drawn(order, part_of[groups])

    shares = {"train": 1 - sum(parts.values()), **parts}
    names = [*shares, *(name for name in SPLITS if name not in shares)]
    if fixed is None:
        for piece in pieces:
            _cut(part_of, piece, groups, list(parts.values()), may_empty_a_part)
    else:
        for group, name in fixed.split_of_group.items():
            part_of[group] = names.index(name)
        in_turn = in_turn[part_of[in_turn] < 0]
        filled = [
            fixed.sizes.get(name, 0) + sizes[part_of == n].sum() for n, name in enumerate(names)
        ]
        _deal(part_of, in_turn, sizes, list(shares.values()), filled)
    if classes is not None:
        wanted = [names.index(name) for name in SPLITS if shares.get(name)]
        known = {names.index(name): own for name, own in (fixed.classes if fixed else {}).items()}
        cover_classes(part_of, groups, classes, in_turn, wanted, train=0, known=known)
    return Drawn(order, np.array(names)[part_of[groups]])


def _shuffled(groups: Array, seed: int) -> Array:
    if whole_number("split_seed", seed) >= 2**32:
        raise InputError(f"{subject('split_seed')} must be below 2**32, got {seed}")
    group_order = np.arange(groups.max() + 1)
    np.random.RandomState(seed).shuffle(group_order)
    return np.argsort(np.argsort(group_order)[groups], kind="stable")


def _cut(
    part_of: Array, order: Array, groups: Array, shares: list[float], may_empty_a_part: bool
) -> None:
    """Give parts 1, 2, ... in turn the last groups, as near their shares as can be; 0 the rest."""
    share_left = 1.0
    for part, share in enumerate(shares, 1):
        edges = _group_edges(order, groups)
        if share and not may_empty_a_part:
            spared = 1 + len(shares) - part  # a group for train, and for each part that is to come
            edges = edges[spared:-1] if len(edges) > spared + 1 else edges[-1:]
        wanted = int(round(1 - share / share_left, 12) * len(order))
        at = edges[np.abs(edges - wanted).argmin()]
        part_of[groups[order[at:]]] = part
        order, share_left = order[:at], share_left - share
    part_of[groups[order]] = 0


def _deal(
    part_of: Array, in_turn: Array, sizes: Array, shares: list[float], filled: list[int]
) -> None:
    """Give each group in turn to the part that is furthest below its share."""
    filled, dealt = list(map(int, filled)), []
    total = sum(filled)
    for size in sizes[in_turn].tolist():
        total += size
        lacking = [share * total - has for share, has in zip(shares, filled, strict=False)]
        dealt.append(part := lacking.index(max(lacking)))
        filled[part] += size
    part_of[in_turn] = dealt


def _group_edges(order: Array, groups: Array) -> Array:
    return np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))


def _strata(order: Array, groups: Array, classes: Array) -> list[Array]:
    """Divide samples by class. A group goes whole with its commonest class."""
    pairs, counts = np.unique(np.stack([groups, classes], axis=1), axis=0, return_counts=True)
    rarest_first = pairs[np.lexsort((counts, pairs[:, 0]))]
    commonest = rarest_first[np.flatnonzero(np.diff(rarest_first[:, 0], append=-1)), 1]
    return [order[members] for members in members_by_class(commonest[groups[order]])]


def members_by_class(classes: Array) -> list[Array]:
    """Return the places of each class in turn, ascending."""
    order = np.argsort(classes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)


def split_by_region(corners: Array, side: int, fractions: Mapping[str, float]) -> dict[str, Array]:
    """Divide the tiles of one place, in raster order, so that no two splits share a pixel.

    Each held-out split in turn gets the last tiles left, and train the rest. A tile that overlaps
    another split's is in none.
    """
    splits, left, share_left = {}, np.arange(len(corners)), 1.0
    for split, share in fractions.items():
        count, is_clear = _last_region(corners[left], side, share / share_left)
        splits[split], left, share_left = left[-count:], left[is_clear], share_left - share
        if not len(left):
            raise InputError(
                f"The field's {len(corners)} tiles leave none for train that shares no pixel with "
                f"{split}. Use a smaller {option('tile')}, or {option('val_fraction', 0)} for "
                "no split."
            )
    splits["train"] = left
    return {name: splits[name] for name in SPLITS if name in splits}


def _last_region(corners: Array, side: int, share: float) -> tuple[int, Array]:
    """Return how many of the last tiles come nearest to a share, and which do not touch those."""
    top, left = corners.T

    def clear_of_last(count: int) -> Array:
        touches = (top > top[-count] - side) & (left > left[-count] - side)
        if len(lower_rows := top[top > top[-count]]):
            touches |= top > lower_rows[0] - side
        return np.asarray(~touches)

    def reached(count: int) -> float:
        return count / (count + int(clear_of_last(count).sum()))

    enough = bisect.bisect_left(range(1, len(corners)), share, key=reached) + 1
    count = min(
        max(1, enough - 1), enough, key=lambda n: (reached(n) == 1, abs(reached(n) - share))
    )
    return count, clear_of_last(count)
