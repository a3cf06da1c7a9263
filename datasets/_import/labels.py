"""Labels and per-field columns, from a table by source name or from an array."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from multiled.datasets._core.columns import AS_TYPED, distinct_texts, joined_classes
from multiled.datasets._core.groups import is_no_name
from multiled.datasets._formats.lookup import FORMATS, one_array, split_key
from multiled.datasets._formats.tables import Table, read_table, stray_text
from multiled.datasets._import.fields import Sources
from multiled.datasets._import.pairing import spellings_of_source
from multiled.datasets._runtime.paths import PathLike
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._base.option_names import option
from multiled.transforms._base.text import as_class, as_it_looks, is_formula_error
from multiled.transforms._program.spec import NO_LABEL

_SOURCE_HEADINGS = (
    *("source", "source_name", "file", "filename", "file_name", "path", "folder", "name"),
    *("field", "image", "sample"),
)
_LABEL_HEADINGS = ("label", "labels", "class", "target")
_ROW_HEADINGS = ("#", "id", "idx", "row", "number", "sample", "image", "cell", "frame")
_COORDINATE = re.compile(
    r"(.*_)?([xyz]m?|rows?|col(umn)?s?|top|left|pos(ition)?|centroid|cent(er|re))[0-9]?([_(\[].*)?"
    r"|(pos|cent(er|re|roid))[xyz]|[xyz](pos|coord)"
)
# Words for a missing value that may well be a class.
_CLASS_WORDS = {"none", "nil", "missing", "unknown", "undefined", "blank", "empty"}
# A number with a sign, a unit or a range. Names and grades such as 2b, 293T and 3+4 are none.
_ALMOST_NUMBER = re.compile(
    r"(?![0-9]+ ?\+(?!/?-))(?:[\W_]*[0-9][\W0-9_]*|"
    r"(\W*|ca\.? ?|about |approx\.? ?)(?:[0-9]*[.,][0-9].*|[0-9]+(?:[ %±/].*"
    r"|°.*|([fpnuμmckd]?(m|g|l|s|mol)|k|h|hrs?|min|days?|y|yrs?|rad|deg|px|ppm|x)[23]?(\W.*)?)))"
)
_ZERO_DECIMALS = re.compile(r"[.,]0+$")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")
# Text that only looks like a number: it has leading zeros, or more digits than a float keeps.
_IDENTIFIER = re.compile(r"0[0-9]+|[0-9]{16,}")


@dataclasses.dataclass
class FieldLabels:
    kind: str = NO_LABEL
    values: Array | None = None
    class_names: list[str] | None = None
    columns: dict[str, Array] = dataclasses.field(default_factory=dict)

    def take(self, rows: Array) -> FieldLabels:
        values = None if self.values is None else self.values[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return FieldLabels(self.kind, values, self.class_names, columns)


class SourceNames:
    """Each way to name a source, with or without its suffix and folders."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self._by_name = sources, collections.defaultdict[str, set[int]](set)
        for number, (_, position, _, *both) in enumerate(zip(*sources, strict=True)):
            names = [
                Path(*path.parts[start:]).as_posix()
                for given in itertools.chain(*both)
                for path in spellings_of_source(given)
                for start in range(len(path.parts))
            ]
            if position is not None:
                names += [position, *(f"{name}{mark}{position}" for name in names for mark in ":/")]
            for name in names:
                self._by_name[_plain(name)].add(number)

    def __contains__(self, cell: str) -> bool:
        return self._known_part(cell) in self._by_name

    def _known_part(self, cell: str) -> str:
        """A store has kept only the end of each path, and a table may have all of it."""
        name = _plain(cell)
        if not self._sources.paths[0][0].is_absolute():
            while name not in self._by_name and "/" in name:
                name = name.partition("/")[2]
        return name

    def column_of(self, table: Table) -> str | None:
        """Return the column that names the sources; None if the table has none."""
        named = [name for name in _SOURCE_HEADINGS if name in table.columns]
        matches = {name: sum(cell in self for cell in set(table.columns[name])) for name in named}
        best = max(named, key=matches.__getitem__, default=None)
        # With one source, a column such as name is about something else.
        is_needed = best == "source" or len({paths[0] for paths in self._sources.paths}) > 1
        return best if best and (matches[best] or is_needed) else None

    def of_rows(self, table: Table, column: str) -> list[tuple[int, ...]]:
        """Return each row's acquisitions. A source with several positions stands for them all."""
        found: dict[str, tuple[int, ...]] = {}
        names, spelt = self._sources.names, dict[str, str]()
        for row, cell in enumerate(table.columns[column]):
            if cell in found:
                continue
            known = self._known_part(cell)
            found[cell] = matches = tuple(sorted(self._by_name.get(known, ())))
            if not matches:
                raise InputError(
                    f"{table.at(row)}, names {cell!r}, which is no source (those are "
                    f"{first_few(names, 5)}). Correct or remove the row."
                )
            if len({self._sources.paths[match][0] for match in matches}) > 1:
                raise InputError(
                    f"{table.at(row)}: {cell!r} could be {names[matches[0]]} or "
                    f"{names[matches[-1]]}. Write more of its path."
                )
            if _plain(other := spelt.setdefault(known, cell)) != _plain(cell):
                raise InputError(
                    f"{table.at(row)}: either {cell!r} or {other!r} could be the source "
                    f"{names[matches[0]]}. Remove the rows of the one that is not."
                )
        return [found[cell] for cell in table.columns[column]]


