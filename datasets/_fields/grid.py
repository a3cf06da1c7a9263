"""Where tiles lie in a field. All cutting and joining of tiles goes through `Grid` and `Mosaic`."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option

Overlap: TypeAlias = Literal["blend", "nearest", "last"]


class Grid:
    """Tiles of one size at any (n, 2) `corners`. What lies outside the field is cut off."""

    def __init__(self, corners: Array, tile: Sequence[int], size: Sequence[int]) -> None:
        self.corners, self.tile, self.size = corners, tuple(tile), tuple(size)

    @classmethod
    def raster(cls, starts: Sequence[Any], tile: Sequence[int], size: Sequence[int]) -> Grid:
        """Return a tile at each pair of some tops and some lefts, row by row."""
        return cls(np.stack(np.meshgrid(*starts, indexing="ij"), 2).reshape(-1, 2), tile, size)

    def __len__(self) -> int:
        return len(self.corners)

    def zoomed(self, zoom: int) -> Grid:
        """Return the same tiles in a picture that is so many times finer."""
        tile, size = ([zoom * side for side in sides] for sides in (self.tile, self.size))
        return Grid(zoom * self.corners, tile, size)

    def windows(self, number: int, margin: int = 0) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """Return the pixels that a tile shares with the field: in the field, and in the tile.

        A `margin` is left out along those of its edges that lie inside the field.
        """
        in_field, in_tile = [], []
        for axis, corner in enumerate(self.corners[number].tolist()):
            end, side = corner + self.tile[axis], self.size[axis]
            start, stop = corner + margin if corner > 0 else 0, end - margin if end < side else side
            in_field.append(slice(start, stop))
            in_tile.append(slice(start - corner, stop - corner))
        return tuple(in_field), tuple(in_tile)

    def cut(self, picture: Any) -> Iterator[Any]:
        """Yield a view of each tile of a (..., H, W) array or tensor."""
        return (picture[(..., *self.windows(number)[0])] for number in range(len(self)))

    @functools.cached_property
    def _buckets(self) -> dict[tuple[int, ...], list[int]]:
        """The tiles by the square of their own size that they start in, for finding neighbours."""
        buckets = collections.defaultdict(list)
        for number, square in enumerate((self.corners // self.tile).tolist()):
            buckets[tuple(square)].append(number)
        return buckets

    def within(self, corner: Sequence[int], size: Sequence[int]) -> tuple[Array, Grid]:
        """Return the tiles that reach into a window, and their grid with that window as field."""
        spans = (
            range((start + 1) // side - 1, (start + length - 1) // side + 1)
            for start, length, side in zip(corner, size, self.tile, strict=True)
        )
        near = (self._buckets.get(square, ()) for square in itertools.product(*spans))
        numbers = np.array(sorted(itertools.chain.from_iterable(near)), np.int64)
        corners = self.corners[numbers] - corner
        reach_in = ((corners < size) & (corners + self.tile > 0)).all(axis=1)
        return numbers[reach_in], Grid(corners[reach_in], self.tile, size)

    def own_pixels(self, number: int) -> Array | None:
        """Return which of a tile's pixels are nearer to its middle than to any other's.

        None stands for all. A tie goes to the upper tile, then to the left one, then to the first.
        """
        numbers, near = self.within(self.corners[number].tolist(), self.tile)
        if len(near) == 1:
            return None
        is_own, furthest = np.ones(self.tile, bool), math.inf
        rows, cols = (np.arange(side) - (side - 1) / 2 for side in self.tile)
        distances = (near.corners**2).sum(axis=1)  # squared, as all distances here are
        for count, other in enumerate(np.argsort(distances).tolist()):
            if count == 9:  # In a dense grid, the nearest tiles leave none for the rest to take.
                furthest = (rows[:, None] ** 2 + cols**2)[is_own].max(initial=0)
            if distances[other] > 4 * furthest:
                break
            if numbers[other] != number:
                (down, right), shared = near.corners[other].tolist(), near.windows(other)[0]
                # By how much the other's middle is the further.
                lead = down * (down - 2 * rows[shared[0], None])
                lead = lead + right * (right - 2 * cols[shared[1]])
                wins_ties = (0, 0, number) < (down, right, numbers[other])
                is_own[shared] &= lead >= 0 if wins_ties else lead > 0
        return is_own


class Mosaic:
    """Joins a grid's tiles in a (..., H, W) `picture` of zeros.

    Where tiles overlap, a pixel is a ``blend`` that fades out towards each tile's edges, or comes
    from the tile whose middle is ``nearest``, or from the ``last``, which suits tiles that agree.
    A blend may take nothing from a `margin` of each tile, but at the field's own edges.
    """

    def __init__(
        self, grid: Grid, picture: Tensor, overlap: Overlap = "last", margin: int = 0
    ) -> None:
        self.picture, self._grid, self._overlap, self._margin = picture, grid, overlap, margin
        self.covered = picture.new_zeros(picture.shape[-2:], dtype=torch.bool)
        if overlap == "blend":
            places = (torch.arange(side, device=picture.device) + 0.5 for side in grid.tile)
            ramps = (torch.minimum(along, along.flip(0)) - margin for along in places)
            self._weight = torch.outer(*(ramp.clamp(min=0.5) for ramp in ramps))
            self._total = self._weight.new_zeros(self.covered.shape)

    def add(self, number: int, values: Tensor) -> None:
        """Put in the part of a tile that lies within the field."""
        in_field, in_tile = self._grid.windows(number, self._margin)
        if self._margin:
            values = values[..., in_tile[0], in_tile[1]]
        place = self.picture[..., in_field[0], in_field[1]]
        if self._overlap == "nearest" and (own := self._grid.own_pixels(number)) is not None:
            is_own = torch.from_numpy(own[in_tile]).to(place.device)
            place.copy_(torch.where(is_own, values, place))
            self.covered[in_field] |= is_own
            return
        if self._overlap == "blend":  # by a running mean, which is exact where tiles agree
            self._total[in_field] += self._weight[in_tile]
            change = torch.where(place.isinf(), 0, values - place)
            place += change * (self._weight[in_tile] / self._total[in_field])
        else:
            place.copy_(values)
        self.covered[in_field] = True


class Tiling:
    """The samples that are cut from some fields: each one's field, ascending, and its corner."""

    def __init__(
        self, fields: Array, corners: Array, size: Sequence[int], frame: Sequence[int]
    ) -> None:
        self.fields, self.corners, self.size, self.frame = fields, corners, (*size,), (*frame,)

    def __len__(self) -> int:
        return len(self.fields)

    def subset(self, kept: Array) -> Tiling:
        return Tiling(self.fields[kept], self.corners[kept], self.size, self.frame)

    def tiles_of(self, fields: Array) -> Array:
        """Return the samples of some fields, in the order of those."""
        starts, stops = (self.fields.searchsorted(fields, side) for side in ("left", "right"))
        counts = stops - starts
        return np.asarray(np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum()))

    def cut(self, first_field: int, fields: Array, zoom: int = 1) -> Iterator[tuple[int, Array]]:
        """Yield the tiles of (n, ..., H, W) fields in runs, each with its first sample's number."""
        start, stop = self.fields.searchsorted([first_field, first_field + len(fields)]).tolist()
        if self.size == self.frame and np.array_equal(
            self.fields[start:stop], range(first_field, first_field + len(fields))
        ):
            yield start, fields
            return
        windows = sliding_window_view(fields, [zoom * side for side in self.size], (-2, -1))
        windows = np.moveaxis(windows, (-4, -3), (1, 2))
        # Overlapping tiles outgrow their fields, so a run is at most about as large as those.
        run = len(fields) * max(1, math.prod(self.frame) // math.prod(self.size))
        for first in range(start, stop, run):
            some = slice(first, min(first + run, stop))
            top, left = zoom * self.corners[some].T
            yield first, windows[self.fields[some] - first_field, top, left]


class Raster:
    """The tiles that the options `tile`, `stride` and `cover` cut, in raster order.

    Without a `tile`, the one tile is the whole frame. With `cover`, a last row and column of tiles
    lie against the frame's far edges.
    """

    def __init__(
        self,
        frame: tuple[int, ...],
        tile: int | None = None,
        stride: int | None = None,
        cover: bool = False,
    ) -> None:
        if tile is None and stride is not None:
            raise InputError(
                f"{option('stride')} is the step between tiles, and needs {option('tile')}"
            )
        if tile is None and cover:
            raise InputError(
                f"{option('cover', True)} adds the tiles that reach the margins, and needs "
                f"{option('tile')}"
            )
        self.size = frame if tile is None else (whole_number("tile", tile, 1),) * 2
        step = self.size[0] if stride is None else whole_number("stride", stride, 1)
        if self.size[0] > frame[0] or self.size[1] > frame[1]:
            raise InputError(
                f"{option('tile', tile)} does not fit in frames of {frame[0]} x {frame[1]}"
            )
        spare = [side - size for side, size in zip(frame, self.size, strict=True)]
        starts = [np.union1d(np.arange(0, last + 1, step), last if cover else 0) for last in spare]
        self.margin = (spare[0] - int(starts[0][-1]), spare[1] - int(starts[1][-1]))
        self._grid = Grid.raster(starts, self.size, frame)

    def __len__(self) -> int:
        return len(self._grid)

    def of_fields(self, count: int) -> Tiling:
        fields = np.repeat(np.arange(count), len(self))
        return Tiling(fields, np.tile(self._grid.corners, (count, 1)), self.size, self._grid.size)
