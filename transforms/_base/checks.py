"""Checks of users' arguments. `name` is the argument's, or words for what is checked."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from multiled.transforms._base.arrays import Array, read_only_copy
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import subject

Name = TypeVar("Name", bound=str)


def whole_number(name: str, value: object, minimum: int | None = 0) -> int:
    """Return `value` as an int of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{subject(name)} must be a whole number, got {value!r}")
    if minimum is not None and int(value) < minimum:
        raise InputError(f"{subject(name)} must be at least {minimum}, got {value}")
    return int(value)


def positive_number(name: str, value: object, *, allow_zero: bool = False) -> float:
    """Return `value` as a finite float above zero, or also at zero if `allow_zero`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{subject(name)} must be a number, got {value!r}")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not allow_zero):
        bound = "0 or more" if allow_zero else "above 0"
        raise InputError(f"{subject(name)} must be a finite number, {bound}, got {value}")
    return number


def finite_numbers(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Return `value` as a read-only array of finite floats, of this shape."""
    try:
        values = np.asarray(value)
    except ValueError:  # rows of different lengths
        values = np.array(None)
    if values.dtype.kind not in "biuf" or values.shape != shape or not np.isfinite(values).all():
        wanted = f"finite numbers of shape {shape}" if shape else "a finite number"
        plain = values.tolist() if values.dtype.kind in "biuf" else value  # no np.float64(1.0)
        found = repr(plain) if values.size < 5 else f"{values.dtype} of shape {values.shape}"
        raise InputError(f"{subject(name)} must be {wanted}, got {found[:80]}")
    return read_only_copy(values, np.float64)


def one_of(name: str, value: object, options: Iterable[Name]) -> Name:
    """Return the option that `value` names, whatever its case and surrounding space."""
    known = list(options)
    if len(found := spellings_of(value, known)) != 1:
        raise InputError(
            f"{subject(name)} must be one of {', '.join(found or known)}; got {value!r}"
        )
    return found[0]


def spellings_of(value: object, names: Iterable[Name]) -> list[Name]:
    """Return the name that is `value` to the letter, or else all that differ only in case."""
    if not isinstance(value, str):
        return []
    alike = [name for name in names if name.strip().casefold() == value.strip().casefold()]
    return [name for name in alike if name == value][:1] or alike
