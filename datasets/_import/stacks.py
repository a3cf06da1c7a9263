"""An array of a source, cropped, and read as fields of shape (N, C, H, W)."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from multiled.datasets._arrays.stored_array import Index
from multiled.datasets._formats.file_array import FileArray
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.choices import Color
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option

PLANES = get_args(Color)
# Each place along these axes is a field. Along the first two it is also another specimen.
FIELD_AXES, SPECIMEN_AXES = "NPTZQ", "NP"
# PtyLab's orientation is a sum of these. The transpose happens first.
_FLIP_COLS, _FLIP_ROWS, _TRANSPOSE = 1, 2, 4


class Crop(NamedTuple):
    """In pixels of the frame as it is shown."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def parse(cls, given: str | Sequence[int]) -> Crop:
        parts: list[object] = [given]
        if isinstance(given, str):
            parts = [
                int(part) if part.isdecimal() else part for part in given.replace(",", " ").split()
            ]
        elif not isinstance(given, numbers.Number):
            parts = list(given)
        whole = [
            int(part) for part in parts if isinstance(part, numbers.Integral) and int(part) >= 0
        ]
        if len(whole) != len(parts) or len(whole) != 4 or 0 in whole[2:]:
            raise InputError(
                f"{option('crop')} is TOP,LEFT,HEIGHT,WIDTH in whole pixels, counted from 0, as in "
                f"{option('crop', '100,200,512,512')}; got {given!r}"
            )
        return cls(*whole)

    def check_fits(self, frame: Sequence[int], name: object) -> None:
        bottom, right = self.top + self.height, self.left + self.width
        if bottom > frame[0] or right > frame[1]:
            raise InputError(
                f"{option('crop', ','.join(map(str, self)))} needs {bottom} rows and {right} "
                f"columns, and the frames of {name} are {frame[0]} x {frame[1]}"
            )

    def window(self, zoom: int = 1) -> tuple[slice, slice]:
        """Return its rows and columns, in a picture that is `zoom` times finer than the frame."""
        top, left, height, width = (zoom * pixels for pixels in self)
        return slice(top, top + height), slice(left, left + width)


