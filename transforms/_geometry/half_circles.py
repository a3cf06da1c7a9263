"""The four half circles of differential phase contrast."""

from __future__ import annotations

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry import coordinates

# The (x, y) on the board that each half lies towards, in their usual order. Row 0 is the top.
HALVES = {"top": (0, -1), "bottom": (0, 1), "left": (-1, 0), "right": (1, 0)}


def half_circles(places: Array) -> dict[str, Array]:
    """Return each half's weights for LEDs at (x, y). One on the dividing line is half in each."""
    tolerance = coordinates.place_tolerance(places)
    along = {name: np.nan_to_num(places) @ towards for name, towards in HALVES.items()}
    return {name: (1 + np.sign(one) * (abs(one) > tolerance)) / 2 for name, one in along.items()}
