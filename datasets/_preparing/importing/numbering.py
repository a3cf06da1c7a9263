"""Which column of a table of LEDs says in what order they were lit."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import warn

_NUMBER = r"(?:no|nr|num|number|n|index|idx|id)"
# The first that a table has gives the order. A frame's number says it outright, and a bare
# number may only count the table's rows.
_HEADINGS = [
    re.compile(rf"(?:led_?)?(?:frame|image|order|sequence|seq)(?:_?{_NUMBER})?\.?"),
    re.compile(rf"led_?{_NUMBER}\.?|{_NUMBER}\.?_?led"),
    re.compile("led"),
    re.compile(rf"{_NUMBER}\.?|#"),
    re.compile(rf"channel(?:_?{_NUMBER})?\.?"),
]


def numbering_heading(headings: Sequence[str]) -> str | None:
    return next((one for known in _HEADINGS for one in headings if known.fullmatch(one)), None)


def is_numbering(values: Array) -> bool:
    """Whether numbers count up by one, in whatever order they are listed."""
    return bool((np.diff(np.sort(values)) == 1).all() and (values % 1 == 0).all())


def led_order(path: Path, numbers: Sequence[float]) -> Array:
    """Return the rows of a table in the order of their numbers."""
    order = np.argsort(numbers)
    ordered = np.take(numbers, order)
    if len(breaks := np.flatnonzero(np.diff(ordered) != 1)):
        before, after = ordered[breaks[0] : breaks[0] + 2]
        raise ValueError(
            f"{path} must number its LEDs without a gap or a repeat, but {after:g} follows "
            f"{before:g}. Correct the numbers."
        )
    return order


def check_unknown_columns(path: Path, columns: Mapping[str, Sequence[float]]) -> None:
    """Speak up if a column that is not understood could be meant to reorder the rows."""
    for name, numbers in columns.items():
        values = np.array(numbers)
        are_distinct = len(np.unique(values)) == len(values) and (values % 1 == 0).all()
        if not are_distinct or (np.diff(values) > 0).all():
            continue
        doubt = (
            f"{path} has the unknown column {name!r}, which may number the LEDs in another order "
            "than its rows have. If it gives the frames' order, name it led_num; else remove it."
        )
        if is_numbering(values):
            raise ValueError(doubt)
        warn(f"{doubt} The rows' order is taken.")
