"""The groups of samples that a split must not divide."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from multiled.datasets._core.columns import (
    AS_TYPED,
    column_values,
    distinct_texts,
    name_key,
    names_in,
    with_twin,
)
from multiled.datasets._core.samples import Samples
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import spellings_of
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option_of_another_command
from multiled.transforms._base.text import is_formula_error, is_missing

# The columns in which an import says what place a sample shows.
PLACE_COLUMNS = ("field", "position")


def group_numbers(values: Array, name: str) -> Array:
    """Number the different values of a column from 0. "P1" and "p1 " are one patient."""
    missing = values != values
    if values.dtype.kind in "UO":
        texts, numbers = distinct_texts(values)
        # Numbered in this order, on which the seeded splits of released versions rest.
        in_order = sorted(texts, key=lambda text: text.strip().lower())
        rank = {key: place for place, key in enumerate(dict.fromkeys(map(name_key, in_order)))}
        values = np.array([rank[name_key(text)] for text in texts])[numbers]
        missing = values == rank.get("")
    if values.ndim != 1 or missing.any():
        raise InputError(
            f"Column {name!r} must give each sample one group, but has none for sample "
            f"{int(missing.argmax())}. Fill it in."
        )
    return np.unique(values, return_inverse=True)[1]


def column_groups(samples: Samples, column: str) -> Array:
    table = with_twin(samples.columns, column, samples.rows)
    values = table[column]
    names = names_in(table, column) if column + AS_TYPED in table else values
    # A store keeps the splits and folds that it had, even if it was split by such a name.
    recorded = filter(None, (samples.group, *samples.other_groups))
    if names.dtype.kind in "UO" and not spellings_of(column, list(recorded)):
        texts, places = distinct_texts(names)
        names = np.where(np.array([*map(is_no_name, texts)], bool)[places], "", names)
    groups = group_numbers(names, column)
    if names.dtype.kind in "UO" and values.dtype.kind not in "UO":
        # In the order of the numbers, on which the seeded splits of released versions rest.
        by_value = group_numbers(values, column) * len(groups) + groups
        return np.unique(by_value, return_inverse=True)[1]
    return groups


def is_no_name(cell: str) -> bool:
    return is_missing(cell) or is_formula_error(cell)


def shows_one_place(samples: Samples) -> bool:
    """Whether these are the tiles of one field or position, which an import splits by region."""
    place = samples.group if samples.group in PLACE_COLUMNS else "field"
    is_import = samples.group is not None and {place, "top", "left"} <= set(samples.columns)
    return is_import and not column_groups(samples, place).any()


def linked_groups(groupings: Sequence[Array]) -> Array:
    """Return the smallest groups that divide no group of any of these, each numbered from 0."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    groups, *others = groupings
    for other in others:
        # A graph of both kinds of group, in which each sample links its two.
        ends = np.array([groups, other + groups.max() + 1], np.int32)  # scipy 1.11 takes no wider
        size = ends.max() + 1
        links = coo_array((np.ones(len(groups), bool), tuple(ends)), shape=(size, size))
        groups = connected_components(links, directed=False)[1][groups]
    return groups


def touching_groups(corners: Array, tile: Sequence[int]) -> Array:
    """Number the sets of one place's tiles that share pixels, directly or through others."""
    from scipy.spatial import KDTree

    pairs = KDTree(corners / tile).query_pairs(1 - 1e-9, p=np.inf, output_type="ndarray")
    # Each pair, and each tile alone, is a link between its two ends.
    ends = np.concatenate([np.arange(len(corners))[:, None].repeat(2, 1), pairs])
    return linked_groups([ends[:, 0], ends[:, 1]])[: len(corners)]


def groups_to_keep(samples: Samples, column: str | None) -> Array:
    """Return the smallest groups that divide none of the column's, and none that are recorded."""
    if (chosen := column or samples.group) is None:
        return np.arange(len(samples))
    groups = column_groups(samples, chosen)
    recorded = [
        name for name in (samples.group, *samples.other_groups) if name not in (None, chosen)
    ]
    if not recorded or shows_one_place(samples):
        return groups
    linked = linked_groups([groups, *(column_groups(samples, str(name)) for name in recorded)])
    if groups.any() and not linked.any():
        raise InputError(
            f"No split by {chosen!r} keeps the recorded groups of "
            f"{' and '.join(map(repr, recorded))} whole. Choose another group, or import again "
            f"with {option_of_another_command('group')}."
        )
    return linked


def check_tiles_apart(train: Samples, val: Samples) -> None:
    """Refuse two sets of one place's tiles if they share a pixel."""
    from scipy.spatial import KDTree

    def corners(samples: Samples) -> Array:
        both = [column_values(samples.columns, name, samples.rows) for name in ("top", "left")]
        return np.asarray(np.stack(both, axis=1) / samples.stacks.shape[2:])

    if len(train) and len(val):
        distances, _ = KDTree(corners(train)).query(corners(val), p=np.inf)
        if count := np.count_nonzero(distances < 1 - 1e-9):
            raise InputError(
                f"This split would leak: {count} of val's tiles overlap tiles of train. Use the "
                f"recorded splits, or import again with a {option_of_another_command('stride')} as "
                f"large as the tile, or for cells with this {option_of_another_command('group')}."
            )
