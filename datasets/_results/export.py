"""Writes whole fields for image viewers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Subset
from typing_extensions import Unpack

from multiled.datasets._core.dataset import LedDataset
from multiled.datasets._formats.ome_writing import Image, in_ome_type, write_images
from multiled.datasets._results.series import Series, series_of
from multiled.datasets._results.whole_fields import Part, WholeFields, zoom_of
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.progress import progress_bar
from multiled.datasets._tasks.api import DEFAULTS
from multiled.datasets._tasks.opening import TaskData
from multiled.datasets._tasks.options import DataOptions
from multiled.datasets._tasks.sources import TaskOrStores
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of
from multiled.transforms._base.choices import Exported, SplitOrAll
from multiled.transforms._base.errors import InputError, OptionError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option
from multiled.transforms._base.public_names import listing_options
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.lattice import NO_PLACE
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._geometry.layout_words import color_name
from multiled.transforms._program.binding import describe
from multiled.transforms._program.image_labels import label_frame
from multiled.transforms._program.spec import PICTURE_KINDS
from multiled.transforms._program.transform import as_tensor


@listing_options(DataOptions, DEFAULTS | {"storage": "mmap"})
def export(
    data: TaskOrStores | LedDataset | Subset[Any],
    output: PathLike,
    root: PathLike | None = None,
    *,
    what: Exported | None = None,
    predictions: Any = None,
    whole_fields: bool | None = None,
    names: Sequence[str] | None = None,
    split: SplitOrAll | None = None,
    force: bool = False,
    **options: Unpack[DataOptions],
) -> Path:
    """Write whole fields as OME-TIFF or OME-Zarr, with their pixel size and their planes' names.

    Parameters
    ----------
    data : str, path, list of paths or LedDataset
        A task's name, one or several stores, or a data set. Its fields are joined and transformed
        as in `predict`.
    output : path
        An ``.ome.tif`` or ``.ome.zarr``. It gets an image for each field, or for each time lapse
        or focal stack.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    what : {"stacks", "labels"}, optional
        The stacks by default. Their values are those that a loader gives.
    predictions : tensor, array or list of those, optional
        To write in their place: the whole fields that `predict` gives, or else a picture for each
        sample, as `stitch` takes them.
    whole_fields : bool, optional
        Which of the two the predictions are. It is needed only if their number and size fit both.
    names : list of str, optional
        A name for each plane; by default the LEDs', or those of the label's planes.
    split : {"train", "val", "test", "all"}, optional
        Write only the fields that have a sample in this split.
    force : bool
        Replace the output if it exists.
    **options
        Those of `get_dataset`, such as `level`. With a data set, only `progress`.

    Returns
    -------
    pathlib.Path
        The output.

    Examples
    --------
    >>> import numpy as np
    >>> import tifffile
    >>> from multiled.datasets import export, import_data
    >>> np.save("field.npy", np.arange(1, 129).reshape(2, 8, 8))
    >>> _ = import_data("field.npy", "tiles.h5", tile=4, pixel_size=0.5, progress=False)
    >>> tifffile.imread(export("tiles.h5", "field.ome.tif", progress=False)).shape
    (2, 8, 8)
    """
    if what is not None and predictions is not None:
        raise OptionError("Pass either what= or predictions=, and not both")
    what = one_of("what", what or "stacks", get_args(Exported))
    fields = WholeFields.of(_opened(data, root, split, dict(options)))
    fields.require_own_places()
    usual_names: Sequence[str] | None = fields.survey.plane_names()
    sizes = None
    if predictions is not None:
        whole, sizes = _as_whole_fields(predictions, fields, whole_fields)
        pictures: Callable[[int], Tensor] = whole.__getitem__
    elif what == "labels":
        _check_labels(fields)
        pictures = _transformed(fields, "labels")
    else:
        pictures = _transformed(fields, "stacks")
        usual_names = (
            _channel_names(fields.pipeline.layout) if fields.survey.only_rescales else None
        )
    work = fields.stored_bytes()

    def counted(number: int) -> Tensor:
        picture = pictures(number)
        bar.update(work[number])
        return picture

    with progress_bar(sum(work), "export", options.get("progress", True)) as bar:
        return write_fields(counted, fields, output, names, usual_names, force, sizes)


def _opened(
    data: TaskOrStores | Dataset[Any],
    root: PathLike | None,
    split: str | None,
    options: dict[str, Any],
) -> Dataset[Any]:
    if not isinstance(data, Dataset):
        options = {"storage": "mmap", **options}
        return TaskData(data, root, **options).dataset(split or "all")
    given = {"root": root, "split": split, **options, "progress": None}
    if unused := [name for name, value in given.items() if value is not None]:
        raise OptionError(f"{', '.join(unused)} is for opening a task. Pass it to get_dataset.")
    return data


def _check_labels(fields: WholeFields) -> None:
    labels = fields.pipeline.samples.labels
    if labels.kind not in PICTURE_KINDS:
        raise InputError(
            f"{option('what', 'labels')} needs labels that are images or masks, and this data "
            f"has {f'{labels.public_kind} labels' if labels.public_kind else 'none'}. "
            "multiled reconstruct makes image labels."
        )
    if label_frame(labels.shape, fields.tile) is None:
        raise InputError(
            f"Labels of shape {labels.shape} are no pictures of frames of {fields.tile[0]} x "
            f"{fields.tile[1]}. Their sides must be the frame's, or a whole multiple."
        )


def _transformed(fields: WholeFields, part: Part) -> Callable[[int], Tensor]:
    fields.require_fit(part, "Export the data set without it.")
    samples = fields.pipeline.samples
    dtype = (samples.stacks if part == "stacks" else samples.labels.source).dtype
    # Unchanged values get the type that they are stored in, if that is a camera's.
    is_scaled = part == "stacks" and samples.scale != samples.stacks.divisor
    are_counts = dtype.kind in "iu" and dtype.itemsize <= 2 and not (fields.steps or is_scaled)

    def picture(number: int) -> Tensor:
        whole = fields.read(number, part)
        if are_counts and whole.gaps is None:
            return torch.from_numpy(whole.picture(part).numpy().astype(dtype))
        return whole.blanked(whole.picture(part))

    return picture


def _as_whole_fields(
    predictions: Any, fields: WholeFields, whole_fields: bool | None
) -> tuple[list[Tensor], Array]:
    """Return a picture of each field, and the sizes of what they show, in pixels of the frames."""
    pictures, pipeline = [as_tensor(picture) for picture in predictions], fields.pipeline
    shapes = [tuple(picture.shape) for picture in pictures]

    def is_one_zoom(sizes: Array) -> bool:
        zooms = set(map(zoom_of, shapes, sizes))
        return len(shapes) == len(sizes) and len(zooms) == 1 and None not in zooms

    sizes = next(filter(is_one_zoom, fields.sizes), None)
    is_cropped = fields.leaves_steps_out and sorted(pipeline.size) != sorted(fields.tile)
    if fields.are_samples and not is_cropped:
        whole_fields = True  # since both are the same
    fit_samples = is_one_zoom(np.tile(pipeline.size, (len(pipeline.samples), 1)))
    if whole_fields is None and fit_samples and sizes is not None:
        raise InputError(
            f"Predictions of the shape {shapes[0]} could be whole fields or finer samples. Pass "
            "whole_fields=True if they come from predict or stitch, and else whole_fields=False."
        )
    if sizes is not None and whole_fields is not False:
        return pictures, sizes
    if fit_samples and not whole_fields:
        if is_cropped:
            raise InputError(
                "These predictions are of cropped samples, whose place in their fields is not "
                "known. Export those of predict, which leaves crops out."
            )
        return list(fields.stitched(pictures, as_list=True)), fields.sizes[1]
    height, width = fields.stored[0].size
    raise InputError(
        f"predictions must have a picture for each of the {len(fields)} fields, the first of "
        f"{height} x {width} or a whole multiple of that, or for each of the "
        f"{len(pipeline.samples)} samples; got {len(pictures)}, of the shape {shapes[:1]}. Pass "
        "the data set that they were made for."
    )


def write_fields(
    picture_of: Callable[[int], Tensor],
    fields: WholeFields,
    output: PathLike,
    names: Sequence[str] | None,
    usual_names: Sequence[str] | None,
    force: bool,
    sizes: Array | None = None,
) -> Path:
    """Write a (..., H, W) picture for each field, and hold only one at a time.

    The planes get the user's `names`, or else the `usual_names` if there are as many of those.
    The pictures show as much as `sizes` says, or else as much as the tiles do.
    """

    shown = fields.sizes[0] if sizes is None else sizes

    def image(series: Series) -> Image:
        number, *others = series.fields
        first = [_planes(picture_of(number))]
        shape, dtype = first[0].shape, first[0].dtype
        count = shape[0]
        if names is not None and (isinstance(names, str) or len(names) != count):
            raise InputError(f"names must list a name for each of the {count} planes, got {names}")
        fitting = (some for some in (names, usual_names) if some is not None and len(some) == count)

        def stacks() -> Iterator[Array]:
            yield first.pop()
            for other in others:
                planes = _planes(picture_of(other))
                if planes.shape != shape or not np.can_cast(planes.dtype, dtype):
                    raise InputError(
                        f"The pictures of {series.name} make one image, so they need one shape and "
                        f"type. One is {dtype} {shape}, and another {planes.dtype} {planes.shape}."
                    )
                yield planes.astype(dtype, copy=False)

        return Image(
            series.name,
            shape,
            dtype,
            stacks(),
            list(map(str, next(fitting, [f"plane {number}" for number in range(count)]))),
            _pixel_size(fields, shape, shown[number]),
            series.time,
            series.depth,
        )

    path, samples = as_path(output), fields.pipeline.samples
    inputs = [
        view.stamp.path for view in samples.stacks.array.files + samples.labels.source.array.files
    ]
    all_series = series_of(fields, shown)
    write_images(path, map(image, all_series), len(all_series), force, inputs)
    return path


def _planes(picture: Tensor) -> Array:
    if picture.is_complex():
        raise InputError(
            "Viewers cannot show complex numbers. Give their amplitude and phase as two planes."
        )
    planes = picture.float() if picture.dtype == torch.bfloat16 else picture
    return in_ome_type(planes.detach().cpu().reshape(-1, *picture.shape[-2:]).numpy())


def _pixel_size(fields: WholeFields, shape: Sequence[int], size: Array) -> float | None:
    """Return the micrometres of a pixel of a picture of a field, if that is known."""
    if (stored := fields.pipeline.samples.layout.pixel_size) is None:
        return None
    if shrinking := [describe(step.function) for step in fields.functions if step.shrinks]:
        warn(
            f"The pixel size is left out, since your transform ({shrinking[0]}) makes the frames "
            "smaller, and may either crop or bin them."
        )
        return None
    if (zoom := zoom_of(shape, size)) is None:
        warn(
            f"The pixel size is left out, since a transform has made {shape[-2]} x "
            f"{shape[-1]} pixels of a field of {size[0]} x {size[1]}."
        )
        return None
    return stored / zoom


def _channel_names(layout: LedLayout) -> Sequence[str]:
    if layout.channel_names is not None:
        names = list(layout.channel_names)
        if len(set(names)) == len(names):
            return names
    elif layout.row is not None and layout.col is not None:
        cells = enumerate(zip(layout.row.tolist(), layout.col.tolist(), strict=True))
        names = [
            f"channel {number}" if row == NO_PLACE else f"row {row} col {col}"
            for number, (row, col) in cells
        ]
    elif layout.leds is None and (layout.addresses is not None or layout.positions is not None):
        names = [f"LED {address}" for address in coordinates.addresses(layout)]
    else:
        return [f"channel {number}" for number in range(len(layout))]
    if not np.any(layout.color):
        return names
    colors = (color_name(layout, color) for color in layout.color.tolist())
    return [f"{name}, {color}" for name, color in zip(names, colors, strict=True)]
