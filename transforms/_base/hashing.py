"""Hashes that are the same on every machine and in every release."""

from __future__ import annotations

import hashlib

import numpy as np

from multiled.transforms._base.arrays import Array


def hashed(*parts: int | Array) -> Array:
    """Hash integers, or arrays of them that broadcast, to uint64 (SplitMix64's mixer).

    The result is one-to-one in the last part, so sorting it gives a shuffle with no ties.
    """
    state: Array = np.zeros(1, dtype=np.uint64)
    for part in parts:
        word = np.uint64(part % 2**64) if isinstance(part, int) else part.astype(np.uint64)
        state = (state ^ word) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def fingerprint(values: Array) -> str:
    """Return a short text that differs when the array does."""
    return f"<{values.shape} values {hashlib.sha256(values.tobytes()).hexdigest()[:8]}>"
