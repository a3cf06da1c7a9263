"""Each LED's exposure, from a list, a table or an array."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multiled.datasets._formats.lookup import FORMATS, one_array, split_key
from multiled.datasets._formats.tables import is_number, read_table, read_text, stands_for_number
from multiled.datasets._preparing.importing.numbering import table_order
from multiled.datasets._runtime.paths import PathLike
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option

_HEADING = re.compile(r"(exposures?|exp|time)(?![a-z]).*")


def listed_numbers(text: str) -> list[float] | None:
    """Return the numbers in text such as ``1, 2.5, 4``; None if it holds anything else."""
    # Beside another separator, a comma within a number is its decimal mark.
    cells = re.split(r";|,?\s+" if re.search(r"[;\s]", text.strip()) else ",", text.strip())
    cells = [cell.replace(",", ".") for cell in cells if cell]
    are_numbers = cells and all(cell.isascii() and is_number(cell) for cell in cells)
    return [float(cell) for cell in cells] if are_numbers else None


def exposure_file(given: object) -> Path | None:
    """Return the file that `given` names, if it is no list of numbers."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and not listed_numbers(given)):
        return split_key(given)[0]
    return None


def read_exposures(given: PathLike | float | Sequence[float]) -> Array:
    """Return a positive number for each LED, in the order of the frames."""
    if (path := exposure_file(given)) is None:
        values = np.array(listed_numbers(given) if isinstance(given, str) else given, ndmin=1)
    elif path.suffix.lower() in FORMATS:
        values = one_array(str(given)).load().squeeze()
    else:
        values = _from_text(path)
    if (
        values.ndim != 1
        or values.dtype.kind not in "iuf"
        or not (np.isfinite(values) & (values > 0)).all()
    ):
        raise InputError(
            f"{option('exposure')} needs a list of numbers above 0, unlike {path or given}"
        )
    return values.astype(np.float64)


def _is_one_column(text: str) -> bool:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    above = itertools.takewhile(lambda line: not stands_for_number(line), lines)
    header = [*above][-1:]
    has_header = bool(header) and not re.search(r"[\t;,|]", header[0])
    return not re.search(r"[\t;|]", text) and (has_header or "," not in text)


def _from_text(path: Path) -> Array:
    text = read_text(path).strip()
    if len(text.splitlines()) == 1 and (in_one_line := listed_numbers(text)):
        return np.array(in_one_line)
    table = read_table(
        path,
        lambda headings: any(map(_HEADING.fullmatch, headings)),
        lambda cells: ["exposure"] if len(cells) == 1 and stands_for_number(cells[0]) else None,
        "a column named exposure, and optionally led_num",
        # A lone column has no separator, and its commas are decimal marks.
        separators="\t" if _is_one_column(text) else "\t;,|",
    )
    named = [name for name in table.columns if _HEADING.fullmatch(name)]
    if len(named) > 1:
        raise InputError(f"{path} has the columns {' and '.join(named)}. Keep one of them.")
    order, _ = table_order(table, [name for name in table.columns if name not in named])
    return np.array(table.numbers(named[0], required=True))[order]
