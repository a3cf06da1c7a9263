"""Chooses the type that imported values are stored in, and measures what that costs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from multiled.datasets._engine.conversions import HALF_MAX, convert_into, to_half
from multiled.transforms._base.arrays import Array

FLOAT_TYPES = ("float16", "float32")


def finite(values: Array, fill_nan: float | None, where: Callable[[list[int]], str]) -> Array:
    """Return values with NaN filled in, or refuse them. `where` names the file of an index."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{where([0] * values.ndim)} holds {values.dtype}, not real intensities")
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return values
    if fill_nan is not None:
        values = np.where(np.isnan(values), np.float64(fill_nan), values)
    if (bad := ~np.isfinite(values)).any():
        at = [int(one) for one in np.unravel_index(bad.argmax(), bad.shape)]
        if np.isnan(values[tuple(at)]):
            raise ValueError(f"{where(at)} holds NaN. Pass --fill-nan V to replace it with V.")
        raise ValueError(f"{where(at)} holds an infinite value. Correct the file.")
    return values


class ValueRange:
    """What a first pass learns of the values, and the error that storing them makes."""

    def __init__(self, float_type: str) -> None:
        self._float_type = np.dtype(float_type)
        self.low, self.high = math.inf, -math.inf
        self.rounding_error = 0.0
        self._all_integers, self._came_as_16_bit, self._largest_in = True, False, ""

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    def add(self, values: Array, name: object) -> None:
        before = self.largest
        self.low, self.high = (
            min(self.low, float(values.min())),
            max(self.high, float(values.max())),
        )
        if self.largest > before:
            self._largest_in = str(name)
        if values.dtype.kind == "f":
            self._all_integers = self._all_integers and bool((np.rint(values) == values).all())
        elif values.dtype.itemsize == 2:
            self._came_as_16_bit = True

    def stored_type(self) -> np.dtype[Any]:
        for dtype in map(np.dtype, ("uint8", "uint16", "int16")[self._came_as_16_bit :]):
            limits = np.iinfo(dtype)
            if self._all_integers and limits.min <= self.low and self.high <= limits.max:
                return dtype
        if self.largest > float(np.finfo(self._float_type).max):
            half = self._float_type == np.float16
            remedy = f" (at most {HALF_MAX}). Pass --dtype float32" if half else ". Rescale it"
            raise ValueError(
                f"{self._largest_in} reaches {self.largest:g}, which overflows "
                f"{self._float_type}{remedy}."
            )
        return self._float_type

    def stored(self, values: Array) -> Array:
        """Return values in the stored type, and note the error."""
        dtype = self.stored_type()
        if dtype.kind != "f":
            return values.astype(dtype)
        stored = to_half(values, self._largest_in) if dtype == np.float16 else values.astype(dtype)
        error = np.empty(stored.shape, np.float64)
        convert_into(stored, error)
        error -= values
        self.rounding_error = max(self.rounding_error, float(error.max()), float(-error.min()))
        return stored
