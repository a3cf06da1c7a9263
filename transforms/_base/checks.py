"""Checks of users' arguments, and the one way to warn."""

from __future__ import annotations

import hashlib
import math
import numbers
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def whole(name: str, value: object, minimum: int | None = 0) -> int:
    """Return `value` as an int of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if minimum is not None and int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return int(value)


def amount(name: str, value: object, *, zero: bool = False) -> float:
    """Return `value` as a finite float above zero, or also at zero if `zero`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero):
        bound = "0 or more" if zero else "above 0"
        raise ValueError(f"{name} must be a finite number, {bound}, got {value}")
    return number


def choice(name: str, value: object, options: Iterable[str]) -> str:
    """Return the option that `value` names, whatever its case and surrounding space."""
    known = list(options)
    typed = value.strip().lower() if isinstance(value, str) else None
    if typed is None or typed not in known:
        raise ValueError(f"{name} must be one of {', '.join(known)}; got {value!r}")
    return typed


def frozen(values: Any, dtype: Any) -> Array:
    """Return a read-only copy."""
    array = np.array(values, dtype=dtype)
    array.flags.writeable = False
    return array


def summary(values: Array) -> str:
    """Return a short text that differs when the array does."""
    return f"<{values.shape} values {hashlib.sha256(values.tobytes()).hexdigest()[:8]}>"


def printable(text: str) -> str:
    """Spell out control characters, so that text from a user's file cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the line of the user's code that led here."""
    level = 1
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("multiled."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