def read_labels(
    spec: PathLike,
    sources: Sources,
    groups: Collection[str | None],
    has_targets: bool,
    kind: str | None,
    known_classes: Sequence[str],
) -> FieldLabels:
    """Return a label and columns for each field. Beside targets, a table gives only columns.

    `kind` is the label's, if the user has named it. The `known_classes` keep their numbers.
    """
    path, sheet = split_key(spec)
    if path.suffix.lower() in FORMATS:
        if has_targets:
            raise InputError(
                f"{option('targets')} and an array of {option('labels')} cannot both be the labels"
            )
        return _array_labels(spec, sum(sources.counts), kind)

    names = SourceNames(sources)
    is_one_array = len({paths[0] for paths in sources.paths}) == 1 and sum(sources.counts) > 1

    def is_header(headings: list[str]) -> bool:
        has_label = any(title in _LABEL_HEADINGS or title in groups for title in headings)
        if is_one_array and has_label and headings[0] not in names:
            return True
        return len(headings) > 1 and any(title in _SOURCE_HEADINGS for title in headings)

    table = read_table(
        path,
        sheet,
        is_header,
        lambda cells: ("source", "label") if len(cells) == 2 and cells[0] in names else None,
        "a column named " + "source, and one named " * (not is_one_array) + "label",
    )
    source = names.column_of(table)
    others = [name for name in table.columns if name not in (source, "#")]
    label = None if has_targets else _label_column(path, others, groups)
    if source is None:
        rows = _rows_in_order(table, sources)
    else:
        rows = _row_of_each(table, names.of_rows(table, source), others, sources.names)
        rows = np.repeat(rows, sources.counts)
    return labels_and_columns(table, others, label, groups, kind, known_classes).take(rows)


def labels_and_columns(
    table: Table,
    names: Sequence[str],
    label: str | None,
    groups: Collection[str | None],
    kind: str | None,
    known_classes: Sequence[str],
) -> FieldLabels:
    """Return some of a table's columns, of which one may be the label."""
    result = FieldLabels() if label is None else _table_labels(table, label, kind, known_classes)
    for name in names:
        if name != label or name in groups:
            result.columns |= (
                {name: _group(table, name)} if name in groups else _columns(table, name)
            )
    return result


