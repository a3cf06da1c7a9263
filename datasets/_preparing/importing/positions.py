"""LED positions from a CSV, a JSON list of LEDs, or an array."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._formats.file_array import FileArray
from multiled.datasets._formats.lookup import FORMATS, one_array, split_key
from multiled.datasets._formats.tables import heading, is_number, read_table, read_text
from multiled.datasets._runtime.paths import PathLike
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of

MM_PER_UNIT = {"mm": 1.0, "m": 1000.0, "cm": 10.0, "um": 0.001}
_COORDINATE = re.compile(r"(?:(?:led|pos)_?)?([xyz])(?:_?[(\[]?(mm|m|cm|um|μm)[)\]]?)?")
_NUMBERING = ("led_num", "led_number", "led", "index", "number", "id", "channel")


def read_positions(spec: PathLike, units: str | None) -> Array:
    """Return (x, y) or (x, y, z) in mm for each LED, in the order of the frames."""
    path, _ = split_key(spec)
    units = None if units is None else one_of("--units", units, MM_PER_UNIT)
    if path.suffix.lower() in FORMATS:
        positions = array_positions(one_array(spec), units)
    elif path.suffix.lower() == ".json":
        positions = _json_positions(path) * MM_PER_UNIT[units or "mm"]
    else:
        positions = _table_positions(path, units)
    if not np.isfinite(positions).all():
        raise ValueError(f"{spec} has a position that is not a finite number. Correct it.")
    _, first, counts = np.unique(positions, axis=0, return_index=True, return_counts=True)
    if (counts > 1).any():
        raise ValueError(
            f"{spec} puts several LEDs at {positions[first[counts.argmax()]].tolist()} mm. "
            "List each LED once, for one colour."
        )
    return positions


def array_positions(array: FileArray, units: str | None) -> Array:
    shape = array.shape
    if len(shape) != 2 or not {2, 3} & set(shape):
        raise ValueError(f"{array} must have shape (LEDs, 2 or 3) to be positions, got {shape}")
    positions = array.load().astype(np.float64)
    positions = positions if shape[1] in (2, 3) else positions.T
    if array.key == "encoder":  # PtyLab's: (row, column) in metres
        return positions[:, 1::-1] * MM_PER_UNIT[units or "m"]
    return positions * MM_PER_UNIT[units or "mm"]


def _table_positions(path: Path, units: str | None) -> Array:
    def coordinates(headings: list[str]) -> list[re.Match[str]]:
        return [match for one in headings if (match := _COORDINATE.fullmatch(one))]

    table = read_table(
        path,
        lambda headings: {"x", "y"} <= {match[1] for match in coordinates(headings)},
        lambda cells: (
            "xyz"[: len(cells)] if len(cells) in (2, 3) and all(map(is_number, cells)) else None
        ),
        "the columns x and y, and optionally z and led_num",
        separators="\t;,| ",
    )
    columns: list[Array] = []
    for match in sorted(coordinates(list(table.columns)), key=lambda match: match[1]):
        named = match[2] and match[2].replace("μ", "u")
        if named and units and named != units:
            raise ValueError(f"{path} has the column {match[0]!r}, but --units is {units}")
        if match[1] != "xyz"[len(columns) : len(columns) + 1]:
            raise ValueError(f"{path} has two columns for {match[1]}. Remove one.")
        scale = MM_PER_UNIT[named or units or "mm"]
        columns.append(np.array(table.numbers(match[0], required=True)) * scale)
    positions = np.stack(columns, axis=1)
    numbering = next((name for name in _NUMBERING if name in table.columns), None)
    if numbering is None or not table.has_numbers(numbering):
        return positions
    return positions[_led_order(path, table.numbers(numbering, required=True))]


def _json_positions(path: Path) -> Array:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [heading(name) for name, _ in pairs]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{path} has the key {twice[0]!r} twice in one object. Remove one.")
        return dict(zip(names, (value for _, value in pairs), strict=True))

    try:
        document = json.loads(read_text(path), object_pairs_hook=fields, parse_int=float)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    leds = document.get("led_list") if isinstance(document, dict) else document
    if not isinstance(leds, list) or not leds or not all(isinstance(led, dict) for led in leds):
        raise ValueError(f"{path} needs a led_list of objects with led_num, x, y and optionally z")

    def numbers(name: str) -> list[float]:
        values = [led.get(name) for led in leds]
        for place, value in enumerate(values, 1):
            quoted = isinstance(value, str) and is_number(value.strip()) and "," not in value
            if not (quoted and value.isascii()) and not isinstance(value, float):
                raise ValueError(
                    f"{path}: entry {place} of led_list needs a number for {name}, got {value!r}"
                )
        return [float(value) for value in values]

    names = "xyz" if any("z" in led for led in leds) else "xy"
    positions = np.stack([numbers(name) for name in names], axis=1)
    if any("led_num" in led for led in leds):
        return positions[_led_order(path, numbers("led_num"))]
    return positions


def _led_order(path: Path, numbers: list[float]) -> Array:
    order = np.argsort(numbers)
    ordered = np.take(numbers, order)
    if len(breaks := np.flatnonzero(np.diff(ordered) != 1)):
        before, after = ordered[breaks[0] : breaks[0] + 2]
        raise ValueError(
            f"{path} must number its LEDs without a gap or a repeat, but {after:g} follows "
            f"{before:g}. Correct the numbers."
        )
    return order
