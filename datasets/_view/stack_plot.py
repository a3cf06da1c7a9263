"""Draws a stack's frames: all of them where their LEDs sit, or one large with its histogram."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from multiled.datasets._view.shown_sample import (
    COPIED,
    DEAD,
    MISFIT,
    SATURATED,
    ShownSample,
    channel_title,
)
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import printable
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.board_plot import draw_board, drawing_places, frame_board
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.layout_words import color_name
from multiled.transforms._program.plan import BLANK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOSAIC_TITLE, _MOSAIC_PIXELS = "frames, the dim ones brightened", 1200
# With more across than these, a cell has no room for its number, or for its name.
_MOST_NUMBERED, _MOST_NAMED, _LONGEST_NAME = 21, 6, 18
_MOST_BINS, _FEWEST_LEVELS = 128, 16
_MOST_UNSMOOTHED, _FEWEST_CLIPPED = 400, 8
_DROPPED: dict[str, Any] = {"facecolor": (1, 0, 0, 0.35), "edgecolor": "red", "linewidth": 0.6}
FAULT_COLORS = {SATURATED: "#ff9f1c", DEAD: "#22c3f0", COPIED: "#e879f9", MISFIT: "#ef4444"}


class Mosaic(NamedTuple):
    """Frames that are pasted into one picture, since hundreds of pictures are slow to draw."""

    greys: Array  # from 0 to 1, and NaN between the frames
    extent: tuple[float, float, float, float]  # left, right, bottom and top, as `drawing_places`
    channels: Array
    places: Array  # of their middles
    size: Array  # a frame's width and height


def mosaic_of(
    shown: ShownSample, color: int, sources: Array | None = None, pixels: int = _MOSAIC_PIXELS
) -> Mosaic | None:
    """Return one colour's frames where their LEDs sit; None if there are none.

    `sources` gives the frame to draw at each LED, as a shift in fill mode does.
    """
    layout, frame, faults = shown.layout, shown.stack.shape[1:], shown.faults()
    sources = np.arange(len(layout)) if sources is None else sources
    if not (is_drawn := (layout.color == color) & (sources != BLANK)).any():
        return None
    channels, xy = sources[is_drawn], drawing_places(layout)[is_drawn]
    is_dead = np.array([faults.get(channel) == DEAD for channel in channels.tolist()])
    low, span = xy.min(axis=0) - 0.5, np.ptp(xy, axis=0) + 1
    cell = max(4, int(pixels / span.max()))
    height, width = (max(1, int(0.94 * cell * side / max(frame))) for side in frame)
    greys = np.full(np.ceil(span[::-1] * cell).astype(int) + 1, np.nan, dtype=np.float32)
    thumbnails = _shaded(_resized(shown, channels, height, width), is_dead)
    for thumbnail, (across, down) in zip(thumbnails, (xy - low) * cell, strict=True):
        top, left = int(down - height / 2), int(across - width / 2)
        greys[top : top + height, left : left + width] = thumbnail
    right, bottom = low + np.array(greys.shape[::-1]) / cell
    size = np.array([width, height]) / cell
    return Mosaic(greys, (low[0], right, bottom, low[1]), channels, xy, size)


def draw_mosaic(axes: Axes, shown: ShownSample, color: int, sources: Array | None = None) -> None:
    """Draw a `mosaic_of`, with the frames' numbers and their faults."""
    frame_board(axes, shown.layout, color, MOSAIC_TITLE)
    if (mosaic := mosaic_of(shown, color, sources)) is None:
        return
    axes.imshow(mosaic.greys, cmap="gray", vmin=0, vmax=1, extent=mosaic.extent)
    _write_names(axes, shown.layout, mosaic)
    faults = shown.faults()
    kinds = np.array([faults.get(channel, "") for channel in mosaic.channels.tolist()])
    _mark_faults(axes, mosaic.places, kinds)


def captions(layout: LedLayout, mosaic: Mosaic) -> list[str]:
    """Return as much of each frame's number and name as its cell has room for."""
    across = np.ptp(mosaic.places, axis=0).max() + 1
    names = None if across > _MOST_NAMED or coordinates.has_places(layout) else layout.channel_names
    return [
        f"{channel} {printable(names[channel])[: int(70 / across)]}"
        if names
        else str(channel) * int(across <= _MOST_NUMBERED)
        for channel in mosaic.channels.tolist()
    ]


def mark_dropped(axes: Axes, layout: LedLayout, color: int, dropped: Array) -> None:
    """Shade in red the channels of a mask."""
    _mark(axes, drawing_places(layout)[dropped & (layout.color == color)], **_DROPPED)