def _rows_in_order(table: Table, sources: Sources) -> Array:
    if (count := sum(sources.counts)) != len(table.lines):
        raise InputError(
            f"{table.path} names no source, so it needs a row for each of the {count} fields of "
            f"{sources.files[0]}, in their order. It has {len(table.lines)}."
        )
    counters = {name: cells for name, cells in table.columns.items() if name in _ROW_HEADINGS}
    for name, cells in (counters | table.unnamed_columns).items():
        numbers = [int(cell) if cell.isdecimal() else -1 for cell in cells]
        if sorted(numbers) in ([*range(count)], [*range(1, count + 1)]) and numbers != sorted(
            numbers
        ):
            raise InputError(
                f"The column {name!r} of {table.path} numbers its rows in another order. Sort the "
                "table by it if those are the array's, and otherwise rename it."
            )
    return np.arange(count)


def _array_labels(spec: PathLike, count: int, kind: str | None) -> FieldLabels:
    array = one_array(spec)
    values = array.load()
    values = values.reshape(-1) if values.size == count == max(values.shape, default=1) else values
    if values.ndim not in (1, 2) or len(values) != count or not np.isfinite(values).all():
        raise InputError(
            f"{array} must have a finite number, or a row of them, for each of the {count} fields; "
            f"its shape is {array.shape}. For images, use {option('targets')}."
        )
    is_one_hot = values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()
    if is_one_hot and kind != "value":
        return FieldLabels("class", values.argmax(axis=1).astype(np.int64))
    return _numbers_as_labels(values, kind, array)


def _numbers_as_labels(values: Array, kind: str | None, name: object) -> FieldLabels:
    largest = float(np.abs(values.astype(np.float64)).max())
    are_whole = values.ndim == 1 and (values % 1 == 0).all() and largest < 2**53
    if kind == "class" and not are_whole:
        raise InputError(
            f"{option('label_kind', 'class')} needs a whole number for each field, unlike {name}"
        )
    if kind == "value" or not are_whole:
        if largest > float(np.finfo(np.float32).max):
            raise InputError(f"{name} reaches {largest:g}, which overflows float32. Rescale it.")
        return FieldLabels("value", values.astype(np.float32))
    classes = values.astype(np.int64)
    if kind is None and _look_like_measurements(distinct := np.unique(classes)):
        listed = first_few([str(number) for number in distinct], 8)
        warn(
            f"The labels in {name} are whole numbers, and were taken as classes, but {listed} are "
            f"odd class numbers. Pass {option('label_kind', 'value')} if they are measurements, or "
            f"{option('label_kind', 'class')} if they are not."
        )
    return FieldLabels("class", classes)


def _look_like_measurements(distinct: Array) -> bool:
    """Whether ascending whole numbers are unlike classes, which count from 0 or 1."""
    is_sparse = distinct[-1] >= max(10, 2 * len(distinct))
    has_steps = len(distinct) > 2 and np.gcd.reduce(distinct) > 1
    return bool(distinct[0] < 0 or is_sparse or has_steps)


def _plain(name: str) -> str:
    """Return a name without what varies in how it is typed."""
    return as_it_looks(name).replace("\\", "/").removeprefix("./").rstrip("/.")


def _label_column(path: Path, others: list[str], groups: Collection[str | None]) -> str | None:
    named = ["label"] if "label" in others else [name for name in others if name in _LABEL_HEADINGS]
    rest = named or [name for name in others if name not in groups]
    # With no x beside it, y is the usual letter for a label.
    if len(rest) > 1 or (rest != ["y"] and any(map(_COORDINATE.fullmatch, rest))):
        raise InputError(f"{path} has the columns {', '.join(others)}. Name one of them label.")
    return next(iter(rest), None)


def _row_of_each(
    table: Table, owners: Sequence[Sequence[int]], others: list[str], names: Sequence[str]
) -> Array:
    """Return the table's row for each acquisition."""
    rows: dict[int, int] = {}
    for row, matches in enumerate(owners):
        earlier = min(rows.setdefault(match, row) for match in matches)
        if earlier != row and any(
            as_class(table.columns[other][row]) != as_class(table.columns[other][earlier])
            for other in others
        ):
            raise InputError(
                f"{table.at(row)}, disagrees with line {table.lines[earlier]} about "
                f"{names[matches[0]]}. Remove one of them."
            )
    if unlabelled := [name for number, name in enumerate(names) if number not in rows]:
        raise InputError(f"{table.path} has no row for the source {unlabelled[0]}. Add one.")
    return np.array([rows[number] for number in range(len(names))])