class Stack(NamedTuple):
    """Where several axes hold fields, or LEDs, they are counted through with the last fastest."""

    array: FileArray
    axes: str
    plane: int | None = None  # of a colour camera's frames; None for grey ones
    orientation: int = 0
    crop: Crop | None = None  # what is read of each frame; `shape` has the whole
    bayer: str | None = None  # the colours of a raw mosaic's first 2 x 2 pixels, which become one

    @property
    def path(self) -> Path:
        return self.array.path

    def sizes(self, letters: str) -> list[int]:
        """Return the lengths of the axes that have one of these letters."""
        return [self.array.shape[axis] for axis in self._numbers(letters)]

    def _numbers(self, letters: str) -> list[int]:
        return [axis for axis, letter in enumerate(self.axes) if letter in letters]

    @property
    def shape(self) -> tuple[int, ...]:
        frame = "XY" if self.orientation & _TRANSPOSE else "YX"
        counts = (math.prod(self.sizes(letters)) for letters in (FIELD_AXES, "C"))
        return *counts, *(math.prod(self.sizes(axis)) // self.pixel_step for axis in frame)

    @property
    def pixel_step(self) -> int:
        """The camera's pixels from one of this stack's to the next."""
        return 2 if self.bayer else 1

    def exposures(self) -> Array | None:
        """Return the (N, C) seconds that the file records, with NaN for a frame that has none."""
        if (times := self.array.description.camera.exposures) is None:
            return None
        padded = times.reshape(times.shape + (1,) * (len(self.axes) - times.ndim))
        plane = 0 if self.bayer else self.plane or 0
        pixel: Any = (..., 0, 0, plane) if "S" in self.axes else (..., 0, 0)
        of_pixels = np.broadcast_to(padded, self.array.shape).transpose(self.frame_order)
        return np.asarray(of_pixels[pixel]).reshape(self.shape[:2])

    def spacing(self) -> tuple[float, float]:
        """Return the seconds between its times and the micrometres between its depths, or NaN."""
        camera, times = self.array.description.camera, self.exposures()
        interval = camera.interval if "T" in self.axes else None
        # Micro-Manager records what was asked for, which may be less than the frames alone take.
        if (
            interval
            and times is not None
            and np.nansum(times) > 1.001 * interval * math.prod(self.sizes("NPT"))
        ):
            interval = None
        return interval or math.nan, (camera.depth_step if "Z" in self.axes else None) or math.nan

    @property
    def frame_order(self) -> list[int]:
        """The array's axes in the order fields, LEDs, rows, columns, colour planes."""
        return [axis for letters in (FIELD_AXES, *"CYXS") for axis in self._numbers(letters)]

    @property
    def channel_names(self) -> list[str] | None:
        """The names that the file gives its LED channels."""
        axes, values = self._numbers("C"), self.array.description.axis_values
        if len(axes) != 1 or not all(isinstance(value, str) for value in values.get(axes[0], [0])):
            return None
        return [str(name) for name in values[axes[0]]]

    def coordinates(self, letters: str) -> Array:
        """Return each field's number along the axes with these letters, as the file counts."""
        all_axes, axes = self._numbers(FIELD_AXES), self._numbers(letters)
        if not axes:
            return np.zeros(self.shape[0], np.int64)
        along = np.unravel_index(np.arange(self.shape[0]), self.sizes(FIELD_AXES))
        numbers = np.ravel_multi_index(
            [along[all_axes.index(axis)] for axis in axes], self.sizes(letters)
        )
        values = np.array(self.array.description.axis_values.get(axes[0], [""]))
        is_counted = len(axes) == 1 and values.dtype.kind == "i"
        return np.asarray(values[numbers] if is_counted else numbers)

    def where(self, field: int, channel: int) -> str:
        """Name a frame as the user would find it."""
        description = self.array.description
        if description.has_file_per_frame:
            (index,) = self._indices(range(field, field + 1), range(channel, channel + 1))[0]
            leading = self._numbers(FIELD_AXES + "C")
            number = np.arange(len(description.files)).reshape(self.sizes(FIELD_AXES + "C"))
            return str(description.files[number[index[: len(leading)]].item()])
        of_sample = f" of sample {field}" if self._numbers(FIELD_AXES) else ""
        return f"{self.array} (frame {channel}{of_sample})"

    def read(self, fields: slice, channels: slice) -> Array:
        """Return ranges of fields and channels as (n, c, H, W)."""
        indices = self._indices(range(self.shape[0])[fields], range(self.shape[1])[channels])
        values = _concatenate(
            [_concatenate([self._frames(index) for index in row], 1) for row in indices], 0
        )
        if self.orientation & _TRANSPOSE:
            values = values.swapaxes(2, 3)
        flips = ((2, _FLIP_ROWS), (3, _FLIP_COLS))
        values = np.flip(values, tuple(axis for axis, flip in flips if self.orientation & flip))
        if self.bayer is None:
            return values
        row, col = divmod(self.bayer.index("RGB"[self.plane or 0]), 2)
        height, width = (side // 2 * 2 for side in values.shape[2:])
        return values[..., row:height:2, col:width:2]

    def stored_window(self) -> dict[int, slice]:
        """Return the crop along the array's own axes, before any flip or transpose."""
        window = {}
        if self.crop is not None:
            letters = "XY" if self.orientation & _TRANSPOSE else "YX"
            spans = zip(
                letters, self.crop.window(self.pixel_step), (_FLIP_ROWS, _FLIP_COLS), strict=True
            )
            for letter, span, flip in spans:
                axis = self.axes.index(letter)
                side = self.array.shape[axis]
                is_flipped = self.orientation & flip
                window[axis] = slice(side - span.stop, side - span.start) if is_flipped else span
        return window

    def _indices(self, fields: range, channels: range) -> list[list[Index]]:
        """Return the parts of the array that hold these, as rows of fields by runs of channels."""

        def runs(numbers: range, letters: str) -> list[dict[int, slice]]:
            return [
                dict(zip(self._numbers(letters), run, strict=True))
                for run in _runs(numbers, self.sizes(letters))
            ]

        window = self.stored_window()
        return [
            [
                tuple(
                    (some | lit | window).get(axis, slice(None)) for axis in range(len(self.axes))
                )
                for lit in runs(channels, "C")
            ]
            for some in runs(fields, FIELD_AXES)
        ]

    def _frames(self, index: Index) -> Array:
        values = self.array.read(*index)
        counts = [
            math.prod(values.shape[axis] for axis in self._numbers(letters))
            for letters in (FIELD_AXES, *"CYXS")
        ]
        planes = values.transpose(self.frame_order).reshape(counts)
        if self.bayer and not is_grey(planes):
            raise InputError(
                f"{self.array} holds a colour image, not a raw mosaic. Leave {option('bayer')} out."
            )
        if self.plane is None and not is_grey(planes):
            raise InputError(
                f"{self.array} holds a colour image, and frames must be grey. Take one colour with "
                f"{option('plane', 'green')}, or all three with {option('plane', 'all')}."
            )
        return planes[..., self.plane if self.plane and counts[-1] >= 3 else 0]


def is_grey(planes: Array) -> bool:
    """Whether the colours on the last axis are all the same. Alpha does not count."""
    return planes.shape[-1] < 3 or all(
        np.array_equal(planes[..., 0], planes[..., plane], equal_nan=planes.dtype.kind == "f")
        for plane in (1, 2)
    )


def _runs(numbers: range, sizes: Sequence[int]) -> Iterator[Index]:
    """Cut a range of numbers, counted through several axes, into runs along the last."""
    if not sizes:
        yield ()
        return
    at = numbers.start
    while at < numbers.stop:
        *outer, first = map(int, np.unravel_index(at, sizes))
        count = min(sizes[-1] - first, numbers.stop - at)
        yield (*(slice(place, place + 1) for place in outer), slice(first, first + count))
        at += count


def _concatenate(parts: list[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
