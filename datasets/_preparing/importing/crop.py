"""The part of the camera's frame that is imported."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import NamedTuple

from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option


class Crop(NamedTuple):
    """In pixels of the frame as it is shown."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def parse(cls, given: str | Sequence[int]) -> Crop:
        parts: list[object] = [given]
        if isinstance(given, str):
            parts = [
                int(one) if one.isdecimal() else one for one in given.replace(",", " ").split()
            ]
        elif not isinstance(given, numbers.Number):
            parts = list(given)
        whole = [int(one) for one in parts if isinstance(one, numbers.Integral) and int(one) >= 0]
        if len(whole) != len(parts) or len(whole) != 4 or 0 in whole[2:]:
            raise InputError(
                f"{option('crop')} is TOP,LEFT,HEIGHT,WIDTH in whole pixels, counted from 0, as in "
                f"{option('crop', '100,200,512,512')}; got {given!r}"
            )
        return cls(*whole)

    def check_fits(self, frame: Sequence[int], name: object) -> None:
        bottom, right = self.top + self.height, self.left + self.width
        if bottom > frame[0] or right > frame[1]:
            raise InputError(
                f"{option('crop', ','.join(map(str, self)))} needs {bottom} rows and {right} "
                f"columns, and the frames of {name} are {frame[0]} x {frame[1]}"
            )

    def window(self, zoom: int = 1) -> tuple[slice, slice]:
        """Return its rows and columns, in a picture that is `zoom` times finer than the frame."""
        top, left, height, width = (zoom * one for one in self)
        return slice(top, top + height), slice(left, left + width)
