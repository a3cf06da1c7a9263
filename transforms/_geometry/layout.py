"""Where each channel's LED sits, and the optics around it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from multiled.transforms._base.arrays import Array, read_only_copy
from multiled.transforms._base.checks import one_of, positive_number, whole_number
from multiled.transforms._geometry.lattice import fit_lattice
from multiled.transforms._geometry.orders import DIRECTION_PAIRS, full_order_name, walk

MAX_CHANNELS = 65_536
# The row and column of a channel that is no LED, such as malaria's noise channels.
NO_PLACE = -1

_PER_CHANNEL = {"color": np.int64, "row": np.int64, "col": np.int64, "positions": np.float64}
OPTICS = ("orientation", "na", "pitch", "height", "wavelength", "pixel_size")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LedLayout:
    """The LED behind each channel of a stack. Immutable.

    Make one with `grid`, `from_cells`, `from_positions` or `plain`. Each takes these optional
    keywords, which `replace` can also add later:

    - ``orientation``: where growing column and growing row point in the image, such as
      ``"right-down"``, which is aligned with the camera;
    - ``na``: the objective's numerical aperture;
    - ``pitch`` and ``height``: mm between neighbouring LEDs, and from the board to the sample;
    - ``wavelength``: nm, one for each colour;
    - ``pixel_size``: micrometres at the sample.

    Attributes
    ----------
    color : (C,) int array
    row, col : (C,) int arrays, or None without a grid
        Row 0 is the top of the board. -1 marks a channel that is no LED.
    board : (rows, cols) of the whole board, also after a selection
    center : (row, col) of the optical axis
    order : the grid's order, while the channels are the whole board
    positions : (C, 2) or (C, 3) float array in mm, or None
        Measured x (along columns), y (along rows) and z (distance from the sample).
    named : sets of channels that `SelectLeds` knows by name
    channel_names : each channel's own name, which `SelectLeds` knows too; or None

    Examples
    --------
    >>> layout = LedLayout.grid(3, 3, order="spiral")
    >>> layout.row.tolist(), layout.col.tolist()
    ([1, 1, 2, 2, 2, 1, 0, 0, 0], [1, 0, 0, 1, 2, 2, 2, 1, 0])
    """

    color: Array
    row: Array | None = None
    col: Array | None = None
    board: tuple[int, int] | None = None
    center: tuple[float, float] | None = None
    order: str | None = None
    positions: Array | None = None
    named: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    channel_names: tuple[str, ...] | None = None
    orientation: str | None = None
    na: float | None = None
    pitch: float | None = None
    height: float | None = None
    wavelength: tuple[float, ...] | None = None
    pixel_size: float | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None:
                object.__setattr__(self, field.name, self._checked(field.name, value))

    def _checked(self, name: str, value: Any) -> Any:
        if name in _PER_CHANNEL:
            return read_only_copy(value, _PER_CHANNEL[name])
        if name in ("board", "center"):
            return tuple(np.asarray(value).tolist())
        if name == "named":
            return MappingProxyType({key: tuple(map(int, value[key])) for key in value})
        if name == "channel_names":
            if isinstance(value, str) or len(value) != len(self.color):
                raise ValueError(f"channel_names needs {len(self.color)} names, got {value!r}")
            return tuple(map(str, value))
        if name == "order":
            return full_order_name(value)
        if name == "orientation":
            return one_of(name, value, DIRECTION_PAIRS)
        if name == "wavelength":
            lengths = tuple(
                positive_number(name, length) for length in np.atleast_1d(value).tolist()
            )
            if len(lengths) <= self.color.max():
                raise ValueError(
                    f"wavelength needs a value in nm for each of the {self.color.max() + 1} "
                    f"colours, got {len(lengths)}"
                )
            return lengths
        return positive_number(name, value)

    @classmethod
    def plain(cls, leds: int, colors: int = 1, **optics: Any) -> LedLayout:
        """`leds` channels in each colour, whose places are not known."""
        return cls(color=_color_axis(leds, colors), **_only_optics(optics))

    @classmethod
    def grid(
        cls, rows: int, cols: int, colors: int = 1, order: str = "raster", **optics: Any
    ) -> LedLayout:
        """A full grid, repeated for each colour.

        `order` is ``raster`` (row by row), ``column``, ``snake``, or a spiral from the centre
        named by its first two steps, such as ``spiral-right-down``. Plain ``spiral`` is
        ``spiral-left-down``.
        """
        rows, cols = whole_number("rows", rows, 1), whole_number("cols", cols, 1)
        _color_axis(rows * cols, colors)  # refuses a huge grid before it is walked
        order = full_order_name(order)
        layout = cls.from_cells(*walk(rows, cols, order), colors, board=(rows, cols), **optics)
        return dataclasses.replace(layout, order=order)

    @classmethod
    def from_cells(
        cls,
        row: ArrayLike,
        col: ArrayLike,
        colors: int = 1,
        *,
        board: tuple[int, int] | None = None,
        center: tuple[float, float] | None = None,
        **optics: Any,
    ) -> LedLayout:
        """A grid that may have holes, from each LED's row and column, repeated for each colour."""
        rows, cols = np.asarray(row), np.asarray(col)
        integers = rows.dtype.kind in "iu" and cols.dtype.kind in "iu"
        if rows.ndim != 1 or rows.shape != cols.shape or not integers:
            raise ValueError(
                "row and col must be lists of whole numbers of one length, got "
                f"{rows.dtype} {rows.shape} and {cols.dtype} {cols.shape}"
            )
        cells = np.stack([rows, cols], axis=1).astype(np.int64)
        cells = cells[(cells != NO_PLACE).any(axis=1)]
        if not len(cells) or cells.min() < 0 or len(np.unique(cells, axis=0)) < len(cells):
            raise ValueError("row and col must count from 0, and give each LED a cell of its own")
        size = cells.max(axis=0) + 1 if board is None else np.array(board)
        if (cells >= size).any():
            raise ValueError(f"cells reach {cells.max(axis=0).tolist()}, off a board of {board}")
        if size.max() > MAX_CHANNELS or size.prod() > 16 * MAX_CHANNELS:
            raise ValueError(
                f"a board of {size[0]} x {size[1]} is too large: row and col count LEDs, "
                "not distances"
            )
        return cls(
            color=_color_axis(len(rows), colors),
            row=np.tile(rows, colors),
            col=np.tile(cols, colors),
            board=tuple(size),
            center=tuple((size - 1) / 2) if center is None else center,
            **_only_optics(optics),
        )

    @classmethod
    def from_positions(cls, positions: ArrayLike, colors: int = 1, **optics: Any) -> LedLayout:
        """LEDs at measured (x, y) or (x, y, z) in mm, repeated for each colour.

        The optical axis is at x = y = 0. Positions that form a lattice get rows and columns too.
        """
        xyz = np.asarray(positions, dtype=np.float64)
        if xyz.ndim != 2 or xyz.shape[1] not in (2, 3) or not np.isfinite(xyz).all():
            raise ValueError(
                f"positions must be finite numbers of shape (LEDs, 2 or 3), got shape {xyz.shape}"
            )
        layout = cls.plain(len(xyz), colors, **optics)
        if (lattice := fit_lattice(xyz[:, :2])) is not None:
            optics = {**optics, "pitch": optics.get("pitch") or lattice.pitch}
            layout = cls.from_cells(
                lattice.row, lattice.col, colors, center=lattice.center, **optics
            )
        return dataclasses.replace(layout, positions=np.tile(xyz, (colors, 1)))

    @property
    def num_leds(self) -> int:
        """The number of channels, colours included."""
        return len(self.color)

    @property
    def colors(self) -> int:
        """The number of colours among the channels."""
        return len(np.unique(self.color))

    def replace(self, **optics: Any) -> LedLayout:
        """Return a copy with another orientation or other optics."""
        return dataclasses.replace(self, **_only_optics(optics))

    def __len__(self) -> int:
        return self.num_leds

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LedLayout) and as_plain_data(self) == as_plain_data(other)

    def __hash__(self) -> int:
        return hash((self.color.tobytes(), self.board, self.order))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_plain_data, (as_plain_data(self),)

    def __repr__(self) -> str:
        parts = [f"{self.num_leds} channels", f"colors={self.colors}"]
        for name in ("board", "order", *OPTICS):
            if (value := getattr(self, name)) is not None:
                parts.append(f"{name}={value!r}")
        if self.positions is not None:
            parts.append("measured positions")
        return f"<LedLayout: {', '.join(parts)}>"


