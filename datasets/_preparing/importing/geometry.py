"""From the import's options to a layout."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from multiled.datasets._formats.file_names import CELL_PATTERN, compile_name_pattern, gives_cells
from multiled.datasets._preparing.importing.channel_names import with_channel_names
from multiled.datasets._preparing.importing.positions import read_positions
from multiled.datasets._preparing.importing.ptylab import recorded_geometry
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
        self.name_pattern = None if name_pattern is None else compile_name_pattern(name_pattern)
        self._names_give_cells = self.name_pattern is not None and gives_cells(self.name_pattern)
        if positions is not None and (grid or order or self._names_give_cells):
            raise ValueError(
                "--positions places the LEDs by itself: "
                "leave out --grid, --order and --name-pattern"
            )
        if order is not None and (grid is None or self._names_give_cells):
            raise ValueError(
                "--order goes with --grid, such as --grid 15x15, and not with --name-pattern"
            )
        self._board: tuple[int, int] | None = None
        self._colors_in_source = 1
        if grid is not None:
            self._colors_in_source, self._board = _parse_grid(grid)
        self._order = None if order is None else full_order_name(order, "--order")
        self._positions = None if positions is None else read_positions(positions, units)
        self._units = units
        self._optics = {name: value for name, value in optics.items() if value is not None}

    @property
    def channels(self) -> int | None:
        """The frames that each source must have to a stack, if that is known."""
        if self._board is not None and not self._names_give_cells:
            return self._colors_in_source * math.prod(self._board)
        return None if self._positions is None else len(self._positions)

    def layout(
        self, acquisitions: Sequence[Sequence[Stack]], probe: Callable[[], Array]
    ) -> LedLayout:
        """Return the layout of these acquisitions' fields. `probe` gives some of their pixels."""
        stacks = [stack for acquisition in acquisitions for stack in acquisition]
        return with_channel_names(self._placed(stacks, len(acquisitions[0]), probe), acquisitions)

    def _placed(
        self, stacks: Sequence[Stack], colors: int, probe: Callable[[], Array]
    ) -> LedLayout:
        first = stacks[0]
        recorded, optics = recorded_geometry(stacks, colors, self._units)
        optics |= self._optics
        colors *= self._colors_in_source
        if "wavelength" in optics and np.size(optics["wavelength"]) != colors:
            raise ValueError(f"--wavelength needs one value for each of the {colors} colours")
        if self._names_give_cells:
            return self._named_cells(stacks, colors, optics)
        if self._board is not None:
            for stack in stacks:
                if (named := stack.array.description.named_order) and self._order not in (
                    None,
                    named,
                ):
                    raise ValueError(
                        f"The names in {stack.path} give a row and a column, and sort into {named} "
                        f"order, not {self._order}. In place of --order, pass --name-pattern, such "
                        f"as '{CELL_PATTERN}'."
                    )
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
        named = [stack.array.description.cells or [] for stack in stacks]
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
