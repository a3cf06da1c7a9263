"""Checks the types of data that was read from JSON.

A type is written as ``str``; as ``[str]`` for a list of those; as a dictionary of keys and their
types, in which the key ``...`` stands for any other; or as a tuple of types to choose from.
"""

from __future__ import annotations

import math
from typing import Any

NUMBER, NULL = (int, float), type(None)


def conforms(value: Any, wanted: Any) -> bool:
    """Whether a value has a type. A dictionary may lack any of its keys."""
    if isinstance(wanted, tuple):
        return any(conforms(value, choice) for choice in wanted)
    if isinstance(wanted, list):
        return isinstance(value, list) and all(conforms(item, wanted[0]) for item in value)
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(
            conforms(item, wanted.get(key, wanted.get(..., ()))) for key, item in value.items()
        )
    if wanted is int:
        return type(value) is int and abs(value) < 2**63
    if wanted is float:
        return isinstance(value, float) and math.isfinite(value)
    return isinstance(value, wanted)