def draw_brightness(panels: Any, shown: ShownSample) -> None:
    """Draw each frame's mean, in a panel for each colour: where its LED sits, if it has one."""
    layout = shown.layout
    if layout.leds is None and (layout.channel_names is None or coordinates.has_places(layout)):
        draw_board(panels, layout, shown.means, "mean brightness")
        return
    for axes, color in zip(panels, np.unique(layout.color), strict=True):
        channels = np.flatnonzero(layout.color == color)
        axes.barh(
            range(len(channels)), np.nan_to_num(shown.means[channels], posinf=0), color="0.35"
        )
        step = math.ceil(len(channels) / _MOST_NUMBERED)
        names = [pattern_name(layout, channel) for channel in channels[::step]]
        axes.set_yticks(range(0, len(channels), step), names, parse_math=False)
        axes.invert_yaxis()
        axes.set_title(
            "mean brightness" + f", {color_name(layout, color)}" * (layout.colors > 1), fontsize=10
        )


def pattern_name(layout: LedLayout, channel: int) -> str:
    names = layout.channel_names
    return f"{channel} {printable(names[channel])[:_LONGEST_NAME]}" if names else str(channel)


def draw_frame(picture: Axes, histogram: Axes, shown: ShownSample, channel: int) -> None:
    """Draw one frame beside a scale of its true values, and their histogram."""
    frame, fault = shown.stack[channel].astype(np.float64), shown.faults().get(channel)
    values = frame[np.isfinite(frame)]
    low, high = grey_range(frame)
    if low == high or fault == DEAD:  # at its own contrast, it would look like any other
        low, high = finite_range(shown.stack)
    # Smoothing would hide single pixels, so it is only for frames that the panel cannot hold.
    smoothing = "nearest" if max(frame.shape) <= _MOST_UNSMOOTHED else "antialiased"
    image = picture.imshow(frame, cmap="gray", vmin=low, vmax=high, interpolation=smoothing)
    unit = "value after the transforms" if shown.stored_channels is None else "stored value"
    ends = "both" if ((values < low) | (values > high)).any() else "neither"
    picture.figure.colorbar(image, ax=picture, location="bottom", aspect=45, pad=0.02, extend=ends)
    picture.set_title(frame_title(shown, channel), fontsize=11, parse_math=False)
    picture.locator_params(integer=True, nbins=6, min_n_ticks=1)
    _mark_pixels(picture, frame, fault == SATURATED, shown.stuck_pixels())

    if len(values):
        counts, edges = np.histogram(values, _bin_edges(values, (low, high)))
        histogram.stairs(counts, edges, fill=True, color="0.35")
        # Logarithmic, so that a few clipped or hot pixels show.
        histogram.set(yscale="log", ylim=(0.5, 2 * counts.max()))
        histogram.yaxis.set_major_formatter("{x:,.0f}")
        histogram.minorticks_off()
        histogram.locator_params(axis="x", nbins=5)
    histogram.set(xlabel=unit, ylabel="pixels")
    histogram.set_title(frame_range(frame), fontsize=11)


def _mark_pixels(axes: Axes, frame: Array, is_saturated: bool, stuck: Array) -> None:
    from matplotlib.colors import ListedColormap

    keys = []
    is_highest = frame == finite_range(frame)[1]
    # The finding is of a whole field, and a tile of it may have no clipped pixel.
    if is_saturated and _FEWEST_CLIPPED <= np.count_nonzero(is_highest) < frame.size:
        orange = ListedColormap([FAULT_COLORS[SATURATED]])
        axes.imshow(np.where(is_highest, 1, np.nan), cmap=orange, interpolation="nearest")
        keys.append(f"orange: the {is_highest.mean():.1%} at the highest value")
        keys.append("after --dark or --flat, others may be clipped too")
    elif is_saturated and not is_highest.all():
        keys.append("the clipped pixels are in another tile of this field,")
        keys.append("or --dark or --flat has given them unequal values")
    if len(stuck):
        axes.scatter(stuck[:, 1], stuck[:, 0], s=60, facecolors="none", edgecolors="lime")
        keys.append("rings: stuck pixels")
    axes.set_xlabel("\n".join(keys), fontsize=9)


def frame_title(shown: ShownSample, channel: int) -> str:
    fault = shown.faults().get(channel)
    return channel_title(shown.layout, channel) + (f": {fault}" if fault else "")


