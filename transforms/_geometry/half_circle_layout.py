"""The layout of a board's LEDs when they are lit as four half circles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.derived_layouts import nominal
from multiled.transforms._geometry.half_circles import half_circles
from multiled.transforms._geometry.layout import LedLayout


def half_circle_layout(
    board: LedLayout, order: Sequence[str], inner_na: float | None = None
) -> LedLayout:
    """Return the four halves of each colour's LEDs, within the NA if the optics give it."""
    halves, lit = half_circles(coordinates.places(nominal(board), "dpc")), np.ones(len(board), bool)
    if inner_na or coordinates.knows_bright_field(board):
        needed_by = option("inner_na") if inner_na else "dpc"
        na = coordinates.aperture(board, needed_by)
        sines = np.hypot(*coordinates.sines(board, needed_by).T)
        lit = (sines <= na) & (sines >= (inner_na or 0) - 1e-9)
        if inner_na and not all((half * lit).any() for half in halves.values()):
            raise InputError(
                f"No half ring of LEDs lies between {option('inner_na', inner_na)} and "
                f"{option('na', na)}. The first is the NA of the ring's inner edge, and must be "
                "below the objective's."
            )
    patterns = [
        halves[name] * lit * (board.color == color)
        for color in range(board.colors)
        for name in order
    ]
    return LedLayout.from_patterns(board, patterns, channel_names=list(order) * board.colors)
