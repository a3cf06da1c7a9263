"""Cuts fields into square tiles, and splits a lone field's tiles by region."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Mapping

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number


class Tiling:
    """Tiles in raster order. Without a `tile`, the one tile is the whole frame."""

    def __init__(self, frame: tuple[int, ...], tile: int | None, stride: int | None) -> None:
        if tile is None and stride is not None:
            raise ValueError("--stride is the step between tiles, and needs --tile")
        self.is_tiled = tile is not None
        self.size = frame if tile is None else (whole_number("--tile", tile, 1),) * 2
        self._stride = self.size[0] if stride is None else whole_number("--stride", stride, 1)
        if self.size[0] > frame[0] or self.size[1] > frame[1]:
            raise ValueError(f"--tile {tile} does not fit in frames of {frame[0]} x {frame[1]}")
        spare = [side - size for side, size in zip(frame, self.size, strict=True)]
        self._down, self._across = (one // self._stride + 1 for one in spare)
        self.margin = tuple(one % self._stride for one in spare)

    def __len__(self) -> int:
        return self._down * self._across

    def corners(self) -> tuple[Array, Array]:
        """Return each tile's top and left."""
        row, col = np.divmod(np.arange(len(self)), self._across)
        return row * self._stride, col * self._stride

    def cut(self, first_field: int, fields: Array, zoom: int = 1) -> Iterator[tuple[int, Array]]:
        """Yield the tiles of (n, ..., H, W) fields in runs, each with its first sample's number."""
        if not self.is_tiled:
            yield first_field, fields
            return
        side, step = self.size[0] * zoom, self._stride * zoom
        # Overlapping tiles outgrow their field, so a run is at most about a field's worth.
        run = max(1, fields.shape[-2] * fields.shape[-1] // side**2)
        corners = np.stack(self.corners(), axis=1) // self._stride * step
        for number, field in enumerate(fields, first_field):
            for start in range(0, len(self), run):
                places = corners[start : start + run].tolist()
                tiles = [field[..., top : top + side, left : left + side] for top, left in places]
                yield number * len(self) + start, np.stack(tiles)

    def split_by_region(self, fractions: Mapping[str, float]) -> dict[str, Array]:
        """Give each split in turn the last tiles left, and the rest to train. No pixel is shared.

        A tile that overlaps another split's is in none.
        """
        splits, left, share_left = {}, np.arange(len(self)), 1.0
        for split, share in fractions.items():
            splits[split], left = self._cut_off(left, share / share_left)
            share_left -= share
            if not len(left):
                raise ValueError(
                    f"The field's {len(self)} tiles leave none for train that shares no pixel "
                    f"with {split}. Use a smaller --tile, or --val-fraction 0 for no split."
                )
        return {"train": left, **splits}

    def _cut_off(self, tiles: Array, share: float) -> tuple[Array, Array]:
        reach = math.ceil(self.size[0] / self._stride)  # tiles closer than this overlap
        row, col = np.divmod(tiles, self._across)

        def clear_of_last(count: int) -> Array:
            first_row, first_col = row[-count], col[-count]
            touches = (row > first_row - reach) & (col > first_col - reach)
            if row[-1] > first_row:
                touches |= row > first_row + 1 - reach
            return np.asarray(tiles[~touches])

        def reached(count: int) -> float:
            return count / (count + len(clear_of_last(count)))

        enough = bisect.bisect_left(range(1, len(tiles)), share, key=reached) + 1
        count = min(
            max(1, enough - 1),
            enough,
            key=lambda one: (reached(one) == 1, abs(reached(one) - share)),
        )
        return tiles[-count:], clear_of_last(count)