def subset(layout: LedLayout, channels: Array) -> LedLayout:
    """Return the layout of some channels. They keep their board coordinates and centre."""
    if np.array_equal(channels, np.arange(len(layout))):
        return layout
    changes: dict[str, Any] = {
        name: values[channels]
        for name in _PER_CHANNEL
        if (values := getattr(layout, name)) is not None
    }
    if layout.channel_names is not None:
        changes["channel_names"] = [layout.channel_names[one] for one in channels.tolist()]
    named = {name: np.flatnonzero(np.isin(channels, old)) for name, old in layout.named.items()}
    return with_names(dataclasses.replace(layout, order=None, **changes), named)


def with_names(layout: LedLayout, named: Mapping[str, Any]) -> LedLayout:
    """Return the layout with these named sets of channels."""
    return dataclasses.replace(layout, named=named)


def with_order(layout: LedLayout, order: str) -> LedLayout:
    """Return the same grid, declared to be stored in another order."""
    order = full_order_name(order, "led_order")
    if layout.order is None or layout.board is None:
        raise ValueError(
            f"led_order applies to a full grid of LEDs, and this data has {layout!r}. "
            "Pass layout=LedLayout.grid(rows, cols, colors, order) instead."
        )
    grid = LedLayout.grid(*layout.board, layout.colors, order)
    return dataclasses.replace(layout, row=grid.row, col=grid.col, order=order)


