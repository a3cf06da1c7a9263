"""Checks the structure of a MAT v5 file, since scipy crashes on some damage to it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

_HEADER_BYTES = 128
_BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
# The types of element: those of numbers and text, and an array, which is made of elements.
_VALUE_TYPES, _ARRAY = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}, 14
# How many elements of values follow an array's flags, shape and name, by its class: text, sparse,
# and the classes of numbers. A complex array has one more.
_VALUE_ELEMENTS = {4: 1, 5: 3, **dict.fromkeys(range(6, 16), 1)}
_IS_COMPLEX = 0x800


class _Element(NamedTuple):
    type: int
    start: int
    end: int


def check_structure(path: Path) -> None:
    """Raise if an uncompressed variable's parts do not fit together. No values are read."""
    with path.open("rb") as file:
        if order := _BYTE_ORDERS.get(file.read(_HEADER_BYTES)[-4:]):
            for variable in _elements(file, order, _HEADER_BYTES, path.stat().st_size, 1):
                _check_array(file, order, variable)


def _elements(file: IO[bytes], order: str, at: int, end: int, padding: int) -> Iterator[_Element]:
    while at + 8 <= end:
        file.seek(at)
        kind, size = struct.unpack(f"{order}II", file.read(8))
        if kind >> 16:  # a small element has its size and its values within these 8 bytes
            yield _Element(kind & 0xFFFF, at + 4, at + 8)
            at += 8
        elif at + 8 + size > end:
            raise ValueError(f"the element at byte {at} claims {size} bytes, which are not there")
        else:
            yield _Element(kind, at + 8, at + 8 + size)
            at += 8 + size + -size % padding


def _check_array(file: IO[bytes], order: str, array: _Element) -> None:
    if array.type != _ARRAY or array.start == array.end:
        return
    parts = list(_elements(file, order, array.start, array.end, 8))
    file.seek(parts[0].start)
    (flags,) = struct.unpack(f"{order}I", file.read(4))
    if (count := _VALUE_ELEMENTS.get(flags & 0xFF)) is None:
        for part in parts:
            _check_array(file, order, part)
    elif len(parts) < 3 + count + bool(flags & _IS_COMPLEX) or any(
        part.type not in _VALUE_TYPES for part in parts
    ):
        raise ValueError(f"the array at byte {array.start} is not made of numbers as it claims")
