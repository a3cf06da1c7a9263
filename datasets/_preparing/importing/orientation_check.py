"""Holds an import's orientation against what its pictures show."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms.optics import calibrate
from multiled.transforms.optics._calibrate import lie_alike

_SIDE, _MOST_VALUES = 192, 2**25
# In degrees. A smaller rotation is within what patterns can show.
_LEAST_ROTATION = 5


def checked_orientation(layout: LedLayout, probe: Callable[[int], Array]) -> LedLayout:
    """Warn if the pictures plainly contradict the orientation. Half circles with none get one.

    `probe` gives the middle of a field, with a side of at most so many pixels.
    """
    if layout.orientation is None and layout.patterns is None:
        return layout
    shown = _shown_layout(layout, probe)
    if layout.orientation is None:
        return _oriented_halves(layout, shown)
    if shown is not None and not lie_alike(layout, shown):
        order = f"{option('order', shown.order)} " if shown.order != layout.order else ""
        warn(
            f"The board is taken to lie {layout.orientation}, but the pictures show "
            f"{order}{option('orientation', shown.orientation)}, turned by "
            f"{round(shown.rotation or 0)} degrees. Flips and reconstructions would be wrong. "
            "Import with those, or run multiled calibrate."
        )
    return layout


def _shown_layout(layout: LedLayout, probe: Callable[[int], Array]) -> LedLayout | None:
    if coordinates.missing_optics(layout):
        return None
    pixels = probe(min(_SIDE, int((_MOST_VALUES / len(layout)) ** 0.5)))
    with warnings.catch_warnings(), contextlib.suppress(InputError):  # if the pictures do not tell
        warnings.simplefilter("ignore")  # the rest is for multiled calibrate to say
        return calibrate(pixels, layout).layout
    return None


def _oriented_halves(layout: LedLayout, shown: LedLayout | None) -> LedLayout:
    if shown is None:
        warn(
            f"The halves are taken as {', '.join((layout.channel_names or ())[:4])} of the image, "
            "which the pictures and optics cannot confirm. If they are, pass "
            f"{option('orientation', 'right-down')}. If left and right are swapped, pass left-down."
        )
        return layout.replace(orientation="right-down")
    rotation = shown.rotation if abs(shown.rotation or 0) >= _LEAST_ROTATION else layout.rotation
    return layout.replace(orientation=shown.orientation, rotation=rotation)
