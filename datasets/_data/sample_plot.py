"""A picture of one sample, laid out as the LEDs sit on the board."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from multiled.datasets._data.pipeline import Pipeline
from multiled.datasets._data.samples import Samples
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import printable
from multiled.transforms._geometry.board_plot import (
    draw_board,
    drawing_places,
    frame_board,
    new_figure,
)
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._ops.shift import Shift, source_channels
from multiled.transforms._program.spec import PICTURE_KINDS
from multiled.transforms._program.transform import spec_for_stacks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOSAIC_PIXELS = 1200
_MOST_LABEL_PLANES = 11
_ALL_ON = "all LEDs on"
_DROPPED: dict[str, Any] = {"facecolor": (1, 0, 0, 0.35), "edgecolor": "red", "linewidth": 0.6}


def plot_sample(pipeline: Pipeline, index: int, x: Tensor, y: Tensor, shift: Shift) -> Figure:
    """Draw the sample `(x, y)`, which is number `index` of a pipeline."""
    layout, samples = pipeline.layout, pipeline.samples
    dropped = dropped_channels(shift, x, layout)
    title = sample_title(samples, index, y)
    if shift.code:
        title += f"\n{shift_title(shift, dropped)}"
    pictures = label_pictures(samples, y.numpy())
    if pictures:
        pictures[_ALL_ON] = x.numpy().sum(axis=0)
    figure, panels = new_figure(2, layout.colors + math.ceil(len(pictures) / 2), panel_inches=4.6)
    # A class name is the user's text: "$" in it is no mathematics.
    figure.suptitle(title, parse_math=False)
    draw_stack(panels[:, : layout.colors], layout, x.numpy(), dropped)
    draw_pictures(panels[:, layout.colors :], pictures)
    return figure


def dropped_channels(shift: Shift, x: Tensor, layout: LedLayout) -> Array:
    """Return a mask of the channels that no output of a shift is taken from."""
    kept = source_channels(shift, spec_for_stacks(x[None], layout))
    return ~np.isin(np.arange(len(layout)), kept)


def sample_title(samples: Samples, index: int, y: Tensor) -> str:
    kind = "Simulated sample" if samples.simulated else "Sample"
    return f"{kind} {index}{_label_text(samples, y.numpy())}"


def shift_title(shift: Shift, dropped: Array) -> str:
    mode = " in fill mode" if shift.mode == "fill" else ""
    return f"Shift {shift.code}{mode} drops the {dropped.sum()} channels in red"


def draw_stack(panels: Any, layout: LedLayout, stack: Array, dropped: Array) -> None:
    """Draw a stack's images and their brightness in two rows, with a column for each colour."""
    xy = drawing_places(layout)
    draw_board(panels[1], layout, stack.mean(axis=(1, 2)), "mean brightness")
    for column, color in enumerate(np.unique(layout.color)):
        leds = layout.color == color
        _draw_mosaic(panels[0, column], stack[leds], xy[leds])
        frame_board(panels[0, column], layout, color, "images, each at its own contrast")
        for axes in panels[:, column]:
            _mark(axes, xy[leds & dropped])


def draw_pictures(panels: Any, pictures: Mapping[str, Array]) -> None:
    """Draw pictures under their titles, in as many of the panels."""
    for axes in panels.flat:
        axes.set_axis_off()
    for axes, (name, picture) in zip(panels.flat, pictures.items(), strict=False):
        axes.imshow(picture, cmap="gray" if name == _ALL_ON or "amplitude" in name else "magma")
        axes.set_title(printable(name), parse_math=False)


def label_pictures(samples: Samples, label: Array) -> dict[str, Array]:
    """Return the first planes of an image label, by their titles."""
    image = label.squeeze()
    if samples.labels.kind not in PICTURE_KINDS or image.ndim not in (2, 3):
        return {}
    if image.ndim == 2:
        return {"label": image}
    planes = image if samples.label_planes else np.moveaxis(image, int(np.argmin(image.shape)), 0)
    names = samples.label_planes or ()
    if len(names) != len(planes):
        names = [f"label, plane {number} of {len(planes)}" for number in range(len(planes))]
    return dict(zip(names[:_MOST_LABEL_PLANES], planes, strict=False))


def _label_text(samples: Samples, label: Array) -> str:
    if samples.labels.public_kind == "class" and label.size == 1:
        names, number = samples.class_names or (), int(label.item())
        return f", class {number}" + (
            f" ({printable(names[number])})" if 0 <= number < len(names) else ""
        )
    if samples.labels.public_kind == "value":
        return f", label {np.array2string(label.ravel(), precision=4, threshold=6)}"
    return ""


def _draw_mosaic(axes: Axes, images: Array, xy: Array) -> None:
    """Paste the images into one, since a plot of hundreds is slow to draw."""
    from skimage.transform import resize

    low, span = xy.min(axis=0) - 0.5, np.ptp(xy, axis=0) + 1
    cell = max(4, int(_MOSAIC_PIXELS / span.max()))
    height, width = (
        max(1, int(0.94 * cell * side / max(images.shape[1:]))) for side in images.shape[1:]
    )
    mosaic = np.full(np.ceil(span[::-1] * cell).astype(int) + 1, np.nan, dtype=np.float32)
    for image, (across, down) in zip(images, (xy - low) * cell, strict=True):
        small = resize(np.nan_to_num(image), (height, width), order=1)
        darkest, brightest = np.percentile(small, [0.5, 99.5])
        top, left = int(down - height / 2), int(across - width / 2)
        mosaic[top : top + height, left : left + width] = (small - darkest) / (
            brightest - darkest or 1
        )
    right, bottom = low + np.array(mosaic.shape[::-1]) / cell
    axes.imshow(mosaic, cmap="gray", vmin=0, vmax=1, extent=(low[0], right, bottom, low[1]))


def _mark(axes: Axes, xy: Array) -> None:
    from matplotlib.collections import PolyCollection

    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    axes.add_collection(PolyCollection(list(xy[:, None] + corners), **_DROPPED), autolim=False)
