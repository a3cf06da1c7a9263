"""CSV files and workbooks, as spreadsheets and people write them."""

from __future__ import annotations

import collections
import csv
import io
import math
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from multiled.datasets._formats.file_array import UnusableFileError, reading
from multiled.datasets._runtime.paths import existing_file
from multiled.datasets._runtime.progress import size_text
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._base.text import is_formula_error, is_missing

MAX_TEXT_BYTES = 64 * 10**6
WORKBOOKS = (".xlsx", ".xlsm")

_NUMBER = re.compile(r"[+-]?([0-9]{1,200}([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([ '\u2019.,])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")


class _Exact(str):
    """A number of a workbook, whose point is no mark between thousands."""

    __slots__ = ()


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
        '"CSV UTF-8" or as .xlsx.'
    )


def heading(cell: str) -> str:
    """Return a column's name without what varies in how it is typed."""
    return re.sub(r"[\s_-]+", "_", cell.strip("# ").casefold()) or cell.strip()


def _digits(cell: str) -> tuple[str, str]:
    """Return a cell in ASCII, and the mark that surely parted its thousands, which is left out."""
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if (match := _GROUPED.fullmatch(cell)) and not _MAYBE_THOUSANDS.fullmatch(cell):
        return cell.replace(match[1], ""), match[1]
    return cell, ""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(_digits(cell)[0]))


def as_numbers(
    cells: Sequence[str], separator: str, where: Callable[[int], str], are_small: bool = False
) -> list[float]:
    """Return a column's numbers, and NaN for other cells. `are_small` rules out thousands.

    What 1.200 or 1,250 means must show in the column's other numbers. Only where commas or spaces
    part the cells is a point a decimal mark of itself.
    """
    numbers = {place: _digits(cell) for place, cell in enumerate(cells) if is_number(cell)}
    doubts = {
        place: match[1]
        for place, (text, _) in numbers.items()
        if (match := _MAYBE_THOUSANDS.fullmatch(text)) and not isinstance(cells[place], _Exact)
    }
    sure = "".join(text for place, (text, _) in numbers.items() if place not in doubts)
    thousands, decimals = {mark for _, mark in numbers.values()}, set(sure) & {".", ","}
    if not decimals and "." not in thousands and separator in (",", " "):
        decimals = {"."}
    values = [math.nan] * len(cells)
    for place, (text, _) in numbers.items():
        if (mark := doubts.get(place)) and not are_small:
            if mark in thousands and mark not in decimals:
                text = text.replace(mark, "")
            elif mark in thousands or decimals != {mark}:
                raise InputError(
                    f"{where(place)} is ambiguous. Write {text.replace(mark, '')} if it has "
                    f"thousands, or {text}0 if it has decimals. A table saved as .xlsx leaves no "
                    "such doubt."
                )
        values[place] = float(text.replace(",", "."))
    return values


def stands_for_number(cell: str) -> bool:
    """Whether a cell shows that its row holds data, and is no title or header."""
    return is_number(cell) or is_formula_error(cell)


def check_cell_count(path: Path, rows: int, columns: int) -> None:
    """Refuse a table that would be huge once its short rows are filled up."""
    if rows * columns > MAX_TEXT_BYTES:
        raise UnusableFileError(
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
        self,
        path: Path,
        header: Sequence[str],
        rows: Sequence[Row],
        separator: str,
        has_header: bool = True,
    ) -> None:
        self.path, self.lines, self.has_header = path, [row.line for row in rows], has_header
        self._separator = separator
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

    def numbers(self, name: str, *, required: bool, are_small: bool = False) -> list[float]:
        """Return a column as numbers, with NaN where one is missing and need not be there."""
        cells = self.columns[name]
        values = as_numbers(
            cells,
            self._separator,
            lambda place: f"{self.at(place)}: {cells[place]!r} in column {name!r}",
            are_small,
        )
        for place, (cell, value) in enumerate(zip(cells, values, strict=True)):
            if math.isnan(value) and (required or not is_missing(cell)):
                raise InputError(f"{self.at(place)}: column {name!r} needs a number, got {cell!r}")
        return values


