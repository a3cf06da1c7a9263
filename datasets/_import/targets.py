"""Image labels and masks: one for each field, tiled as the field is."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict

import numpy as np
import torch

from multiled.datasets._fields.grid import Tiling
from multiled.datasets._formats.file_array import FileArray, check_frame_size
from multiled.datasets._formats.folders import image_files, of_the_best_kind
from multiled.datasets._formats.frames import looked_up, stacked_frames
from multiled.datasets._formats.lookup import one_array, split_key
from multiled.datasets._formats.tiff import PALETTE_PASSED_OVER
from multiled.datasets._import.fields import Fields, Sources
from multiled.datasets._import.pairing import NOUNS, paired_as_listed, paired_by_name
from multiled.datasets._import.settings import Setting
from multiled.datasets._import.sources import warn_of_caveats
from multiled.datasets._import.stacks import is_grey
from multiled.datasets._import.values import ValueOptions, ValueRange, finite
from multiled.datasets._runtime.paths import PathLike, as_path, matching_files
from multiled.datasets._store.schema import Int64
from multiled.datasets._store.writer import ArrayWriter
from multiled.datasets._tasks.task import as_level
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of
from multiled.transforms._base.choices import LabelKind
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option
from multiled.transforms._ops.quantize import QuantizeStep
from multiled.transforms._program.image_labels import label_frame
from multiled.transforms._program.spec import LABEL_KINDS, PICTURE_KINDS

# Just below 1, float16 has steps of 1 / 2048.
_MOST_LEVELS_IN_HALF = 1024


class LabelOptions(TypedDict, total=False):
    labels: PathLike | None
    targets: PathLike | Sequence[PathLike] | None
    cells: PathLike | Sequence[PathLike] | None
    label_kind: Annotated[LabelKind | None, Setting(str)]
    level: Annotated[int | Sequence[int] | None, Setting(list[Int64])]


class WantedLabels(NamedTuple):
    """`LabelOptions` that are seen to go together, each in one form."""

    table: PathLike | None
    targets: list[PathLike]
    kind: str | None
    levels: list[int]
    cells: list[PathLike]

    @classmethod
    def of(cls, options: LabelOptions) -> WantedLabels:
        labels, targets, kind = (
            options["labels"],
            listed(options["targets"]),
            options["label_kind"],
        )
        cells = listed(options["cells"])
        levels = sorted({as_level(level) for level in listed(options["level"])})
        if levels and not targets:
            raise InputError(
                f"{option('level')} quantises {option('targets')}, and none were given"
            )
        if kind is not None:
            kind = one_of("label_kind", kind, LABEL_KINDS)
            if kind in PICTURE_KINDS and not targets:
                raise InputError(
                    f"{option('label_kind', kind)} describes {option('targets')}, and none were "
                    "given"
                )
            if kind not in PICTURE_KINDS and (targets or not (labels or cells)):
                raise InputError(
                    f"{option('label_kind', kind)} describes {option('labels')}, given without "
                    f"{option('targets')}"
                )
            if kind == "mask" and levels:
                raise InputError(
                    f"{option('level')} quantises images, and a mask is never rounded. Leave one "
                    "out."
                )
        return cls(labels, targets, kind, levels, cells)


def listed(value: Any) -> list[Any]:
    single = isinstance(value, str | os.PathLike | int | np.integer) or hasattr(value, "columns")
    return [] if value is None else [value] if single else list(value)


def _files_in(spec: PathLike) -> Sequence[PathLike]:
    """Return the files of a folder or of a name with wildcards; none for a file's own name."""
    if (path := as_path(spec)).is_dir():
        return of_the_best_kind(image_files(path))
    return matching_files(path)


