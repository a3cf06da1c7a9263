"""What a file says about one of its arrays, and how the array lies in it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from multiled.transforms._base.arrays import Array

# The letters that name an array's axes, here and in --axes.
AXIS_NAMES = {
    "N": "sample",
    "P": "position",
    "T": "time",
    "Z": "depth",
    "Q": "other",
    "C": "LED",
    "Y": "row",
    "X": "column",
    "S": "colour plane",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Description:
    """All that is known of an array besides its shape and type."""

    # Each way to name the axes that the file allows, the likeliest first. Empty if it says nothing.
    axes: tuple[str, ...] = ()
    # What the places along an axis stand for, such as the channels' names, by the axis's number.
    axis_values: Mapping[int, Sequence[int | str]] = dataclasses.field(default_factory=dict)
    # The stage position, if the array is one of the several of an acquisition.
    position: str | None = None
    # The files that hold the values, if they are not just the array's own.
    files: tuple[Path, ...] = ()
    # Other files after which the user may name the array, in labels and targets.
    other_names: tuple[Path, ...] = ()
    # Whether `files` has a file for each frame, in the array's order.
    has_file_per_frame: bool = False
    # Each frame's (row, col) on the board, as its file's name gives them.
    cells: Sequence[tuple[int, int]] | None = None
    # "raster" or "column", if the files' names show that the frames come in that order.
    named_order: str | None = None
    # What the user must hear before these values are taken as measurements.
    caveats: tuple[str, ...] = ()
    # The colours that the values are numbers of, as (colours, 3).
    palette: Array | None = None
    # Whether the array was put together from a list of small ones, such as a MAT cell array.
    is_gathered: bool = False
    # Whether the first axis is the fastest in the file, as MATLAB and Fortran have it.
    is_column_major: bool = False
    is_compressed: bool = False
    # Whether multiled exported it, so that its values must come back without rounding.
    is_exported: bool = False


def name_from_metadata(name: object) -> str:
    """Return a channel's or a position's name, without the characters that no store can hold."""
    return re.sub(r"[\x00\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", str(name))
