"""Runs a model over whole fields."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, overload

import torch
from torch import Tensor, nn
from torch.utils.data import Subset

from multiled.datasets._core.dataset import LedDataset
from multiled.datasets._core.pipeline import Pipeline
from multiled.datasets._fields.grid import Grid, Mosaic
from multiled.datasets._results.export import write_fields
from multiled.datasets._results.running import RunningModel
from multiled.datasets._results.whole_fields import WholeFields
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._runtime.progress import progress_bar, remark
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError, InputTypeError
from multiled.transforms._base.messages import warn

# Tiles start at multiples of this, so that up to five poolings by 2 fall as on the whole field.
_POOLING_GRID = 32


@overload
def predict(
    model: Callable[[Tensor], Tensor],
    dataset: LedDataset | Subset[Any],
    *,
    tile: int = 512,
    overlap: int | None = None,
    output: None = None,
    progress: bool = True,
) -> Tensor | list[Tensor]: ...
@overload
def predict(
    model: Callable[[Tensor], Tensor],
    dataset: LedDataset | Subset[Any],
    *,
    tile: int = 512,
    overlap: int | None = None,
    output: PathLike,
    names: Sequence[str] | None = None,
    force: bool = False,
    progress: bool = True,
) -> Path: ...
def predict(
    model: Callable[[Tensor], Tensor],
    dataset: LedDataset | Subset[Any],
    *,
    tile: int = 512,
    overlap: int | None = None,
    output: PathLike | None = None,
    names: Sequence[str] | None = None,
    force: bool = False,
    progress: bool = True,
) -> Tensor | list[Tensor] | Path:
    """Run a model over the whole fields that a data set's samples come from.

    A field is joined from the stored tiles of all splits, and goes through the data set's
    transforms. Crops, `RandomDihedral` and `RandomShift` are left out. The model then sees it in
    tiles that overlap and fade into each other, so that ``GroupNorm`` leaves no seams.

    If the labels are classes or values, and the model gives (B,) or (B, K), it is run on each
    sample instead. The result then has a row for each, in the data set's order.

    Parameters
    ----------
    model : torch.nn.Module or function
        From (B, C, H, W) to (B, ..., H, W), or to a whole multiple of that size. A module runs on
        its own device in evaluation mode, and is left in the mode that it had.
    dataset : LedDataset, or a ``Subset`` of one
        With or without labels and tiles.
    tile : int
        The side of what the model is given at once, in pixels of the frames.
    overlap : int, optional
        The least number of pixels that neighbouring tiles share; by default a quarter of `tile`. A
        model that sees no further than half of it gives what it would on the whole field.
    output : path, optional
        An ``.ome.tif`` or ``.ome.zarr``, to which each field is written as soon as it is done.
    names : list of str, optional
        The name of each plane in `output`; by default the label's, if it has as many planes.
    force : bool
        Replace `output` if it exists.
    progress : bool
        Show a progress bar.

    Returns
    -------
    (fields, ..., H, W) tensor, list of tensors, or path
        On the CPU, and a list if the fields differ in size. They come in ascending order, or in the
        data set's if each sample is a whole field. Each reaches as far as its tiles do, with NaN in
        any gap between them. With `output`, that path.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> from multiled.datasets import get_dataset, import_data, predict
    >>> np.save("field.npy", np.arange(1, 129).reshape(2, 8, 8))
    >>> _ = import_data("field.npy", "tiles.h5", tile=4, progress=False)
    >>> model = torch.nn.Conv2d(2, 3, 3, padding="same")
    >>> tuple(predict(model, get_dataset("tiles.h5", split="val"), progress=False).shape)
    (1, 3, 8, 8)
    """
    if not callable(model):
        raise InputTypeError(f"predict takes the model first, got {type(model).__name__}")
    fields, tiled = WholeFields.of(dataset), _TiledModel(model, tile, overlap)
    if output is None and (rows := _rows_for_samples(tiled, fields.pipeline, progress)) is not None:
        return rows
    fields.require_own_places()
    fields.require_fit(
        "stacks", "Pass the data set without it, and call it in the model if need be."
    )
    if fields.leaves_steps_out:
        remark("predict leaves out the data set's crops, and its random flips and shifts", progress)
    sizes = fields.stored_bytes()

    def predicted(number: int) -> Tensor:
        whole = fields.read(number)
        if whole.gaps is not None:
            warn(
                f"The tiles of {fields.names[number]} leave gaps, where the model sees zeros and "
                "the prediction is NaN. To avoid that, import the whole fields."
            )
        return whole.blanked(tiled.run(whole.x, sizes[number], bar.update))

    result: Tensor | list[Tensor] | Path
    with progress_bar(sum(sizes), "predict", progress) as bar:
        if output is not None:
            result = write_fields(
                predicted, fields, output, names, fields.survey.plane_names(), force
            )
        else:
            found = list(map(predicted, range(len(fields))))
            result = torch.stack(found) if len({picture.shape for picture in found}) == 1 else found
    if tiled.has_seams:
        warn(
            "The prediction has seams, since the model's tiles disagree, and whole numbers "
            "cannot be blended. Predict the logits and take their argmax afterwards, or raise "
            "overlap and tile."
        )
    return result


def _rows_for_samples(tiled: _TiledModel, pipeline: Pipeline, progress: bool) -> Tensor | None:
    """Return each sample's class scores or values; None unless labels and model are of those."""
    samples = pipeline.samples
    if samples.labels.public_kind not in ("class", "value"):
        return None
    if not tiled.gives_rows(pipeline.sample(0, 0)[0][0]):
        return None
    size, rows = math.prod(samples.stacks.shape[1:]) * samples.stacks.dtype.itemsize, []
    with progress_bar(size * len(samples), "predict", progress) as bar:
        for row in tiled.model.outputs(pipeline, 1):
            rows.append(row.to("cpu", copy=True))
            bar.update(size)
    return torch.cat(rows)


