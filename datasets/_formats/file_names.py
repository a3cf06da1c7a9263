"""The order that the names of a folder's files put its frames in."""

from __future__ import annotations

import collections
import itertools
import math
import os
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import first_few, warn
from multiled.transforms._base.option_names import option

_WHOLE_NUMBER = re.compile(r"([0-9]+)")
_DECIMAL_NUMBER = re.compile(r"([0-9]+(?:[.,p][0-9]+)?)")
_NEGATIVE = ("-", "\N{MINUS SIGN}", "minus", "neg", "m", "n")
_SIGNS = (*_NEGATIVE, "+", "plus", "pos", "p")
_TRAILING_SIGNS = re.compile(f"(?:{'|'.join(map(re.escape, _SIGNS))}){{0,3}}$")
_BOARD_AXIS = re.compile(r"(?<![a-z])(?:(?P<raster>r|row|y)|(?P<column>c|col|column|x))[\W_]*$")

CELL_PATTERN = r"r(?P<row>-?\d+)_c(?P<col>-?\d+)"
_LED_PATTERN = r"led(?P<led>\d+)"


def _say_the_order() -> str:
    return (
        f"Say which number counts the LEDs with {option('name_pattern', _LED_PATTERN)}, or where "
        f"each lies with {option('name_pattern', CELL_PATTERN)}."
    )


class NamedOrder(NamedTuple):
    files: list[Path]
    # "raster" if the names give a row and then a column, and "column" for the other way round.
    grid_order: str | None = None


class _Counter(NamedTuple):
    """One of the numbers in a series of names."""

    label: str  # the text before it
    values: list[Decimal]  # in each name

    @property
    def is_unique(self) -> bool:
        return len(set(self.values)) == len(self.values)

    @property
    def counts_by_one(self) -> bool:
        return max(self.values) - min(self.values) + 1 == len(set(self.values))

    def order(self) -> list[int]:
        return sorted(range(len(self.values)), key=self.values.__getitem__)


def natural_order(files: Sequence[Path]) -> list[Path]:
    """Return files so that 2 comes before 10."""
    from natsort import natsorted, ns

    return natsorted(files, key=lambda path: (path.stem, path.name), alg=ns.IGNORECASE)


def order_by_name(images: Sequence[Path]) -> NamedOrder:
    """Return the images whose names differ only in numbers, in order, if most do; else all."""
    shapes = [_shape(path, _DECIMAL_NUMBER) for path in images]
    commonest, count = collections.Counter(shapes).most_common(1)[0]
    if count < 2 or 2 * count <= len(images):
        if len(images) > 1 and any(len(shape) > 1 for shape in shapes):
            warn(
                f"The names in {images[0].parent} are not one numbered series, and are taken in "
                f"this order: {first_few([path.name for path in images], 6)}. {_say_the_order()}"
            )
        return NamedOrder(list(images))
    files = [path for path, shape in zip(images, shapes, strict=True) if shape == commonest]
    # In "2.10" the mark may part two numbers that count, such as a row and a column.
    if len({_shape(path, _WHOLE_NUMBER) for path in files}) == 1:
        counters = _counters(files, _WHOLE_NUMBER)
        if all(one.counts_by_one for one in counters) and _is_full_grid(counters, len(files)):
            return _by_counters(files, counters)
    return _by_counters(files, _counters(files, _DECIMAL_NUMBER))


def words_that_differ(files: Sequence[Path]) -> list[str]:
    """Return what tells names such as dpc_top and dpc_left apart; nothing if numbers do."""
    stems = [path.stem for path in files]
    shared = re.sub(r"[^\W_]*$", "", os.path.commonprefix(stems))  # noqa: RUF071 (no paths)
    words = [stem.removeprefix(shared) for stem in stems]
    return [] if len(words) == 1 or _WHOLE_NUMBER.search("".join(words)) else words


def _shape(path: Path, number: re.Pattern[str]) -> tuple[str, ...]:
    """Return the text around a name's numbers, without what may be their signs."""
    *before, after = number.split(path.stem.lower())[::2]
    return (*(_TRAILING_SIGNS.sub("", text) for text in before), after)


def _counters(files: list[Path], number: re.Pattern[str]) -> list[_Counter]:
    """Return the numbers that differ among names of one shape."""
    parts = list(zip(*(number.split(path.stem.lower()) for path in files), strict=True))
    counters = []
    for texts, digits in zip(parts[::2], parts[1::2], strict=False):
        # A hyphen that every name has is a separator. One that only some have is a sign.
        label = os.path.commonprefix(texts)  # noqa: RUF071 (these are not paths)
        signs = [text.removeprefix(label) for text in texts]
        if odd := [
            path for path, sign in zip(files, signs, strict=True) if sign and sign not in _SIGNS
        ]:
            raise InputError(f"The signs in names such as {odd[0]} are unclear. {_say_the_order()}")
        values = [
            Decimal(re.sub("[,p]", ".", one)) * (-1 if sign in _NEGATIVE else 1)
            for sign, one in zip(signs, digits, strict=True)
        ]
        if len(set(values)) > 1:
            counters.append(_Counter(label, values))
    return counters


