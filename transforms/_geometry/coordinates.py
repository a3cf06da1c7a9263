"""What follows from a layout. Whatever finds a part missing says how to give it."""

from __future__ import annotations

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry.lattice import nearest_spacing
from multiled.transforms._geometry.layout import NO_PLACE, LedLayout
from multiled.transforms._geometry.orders import steps_of

_LOST = "Illuminate, and a function that changes the channel count, lose the LEDs' places."


def cells(layout: LedLayout, needed_by: object) -> tuple[Array, Array]:
    """Return each channel's row and column."""
    if layout.row is None or layout.col is None:
        raise ValueError(
            f"{needed_by} needs the LEDs' rows and columns, but their positions on a grid are not "
            f"known for {layout!r}. Pass layout=LedLayout.grid(rows, cols, colors, order), or "
            f"import with --grid and --order. {_LOST}"
        )
    return layout.row, layout.col


def has_places(layout: LedLayout) -> bool:
    return layout.positions is not None or layout.row is not None


def grid_offsets(layout: LedLayout, needed_by: object) -> Array:
    """Return (x, y) from the optical axis in LED pitches; NaN for a channel that is no LED."""
    row, col = cells(layout, needed_by)
    offsets: Array = (np.stack([row, col], axis=1) - np.array(layout.center, float))[:, ::-1]
    offsets[row == NO_PLACE] = np.nan
    return offsets


def places(layout: LedLayout, needed_by: object) -> Array:
    """Return (x, y) from the optical axis: in mm where measured, else in LED pitches."""
    if not has_places(layout):
        raise ValueError(
            f"{needed_by} needs the LEDs' positions, which are not known for {layout!r}. Pass "
            "layout=LedLayout.grid(...) or layout=LedLayout.from_positions(...), or import with "
            f"--grid or --positions. {_LOST}"
        )
    return grid_offsets(layout, needed_by) if layout.positions is None else layout.positions[:, :2]


def place_tolerance(xy: Array) -> float:
    """Return the distance within which two of these places count as the same."""
    return 0.1 * nearest_spacing(xy[~np.isnan(xy[:, 0])])


def places_mm(layout: LedLayout, needed_by: object) -> Array:
    """Return (x, y) from the optical axis in mm."""
    xy = places(layout, needed_by)
    if layout.positions is not None:
        return xy
    if layout.pitch is None:
        raise ValueError(_missing(needed_by, "the LED pitch in mm", "pitch"))
    return xy * layout.pitch


def _heights(layout: LedLayout) -> Array | float | None:
    if layout.positions is not None and layout.positions.shape[1] == 3:
        return layout.positions[:, 2]
    return layout.height


def knows_bright_field(layout: LedLayout) -> bool:
    """Whether the optics say which LEDs shine into the objective."""
    in_mm = layout.positions is not None or (layout.row is not None and layout.pitch is not None)
    return in_mm and layout.na is not None and _heights(layout) is not None


def sines(layout: LedLayout, needed_by: object) -> Array:
    """Return the sine of each LED's angle to the optical axis, as (x, y) parts."""
    xy = places_mm(layout, needed_by)
    heights = _heights(layout)
    if heights is None:
        raise ValueError(_missing(needed_by, "the board's height above the sample in mm", "height"))
    result: Array = xy / np.sqrt((xy**2).sum(axis=1) + heights**2)[:, None]
    return result


def aperture(layout: LedLayout, needed_by: object) -> float:
    if layout.na is None:
        raise ValueError(_missing(needed_by, "the objective's numerical aperture", "na"))
    return layout.na


def board_to_image(layout: LedLayout, needed_by: object) -> Array:
    """Return the matrix that takes (x, y) on the board to (row, column) in the image."""
    if layout.orientation is None:
        raise ValueError(
            _missing(needed_by, "to know how the board lies against the camera", "orientation")
            + ' It is "right-down" if growing column points right in the image, and growing row '
            "down. Real boards are often mirrored, so it is never assumed."
        )
    return steps_of(layout.orientation).T


def _missing(needed_by: object, what: str, name: str) -> str:
    return (
        f"{needed_by} needs {what}, and the layout has no {name}. Pass {name}= to LedLayout.grid "
        f"or layout.replace, and the result as layout=; or import with --{name}."
    )
