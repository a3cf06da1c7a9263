"""CSV files as spreadsheets and people write them."""

from __future__ import annotations

import collections
import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from multiled.datasets._runtime.paths import existing_file
from multiled.datasets._runtime.progress import size_text
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn

MAX_TEXT_BYTES = 64 * 10**6

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-"}
_NUMBER = re.compile(r"[+-]?([0-9]{1,200}([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")
# What a formula that failed leaves in its cell, in any language: #DIV/0!, #NAME?, #WERT!, Err:502.
_FORMULA_ERROR = re.compile(r"#[^\s#]{2,20}[!?]|#{3,}|#N[/.]?[ABDV]|Err:[0-9]{3}", re.IGNORECASE)
# Thousands that are told from decimals by a space, or by the other mark coming after them.
_GROUPED = re.compile(
    r"[+-]?[0-9]{1,3}(?:( )[0-9]{3}(?: [0-9]{3})*(?:[.,][0-9]+)?"
    r"|([.,])[0-9]{3}(?:\2[0-9]{3})*(?!\2)[.,][0-9]+)"
)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path) -> str:
    if (size := existing_file(path).stat().st_size) > MAX_TEXT_BYTES:
        raise InputError(
            f"{path} is {size_text(size)}, and the limit for text is {size_text(MAX_TEXT_BYTES)}"
        )
    return decoded(path.read_bytes(), path)


def decoded(content: bytes, path: Path) -> str:
    try:
        text = content.decode("utf-8-sig")
        if (at := content.find(0)) < 0:
            return text
    except UnicodeDecodeError as error:
        at = error.start
    raise InputError(
        f"{path} is not UTF-8 text (at byte {at}). Save it as UTF-8: in a spreadsheet, as "
        '"CSV UTF-8".'
    )


def heading(cell: str) -> str:
    """Return a column's name without what varies in how it is typed."""
    return re.sub(r"[\s_-]+", "_", cell.strip("# ").casefold()) or cell.strip()


def _digits(cell: str) -> str:
    """Return a cell that may be a number in ASCII, with no marks between its thousands."""
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    return cell.replace(match[1] or match[2], "") if (match := _GROUPED.fullmatch(cell)) else cell


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_digits(cell)))


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_formula_error(cell: str) -> bool:
    return bool(_FORMULA_ERROR.fullmatch(cell))


def stands_for_number(cell: str) -> bool:
    """Whether a cell shows that its row holds data, and is no title or header."""
    return is_number(cell) or is_formula_error(cell)


def check_cell_count(path: Path, rows: int, columns: int) -> None:
    """Refuse a table that would be huge once its short rows are filled up."""
    if rows * columns > MAX_TEXT_BYTES:
        raise InputError(
            f"{path} has {rows} rows and {columns} columns, and the limit is {MAX_TEXT_BYTES} "
            "cells. Remove the columns that are not needed."
        )


def stray_text(cells: Sequence[str]) -> list[int]:
    """Return the rows of a column that hold text among numbers, or the error of a formula."""
    is_stray = (
        (lambda cell: not is_number(cell)) if any(map(is_number, cells)) else is_formula_error
    )
    return [row for row, cell in enumerate(cells) if is_stray(cell) and not is_missing(cell)]