def _table_labels(table: Table, name: str, kind: str | None, known: Sequence[str]) -> FieldLabels:
    from natsort import natsorted

    cells = table.columns[name]
    if table.has_numbers(name):
        if rows := stray_text(cells):
            raise InputError(
                f"{table.at(rows[0])}: the label {cells[rows[0]]!r} is text, and others are "
                "numbers. Make them all numbers, or all text, such as 'grade 1'."
            )
        values = np.array(table.numbers(name, required=True))
        # Decimals mark measurements, but for 0.0, 1.0 and so on, as pandas may write classes.
        count_up = values.min() in (0, 1) and (np.diff(np.unique(values)) == 1).all()
        if kind is None and not count_up and any(map(_ZERO_DECIMALS.search, cells)):
            kind = "value"
        return _numbers_as_labels(values, kind, table.path)
    if kind == "value":
        raise InputError(
            f"{table.at(0)}: {option('label_kind', 'value')} needs numbers, got {cells[0]!r}"
        )
    texts, places = distinct_texts(np.array(cells, object))
    firsts = np.unique(places, return_index=True)[1]
    lines = {text: table.at(row) for text, row in zip(texts, firsts, strict=True)}
    # A lone "-" is a class where there is a "+".
    classes = _CLASS_WORDS | ({"-"} if {*texts, *known} & {"+", "++", "+++"} else set())
    for text in texts:
        if is_no_name(text) and as_it_looks(text) not in classes:
            raise InputError(f"{lines[text]}, has no label: {text!r}. Fill it in.")
    almost = [text for text in texts if _ALMOST_NUMBER.fullmatch(as_it_looks(text))]
    if kind is None and 2 * len(almost) >= len(texts):
        raise InputError(
            f"{lines[almost[0]]}: the label {almost[0]!r} is almost a number. Write measurements "
            f"as bare numbers, or pass {option('label_kind', 'class')} if these are classes."
        )
    spellings = {as_class(text): text for text in reversed(texts)}
    names = natsorted(
        sorted(spellings.values()), key=lambda text: unicodedata.normalize("NFKC", text).casefold()
    )
    number = {as_class(text): place for place, text in enumerate(names)}
    own = np.array([number[as_class(text)] for text in texts])[places]
    return FieldLabels("class", *joined_classes(known, own, names, [lines[text] for text in names]))


def _group(table: Table, name: str) -> Array:
    """Return a column of names. Plain whole numbers lose nothing by being numbers."""
    cells = table.columns[name]
    for row, cell in enumerate(cells):
        if is_no_name(cell):
            raise InputError(f"{table.at(row)}, has no {name}: {cell!r}. Fill it in.")
    are_whole = all(map(_WHOLE_NUMBER.fullmatch, cells))
    return np.array([*map(int, cells)], np.int64) if are_whole else np.array(cells, object)


def _columns(table: Table, name: str) -> dict[str, Array]:
    """Return a further column, and its cells as they were typed if numbers may lose that."""
    cells = table.columns[name]
    are_names = any(map(_IDENTIFIER.fullmatch, cells))
    strays = [row for row in stray_text(cells) if not are_names or is_formula_error(cells[row])]
    table.warn_of_text(name, strays, "is kept as text")
    if strays or are_names or not table.has_numbers(name):
        return {name: np.array(cells, object)}
    try:
        values = np.array(table.numbers(name, required=False))
    except InputError:  # 1.200 may have thousands or decimals, and as text it loses nothing
        return {name: np.array(cells, object)}
    if (values % 1 == 0).all() and abs(values).max() < 2**53:
        values = values.astype(np.int64)
    if all(map(_WHOLE_NUMBER.fullmatch, itertools.compress(cells, values == values))):
        return {name: values}
    return {name: values, name + AS_TYPED: np.where(values == values, np.array(cells, object), "")}
