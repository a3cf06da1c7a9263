"""The fields of view in the sources, read as a stream of clean blocks."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multiled.datasets._arrays.conversions import HALF_MAX
from multiled.datasets._core.fingerprint import digest
from multiled.datasets._fields.table import NOT_KNOWN, SPACING_COLUMNS, FieldTable
from multiled.datasets._import.corrections import Corrections
from multiled.datasets._import.stacks import SPECIMEN_AXES, Crop, Stack
from multiled.datasets._import.values import finite
from multiled.datasets._store.provenance import hash_of_spots
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.hashing import hashed
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.brightness import PROBE_SIDE, probe_region

_BLOCK_VALUES = 2**21


def fits_a_block(shape: Sequence[int]) -> bool:
    """Whether so many values are read in one go."""
    return math.prod(shape) <= _BLOCK_VALUES


def check_sizes(acquisitions: Sequence[Sequence[Stack]]) -> None:
    first = acquisitions[0][0]
    for acquisition in acquisitions:
        for stack in acquisition:
            for like, axes in ((first, slice(1, 4)), (acquisition[0], slice(0, 1))):
                if stack.shape[axes] != like.shape[axes]:
                    raise InputError(
                        f"Sources of mixed size: as (samples, frames, H, W), {stack.array} is "
                        f"{stack.shape} and {like.array} is {like.shape}. Import them apart; "
                        f"{option('key')} takes one position of a file."
                    )


class FieldBlock(NamedTuple):
    field: int
    channel: int
    values: Array  # (fields, channels, H, W), from that field and channel on
    stack: Stack
    raw: Array  # the values before any correction


class Sources(NamedTuple):
    """What the user can call each acquisition, and how many fields it has."""

    files: Sequence[str]  # with as much of their folders as tells them apart
    positions: Sequence[str | None]
    counts: Sequence[int]
    paths: Sequence[Sequence[Path]]  # of each colour
    other_names: Sequence[Sequence[Path]]  # that its files go by

    @property
    def names(self) -> list[str]:
        return [
            file if position is None else f"{file}:{position}"
            for file, position in zip(self.files, self.positions, strict=True)
        ]


class Fields:
    """The fields of some acquisitions, each of which has a stack for each colour.

    With (K, frames) `weights`, a field's K channels are those sums of its corrected frames.
    `exported_scale` is the factor to take out of an export again.
    """

    def __init__(
        self,
        acquisitions: Sequence[Sequence[Stack]],
        corrections: Corrections,
        fill_nan: float | None,
        weights: Array | None = None,
        exported_scale: float = 1,
    ) -> None:
        self.acquisitions, first = acquisitions, acquisitions[0][0]
        self.counts = [acquisition[0].shape[0] for acquisition in acquisitions]
        self._leds, self.camera_frame = first.shape[1], first.shape[2:]
        self.crop = first.crop or Crop(0, 0, *self.camera_frame)
        self.frames, self._weights = len(acquisitions[0]) * self._leds, weights  # of each field
        channels = self.frames if weights is None else len(weights)
        self.shape = (sum(self.counts), channels, *self.crop[2:])
        self.sources = Sources(
            short_names([acquisition[0].path for acquisition in acquisitions]),
            [stacks[0].array.description.position for stacks in acquisitions],
            self.counts,
            [[stack.path for stack in stacks] for stacks in acquisitions],
            [
                [name for stack in stacks for name in stack.array.description.other_names]
                for stacks in acquisitions
            ],
        )
        self._corrections, self._fill_nan = corrections, fill_nan
        self._exported_scale = exported_scale

    def per_field(self, values: Array) -> Array:
        """Spread a value for each acquisition over its fields."""
        return np.repeat(values, self.counts, axis=0)

    def columns(self) -> dict[str, Array]:
        """Return where each field comes from. Only the axes that the sources have get a column."""
        stacks = [acquisition[0] for acquisition in self.acquisitions]
        letters = {letter for stack in stacks for letter in stack.axes}
        columns = {
            "source": self.per_field(np.array(self.sources.files, object)),
            "field": np.arange(self.shape[0]),
        }
        if any(self.sources.positions) or letters & set("PTZQ"):
            within = [
                np.unique(stack.coordinates(SPECIMEN_AXES), return_inverse=True)[1]
                for stack in stacks
            ]
            starts = np.cumsum([0, *(numbers.max() + 1 for numbers in within[:-1])])
            columns["position"] = np.concatenate(within) + self.per_field(starts)
        if any(self.sources.positions):
            names = np.array([name or "" for name in self.sources.positions], object)
            columns["position_name"] = self.per_field(names)
        for letter, name in (("T", "time"), ("Z", "depth"), ("Q", "variant")):
            if letter in letters:
                columns[name] = np.concatenate([stack.coordinates(letter) for stack in stacks])
        return columns

    def table(self, of_sample: Array, has_labels: bool, others: Mapping[str, Array]) -> FieldTable:
        """Return the table of fields for a store of samples from them."""
        count = self.shape[0]
        columns = {
            "source": self.per_field(np.array(self.sources.names, object)),
            "source_hash": self._source_hashes(),
            "size": np.tile(self.shape[2:], (count, 1)),
            "corner": np.tile(self.crop[:2], (count, 1)),
            "camera_frame": np.tile(self.camera_frame, (count, 1)),
            "imported_by": np.zeros(count, np.int64),
            "labelled_by": np.full(count, 0 if has_labels else NOT_KNOWN),
        }
        steps = self.per_field(np.array([stacks[0].spacing() for stacks in self.acquisitions]))
        for name, values in zip(SPACING_COLUMNS.values(), steps.T, strict=True):
            if not np.isnan(values).all():
                columns[name] = values
        return FieldTable.of(of_sample, {**columns, **others})

    def _source_hashes(self) -> Array:
        """Return a number for each field that no file's name, crop or correction changes."""
        of_file, hashes = functools.cache(hash_of_spots), []
        for (stack, *_), count in zip(self.acquisitions, self.counts, strict=True):
            array, files = stack.array, stack.array.description.files or (stack.path,)
            some = [files[at] for at in (0, len(files) // 2, -1) if files[at].is_file()]
            origin = digest([*map(of_file, some), array.key, array.description.position])
            own = (hashed(int(origin, 16), np.arange(count)) >> np.uint64(1)).astype(np.int64)
            hashes.append(own if some else np.full(count, NOT_KNOWN))  # a Zarr is no file
        return np.concatenate(hashes)

    def blocks(
        self, inspect: Callable[[FieldBlock], None] | None = None
    ) -> Generator[FieldBlock, None, None]:
        """Yield all values. Each field's channels come in order. `inspect` sees all frames."""
        for first, color, stack, fields, leds in self._parts():
            raw = _unscaled(self._finite(stack, fields, leds), self._exported_scale)
            values = self._corrections.apply(raw, first + fields.start, color, leds)
            start = color * self._leds + leds.start
            block = FieldBlock(first + fields.start, start, values, stack, raw)
            if inspect is not None:
                inspect(block)
            if self._weights is None:
                yield block
                continue
            if start == 0:
                sums = np.zeros((len(values), *self.shape[1:]))
            weights = self._weights[:, start : start + values.shape[1]]
            for channel, frame in zip(*np.nonzero(weights), strict=True):
                sums[:, channel] += np.multiply(
                    values[:, frame], weights[channel, frame], dtype=float
                )
            if start + values.shape[1] == self.frames:
                yield block._replace(channel=0, values=sums, raw=sums)

    def _parts(self) -> Iterator[tuple[int, int, Stack, slice, slice]]:
        """Yield each block's acquisition's first field, its colour, stack, fields and LEDs."""
        # By the whole frame, since some formats decode all of it before it is cropped.
        planes = max(1, _BLOCK_VALUES // math.prod(self.camera_frame))
        together = max(1, planes // self._leds)
        first = 0
        for acquisition, count in zip(self.acquisitions, self.counts, strict=True):
            with contextlib.ExitStack() as opened:
                for stack in acquisition:
                    opened.callback(stack.array.release)
                for field in range(0, count, together):
                    for color, stack in enumerate(acquisition):
                        for led in range(0, self._leds, planes):
                            spans = slice(field, field + together), slice(led, led + planes)
                            yield first, color, stack, *spans
            first += count

    def probe(self, side: int = PROBE_SIDE) -> Array:
        """Return the middle of the first field, as (1, C, h, w)."""
        _, rows, cols = probe_region(self.shape, side)
        pieces: list[Array] = []
        with contextlib.closing(self.blocks()) as blocks:
            while sum(piece.shape[1] for piece in pieces) < self.shape[1]:
                pieces.append(next(blocks).values[:1, :, rows, cols].copy())
        return np.concatenate(pieces, axis=1)

    def where(self, field: int, channel: int) -> str:
        """Name a frame as the user would find it."""
        number = int(np.searchsorted(np.cumsum(self.counts), field, side="right"))
        color, led = divmod(channel, self._leds)
        return self.acquisitions[number][color].where(field - sum(self.counts[:number]), led)

    def _finite(self, stack: Stack, fields: slice, leds: slice) -> Array:
        return finite(
            stack.read(fields, leds),
            self._fill_nan,
            lambda at: stack.where(fields.start + at[0], leds.start + at[1]),
        )


def _unscaled(values: Array, scale: float) -> Array:
    """Return what a loader had before it scaled. Only unscaled values are exported as integers."""
    if scale == 1 or values.dtype.kind != "f":
        return values
    found = values / np.float32(scale)
    # Division may miss by a bit the count or the float16 that was stored.
    for stored in (np.rint(found), found.clip(-HALF_MAX, HALF_MAX).astype(np.float16)):
        found = np.where(stored.astype(np.float32) * np.float32(scale) == values, stored, found)
    return found


def short_names(paths: Sequence[Path]) -> list[str]:
    """Return file names, with as much of their folders as tells them apart."""
    if len({path.name for path in paths}) == len(set(paths)):
        return [path.name for path in paths]
    # Not commonpath, which refuses paths on two drives.
    levels = zip(*(path.parts for path in paths), strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda names: len(set(names)) == 1, levels))
    return [type(path)(*path.parts[shared:]).as_posix() for path in paths]