class Table:
    """Named columns of text."""

    def __init__(
        self, path: Path, header: Sequence[str], rows: Sequence[Row], has_header: bool = True
    ) -> None:
        self.path, self.lines, self.has_header = path, [row.line for row in rows], has_header
        names = [heading(cell) for cell in header]
        if twice := [name for name, n in collections.Counter(names).items() if name and n > 1]:
            raise InputError(f"{path} has two columns named {twice[0]!r}. Rename one.")
        width = max(place for place, name in enumerate(names) if name) + 1
        check_cell_count(path, len(rows), width)
        for row in rows:
            if any(row.cells[width:]):
                raise InputError(
                    f"{path}, line {row.line}, has more cells than the header: {row.cells}. "
                    "Name every column, and put quotes around a value that holds the separator."
                )
        if not rows:
            raise InputError(f"{path} has a header and no rows")
        self.columns: dict[str, list[str]] = {}
        # Such as the index that pandas writes, by their place.
        self.unnamed_columns: dict[str, list[str]] = {}
        for place, name in enumerate(names[:width]):
            cells = [row.cells[place] if place < len(row.cells) else "" for row in rows]
            (self.columns if name else self.unnamed_columns)[name or f"{place + 1}"] = cells
        numbers = (_digits(cell) for row in rows for cell in row.cells if is_number(cell))
        comma = any("," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in numbers)
        self._decimal_mark = "," if comma else "."

    def at(self, place: int) -> str:
        return f"{self.path}, line {self.lines[place]}"

    def has_numbers(self, name: str) -> bool:
        return any(map(is_number, self.columns[name]))

    def warn_of_text(self, name: str, rows: Sequence[int], outcome: str) -> None:
        """Name the cells of a column that should be numbers, if there are any."""
        cells = self.columns.get(name) or self.unnamed_columns[name]
        if rows:
            lines = first_few([str(self.lines[row]) for row in rows[1:]], 10)
            warn(
                f"{self.at(rows[0])}: {cells[rows[0]]!r} is no number, so column {name!r} "
                f"{outcome}.{f' See also line {lines}.' if lines else ''}"
            )

    def numbers(self, name: str, *, required: bool) -> list[float]:
        """Return a column as numbers, with NaN where one is missing and need not be there."""
        values = []
        for place, cell in enumerate(self.columns[name]):
            cell = _digits(cell)
            if (match := _MAYBE_THOUSANDS.fullmatch(cell)) and match[1] != self._decimal_mark:
                raise InputError(
                    f"{self.at(place)}: {cell!r} in column {name!r} is ambiguous. Write "
                    f"{cell.replace(match[1], self._decimal_mark)} or {cell.replace(match[1], '')}."
                )
            if not is_number(cell) and (required or not is_missing(cell)):
                raise InputError(f"{self.at(place)}: column {name!r} needs a number, got {cell!r}")
            values.append(float(cell.replace(",", ".")) if is_number(cell) else math.nan)
        return values


def read_table(
    path: Path,
    is_header: Callable[[list[str]], bool],
    implied_header: Callable[[list[str]], Sequence[str] | None],
    expected: str,
    separators: str = "\t;,|",
) -> Table:
    """Read a table, whatever its separator and whatever stands above it.

    `is_header` knows a header by its headings. For a file with none, `implied_header` knows a
    row of data by its cells, and names them.
    """
    text = read_text(path)
    readings = [
        _rows(path, text, separator)
        for separator in separators
        if separator in text or len(separators) == 1
    ]
    for rows in readings:
        for place, row in enumerate(rows):
            if is_header([heading(cell) for cell in row.cells if cell]):
                below = rows[place + 1 :]
                # numpy.savetxt puts "# " before the header, which a space parts off as a cell.
                is_mark = row.cells[0] == "#" and all(len(r.cells) < len(row.cells) for r in below)
                return Table(path, row.cells[is_mark:], below)
    first_line = next((line for line in text.splitlines() if line.strip()), "")
    found = f"It starts with {first_line[:80]!r}."
    for rows in readings:
        for place, row in enumerate(rows):
            filled = [cell for cell in row.cells if cell]
            if names := implied_header(filled):
                # A row just above that is as wide is a header that we don't know, or bad data.
                if place and sum(map(bool, rows[place - 1].cells)) >= len(filled):
                    above = rows[place - 1]
                    found = f"Its line {above.line} is neither that nor data: {above.cells!r:.80}."
                    break
                unused = iter(names)
                header = [next(unused) if cell else "" for cell in row.cells]
                return Table(path, header, rows[place:], has_header=False)
    raise InputError(f"{path} needs a header with {expected}. {found}")


def _rows(path: Path, text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, is not CSV: {error}") from None
    return [row for row in rows if any(row.cells)]
