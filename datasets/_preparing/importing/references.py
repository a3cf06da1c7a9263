"""Frames that correct the sources' own, such as the dark frame, read as the sources are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from multiled.datasets._formats.file_array import FileArray, check_size_to_load
from multiled.datasets._formats.frames import looked_up
from multiled.datasets._preparing.importing.stacks import FIELD_AXES, Stack
from multiled.datasets._preparing.importing.values import finite
from multiled.transforms._base.arrays import Array


def reference_frames(
    array: FileArray, what: str, acquisition: Sequence[Stack], given_axes: str | None
) -> list[Array]:
    """Return, for each colour of an acquisition, one frame or one for each LED, as (c, H, W)."""
    array, like = looked_up(array), acquisition[0]
    leds, size = like.shape[1], like.shape[2:]
    check_size_to_load(array, int(np.prod(array.shape, dtype=float)) * array.dtype.itemsize)
    for axes in _possible_axes(array, given_axes or like.axes, given_axes is not None):
        stack = Stack(array, axes, orientation=like.orientation)
        count = stack.shape[1]
        if stack.shape == (1, count, *size) and count in (1, leds, leds * len(acquisition)):
            break
    else:
        raise ValueError(
            f"The {what} {array} has shape {array.shape}. It must be {size}, as the frames "
            f"are, or a stack of {leds} of them."
        )
    frames = []
    with array.opened():
        for color, source in enumerate(acquisition):
            channels = slice(color * leds, (color + 1) * leds) if count > leds else slice(None)
            values = stack._replace(plane=source.plane).read(slice(None), channels)[0]
            frames.append(finite(values, None, array))
    return frames


def _possible_axes(array: FileArray, source_axes: str, are_given: bool) -> Iterator[str]:
    """Yield the readings of a reference, of which the first that fits is taken."""
    own = [
        axes if "C" in axes else "".join("C" if one in FIELD_AXES else one for one in axes)
        for axes in array.description.axes
    ]
    as_source = [
        "".join(axis for axis in source_axes if axis not in left_out)
        for left_out in ("", FIELD_AXES, FIELD_AXES + "C")
    ]
    # A lone image knows its rows from its columns, whatever --axes says of the sources.
    follows_source = are_given and any("C" in axes for axes in own)
    readings = [*as_source, *own] if follows_source else [*own, *as_source]
    return (axes for axes in (*readings, "YX", "CYX", "YXC") if len(axes) == len(array.shape))