def paired_arrays(
    specs: Sequence[PathLike], sources: Sources, what: str, columns: Mapping[str, Array]
) -> tuple[list[FileArray], str]:
    """Return the pictures of the option `what` in the sources' order, and how that is known.

    `columns` may have each field's time and depth.
    """
    found = [_files_in(spec) for spec in specs]
    if any(found):  # the user has not put these in order
        specs = [one for spec, files in zip(specs, found, strict=True) for one in files or [spec]]
    pair = paired_by_name if any(found) else paired_as_listed
    order, how = pair([split_key(spec)[0] for spec in specs], sources, what)
    arrays = [one_array(specs[number]) for number in order]
    if len(arrays) == len(sources.counts) and {"time", "depth"} <= columns.keys():
        places = np.column_stack([columns["time"], columns["depth"]])
        of_sources = np.split(places, np.cumsum(sources.counts)[:-1])
        arrays = list(map(_in_order_of_fields, arrays, of_sources))
    return arrays, how


def _in_order_of_fields(array: FileArray, places: Array) -> FileArray:
    """Return the pictures of a file with times and depths as its source's fields come."""
    axes = next(iter(array.description.axes), "")
    if axes[:2] not in ("TZ", "ZT") or places.dtype.kind != "i":
        return array
    places = (places - places.min(axis=0))[:, :: 1 if axes[0] == "T" else -1]
    if sorted(places.tolist()) != list(map(list, np.ndindex(array.shape[:2]))):
        raise InputError(
            f"{array} has the axes {axes} of shape {array.shape}, and its source has other numbers "
            "of times and depths"
        )

    @contextlib.contextmanager
    def open_frames() -> Iterator[Callable[[int], Array]]:
        with array.opened():
            yield lambda field: array.read(*(slice(at, at + 1) for at in places[field]))[0, 0]

    description = dataclasses.replace(array.description, axes=(f"N{axes[2:]}",), axis_values={})
    shape = (len(places),), array.shape[2:]
    return stacked_frames(array.path, array.key, *shape, array.dtype, open_frames, description)


class Targets:
    """`kind` is ``image`` or ``mask``. Unless the user names it, palette images are masks."""

    def __init__(
        self,
        wanted: WantedLabels,
        fields: Fields,
        options: ValueOptions,
        quantised_range: Sequence[float] | None,
        given: Collection[str],
    ) -> None:
        kind, levels = wanted.kind, wanted.levels
        float_type, fill_nan = options["dtype"], options["fill_nan"]
        self.arrays, self.pairing = paired_arrays(
            wanted.targets, fields.sources, "targets", fields.columns()
        )
        has_palette = any(array.description.palette is not None for array in self.arrays)
        self.kind = kind or ("mask" if has_palette and not levels else "image")
        if self.kind == "image":
            self.arrays = list(map(looked_up, self.arrays))
        warn_of_caveats(self.arrays, but_for=PALETTE_PASSED_OVER)

        self._shape = _one_shape(self.arrays, fields.camera_frame)
        check_counts(self.arrays, fields.sources, "targets")
        self._zoom = self._shape[-1] // fields.camera_frame[1]
        self._window = fields.crop.window(self._zoom)
        self._levels, self._float_type, self._fill_nan = levels, np.dtype(float_type), fill_nan
        if "dtype" not in given and max(levels, default=0) > _MOST_LEVELS_IN_HALF:
            self._float_type = np.dtype(np.float32)
        self.values = ValueRange(float_type, "dtype" not in given, self.kind == "mask")
        for array, image in self._images():
            self.values.add(image, array)
        # The values that the lowest and the highest level stand for.
        own = [min(self.values.low, 0.0), max(self.values.high, 1.0)]
        self.quantised_range = list(quantised_range or own)
        # Exported labels have been brought to 0 to 1 already.
        is_exported = all(array.description.is_exported for array in self.arrays)
        self._span = own if is_exported and own == [0, 1] else self.quantised_range
        if levels and (own[0] < self._span[0] or own[1] > self._span[1]):
            beyond = f"Targets reach {own}, and the older store's levels only {self._span}"
            if "level" not in given:
                raise InputError(
                    f"{beyond}. Import all the sources together, or pass {option('level')} "
                    "yourself to have these targets clipped."
                )
            warn(f"{beyond}, so they are clipped.")

    def contents(self, tiling: Tiling) -> dict[int | None, tuple[tuple[int, ...], np.dtype[Any]]]:
        shape = (*self._shape[:-2], *(side * self._zoom for side in tiling.size))
        if not self._levels:
            return {None: (shape, self.values.stored_type())}
        return dict.fromkeys(self._levels, (shape, self._float_type))

    def write(self, tiling: Tiling, writers: dict[int | None, ArrayWriter]) -> None:
        # Halved, since the span of two finite numbers can overflow.
        low, high = (end / 2 for end in self._span)
        for field, (_, image) in enumerate(self._images()):
            for level, writer in writers.items():
                if level is None:
                    label = self.values.stored(image)
                else:
                    scaled = torch.from_numpy((image.astype(np.float64) / 2 - low) / (high - low))
                    label = QuantizeStep(level, 0.0, 1.0).on_label(scaled).numpy()
                    label = self.values.rounded(label, self._float_type)
                for sample, tiles in tiling.cut(field, label[None], self._zoom):
                    writer.put([sample], tiles)

    def _images(self) -> Iterator[tuple[FileArray, Array]]:
        for array, image in grey_images(self.arrays, "targets", self._window):
            yield array, finite(image, self._fill_nan, array)


