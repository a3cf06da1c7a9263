"""Labels and per-field columns, from a CSV by source name or from an array."""

from __future__ import annotations

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiled.datasets._formats.lookup import FORMATS, one_array, split_key
from multiled.datasets._formats.tables import Table, is_missing, read_table
from multiled.datasets._preparing.importing.fields import Fields
from multiled.datasets._runtime.paths import PathLike
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import warn
from multiled.transforms._program.spec import NO_LABEL

_SOURCE_HEADINGS = (
    *("source", "source_name", "file", "filename", "file_name", "path", "folder", "name"),
    *("field", "image", "sample"),
)
_LABEL_HEADINGS = ("label", "labels", "class", "target", "y")
# Text that only looks like a number: it has leading zeros, or more digits than a float keeps.
_IDENTIFIER = re.compile(r"0[0-9]+|[0-9]{16,}")


@dataclasses.dataclass
class FieldLabels:
    kind: str = NO_LABEL
    values: Array | None = None
    class_names: list[str] | None = None
    columns: dict[str, Array] = dataclasses.field(default_factory=dict)


def read_labels(
    spec: PathLike, fields: Fields, group: str | None, has_targets: bool
) -> FieldLabels:
    """Return a label and columns for each field. Beside targets, a CSV gives only columns."""
    path, _ = split_key(spec)
    if path.suffix.lower() in FORMATS:
        if has_targets:
            raise ValueError("--targets and an array of --labels cannot both be the labels")
        return _array_labels(spec, fields.shape[0])

    by_name = _acquisitions_by_name(fields)
    table = read_table(
        path,
        lambda headings: len(headings) > 1 and any(one in _SOURCE_HEADINGS for one in headings),
        lambda cells: (
            ("source", "label") if len(cells) == 2 and _plain(cells[0]) in by_name else None
        ),
        "a column named source, and one named label",
    )
    source = max(
        (name for name in _SOURCE_HEADINGS if name in table.columns),
        key=lambda name: sum(_plain(cell) in by_name for cell in table.columns[name]),
    )
    others = [name for name in table.columns if name != source]
    label = None if has_targets else _label_column(path, others, group)
    rows = fields.per_field(_row_of_each(table, source, others, by_name, fields.names))
    result = FieldLabels() if label is None else _table_labels(table, label)
    result.values = None if result.values is None else result.values[rows]
    result.columns = {
        name: _column(table, name)[rows] for name in others if name != label or name == group
    }
    return result


def _array_labels(spec: PathLike, count: int) -> FieldLabels:
    array = one_array(spec)
    values = array.load()
    values = values.reshape(-1) if values.size == count == max(values.shape, default=1) else values
    if values.ndim not in (1, 2) or len(values) != count or not np.isfinite(values).all():
        raise ValueError(
            f"{array} must have a finite number, or a row of them, for each of the {count} "
            f"fields; its shape is {array.shape}. For images, use --targets."
        )
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    return _numbers_as_labels(values)


def _numbers_as_labels(values: Array) -> FieldLabels:
    if values.ndim == 1 and (values % 1 == 0).all() and np.abs(values).max() < 2**53:
        return FieldLabels("class", values.astype(np.int64))
    return FieldLabels("value", values.astype(np.float32))


def _plain(name: str) -> str:
    """Return a name without what varies in how it is typed."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")
    return name.removeprefix("./").rstrip("/.\0")


def _acquisitions_by_name(fields: Fields) -> dict[str, set[int]]:
    """Map each way to name a source, with or without its suffix and folders, to its fields."""
    by_name = collections.defaultdict(set)
    for number, acquisition in enumerate(fields.acquisitions):
        for stack in acquisition:
            for path in {stack.path, stack.path if stack.folder else stack.path.with_suffix("")}:
                for start in range(len(path.parts)):
                    by_name[_plain(Path(*path.parts[start:]).as_posix())].add(number)
    return dict(by_name)


def _label_column(path: Path, others: list[str], group: str | None) -> str | None:
    named = [name for name in _LABEL_HEADINGS if name in others]
    rest = [name for name in others if name != group]
    if not named and len(rest) > 1:
        raise ValueError(f"{path} has the columns {', '.join(rest)}. Name one of them label.")
    return next(iter(named + rest), None)


def _row_of_each(
    table: Table, source: str, others: list[str], by_name: dict[str, set[int]], names: Sequence[str]
) -> Array:
    """Return the table's row for each acquisition."""
    rows: dict[int, int] = {}
    for row, cell in enumerate(table.columns[source]):
        matches = sorted(by_name.get(_plain(cell), ()))
        if not matches:
            raise ValueError(
                f"{table.at(row)}, has a label for {cell!r}, which is no source (those are "
                f"{', '.join(names[:5])}{', ...' * (len(names) > 5)}). Correct or remove the row."
            )
        if len(matches) > 1:
            raise ValueError(
                f"{table.at(row)}: {cell!r} could be {names[matches[0]]} or {names[matches[1]]}. "
                "Write more of its path."
            )
        earlier = rows.setdefault(matches[0], row)
        if any(
            _plain(table.columns[one][row]) != _plain(table.columns[one][earlier]) for one in others
        ):
            raise ValueError(
                f"{table.at(row)}, disagrees with line {table.lines[earlier]} about "
                f"{names[matches[0]]}. Remove one of them."
            )
    if unlabelled := [name for number, name in enumerate(names) if number not in rows]:
        raise ValueError(f"{table.path} has no row for the source {unlabelled[0]}. Add one.")
    return np.array([rows[number] for number in range(len(names))])


def _table_labels(table: Table, name: str) -> FieldLabels:
    from natsort import natsorted

    cells = table.columns[name]
    if table.has_numbers(name):
        if (row := table.first_text(name)) is not None:
            raise ValueError(
                f"{table.at(row)}: the label {cells[row]!r} is text, and others are numbers. "
                "Make them all numbers, or all text, such as 'grade 1'."
            )
        return _numbers_as_labels(np.array(table.numbers(name, required=True)))
    # A lone "-" is a class where there is a "+".
    for row, cell in enumerate(cells):
        if is_missing(cell) and not (cell == "-" and "+" in cells):
            raise ValueError(f"{table.at(row)}, has no label: {cell!r}. Fill it in.")
    spellings = {_plain(cell): cell for cell in reversed(cells)}
    classes = natsorted(spellings)
    names = [spellings[one] for one in classes]
    number = {one: place for place, one in enumerate(classes)}
    return FieldLabels("class", np.array([number[_plain(cell)] for cell in cells]), names)


def _column(table: Table, name: str) -> Array:
    cells = table.columns[name]
    if not table.has_numbers(name) or any(map(_IDENTIFIER.fullmatch, cells)):
        return np.array(cells)
    if (row := table.first_text(name)) is not None:
        warn(f"{table.at(row)}: {cells[row]!r} is no number, so column {name!r} is kept as text.")
        return np.array(cells)
    values = np.array(table.numbers(name, required=False))
    return (
        values.astype(np.int64) if (values % 1 == 0).all() and abs(values).max() < 2**53 else values
    )