def read_table(
    path: Path,
    sheet: str | None,
    is_header: Callable[[list[str]], bool],
    implied_header: Callable[[list[str]], Sequence[str] | None],
    expected: str,
    separators: str = "\t;,|",
) -> Table:
    """Read a table, whatever its separator or its sheet, and whatever stands above it.

    `is_header` knows a header by its headings. For a file with none, `implied_header` knows a
    row of data by its cells, and names them.
    """
    is_workbook = path.suffix.lower() in WORKBOOKS
    # The rows of each sheet, or those that each separator gives.
    if is_workbook:
        readings = _sheets(path, sheet)
        first_line = next((", ".join(rows[0].cells) for rows in readings.values() if rows), "")
    else:
        text = read_text(path)
        used = [mark for mark in separators if mark in text] or [
            "," if "," in separators else separators[0]
        ]
        readings = {mark: _rows(path, text, mark) for mark in used}
        first_line = next((line for line in text.splitlines() if line.strip()), "")
    found = f"It starts with {first_line[:80]!r}."

    def below_header(rows: list[Row], separator: str) -> Table | None:
        for place, row in enumerate(rows):
            if is_header([heading(cell) for cell in row.cells if cell]):
                below = rows[place + 1 :]
                next_row = [heading(cell) for one in below[:1] for cell in one.cells if cell]
                if sum(map(bool, row.cells)) == 1 and next_row and is_header(next_row):
                    continue  # a title, such as Labels
                # numpy.savetxt puts "# " before the header, which a space parts off as a cell.
                is_mark = row.cells[0] == "#" and all(len(r.cells) < len(row.cells) for r in below)
                return Table(path, row.cells[is_mark:], below, separator)
        return None

    def without_header(rows: list[Row], separator: str) -> Table | None:
        nonlocal found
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
                return Table(path, header, rows[place:], separator, has_header=False)
        return None

    for find in (below_header, without_header):
        tables = (
            (name, find(rows, "" if is_workbook else name)) for name, rows in readings.items()
        )
        for name, table in tables:
            if table is None:
                continue
            if is_workbook and (others := [other for other, its_table in tables if its_table]):
                raise InputError(
                    f"{path} has such a table in the sheets {name!r} and {others[0]!r}. Name one, "
                    f"as {path.name}:{name}."
                )
            return table
    raise InputError(f"{path} needs a header with {expected}. {found}")


def _sheets(path: Path, wanted: str | None) -> dict[str, list[Row]]:
    """Return the rows of one sheet of a workbook, or of all that are not hidden."""
    import openpyxl

    def rows_of(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some writers state too few rows
        for line, row in enumerate(sheet.iter_rows(), 1):
            check_cell_count(path, line, len(row) or 1)
            if any(cells := [_cell_text(cell.value, cell.number_format) for cell in row]):
                yield Row(line, cells)

    with existing_file(path).open("rb") as file, reading(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it would not save
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > 8 * MAX_TEXT_BYTES:
            raise UnusableFileError(f"{path} unpacks to over {size_text(8 * MAX_TEXT_BYTES)}")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        if wanted is not None and wanted not in book.sheetnames:
            raise UnusableFileError(f"{path} has no sheet {wanted!r}, but {book.sheetnames}")
        return {
            sheet.title: list(rows_of(sheet))
            for sheet in book.worksheets
            if (sheet.title == wanted if wanted else sheet.sheet_state == "visible")
        }


def _cell_text(value: object, number_format: str | None) -> str:
    """Return a workbook's cell as text. A number keeps the zeros that it shows: 007, 24.10."""
    if type(value) not in (int, float):
        text = "" if value is None else str(value).strip()
        return text if isinstance(value, str) else text.removesuffix(" 00:00:00")
    if zeros := re.fullmatch(r"0+(?:\.(0+))?", number_format or ""):
        shown = f"{value:0{len(zeros[0])}.{len(zeros[1] or '')}f}"
        if float(shown) == value:
            return _Exact(shown)
    return _Exact(repr(value).removesuffix(".0"))


def _rows(path: Path, text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, is not CSV: {error}") from None
    return [row for row in rows if any(row.cells)]