def frame_range(frame: Array) -> str:
    """Say which values a frame has."""
    values = frame[np.isfinite(frame)].astype(np.float64)
    if not len(values):
        return "No pixel is a finite number"
    others = f"; {frame.size - len(values)} not finite" * (len(values) < frame.size)
    if values.min() == values.max():
        return f"Every pixel is {values.max():.7g}{others}"
    # Counts keep all their digits.
    low, high = (f"{one:.{10 if one.is_integer() else 5}g}" for one in finite_range(values))
    return f"From {low} to {high}, mean {values.mean():.5g}{others}"


def finite_range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def grey_range(picture: Array) -> tuple[float, float]:
    """Return the ends of a picture's scale, which leave out a few extreme pixels."""
    finite = picture[np.isfinite(picture)].astype(np.float64)
    low, high = np.percentile(finite, [0.2, 99.8]).tolist() if finite.size else (0.0, 0.0)
    return (low, high) if low < high else finite_range(picture)


def _bin_edges(values: Array, otherwise: tuple[float, float]) -> Array:
    low, high = values.min(), values.max()
    if low == high:
        low, high = otherwise
    # Each bin has equally many of the camera's levels, or the bars would make a comb.
    step = 1.0
    if low < high and (values != values.round()).any():
        gaps = np.diff(np.unique(values))
        step = np.median(gaps) if len(gaps) >= _FEWEST_LEVELS else (high - low) / _MOST_BINS
    levels = (high - low) / step + 1
    width = max(step * np.ceil(levels / _MOST_BINS), abs(high) * 1e-9)
    edges: Array = low - step / 2 + width * np.arange(np.ceil(levels * step / width) + 1)
    return edges


def _resized(shown: ShownSample, channels: Array, height: int, width: int) -> Array:
    mode = "area" if shown.stack.shape[1] > height else "nearest-exact"
    blocks = (block.float().nan_to_num(0, 0, 0)[None] for _, block in shown.blocks(channels))
    resized = [functional.interpolate(block, (height, width), mode=mode)[0] for block in blocks]
    return torch.cat(resized).numpy()


def _shaded(frames: Array, is_dead: Array) -> Array:
    """Return greys from 0 to 1 that show both a frame's detail and how bright it is.

    On one scale, the dark field would be black. Each at its own contrast, a frame of noise would
    look as bright as any. So each has its own contrast, below a white that grows with its light.
    """
    darkest, brightest = np.percentile(frames.astype(np.float64), [0.5, 99.5], axis=(1, 2))
    # Light counts from the camera's offset, which only the dark field shows.
    floor = darkest.min() if darkest.min() < 0.5 * np.median(brightest) else 0.0
    floor = max(floor, min(darkest.min(), 0.0))
    share = ((brightest - floor) / (brightest.max() - floor or 1)).clip(0, 1)[:, None, None]
    spread = (brightest - darkest)[:, None, None]
    detail = ((frames - darkest[:, None, None]) / np.where(spread > 0, spread, 1)).clip(0, 1)
    has_no_detail = (spread <= 0) | is_dead[:, None, None]
    return np.asarray(np.where(has_no_detail, share, detail * share**0.2))


def _write_names(axes: Axes, layout: LedLayout, mosaic: Mosaic) -> None:
    across, corners = np.ptp(mosaic.places, axis=0).max() + 1, mosaic.places - mosaic.size / 2
    for caption, (x, y) in zip(captions(layout, mosaic), corners.tolist(), strict=True):
        if not caption:
            continue
        axes.annotate(
            caption,
            (x, y),
            xytext=(1, -1),
            textcoords="offset points",
            verticalalignment="top",
            fontsize=float(np.clip(70 / across, 5.5, 11)),
            color="#ffe97a",
            bbox={"facecolor": "black", "alpha": 0.55, "linewidth": 0, "pad": 0.6},
            parse_math=False,
            in_layout=False,
        )


def _mark_faults(axes: Axes, xy: Array, faults: Array) -> None:
    from matplotlib.patches import Patch

    keys = []
    for kind, color in FAULT_COLORS.items():
        if kind in faults:
            style: dict[str, Any] = {"facecolor": "none", "edgecolor": color, "linewidth": 2.5}
            _mark(axes, xy[faults == kind], label=kind, zorder=4, **style)
            keys.append(Patch(label=kind, **style))
    if keys:
        # The padding, in font sizes, clears the axis's label in a panel of any size.
        where: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
        axes.legend(handles=keys, ncols=len(keys), frameon=False, borderaxespad=3.2, **where)


def _mark(axes: Axes, xy: Array, **style: Any) -> None:
    from matplotlib.collections import PolyCollection

    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    axes.add_collection(PolyCollection(list(xy[:, None] + corners), **style), autolim=False)
