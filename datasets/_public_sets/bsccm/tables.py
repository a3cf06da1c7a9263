"""The index and the table of markers, which a program wrote, and which are joined by a key."""

from __future__ import annotations

import contextlib
import csv
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from multiled.datasets._formats.file_array import UnusableFileError, reading
from multiled.transforms._base.arrays import Array

KEY = "global_index"
_GATE = "selection_gated_"
_CLASSES = {
    "lymphocyte": ("CD3_hi_CD_16_lo",),
    "granulocyte": ("CD16_hi_CD45_mid", "CD16_hi_CD45_lomid", "CD16_hi_CD45_lo"),
    "monocyte": ("CD45_hi_CD_16_lo", "CD45_hi_CD_16_mid", "CD45_hi_CD_16_hi"),
}
_MARKER_MODELS = ("_full_model_unmixed", "_single_antibody_model_unmixed")
_BOOLEANS = {"true": True, "false": False}


def read_columns(
    name: str, content: bytes, is_wanted: Callable[[str], bool], required: Sequence[str]
) -> dict[str, Array]:
    """Return the wanted columns as numbers, booleans or text."""
    with reading(name):
        rows = csv.reader(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline=""))
        header = next(rows)
        if missing := [one for one in required if one not in header]:
            raise UnusableFileError(f"{name} lacks the columns {', '.join(missing)}")
        places = [
            at for at, one in enumerate(header) if one in required or (one and is_wanted(one))
        ]
        cells: list[list[str]] = [[] for _ in places]
        appends = [(at, column.append) for at, column in zip(places, cells, strict=True)]
        for row in filter(None, rows):
            if len(row) != len(header):
                raise UnusableFileError(f"{name}, line {rows.line_num}, does not fit the header")
            for at, append in appends:
                append(row[at])
        columns = {header[at]: _typed(column) for at, column in zip(places, cells, strict=True)}
    keys = columns[KEY]
    if keys.dtype.kind != "i" or len(np.unique(keys)) < len(keys):
        raise UnusableFileError(f"{name} needs a different whole {KEY} in each row")
    return columns


def _typed(cells: list[str]) -> Array:
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            filled = cells if kind is int or all(cells) else (cell or "nan" for cell in cells)
            return np.fromiter(map(kind, filled), kind, len(cells))
    texts = {text: text for text in set(cells)}
    if {text.lower() for text in texts} <= {*_BOOLEANS, ""}:
        return np.array([cell.lower() == "true" for cell in cells])
    return np.array([texts[cell] for cell in cells], object)  # each text once in memory


class Labelled(NamedTuple):
    rows: Array  # of the index
    labels: Array
    names: list[str]
    in_two_classes: int = 0


def _joined(
    name: str, content: bytes, cells: Array, is_wanted: Callable[[str], bool]
) -> tuple[Array, dict[str, Array]]:
    """Return the index's rows that the table of markers has, and its columns for them."""
    columns = read_columns(name, content, is_wanted, [KEY])
    _, rows, own_rows = np.intersect1d(cells, columns.pop(KEY), return_indices=True)
    order = rows.argsort()
    return rows[order], {one: values[own_rows[order]] for one, values in columns.items()}


def classes(name: str, content: bytes, cells: Array, all_ten: bool) -> Labelled:
    """Return the cells that are in exactly one class. The ten come in the table's order."""
    rows, columns = _joined(name, content, cells, lambda one: one.startswith(_GATE))
    gates = {one.removeprefix(_GATE): values == 1 for one, values in columns.items()}
    if missing := [gate for some in _CLASSES.values() for gate in some if gate not in gates]:
        raise UnusableFileError(f"{name} lacks the column {_GATE}{missing[0]}")
    groups = {gate: (gate,) for gate in gates} if all_ten else _CLASSES
    is_in = np.stack([np.any([gates[one] for one in some], axis=0) for some in groups.values()], 1)
    count = is_in.sum(axis=1)
    labels = is_in[count == 1].argmax(axis=1)
    return Labelled(rows[count == 1], labels, list(groups), int(np.count_nonzero(count > 1)))


def markers(name: str, content: bytes, cells: Array) -> Labelled:
    """Return the cells that have any marker, with NaN for each that they lack."""
    rows, columns = _joined(name, content, cells, lambda one: one.endswith(_MARKER_MODELS))
    names = [one for model in _MARKER_MODELS for one in columns if one.endswith(model)]
    if not names or any(columns[one].dtype.kind not in "if" for one in names):
        raise UnusableFileError(
            f"{name} needs columns of numbers named <marker>{_MARKER_MODELS[0]}"
        )
    levels = np.stack([columns[one] for one in names], axis=1).astype(np.float32)
    has_any = np.isfinite(levels).any(axis=1)
    return Labelled(rows[has_any], levels[has_any], names)
