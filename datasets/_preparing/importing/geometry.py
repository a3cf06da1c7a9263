"""From the import's options to a layout."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from multiled.datasets._formats.folders import compile_name_pattern
from multiled.datasets._formats.lookup import arrays_in
from multiled.datasets._preparing.importing.positions import array_positions, read_positions
from multiled.datasets._preparing.importing.stacks import Stack
from multiled.datasets._runtime.paths import PathLike
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.messages import warn
from multiled.transforms._geometry.brightness import (
    bright_channels,
    describe_order,
    order_contradiction,
    suggested_order,
)
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.orders import ORDERS, full_order_name


class Geometry:
    """What the user said about the LEDs."""

    def __init__(
        self,
        grid: str | Sequence[int] | None,
        order: str | None,
        name_pattern: str | None,
        positions: PathLike | None,
        units: str | None,
        optics: dict[str, Any],
    ) -> None:
        if positions is not None and (grid or order or name_pattern):
            raise ValueError(
                "--positions places the LEDs by itself: "
                "leave out --grid, --order and --name-pattern"
            )
        if order is not None and (grid is None or name_pattern):
            raise ValueError(
                "--order goes with --grid, such as --grid 15x15, and not with --name-pattern"
            )
        self._board: tuple[int, int] | None = None
        self._colors_in_source = 1
        if grid is not None:
            self._colors_in_source, self._board = _parse_grid(grid)
        self._order = None if order is None else full_order_name(order, "--order")
        self.name_pattern = None if name_pattern is None else compile_name_pattern(name_pattern)
        self._positions = None if positions is None else read_positions(positions, units)
        self._units = units
        self._optics = {name: value for name, value in optics.items() if value is not None}

    @property
    def channels(self) -> int | None:
        """The frames that each source must have to a stack, if that is known."""
        if self._board is not None and self.name_pattern is None:
            return self._colors_in_source * math.prod(self._board)
        return None if self._positions is None else len(self._positions)

    def layout(self, stacks: Sequence[Stack], colors: int, probe: Callable[[], Array]) -> LedLayout:
        """Return the layout of fields made of `colors` of these stacks. `probe` gives pixels."""
        first = stacks[0]
        if self.channels not in (None, first.shape[1]):
            raise ValueError(
                f"{first.array} has {first.shape[1]} frames, which does not fit the "
                f"{self.channels} LEDs of the grid or positions. Check those, and the files."
            )
        recorded, optics = _ptylab(stacks, colors, self._units)
        optics |= self._optics
        colors *= self._colors_in_source
        if "wavelength" in optics and np.size(optics["wavelength"]) != colors:
            raise ValueError(f"--wavelength needs one value for each of the {colors} colours")
        if self.name_pattern is not None:
            return self._named_cells(stacks, colors, optics)
        if self._board is not None:
            return self._grid(self._board, colors, optics, probe())
        positions = recorded if self._positions is None else self._positions
        if positions is None:
            return LedLayout.plain(first.shape[1], colors, **optics)
        low, high = positions[:, :2].min(axis=0), positions[:, :2].max(axis=0)
        if ((low < high) & ((low >= 0) | (high <= 0))).any():
            warn(
                "The positions put the optical axis, x = y = 0, at the board's edge or outside "
                "it. Measure them from the LED that is under the objective."
            )
        return LedLayout.from_positions(positions, colors, **optics)

    def _grid(
        self, board: tuple[int, int], colors: int, optics: dict[str, Any], pixels: Array
    ) -> LedLayout:
        layout = LedLayout.grid(*board, colors, self._order or "raster", **optics)
        bright = bright_channels(pixels, layout.color)
        if self._order is None:
            suggested = suggested_order(bright, *board)
            hint = (
                "says nothing of it"
                if suggested is None
                else f"suggests {describe_order(suggested)}"
            )
            raise ValueError(
                f"--grid needs --order, the order in which the LEDs were lit. The brightness "
                f"{hint}. The orders are {', '.join(ORDERS)}."
            )
        if contradiction := order_contradiction(bright, layout):
            warn(f"{contradiction} Check --order; led_order= can correct it when loading.")
        return layout

    def _named_cells(
        self, stacks: Sequence[Stack], colors: int, optics: dict[str, Any]
    ) -> LedLayout:
        named = [stack.folder.cells or [] for stack in stacks if stack.folder]
        for stack, cells in zip(stacks, named, strict=True):
            if differing := sorted(set(cells) ^ set(named[0])):
                raise ValueError(
                    f"{stack.path} and {stacks[0].path} must have files for the same LEDs, but "
                    f"only one has (row, col) {differing[0]}"
                )
        places = np.array(named[0])
        low, high = places.min(axis=0), places.max(axis=0)
        first, center = low, None
        if (low < 0).any():  # counted from the optical axis
            center = tuple(-1.0 * low)
        if self._board is not None and (high - low + 1 != self._board).any():
            # Whole rows are missing, so only the numbers can say where on the board the rest are.
            from_zero, from_one = (
                (low >= start).all() and (high - start < self._board).all() for start in (0, 1)
            )
            if from_zero == from_one:
                raise ValueError(
                    f"The names in {stacks[0].path} run from {low.tolist()} to {high.tolist()}, "
                    f"which has no single place on a --grid of {self._board}. Leave --grid out."
                )
            first = np.full(2, int(from_one))
        row, col = (places - first).T
        return LedLayout.from_cells(row, col, colors, board=self._board, center=center, **optics)


def _parse_grid(grid: str | Sequence[int]) -> tuple[int, tuple[int, int]]:
    parts: Sequence[Any] = grid
    if isinstance(grid, str):
        parts = [
            int(one) if one.strip().isdecimal() else None
            for one in re.split("[xX\N{MULTIPLICATION SIGN}*,]", grid)
        ]
    if len(parts) not in (2, 3) or None in parts:
        raise ValueError(f"--grid is ROWSxCOLS, such as 15x15, or COLORSxROWSxCOLS; got {grid!r}")
    *colors, rows, cols = (whole_number("each part of --grid", part, 1) for part in parts)
    return math.prod(colors), (rows, cols)


def _ptylab(
    stacks: Sequence[Stack], colors: int, units: str | None
) -> tuple[Array | None, dict[str, Any]]:
    """Return the positions and optics that PtyLab files record beside their ``ptychogram``."""
    if any(stack.array.key != "ptychogram" for stack in stacks):
        return None, {}
    files = [{array.key: array for array in arrays_in(stack.path)} for stack in stacks]

    def number(file: int, key: str) -> float:
        """Return NaN, which spreads to all that depends on it, for what the file lacks."""
        array = files[file].get(key)
        return float(array.load().item()) if array and math.prod(array.shape) == 1 else math.nan

    # PtyLab keeps every length in metres.
    optics: dict[str, Any] = {
        "na": number(0, "NA"),
        "height": number(0, "zled") * 1e3,
        "pixel_size": number(0, "dxd") * 1e6 / (number(0, "magnification") or math.nan),
        "wavelength": [number(color, "wavelength") * 1e9 for color in range(colors)],
    }
    known = {
        name: np.round(value, 6).tolist() for name, value in optics.items() if np.min(value) > 0
    }
    if any("encoder" not in file for file in files):
        return None, known
    recorded = [array_positions(file["encoder"], units) for file in files]
    for stack, positions in zip(stacks, recorded, strict=True):
        if len(positions) != stack.shape[1] or not np.allclose(positions, recorded[0], atol=0.01):
            raise ValueError(
                f"The encoder of {stack.path} must have a position for each of its "
                f"{stack.shape[1]} frames, and the same ones as every other source"
            )
    return recorded[0], known
