"""Draws one number per LED, where the LEDs sit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.lattice import nearest_spacing
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.layout_words import color_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def new_figure(rows: int, cols: int, panel_inches: float = 3.6) -> tuple[Figure, Any]:
    """Return a figure and its 2-D array of axes. It needs no display and no closing."""
    from multiled.transforms._geometry.notebook_figure import NotebookFigure

    size = (panel_inches * cols + 0.8, panel_inches * rows + 0.7)
    figure = NotebookFigure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, cols, squeeze=False)


def drawing_places(layout: LedLayout) -> Array:
    """Return (x, y) for each channel, in units that put neighbours about 1 apart.

    Channels with no known place are lined up in their stored order, below any others.
    """
    xy = np.full((len(layout), 2), np.nan)
    if layout.row is not None:
        xy = coordinates.grid_offsets(layout, "a plot") + np.array(layout.center)[::-1]
    elif layout.positions is not None:
        xy = layout.positions[:, :2] / nearest_spacing(layout.positions[:, :2])
    unplaced = np.isnan(xy[:, 0])
    below = 0.0 if unplaced.all() else np.nanmax(xy[:, 1]) + 1.5
    for color in np.unique(layout.color):
        channels = np.flatnonzero(unplaced & (layout.color == color))
        across = math.ceil(math.sqrt(np.count_nonzero(layout.color == color)))
        row, col = np.divmod(np.arange(len(channels)), across)
        xy[channels] = np.stack([col, row + below], axis=1)
    return xy


def frame_board(axes: Axes, layout: LedLayout, color: int, title: str) -> None:
    """Set limits, ticks and the title of a panel that shows one colour of the board."""
    from matplotlib.ticker import MaxNLocator

    xy = drawing_places(layout)
    low, high = xy.min(axis=0), xy.max(axis=0)
    if layout.board is not None:  # the whole board, so that dropped LEDs leave a gap
        low, high = np.zeros(2), np.maximum(high, np.array(layout.board[::-1]) - 1)
    axes.set(xlim=(low[0] - 0.6, high[0] + 0.6), ylim=(high[1] + 0.6, low[1] - 0.6), aspect=1)
    for axis, name in ((axes.xaxis, "column"), (axes.yaxis, "row")):
        if layout.board is None:
            axis.set_ticks([])
        else:
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axis.set_label_text(name)
    if not coordinates.has_places(layout):
        axes.set_xlabel("in stored order" + ": places unknown" * (layout.leds is None))
    if layout.wavelength is not None or layout.colors > 1:
        title += f", {color_name(layout, color)}"
    axes.set_title(title, fontsize=10)


def draw_board(panels: Any, layout: LedLayout, values: Array, title: str) -> None:
    """Draw a disc per LED, shaded by its value, in a panel for each colour."""
    reach = float(np.abs(np.nan_to_num(values)).max()) or 1.0
    for axes, color in zip(panels, np.unique(layout.color), strict=True):
        discs = draw_discs(axes, layout, color, values, reach, title)
    axes.figure.colorbar(discs, ax=list(panels), shrink=0.8, panchor=False)


def draw_discs(
    axes: Axes, layout: LedLayout, color: int, values: Array, reach: float, title: str = ""
) -> Any:
    """Draw one colour's LEDs, on a scale up to `reach`."""
    from matplotlib.collections import EllipseCollection

    leds, signed = layout.color == color, (values < 0).any()
    discs = EllipseCollection(
        0.9,
        0.9,
        0,
        units="xy",
        offsets=drawing_places(layout)[leds],
        offset_transform=axes.transData,
        array=values[leds],
        cmap="RdBu_r" if signed else "viridis",
        clim=(-reach if signed else 0, reach),
        edgecolor="0.6",
        linewidth=0.3,
    )
    axes.add_collection(discs)
    frame_board(axes, layout, color, title)
    return discs
