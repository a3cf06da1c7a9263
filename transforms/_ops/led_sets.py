"""The sets of LEDs that have names, as masks over the channels."""

from __future__ import annotations

from typing import get_args

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of
from multiled.transforms._base.choices import BrightFieldRule, Color
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import counted, warn
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.layout_words import in_words
from multiled.transforms._ops.pairings import symmetric_channels
from multiled.transforms._program.spec import BatchSpec

_RGB = get_args(Color)
# Wavelengths in nm at which blue ends and red begins.
_COLOR_EDGES = (495, 590)
# An LED within this share of the NA is partly bright, so its brightness tells against no layout.
_APERTURE_EDGE = 0.1
_WITHIN_APERTURE = 1 + 1e-9


def named_set(spec: BatchSpec, name: str, by: str | None, needed_by: object) -> Array:
    named: dict[str, tuple[int, ...]] = {}
    for channel, own_name in enumerate(spec.layout.channel_names or ()):
        named[own_name] = (*named.get(own_name, ()), channel)
    named |= spec.layout.named
    known = dict.fromkeys([*named, "center", "brightfield", "darkfield", "symmetric"])
    name = one_of("the name of a set of LEDs", name, known)
    if name in named:
        return np.isin(np.arange(len(spec.layout)), named[name])
    if name == "symmetric":
        return symmetric_channels(spec, needed_by)
    if name == "center":
        return spec.by_place(lambda own: _central(own, needed_by), needed_by)
    bright = bright_field(spec, by, needed_by)
    return bright if name == "brightfield" else ~bright & real_leds(spec)


def real_leds(spec: BatchSpec) -> Array:
    """Return the channels that are LEDs, which is all unless the layout names the real ones."""
    channels = np.arange(len(spec.layout))
    return np.isin(channels, spec.layout.named.get("real", channels))


def _central(spec: BatchSpec, needed_by: object) -> Array:
    """Return the LED on the optical axis. Several tie on a board with no LED there."""
    places, board = _places_and_board(spec, needed_by)
    found = _are_at(places, board[_nearest_to_axis(board)], board)
    return _required(found, "the central LED", spec, needed_by)


def right_of_center(spec: BatchSpec, needed_by: object) -> Array:
    """Return the LED to the right of the central one."""
    places, board = _places_and_board(spec, needed_by)
    right = board[(board[:, 0] > coordinates.place_tolerance(board)) & ~_nearest_to_axis(board)]
    if not len(right):
        return np.zeros(len(places), dtype=bool)
    found = _are_at(places, right[[np.hypot(*right.T).argmin()]], board)
    return _required(found, "the LED to the right of the centre", spec, needed_by)


def _places_and_board(spec: BatchSpec, needed_by: object) -> tuple[Array, Array]:
    """Return the channels' places, and those of all the board's LEDs, dropped ones included."""
    layout, places = spec.board, coordinates.places(spec.board, needed_by)
    if layout.board is None or layout.center is None:
        board = coordinates.places(spec.unselected or spec.layout, needed_by)
        board = board + places[0] - coordinates.places(spec.layout, needed_by)[0]
        return places, board[~np.isnan(board[:, 0])]
    cells = np.indices(layout.board).reshape(2, -1).T
    return coordinates.grid_offsets(layout, needed_by), (cells - np.array(layout.center))[:, ::-1]


def _nearest_to_axis(board: Array) -> Array:
    distance = np.hypot(*board.T)
    return np.asarray(distance <= distance.min() + coordinates.place_tolerance(board))


def _are_at(places: Array, wanted: Array, board: Array) -> Array:
    distance = np.linalg.norm(places[:, None] - wanted, axis=2)
    return np.asarray((distance <= coordinates.place_tolerance(board)).any(axis=1))


def _required(found: Array, what: str, spec: BatchSpec, needed_by: object) -> Array:
    if not found.any():
        raise InputError(
            f"{needed_by} needs {what}, which is not among the channels: there are "
            f"{in_words(spec.layout)}. "
            "Shift by less or in fill mode, keep it in any selection, or choose LEDs by number."
        )
    return found


def of_color(spec: BatchSpec, color: int | str) -> Array:
    layout = spec.layout
    if isinstance(color, int):
        return np.asarray(layout.color == color)
    wanted = _RGB.index(one_of("color", color, _RGB))
    if layout.wavelength is not None:
        hue = 2 - np.searchsorted(_COLOR_EDGES, layout.wavelength)
        return np.asarray(hue[layout.color] == wanted)
    if layout.colors != 3:
        raise InputError(
            f"color={color!r} needs wavelengths, or three colours (taken as red, green, blue), "
            f"and the layout has {layout.colors}. Give the colour's number instead."
        )
    return np.asarray(layout.color == wanted)


def bright_field(spec: BatchSpec, by: str | None, needed_by: object) -> Array:
    """Return the LEDs that shine into the objective: by NA if it is known, else by brightness."""
    by_na, leds = None, spec.layout.leds
    if leds is not None and by != "brightness" and coordinates.knows_bright_field(leds):
        # A pattern's brightness mostly says how many LEDs it lights.
        reach = np.hypot(*coordinates.sines(leds, needed_by).T) / coordinates.aperture(leds, "")
        return np.asarray(np.asarray(spec.layout.patterns) @ (reach <= _WITHIN_APERTURE) > 0)
    if by == "na" or (by is None and coordinates.knows_bright_field(spec.layout)):
        by_na = spec.by_place(
            lambda own: _share_of_aperture(own, needed_by) <= _WITHIN_APERTURE, needed_by
        )
    if doubt := bright_field_doubt(spec):
        warn(f"{needed_by} is going by {by or 'na'}, but {doubt}")
    measured = _measured_bright(spec)
    bright = measured if by_na is None else by_na
    if bright is None:
        raise InputError(
            f"{needed_by} cannot tell bright-field from dark-field by brightness: there is no "
            "data, or its channels are all about as bright, as after normalising each. Give the "
            "layout na, pitch and height, and go by NA."
        )
    return bright


def bright_field_doubt(spec: BatchSpec) -> str | None:
    """Say so if other LEDs are bright than the optics predict."""
    if not coordinates.knows_bright_field(spec.layout):
        return None
    if (measured := _measured_bright(spec)) is None:
        return None
    reach = _share_of_aperture(spec, "")
    by_na, is_clear = reach <= _WITHIN_APERTURE, ~(abs(reach - 1) < _APERTURE_EDGE)
    if not ((by_na != measured) & is_clear).any():
        return None
    return (
        "the NA and measured brightness disagree on "
        f"{counted(int(np.count_nonzero(by_na != measured)), 'LED')}. The NA makes "
        f"{np.count_nonzero(by_na)} bright-field, and brightness {np.count_nonzero(measured)}. "
        "The board may be off centre, which multiled calibrate finds. Otherwise check the NA, "
        "the pitch, the height and the order of the LEDs."
    )


def _share_of_aperture(spec: BatchSpec, needed_by: object) -> Array:
    na = coordinates.aperture(spec.layout, needed_by)
    return np.asarray(np.hypot(*coordinates.sines(spec.layout, needed_by).T) / na)


def _measured_bright(spec: BatchSpec) -> Array | None:
    measured = spec.measured_bright()
    return None if measured is None else measured & real_leds(spec)


def checked_by(by: str | None) -> str | None:
    return None if by is None else one_of("by", by, get_args(BrightFieldRule))
