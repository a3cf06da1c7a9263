"""The type of a numpy array, and read-only copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def read_only_copy(values: Any, dtype: Any) -> Array:
    """Return a read-only copy."""
    array = np.array(values, dtype=dtype)
    array.flags.writeable = False
    return array


def middle_window(size: Sequence[int], side: int) -> tuple[slice, slice]:
    """Return the rows and columns of a frame's middle, at most `side` of each."""
    rows, cols = (slice(max(0, (n - side) // 2), min(n, (n + side) // 2)) for n in size)
    return rows, cols
