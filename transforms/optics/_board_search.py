"""Searches for the way of laying a board that puts its LEDs on the discs that frames show."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.choices import Orientation
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.derived_layouts import with_order
from multiled.transforms._geometry.lattice import nearest_spacing
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.orders import steps_of
from multiled.transforms.optics._discs import DiscEvidence
from multiled.transforms.optics._microscope import cycles_per_sine

# One of each pair that are half a turn apart, which pictures cannot tell from each other.
ORIENTATIONS: tuple[Orientation, ...] = ("right-down", "right-up", "down-right", "down-left")
_ROTATIONS = np.arange(-45, 45, 2.5)
# The first search's step in frequency bins, and its reach in pitches and in the pupil's radii.
_STEP, _REACH_IN_PITCHES, _REACH_IN_RADII = 2.0, 1.25, 0.6


class Fit(NamedTuple):
    layout: LedLayout  # with the order and orientation; its centre and rotation are as declared
    rotation: float
    offset: Array  # (x, y) in mm of the optical axis, from the declared one
    scale: float  # of the sines, against those that the optics give
    score: float


def possible_orders(layout: LedLayout) -> Iterator[LedLayout]:
    """Yield a layout in each order that no orientation makes of another, the declared first."""
    yield layout
    if layout.order is None or layout.board is None:
        return
    is_square = layout.board[0] == layout.board[1]

    def family(order: str) -> str:
        if order.startswith("spiral"):
            return "spiral" if is_square else f"spiral {order.split('-')[1] in ('left', 'right')}"
        return "raster" if order == "column" and is_square else order

    orders = ("column", "raster", "snake", "spiral-down-right", "spiral-right-down")
    by_family = {family(order): order for order in orders}
    del by_family[family(layout.order)]
    yield from (with_order(layout, order) for order in by_family.values())


class BoardSearch:
    """The search among the orientations, rotations and centres of one layout's LEDs."""

    def __init__(self, layout: LedLayout, evidence: Sequence[DiscEvidence]) -> None:
        self._layout, self._evidence = layout, evidence
        all_places = coordinates.places_mm(layout, "calibrate")
        heights = np.broadcast_to(np.asarray(coordinates.heights(layout)), len(layout))
        self._places = [all_places[one.channels] for one in evidence]
        self._heights = [heights[one.channels] for one in evidence]
        self._per_sine = [cycles_per_sine(layout)[one.channels[0]] for one in evidence]
        self.pitch = nearest_spacing(all_places[~np.isnan(all_places[:, 0])])
        self._mm_per_bin = float(np.mean(self._heights[0])) / (self._per_sine[0] * evidence[0].side)

    def fits(self) -> list[Fit]:
        """Return the best fit in each orientation."""
        return [self._refined(orientation, *start) for orientation, start in self._starts().items()]

    def _shifts(self, color: int, offset: Array) -> Array:
        """Return a colour's (..., frames, 2) shifts along the board's x and y."""
        xy = self._places[color] - offset[..., None, :]
        distance = np.sqrt((xy**2).sum(axis=-1) + self._heights[color] ** 2)
        return np.asarray(xy * (self._per_sine[color] / distance)[..., None])

    def _starts(self) -> dict[str, tuple[float, Array]]:
        """Try a coarse grid of rotations, and of centres around the bright LEDs' middle."""
        from scipy.ndimage import maximum_filter

        radius = self._evidence[0].radius
        reach = min(_REACH_IN_PITCHES * self.pitch / self._mm_per_bin, _REACH_IN_RADII * radius)
        steps = np.arange(-(reach // _STEP), reach // _STEP + 1) * _STEP * self._mm_per_bin
        offsets = np.concatenate(self._places).mean(axis=0) + np.dstack(np.meshgrid(steps, steps))
        offsets = offsets.reshape(-1, 2)
        scores = np.zeros((len(ORIENTATIONS), len(_ROTATIONS), len(offsets)))
        for color, evidence in enumerate(self._evidence):
            table = maximum_filter(evidence.scores, (1, 3, 3))
            bins = (self._shifts(color, offsets) * evidence.side).astype(np.float32)
            frames, width = np.arange(len(table)), table.shape[1]
            for way, turn in np.ndindex(*scores.shape[:2]):
                matrix = to_image(ORIENTATIONS[way], float(_ROTATIONS[turn])).astype(np.float32)
                places = bins.reshape(-1, 2) @ matrix.T + (width // 2 + 0.5)
                row, col = places.clip(0, width - 1).astype(np.intp).T.reshape(2, *bins.shape[:2])
                scores[way, turn] += table[frames, row, col].sum(axis=1)
        best = (np.unravel_index(one.argmax(), one.shape) for one in scores)
        return {
            orientation: (float(_ROTATIONS[turn]), offsets[place])
            for orientation, (turn, place) in zip(ORIENTATIONS, best, strict=True)
        }

    def _score(self, color: int, matrix: Array, offset: Array) -> float:
        return float(self._evidence[color].at(self._shifts(color, offset) @ matrix.T).sum())

    def _refined(self, orientation: str, rotation: float, offset: Array) -> Fit:
        def unpacked(moves: Array) -> tuple[float, Array, float]:
            # A unit of each moves a disc at the pupil's edge by about a bin.
            return (
                rotation + 1.5 * moves[0],
                offset + moves[1:3] * self._mm_per_bin,
                1 + moves[3] / 40,
            )

        def score(moves: Array) -> float:
            its_rotation, its_offset, scale = unpacked(moves)
            matrix = scale * to_image(orientation, its_rotation)
            return sum(self._score(one, matrix, its_offset) for one in range(len(self._evidence)))

        moves, total = _highest(score, 4)
        frames = sum(len(one.channels) for one in self._evidence)
        rotation, offset, scale = unpacked(moves)
        orientation, rotation = least_rotated(to_image(orientation, rotation))
        layout = dataclasses.replace(self._layout, orientation=orientation)
        return Fit(layout, rotation, offset, scale, total / frames)

    def offsets_by_color(self, fit: Fit) -> Array:
        """Return the optical axis as each colour's frames alone would have it."""
        matrix = fit.scale * to_image(fit.layout.orientation or "", fit.rotation)

        def best(color: int) -> Array:
            def score(moves: Array) -> float:
                return self._score(color, matrix, fit.offset + moves * self._mm_per_bin)

            return np.asarray(fit.offset + _highest(score, 2)[0] * self._mm_per_bin)

        return np.array([best(color) for color in range(len(self._evidence))])


def to_image(orientation: str, rotation: float) -> Array:
    return np.asarray(coordinates.rotation_matrix(rotation) @ steps_of(orientation).T)


def least_rotated(matrix: Array) -> tuple[Orientation, float]:
    """Return the orientation and the rotation that give a matrix, or its half turn."""
    choices = []
    for orientation in ORIENTATIONS:
        turn = matrix @ steps_of(orientation)
        if np.linalg.det(turn) > 0:
            degrees = float(np.degrees(np.arctan2(turn[1, 0], turn[0, 0])))
            choices.append((orientation, (degrees + 90) % 180 - 90))
    return min(choices, key=lambda choice: abs(choice[1]))


def _highest(score: Any, count: int) -> tuple[Array, float]:
    """Return the nearby peak of a function of some numbers that start at 0, and its height."""
    from scipy.optimize import minimize

    options = {"initial_simplex": np.eye(count + 1, count) - 0.2, "xatol": 0.03, "fatol": 0.05}
    found = minimize(
        lambda one: -score(one), np.zeros(count), method="Nelder-Mead", options=options
    )
    return found.x, -float(found.fun)