def _is_full_grid(counters: Sequence[_Counter], count: int) -> bool:
    places = set(zip(*(one.values for one in counters), strict=True))
    return len(places) == count == math.prod(len(set(one.values)) for one in counters)


def _by_counters(files: list[Path], counters: list[_Counter]) -> NamedOrder:
    by_place: dict[tuple[Decimal, ...], Path] = {}
    for number, path in enumerate(files):
        other = by_place.setdefault(tuple(one.values[number] for one in counters), path)
        if other != path:
            raise InputError(f"{other} and {path.name} have the same number. Remove one of them.")
    if running := _running_counter(files, counters):
        ordered = [files[number] for number in running.order()]
        if not _holds_row_and_column(running):
            check_no_gap(ordered, sorted(running.values))
        return NamedOrder(ordered)
    # A later number, such as an exposure, need not fill a grid once earlier ones tell all apart.
    for used in range(2, len(counters) + 1):
        if _is_full_grid(counters[:used], len(files)):
            ordered = [by_place[place] for place in sorted(by_place)]
            return NamedOrder(ordered, _grid_order(counters[:used]))
    raise InputError(
        f"{files[0].parent} has a gap in its numbering: names such as {files[0].name} seem to "
        "give a row and a column, and some pairs are missing. Restore those files, or, if the "
        f"board has holes, pass {option('name_pattern', CELL_PATTERN)}."
    )


def _running_counter(files: list[Path], counters: list[_Counter]) -> _Counter | None:
    """Return the number that by itself gives the order, if there is one."""
    unique = [one for one in counters if one.is_unique]
    counting = [one for one in unique if one.counts_by_one]
    # The first number may also be a time or a serial number. A later one has to count, unless
    # nothing else could give the order.
    if unique and unique[0] is counters[0]:
        counting.insert(0, unique[0])
    elif not counting and not any(
        _is_full_grid(counters[:used], len(files)) for used in range(2, len(counters))
    ):
        counting = unique
    if any(one.order() != counting[0].order() for one in counting):
        raise InputError(
            f"Names such as {files[0]} have several running numbers, which give different "
            f"orders. {_say_the_order()}"
        )
    return next((one for one in counting if one.counts_by_one), next(iter(counting), None))


def _holds_row_and_column(counter: _Counter) -> bool:
    """Whether numbers such as 00, 01, 02, 10 ... 22 are two that were written as one."""
    for base in (10, 100, 1000):
        pair = [
            _Counter("", list(half))
            for half in zip(*(divmod(value, base) for value in counter.values), strict=True)
        ]
        is_grid = all(half.counts_by_one and len(set(half.values)) > 1 for half in pair)
        if is_grid and _is_full_grid(pair, len(counter.values)):
            return True
    return False


def _grid_order(counters: Sequence[_Counter]) -> str | None:
    matches = [_BOARD_AXIS.search(one.label) for one in counters[-2:]]
    slower, faster = (match and match.lastgroup for match in matches)
    return slower if slower and faster and slower != faster else None


def check_no_gap(files: Sequence[Path], numbers: Sequence[Decimal]) -> None:
    """Refuse ascending numbers that skip a step."""
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    usual = min(steps, default=1)
    # Numbers with no common step are times or serial numbers, and show no gap.
    if any(step / usual != int(step / usual) for step in steps):
        return
    for place, step in enumerate(steps):
        if step != usual:
            raise InputError(
                f"There is a gap in the numbering: {numbers[place] + usual} is missing between "
                f"{files[place]} and {files[place + 1].name}. Restore it, or renumber the files. "
                f"If the names give places on the board, pass {option('name_pattern')}."
            )


def compile_name_pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise InputError(
            f"{option('name_pattern')} is no regular expression ({error}). Try {CELL_PATTERN}"
        ) from None
    if not (gives_cells(pattern) or "led" in pattern.groupindex):
        raise InputError(
            f"{option('name_pattern')} needs groups named row and col, as in {CELL_PATTERN}, or "
            "one named led"
        )
    return pattern


def gives_cells(pattern: re.Pattern[str]) -> bool:
    return {"row", "col"} <= set(pattern.groupindex)


def by_pattern(images: Sequence[Path], pattern: re.Pattern[str]) -> dict[tuple[int, ...], Path]:
    """Return the files that match, in order, by their (row, col) or their (led,)."""
    groups = ("row", "col") if gives_cells(pattern) else ("led",)
    found: dict[tuple[int, ...], Path] = {}
    for path in images:
        if match := pattern.search(path.name):
            if not all(re.fullmatch(r"[+-]?[0-9]{1,9}", match[one] or "") for one in groups):
                raise InputError(
                    f"{option('name_pattern')} finds no whole {' and '.join(groups)} in {path}: "
                    f"{match.groupdict()}"
                )
            place = tuple(int(match[one]) for one in groups)
            if found.setdefault(place, path) != path:
                raise InputError(f"{found[place]} and {path.name} are both at {place}. Remove one.")
    if not found:
        raise InputError(
            f"{option('name_pattern')} matches no image in {images[0].parent}: "
            f"{[path.name for path in images[:3]]}"
        )
    found = dict(sorted(found.items()))
    if not gives_cells(pattern):
        check_no_gap(list(found.values()), [Decimal(number) for (number,) in found])
    return found