def grey_images(
    arrays: Sequence[FileArray], what: str, window: tuple[slice, ...] = np.s_[:, :]
) -> Iterator[tuple[FileArray, Array]]:
    """Yield a window of each field's picture, with its file."""
    for array in arrays:
        shape = _grey_shape(array)
        parts = [slice(None)] if len(shape) == 2 else [slice(n, n + 1) for n in range(shape[0])]
        with array.opened():
            for part in parts:
                image = array.read(part).reshape(*shape[len(shape) > 2 :], -1)
                if not is_grey(image := image[..., window[0], window[1], :]):
                    raise InputError(
                        f"The {NOUNS[what]} {array} is a colour image. Save it as grey, or, if its "
                        "colours stand for classes, with a palette."
                    )
                yield array, image[..., 0]


def _grey_shape(array: FileArray) -> tuple[int, ...]:
    """Return an array's shape without the colour planes that a grey image may be saved with."""
    has_planes = any(axes.endswith("S") for axes in array.description.axes)
    return array.shape[:-1] if has_planes else array.shape


def _one_shape(arrays: Sequence[FileArray], frame: tuple[int, ...]) -> tuple[int, ...]:
    shapes = [shape if len(shape) == 2 else shape[1:] for shape in map(_grey_shape, arrays)]
    for array, shape in zip(arrays, shapes, strict=True):
        fit = label_frame(shape, (frame[0], frame[1]))
        if fit is None or fit.channels_last or shape != shapes[0]:
            raise InputError(
                f"The target {array} has shape {array.shape}. All targets must have one size: the "
                f"frames' {frame[0]} x {frame[1]}, or a whole multiple of it, also where those are "
                "cropped."
            )
        check_frame_size(array, shape)
    return shapes[0]


def check_counts(arrays: Sequence[FileArray], sources: Sources, what: str) -> None:
    counts = [1 if len(shape) == 2 else shape[0] for shape in map(_grey_shape, arrays)]
    if sum(counts) != sum(sources.counts):
        raise InputError(
            f"{option(what)} needs an image for each of the {sum(sources.counts)} fields, got "
            f"{sum(counts)} in {arrays[0]}{', ...' * (len(arrays) > 1)}. Pass a folder, an array "
            f"of shape (N, H, W), or {option(what)} once for each field."
        )
    if len(counts) == len(sources.counts):
        for array, count, name, needed in zip(
            arrays, counts, sources.names, sources.counts, strict=True
        ):
            if count != needed:
                raise InputError(
                    f"{array} has {count} {NOUNS[what]}s, and {name} has {needed} fields"
                )