class _TiledModel:
    """Runs a model on a field that may be too large for it, in tiles that overlap."""

    def __init__(self, model: Callable[[Tensor], Tensor], tile: int, overlap: int | None) -> None:
        self.model, self._tile = RunningModel(model), whole_number("tile", tile, 1)
        self._overlap = tile // 4 if overlap is None else whole_number("overlap", overlap)
        # One pixel more, so that there is a line which both tiles must get right.
        step = tile - self._overlap - 1 if self._overlap else tile
        if step < 1:
            raise InputError(f"overlap={overlap} needs a tile of at least {self._overlap + 2}")
        grid = min(_POOLING_GRID, 1 << step.bit_length() - 1) if self._overlap else 1
        # The tiles fade across that line, so it gets a quarter of the overlap if the grid allows.
        self._step = max(1, (tile - math.ceil(1.25 * self._overlap)) // grid) * grid
        self.has_seams = False  # whether whole numbers of neighbouring tiles have disagreed

    def run(self, x: Tensor, work: int, advance: Callable[[int], object]) -> Tensor:
        """Return the output for a (C, H, W) field. `advance` gets each tile's part of `work`.

        A tile's edges are wrong as far as the model sees, so half of the overlap is cut off. What
        is left is blended, which changes nothing where the tiles agree.
        """
        size = x.shape[1:]
        # The last tile is cut short. Moved back to fit, it would leave the grid of the poolings.
        starts = [range(0, max(side - self._tile, 0) + self._step, self._step) for side in size]
        grid = Grid.raster(starts, [min(self._tile, side) for side in size], size)
        first = self._output(next(grid.cut(x)))
        fine = grid.zoomed(zoom := first.shape[-1] // grid.tile[1])
        shape, floats = (
            (*first.shape[:-2], *fine.size),
            torch.promote_types(first.dtype, torch.float32),
        )
        dtype = floats if first.is_floating_point() or first.is_complex() else first.dtype
        if len(grid) == 1:
            advance(work)
            return first.to(dtype)
        margin, are_classes = zoom * (self._overlap // 2), _are_classes(first)
        blend = Mosaic(fine, first.new_zeros(shape, dtype=floats), "blend", margin)
        nearest = (
            Mosaic(fine, first.new_zeros(shape, dtype=dtype), "nearest")
            if are_classes.any()
            else None
        )
        for number, (tile, place) in enumerate(
            zip(grid.cut(x), fine.cut(blend.picture), strict=True)
        ):
            found = self._output(tile) if number else first
            if found.shape != place.shape:
                raise _not_a_picture(tile, found)
            blend.add(number, found.to(floats))
            if nearest is not None:
                nearest.add(number, found)
                are_classes &= _are_classes(found)
            advance(work * (number + 1) // len(grid) - work * number // len(grid))
        if nearest is None:
            return blend.picture
        self.has_seams |= bool(((blend.picture != nearest.picture) & are_classes).any())
        return torch.where(are_classes, nearest.picture, blend.picture.to(dtype))

    def _output(self, tile: Tensor) -> Tensor:
        try:
            return self._call(tile)
        except Exception:
            # Many models take only some sizes, as a U-Net takes only those that it can halve.
            height, width = tile.shape[1:]
            on_grid = tuple(
                min(side + -side % _POOLING_GRID, self._tile) for side in (height, width)
            )
            for size in sorted({on_grid, (self._tile, self._tile)} - {(height, width)}):
                margins = (0, size[1] - width, 0, size[0] - height)
                with contextlib.suppress(Exception):
                    padded = self._call(nn.functional.pad(tile, margins, mode="replicate"))
                    zoom = padded.shape[-1] // size[1]
                    return padded[..., : zoom * height, : zoom * width]
            raise

    def gives_rows(self, sample: Tensor) -> bool:
        """Whether the model gives a few numbers for a (C, H, W) sample that fits in a tile."""
        if max(sample.shape[1:]) > self._tile:
            return False
        try:
            found = self.model(sample[None])
        except Exception:  # `run` tries other sizes, and raises it again if none will do
            return False
        return found.ndim in (1, 2) and len(found) == 1

    def _call(self, tile: Tensor) -> Tensor:
        found = self.model(tile[None])
        zoom = found.shape[-1] // tile.shape[-1] if found.ndim >= 3 else 0
        if not zoom or (len(found), *found.shape[-2:]) != (1, *(zoom * s for s in tile.shape[1:])):
            raise _not_a_picture(tile, found[0] if found.ndim else found)
        return found[0].to("cpu", copy=True)


def _are_classes(picture: Tensor) -> Tensor:
    """Return (..., 1, 1) flags for the planes that hold only whole numbers."""
    if picture.is_floating_point():  # whose large numbers are all whole, as from 128 in bfloat16
        are_whole = (picture.frac() == 0) & (picture.abs() < 1 / torch.finfo(picture.dtype).eps)
        return are_whole.flatten(-2).all(dim=-1)[..., None, None]
    return picture.new_full((*picture.shape[:-2], 1, 1), not picture.is_complex(), dtype=torch.bool)


def _not_a_picture(tile: Tensor, found: Tensor) -> InputError:
    return InputError(
        f"For an input of {(1, *tile.shape)} the model gave {(1, *found.shape)}. predict needs "
        "(B, ..., H, W), with the input's height and width or one whole multiple of both. Pad the "
        'convolutions with padding="same". For classes or values, run the model on a Loader.'
    )
