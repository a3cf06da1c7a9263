"""A source as stacks of shape (N, C, H, W): which of its arrays, and which axis is which."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from multiled.datasets._formats.file_array import FileArray, check_frame_size
from multiled.datasets._formats.folders import Folder, read_folder
from multiled.datasets._formats.lookup import arrays_in, by_key, listing, real_numbers
from multiled.transforms._base.arrays import Array

_AXES = "NCYX"
_USUAL_AXES = {3: ("CYX", "YXC"), 4: ("NCYX", "NYXC", "YXCN")}


class Stack(NamedTuple):
    array: FileArray
    axes: str
    folder: Folder | None = None

    @property
    def path(self) -> Path:
        return self.array.path

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = dict(zip(self.axes, self.array.shape, strict=True))
        return tuple(sizes.get(axis, 1) for axis in _AXES)

    def where(self, sample: int, channel: int) -> str:
        """Name a frame as the user would find it."""
        if self.folder is not None:
            return str(self.folder.files[channel])
        of_sample = f" of sample {sample}" if "N" in self.axes else ""
        return f"{self.array} (frame {channel}{of_sample})"

    def read(self, samples: slice, channels: slice) -> Array:
        """Return ranges of samples and channels as (n, c, H, W)."""
        axes = self.axes + "".join(axis for axis in _AXES if axis not in self.axes)
        ranges = {"N": samples, "C": channels}
        values = self.array.read(*(ranges.get(axis, slice(None)) for axis in self.axes))
        values = values.reshape(*values.shape, *[1] * (4 - values.ndim))
        return values.transpose([axes.index(axis) for axis in _AXES])


def checked_axes(text: str) -> str:
    axes = text.strip().upper().replace("H", "Y").replace("W", "X")
    if sorted(axes) not in (sorted("CYX"), sorted(_AXES), sorted("NYX")):
        raise ValueError(
            f"--axes names each axis once, as in YXC or NCYX (N sample, C LED, Y row, X column); "
            f"got {text!r}"
        )
    return axes


def open_stack(
    path: Path,
    key: str | None,
    axes: str | None,
    channels: int | None,
    name_pattern: re.Pattern[str] | None,
    other_inputs: set[Path],
) -> Stack:
    """Read a source's header. `channels` is the count that the geometry expects, if it has one."""
    if path.is_dir():
        folder = read_folder(path, name_pattern, other_inputs)
        return Stack(folder.array, "CYX", folder)
    if name_pattern is not None:
        raise ValueError(f"--name-pattern reads the names in a folder, and {path} is none")
    arrays = arrays_in(path)
    if key is not None and any(array.key for array in arrays):
        arrays = [by_key(path, arrays, key)]
    else:
        arrays = [array for array in arrays if array.key == "ptychogram"] or arrays
    stack = _only_reading(path, arrays, axes, channels)
    real_numbers(stack.array)
    check_frame_size(stack.array, stack.shape[2:])
    if 0 in stack.shape:
        raise ValueError(f"{stack.array} is empty: its shape is {stack.array.shape}")
    return stack


def _only_reading(
    path: Path, arrays: list[FileArray], axes: str | None, channels: int | None
) -> Stack:
    def possible_axes(array: FileArray) -> tuple[str, ...]:
        if settled := axes or array.axes:
            return (settled,) if len(settled) == len(array.shape) else ()
        return _USUAL_AXES.get(len(array.shape), ())

    readings = [Stack(array, one) for array in arrays for one in possible_axes(array)]
    if not readings:
        if len(arrays) == 1:
            real_numbers(arrays[0])
        raise ValueError(
            f"{path} has no stack of {f'the axes {axes}' if axes else '3 or 4 axes'}; it has: "
            f"{listing(arrays)}. For a file per LED, pass the folder that they are in."
        )
    fitting = [one for one in readings if channels in (None, one.shape[1])]
    if not fitting:
        counts = " or ".join(dict.fromkeys(str(one.shape[1]) for one in readings))
        raise ValueError(
            f"{path} has {counts} frames to a stack ({listing(arrays)}), which does not fit the "
            f"{channels} LEDs of the grid or positions. Check those, and --axes. If it holds "
            "several colours, one after the other, write --grid COLORSxROWSxCOLS."
        )
    if len(keys := dict.fromkeys(one.array for one in fitting)) > 1:
        raise ValueError(
            f"{path} has several stacks. Choose one with --key: {listing(list(keys))}."
        )
    # Frames are square far more often than the number of LEDs equals a frame's side.
    square = [one for one in fitting if one.shape[2] == one.shape[3]]
    if len(square or fitting) > 1:
        choices = "; ".join(
            f"{one.axes} is {one.shape[0]} x {one.shape[1]} frames "
            f"of {one.shape[2]} x {one.shape[3]}"
            for one in fitting
        )
        raise ValueError(
            f"The axes of {fitting[0].array} {fitting[0].array.shape} are ambiguous. "
            f"Choose with --axes: {choices}."
        )
    return (square or fitting)[0]