def as_plain_data(layout: LedLayout) -> dict[str, Any]:
    """Return all that is known of a layout, as lists, numbers and text."""
    plain: dict[str, Any] = {}
    for field in dataclasses.fields(layout):
        value = getattr(layout, field.name)
        if isinstance(value, Mapping):
            plain[field.name] = {name: list(channels) for name, channels in value.items()}
        elif value is not None:
            plain[field.name] = np.asarray(value).tolist()
    return plain


def from_plain_data(plain: Mapping[str, Any]) -> LedLayout:
    """Undo `as_plain_data`."""
    return LedLayout(**plain)


def layout_for(channels: int, layout: LedLayout | None) -> LedLayout:
    """Return the layout that a user gave for data of this many channels, or a plain one."""
    if layout is None:
        return LedLayout.plain(channels)
    if not isinstance(layout, LedLayout):
        raise TypeError(f"layout must be a LedLayout, got {type(layout).__name__}")
    if len(layout) != channels:
        raise ValueError(
            f"layout describes {len(layout)} channels, but x has {channels}. "
            "x must have the axes (N, C, H, W), and the layout must count every colour."
        )
    return layout


def _color_axis(leds: int, colors: int) -> Array:
    channels = whole_number("the number of LEDs", leds, 1) * whole_number("colors", colors, 1)
    if channels > MAX_CHANNELS:
        raise ValueError(f"a layout holds at most {MAX_CHANNELS} channels, got {channels}")
    return np.repeat(np.arange(colors), leds)


def _only_optics(keywords: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(set(keywords) - set(OPTICS)):
        raise TypeError(f"a layout takes {', '.join(OPTICS)}; got {', '.join(unknown)}")
    return keywords
