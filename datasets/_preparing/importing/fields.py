"""The fields of view in the sources, read as a stream of clean blocks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multiled.datasets._formats.file_array import FileArray
from multiled.datasets._preparing.importing.stacks import Stack
from multiled.datasets._preparing.importing.values import finite
from multiled.transforms._base.arrays import Array
from multiled.transforms._geometry.brightness import probe_region

_BLOCK_VALUES = 2**21


class FieldBlock(NamedTuple):
    field: int
    channel: int
    values: Array  # (fields, channels, H, W), from that field and channel on
    stack: Stack


class Fields:
    """Each `colors` stacks in a row make one acquisition, which has one field or many."""

    def __init__(
        self, stacks: Sequence[Stack], colors: int, dark: FileArray | None, fill_nan: float | None
    ) -> None:
        if len(stacks) % colors:
            raise ValueError(
                f"--colors {colors} takes the sources {colors} at a time, and there are "
                f"{len(stacks)}. Give every field a source for each colour."
            )
        self.acquisitions = [stacks[at : at + colors] for at in range(0, len(stacks), colors)]
        for acquisition in self.acquisitions:
            for stack in acquisition:
                for like, axes in ((stacks[0], slice(1, 4)), (acquisition[0], slice(0, 1))):
                    if stack.shape[axes] != like.shape[axes]:
                        raise ValueError(
                            f"Sources of mixed size: as (samples, frames, H, W), {stack.array} is "
                            f"{stack.shape} and {like.array} is {like.shape}. Import them apart."
                        )
        self.counts = [acquisition[0].shape[0] for acquisition in self.acquisitions]
        _, self._leds, height, width = stacks[0].shape
        self.shape = (sum(self.counts), colors * self._leds, height, width)
        self.names = _short_names([acquisition[0].path for acquisition in self.acquisitions])
        self._dark = None if dark is None else self._dark_frames(dark)
        self._fill_nan = fill_nan

    def per_field(self, values: Array) -> Array:
        """Spread a value for each acquisition over its fields."""
        return np.repeat(values, self.counts, axis=0)

    def blocks(self) -> Iterator[FieldBlock]:
        """Yield all values, less the dark frame. Each field's channels come in order."""
        planes = max(1, _BLOCK_VALUES // (self.shape[2] * self.shape[3]))
        together = max(1, planes // self._leds)
        first = 0
        for acquisition, count in zip(self.acquisitions, self.counts, strict=True):
            with contextlib.ExitStack() as opened:
                for stack in acquisition:
                    opened.callback(stack.array.release)
                for sample in range(0, count, together):
                    for color, stack in enumerate(acquisition):
                        for led in range(0, self._leds, planes):
                            values = stack.read(
                                slice(sample, sample + together), slice(led, led + planes)
                            )
                            channel = color * self._leds + led
                            values = self._cleaned(values, stack, sample, led, channel)
                            yield FieldBlock(first + sample, channel, values, stack)
            first += count

    def probe(self) -> Array:
        """Return the middle of the first field, as (1, C, h, w)."""
        _, rows, cols = probe_region(self.shape)
        pieces = []
        for block in self.blocks():
            if block.field:
                break
            pieces.append(block.values[:1, :, rows, cols].copy())
        return np.concatenate(pieces, axis=1)

    def _cleaned(self, values: Array, stack: Stack, sample: int, led: int, channel: int) -> Array:
        values = finite(values, self._fill_nan, lambda at: stack.where(sample + at[0], led + at[1]))
        if self._dark is None:
            return values
        dark = self._dark[(channel + np.arange(values.shape[1])) % len(self._dark)]
        # In floats, since unsigned counts would wrap around.
        return np.maximum(np.subtract(values, dark, dtype=np.float64), 0)

    def _dark_frames(self, dark: FileArray) -> Array:
        size = self.shape[2:]
        for count in (1, self._leds, self.shape[1]):
            if dark.shape in (size, (count, *size), (*size, count)):
                frames = finite(dark.load(), None, lambda at: str(dark))
                return (
                    frames.reshape(-1, *size)
                    if dark.shape[-2:] == size
                    else np.moveaxis(frames, 2, 0)
                )
        raise ValueError(
            f"The dark frame {dark} has shape {dark.shape}. It must be {size}, as the frames "
            f"are, or a stack of {self._leds} of them."
        )


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Return file names, with as much of their folders as tells them apart."""
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    common = os.path.commonpath(paths)
    return [path.relative_to(common).as_posix() for path in paths]
