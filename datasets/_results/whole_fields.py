"""The whole fields behind a data set's samples: reading them, and stitching tiles into them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._arrays.stored_array import Announcer
from multiled.datasets._core.columns import column_values
from multiled.datasets._core.dataset import LedDataset, pipeline_of, unwrapped_alone
from multiled.datasets._core.own_functions import Survey, survey
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._core.sample_fields import (
    Field,
    each_alone,
    have_true_places,
    tile_places,
    tiled_fields,
)
from multiled.datasets._fields.grid import Grid, Mosaic, Overlap
from multiled.transforms import CenterCrop, Flip, RandomCrop, RandomDihedral, Rot90
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._program.binding import PerSample, describe
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.image_labels import label_frame, planes_first
from multiled.transforms._program.spec import PICTURE_KINDS
from multiled.transforms._program.steps import (
    LabelStep,
    Mix,
    Rearrange,
    Standardize,
    Step,
    TakeChannels,
)
from multiled.transforms._program.transform import as_tensor

Part: TypeAlias = Literal["stacks", "labels"]

MOVE_PIXELS = (CenterCrop, Flip, RandomCrop, RandomDihedral, Rot90)
# These treat each pixel by itself, so they can be done as the tiles are read. A selection of LEDs
# then saves the memory of the others.
_PIXEL_BY_PIXEL = (TakeChannels, Standardize, Mix, LabelStep)


class WholeField(NamedTuple):
    x: Tensor  # (C, H, W), with 0 where no tile is
    y: Tensor  # the whole label if it is a picture, and else that of the field's first tile
    gaps: Tensor | None  # (H, W): where no tile is; None if there is no such place

    def picture(self, part: Part) -> Tensor:
        return self.x if part == "stacks" else planes_first(self.y, self.x.shape[1:])

    def blanked(self, picture: Tensor) -> Tensor:
        """Return a (..., H, W) picture of the field, which may be finer, with NaN in the gaps."""
        if self.gaps is None:
            return picture
        zoom = picture.shape[-1] // self.gaps.shape[-1]
        gaps = self.gaps.repeat_interleave(zoom, dim=0).repeat_interleave(zoom, dim=1)
        floats = picture.to(torch.promote_types(picture.dtype, torch.float32))
        return floats.masked_fill(gaps, math.nan)


class WholeFields:
    """The fields that a data set's samples come from, in the one order that all results have.

    That is ascending. But if each sample is a whole field it is the data set's, so that a picture
    for each field and a picture for each sample are the same thing.
    """

    def __init__(self, pipeline: Pipeline, known: Survey | None = None) -> None:
        self.pipeline, self._known, samples = pipeline, known, pipeline.samples
        self.tile = samples.stacks.shape[2:]
        # `served` has the data set's own tiles, and `stored` those of all splits.
        self._samples, served = samples, tiled_fields(samples) or []
        if served:
            of_row = column_values(samples.columns, "field", np.arange(len(samples.stacks)))
            others = np.flatnonzero(np.isin(of_row, of_row[samples.rows]))
            self._samples = samples.replace(rows=np.union1d(others, samples.rows))
        # A user's own columns may have the names of a tile's place, and mean something else.
        pictures = [samples.labels.source] if samples.labels.kind in PICTURE_KINDS else []
        self.has_clashes = bool(served) and not have_true_places(
            self._samples, samples.stacks, *pictures
        )
        if self.has_clashes:
            self._samples = samples
        stored = tiled_fields(self._samples) or []
        self.are_samples = all(field.size == self.tile for field in stored)
        if self.are_samples:
            self._samples = samples
            served = stored = each_alone(samples)
        self.served, self.stored = served, stored

        # As far as the tiles reach, which `predict` gives. `stitch` adds the frames' margins, and
        # may pad all fields to the largest.
        reach = framed = np.array([field.size for field in stored])
        if samples.fields is not None:
            numbers = [field.number for field in stored]
            framed = np.maximum(reach, samples.fields.column("size")[numbers])
        self.sizes = reach, framed, np.broadcast_to(framed.max(axis=0), framed.shape)

        self.steps = [step for step in pipeline.steps if step.suits_whole_fields()]
        self.leaves_steps_out = len(self.steps) < len(pipeline.steps)
        self.functions = [step for step in self.steps if isinstance(step, PerSample)]
        early = itertools.takewhile(lambda step: isinstance(step, _PIXEL_BY_PIXEL), self.steps)
        self._on_tiles: list[Step] = list(early)
        self._on_fields = self.steps[len(self._on_tiles) :]

    @classmethod
    def of(cls, dataset: object) -> WholeFields:
        """Return those of a data set or a ``Subset``. A concatenation would mix up fields."""
        return cls(unwrapped_alone(dataset))

    def __len__(self) -> int:
        return len(self.stored)

    @functools.cached_property
    def survey(self) -> Survey:
        return self._known or survey(self.pipeline)

    @functools.cached_property
    def names(self) -> list[str]:
        numbers, table = [field.number for field in self.stored], self._samples.fields
        return table.names(np.array(numbers)) if table else [f"field {at}" for at in numbers]

    @property
    def rows(self) -> Array:
        """The stored row of each field's first tile, whose columns speak for the field."""
        return self._samples.rows[[field.members[0] for field in self.stored]]

    def stored_bytes(self) -> list[int]:
        """Return the size of each field's stack, by which progress is measured."""
        stacks = self._samples.stacks
        pixel = stacks.shape[1] * stacks.dtype.itemsize
        return [math.prod(field.size) * pixel for field in self.stored]

    def grid(self, field: Field) -> Grid:
        return Grid(field.corners, self.tile, field.size)

    def read(self, number: int, part: Part = "stacks") -> WholeField:
        """Join a field's stored tiles, and transform it. Crops and random moves are left out."""
        steps = self._on_tiles
        if part == "labels" and not self._on_fields:
            steps = [*steps, TakeChannels(np.zeros(1, np.int64))]
        return self._through(self._on_fields, self._joined(number, steps), number)

    @functools.cached_property
    def _reading(self) -> tuple[Announcer, Array]:
        """What fetches the tiles of all fields in turn, and where each field begins among them."""
        members = [field.members for field in self.stored]
        announcer = self.pipeline.over(self._samples).announcer(np.concatenate(members))
        return announcer, np.cumsum([0, *map(len, members)])

    def _tiles(self, number: int, steps: Sequence[Step]) -> Iterator[tuple[Tensor, Tensor]]:
        pipeline = self.pipeline.over(self._samples).with_steps(steps)
        announcer, starts = self._reading
        for place, member in enumerate(self.stored[number].members.tolist(), starts[number]):
            announcer.reach(place, place + 1)
            yield pipeline.sample(0, member)

    def _joined(self, number: int, steps: Sequence[Step]) -> WholeField:
        field, tiles = self.stored[number], self._tiles(number, steps)
        grid = self.grid(field)
        (first_x,), (y,) = first = next(tiles)
        if field.size == self.tile:
            return WholeField(first_x, y, None)
        stack, label = Mosaic(grid, first_x.new_zeros(len(first_x), *field.size)), None
        if zoom := self._label_zoom():
            fine = grid.zoomed(zoom)
            is_last = planes_first(y, self.tile) is not y
            y = y.new_zeros([*fine.size, y.shape[2]] if is_last else [*y.shape[:-2], *fine.size])
            label = Mosaic(fine, y.movedim(2, 0) if is_last else y)
        for tile, (stacks, labels) in enumerate(itertools.chain([first], tiles)):
            stack.add(tile, stacks[0])
            if label is not None:
                label.add(tile, planes_first(labels[0], self.tile))
        self._samples.stacks.array.release()
        return WholeField(stack.picture, y, None if stack.covered.all() else ~stack.covered)

    def _label_zoom(self) -> int | None:
        frame = label_frame(self._samples.labels.shape, self.tile)
        return frame.zoom if frame and self._samples.labels.kind in PICTURE_KINDS else None

    def _through(self, steps: Sequence[Step], whole: WholeField, number: int) -> WholeField:
        """Run steps on a field, which they may overwrite. Noise is drawn once for all of it."""
        draws = Draws(self.pipeline.seed, 0, self.stored[number].members[:1], np.zeros(1, np.int64))
        x, y, gaps = whole
        for step in steps:
            if gaps is not None and isinstance(step, Rearrange):
                # The gaps turn with the pixels.
                moved = step.run(gaps.expand_as(x)[None].to(torch.uint8), y[None], draws)[0]
                gaps = moved[0].amax(dim=0).bool()
            if isinstance(step, PerSample):  # whose `run` wants the size of a sample
                x, y = step.call(x, y)
                x = x.float()
            else:
                x, y = (batch[0] for batch in step.run(x[None], y[None], draws))
            if gaps is not None and gaps.shape != x.shape[1:]:
                raise InputError(
                    f"The tiles of {self.names[number]} leave gaps, and a transform changes its "
                    "size. Leave the transform out, or import the whole fields."
                )
        return WholeField(x, y, gaps)

    def require_own_places(self) -> None:
        if self.has_clashes:
            raise InputError(
                "The columns field, top and left must give each tile a place of its own, and here "
                "some tiles have none, or share one and differ. Give each field of view its own "
                "number in field, or rename these columns if they mean something else."
            )

    def require_fit(self, part: Part, remedy: str) -> None:
        """Refuse functions whose tiles are no parts of what they make of a whole field."""
        if not self.tiles_fit(part):
            names = ", ".join(describe(step.function) for step in self.functions)
            raise InputError(
                f"Your transform ({names}) gives {part} that do not make one whole field. It may "
                f"be random, flip or filter each tile, or use the tile's own statistics. {remedy}"
            )

    def tiles_fit(self, part: Part) -> bool:
        """Whether the user's functions give the same before and after the fields are cut."""
        if not self.functions:
            return True
        if self.survey.random_stacks if part == "stacks" else self.survey.random_labels:
            return False
        if self.are_samples or (part == "labels" and self.survey.only_picks_planes):
            return True
        return all(self._field_fits(number, part) for number in range(len(self)))

    def _field_fits(self, number: int, part: Part) -> bool:
        # Turns and noise would hide what the functions do, and keep the number of channels.
        steps = [s for s in self._on_fields if isinstance(s, (*_PIXEL_BY_PIXEL, PerSample))]
        field = self.stored[number]
        joined, grid = self._joined(number, self._on_tiles), self.grid(field)

        def made(x: Tensor, y: Tensor) -> Tensor:
            found = self._through(steps, WholeField(x.clone(), y.clone(), None), number)
            return found.picture(part).to("cpu", torch.float32, copy=True)

        try:
            whole = made(joined.x, joined.y)
        except (RuntimeError, ValueError, IndexError):  # as from a function that takes one size
            return False
        if zoom := self._label_zoom():
            labels = grid.zoomed(zoom).cut(joined.picture("labels"))
            if joined.picture("labels") is not joined.y:
                labels = (label.movedim(0, 2) for label in labels)
        else:
            rows = self._samples.rows[field.members]
            labels = iter(self._samples.labels.read(rows, torch.float32))
        for corner, tile in zip(field.corners, map(made, grid.cut(joined.x), labels), strict=True):
            if min(tile.ndim, whole.ndim) < 2:
                return False
            top, left = (corner * tile.shape[-2:] // self.tile).tolist()
            same = whole[..., top : top + tile.shape[-2], left : left + tile.shape[-1]]
            finite = tile.nan_to_num(0, 0, 0)
            rounding = 1e-4 * float(finite.max() - finite.min())
            if same.shape != tile.shape or not torch.allclose(same, tile, 2e-6, rounding, True):
                return False
        return True

    def stitched(self, tiles: Any, as_list: bool) -> Tensor | list[Tensor]:
        samples, (height, width) = self.pipeline.samples, self.tile
        if moving := [step for step in self.pipeline.transforms if isinstance(step, MOVE_PIXELS)]:
            raise InputError(f"{moving[0]!r} moves the tiles' pixels. Stitch data without it.")
        remedy = "If your tiles do lie where they were cut, pass the data set without it."
        if samples.labels.kind in PICTURE_KINDS:
            self.require_fit("labels", remedy)
        elif self.survey.random_stacks or not self.survey.only_rescales:
            self.require_fit("stacks", remedy)
        if isinstance(tiles, list | tuple):
            tiles = torch.stack([as_tensor(tile) for tile in tiles])
        tiles = as_tensor(tiles).detach()
        zoom = tiles.shape[-1] // width if tiles.ndim >= 3 else 0
        size = (zoom * height, zoom * width)
        if not zoom or len(tiles) != len(samples) or tiles.shape[-2:] != size:
            raise InputError(
                f"stitch needs {len(samples)} tiles of {height} x {width}, or a whole multiple of "
                f"that, as (N, ..., h, w); got {tuple(tiles.shape)}"
            )
        planes, dtype = tiles.shape[1:-2], torch.promote_types(tiles.dtype, torch.float32)
        framed, padded = ((zoom * sizes).tolist() for sizes in self.sizes[1:])
        out: Tensor | list[Tensor] = (
            [tiles.new_zeros(*planes, *size, dtype=dtype) for size in framed]
            if as_list
            else tiles.new_zeros(len(self), *planes, *padded[0], dtype=dtype)
        )
        overlap: Overlap = "blend" if tiles.is_floating_point() or tiles.is_complex() else "nearest"
        for picture, field in zip(out, self.served, strict=True):
            mosaic = Mosaic(self.grid(field).zoomed(zoom), picture, overlap)
            for tile, member in enumerate(field.members.tolist()):
                mosaic.add(tile, tiles[member])
            picture.masked_fill_(~mosaic.covered, math.nan)
        return out


def zoom_of(shape: Sequence[int], size: Array) -> int | None:
    """Return how much finer than a size a (..., H, W) shape is, which may be turned."""
    sides = sorted(shape[-2:])
    zoom = min(sides, default=0) // int(min(size))
    return zoom if zoom and sides == [zoom * side for side in sorted(size)] else None


@overload
def stitch(tiles: Any, dataset: LedDataset, *, as_list: Literal[False] = False) -> Tensor: ...
@overload
def stitch(tiles: Any, dataset: LedDataset, *, as_list: Literal[True]) -> list[Tensor]: ...
def stitch(tiles: Any, dataset: LedDataset, *, as_list: bool = False) -> Tensor | list[Tensor]:
    """Put a picture for each of a data set's tiles, such as a model's output, into whole fields.

    Where tiles overlap, floats are blended, and whole numbers come from the tile whose middle is
    nearest.

    Parameters
    ----------
    tiles : (N, ..., h, w) array or tensor
        In the data set's order, so unshuffled. They may be finer than its frames, by a whole
        factor.
    dataset : LedDataset
        Imported or reconstructed with `tile`, and with no flip or crop.
    as_list : bool
        Return a list, in which each field has its own size.

    Returns
    -------
    (fields, ..., H, W) tensor of floats
        In the order of `predict`. What no tile covers is NaN. Fields of different sizes are padded
        with NaN, below and to the right, to the largest.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import get_dataset, import_data, stitch
    >>> np.save("field.npy", np.arange(1, 129).reshape(2, 8, 8))
    >>> _ = import_data("field.npy", "tiles.h5", tile=4, val_fraction=0, progress=False)
    >>> dataset = get_dataset("tiles.h5", split="all")
    >>> tuple(stitch([x for x, y in dataset], dataset).shape)
    (1, 2, 8, 8)
    """
    fields = WholeFields(pipeline := pipeline_of(dataset))
    if tile_places(pipeline.samples.columns, pipeline.samples.rows) is None:
        raise InputError("stitch needs the columns field, top and left, which an import records")
    return fields.stitched(tiles, as_list)
