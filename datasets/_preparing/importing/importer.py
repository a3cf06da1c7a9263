"""The import: check all that headers can tell, scan the values, then write them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from multiled.datasets._data.labels import joined_classes
from multiled.datasets._engine.conversions import check_scale
from multiled.datasets._formats.file_array import MAX_SAMPLES, FileArray
from multiled.datasets._formats.lookup import split_key
from multiled.datasets._formats.tables import heading
from multiled.datasets._preparing.importing.axes import checked_axes
from multiled.datasets._preparing.importing.corrections import Corrections
from multiled.datasets._preparing.importing.exposures import exposure_file, read_exposures
from multiled.datasets._preparing.importing.fields import Fields
from multiled.datasets._preparing.importing.geometry import Geometry, KnownGeometry
from multiled.datasets._preparing.importing.labels import FieldLabels, read_labels
from multiled.datasets._preparing.importing.orientation_check import checked_orientation
from multiled.datasets._preparing.importing.passes import scan, write
from multiled.datasets._preparing.importing.precedent import Precedent, recorded_settings
from multiled.datasets._preparing.importing.report import ImportReport, report
from multiled.datasets._preparing.importing.scratch import Scratch
from multiled.datasets._preparing.importing.sources import SourceReader
from multiled.datasets._preparing.importing.splitting import (
    Division,
    held_out_fractions,
)
from multiled.datasets._preparing.importing.stacks import PLANES, Stack
from multiled.datasets._preparing.importing.targets import Targets
from multiled.datasets._preparing.importing.tiles import Tiling
from multiled.datasets._preparing.importing.values import FLOAT_TYPES
from multiled.datasets._runtime.output_files import check_output, check_room
from multiled.datasets._runtime.paths import PathLike, as_path, distinct_paths
from multiled.datasets._store.writer import StoreContents
from multiled.datasets._tasks.task import as_level
from multiled.transforms._base.checks import one_of, positive_number, whole_number
from multiled.transforms._base.choices import (
    Color,
    LabelKind,
    LedOrder,
    LengthUnit,
    Orientation,
    StoredFloat,
)
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.layout import MAX_CHANNELS, OPTICS
from multiled.transforms._program.spec import LABEL_KINDS, PICTURE_KINDS

_BOARD_OPTIONS = ("grid", "order", "positions", "units", "z_offset", "dpc", "dpc_order")


def import_data(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    like: PathLike | None = None,
    colors: int = 1,
    key: str | None = None,
    axes: str | None = None,
    plane: Color | Literal["all"] | None = None,
    grid: str | Sequence[int] | None = None,
    order: LedOrder | None = None,
    name_pattern: str | None = None,
    positions: PathLike | None = None,
    units: LengthUnit | None = None,
    na: float | None = None,
    pitch: float | None = None,
    height: float | None = None,
    wavelength: float | Sequence[float] | None = None,
    pixel_size: float | None = None,
    orientation: Orientation | None = None,
    center: Sequence[float] | None = None,
    rotation: float | None = None,
    z_offset: float | None = None,
    dpc: bool = False,
    dpc_order: str | Sequence[str] | None = None,
    tile: int | None = None,
    stride: int | None = None,
    cover: bool = False,
    dark: PathLike | None = None,
    flat: PathLike | None = None,
    exposure: PathLike | Sequence[float] | None = None,
    fill_nan: float | None = None,
    labels: PathLike | None = None,
    targets: PathLike | Sequence[PathLike] | None = None,
    label_kind: LabelKind | None = None,
    level: int | Sequence[int] | None = None,
    group: str | None = None,
    val_fraction: float | None = None,
    test_fraction: float = 0.0,
    split_seed: int = 0,
    dtype: StoredFloat = "float16",
    scale: float | None = None,
    force: bool = False,
    progress: bool = True,
) -> ImportReport:
    """Write a lab's own files to a store, in bounded memory.

    Parameters
    ----------
    sources : path or list of paths
        Each a field of view, or an array of many: a folder of images, a TIFF (also OME, ImageJ,
        Micro-Manager and NDTiff), OME-Zarr, MAT, HDF5, ``.npy`` or ``.npz``.
    output : path
        The store to write.
    like : path, optional
        A store whose geometry, settings, classes and groups' sides to take.
    colors : int
        Each so many sources in a row are one field's colours.
    key : str, optional
        Which array or position, if a file has several.
    axes : str, optional
        A letter for each axis, such as ``"YXC"`` or ``"TZCYX"``; C has the LEDs.
    plane : {"red", "green", "blue", "all"}, optional
        What to take of colour frames.
    grid : str or tuple of int, optional
        The LED grid, such as ``"15x15"``.
    order : str, optional
        The order in which it was lit, as in `LedLayout.grid`.
    name_pattern : str, optional
        A regular expression that finds the groups row and col, or led, in file names.
    positions : path, optional
        The LEDs' positions: CSV, JSON or ``FILE:KEY``.
    units : {"mm", "m", "cm", "um"}, optional
        Of those positions; mm by default.
    z_offset : float, optional
        Added to each LED's z, in mm.
    na, pitch, height, wavelength, pixel_size, orientation, center, rotation : optional
        As in `LedLayout`: pitch and height in mm, wavelength in nm, pixel size in micrometres.
    dpc : bool
        The frames are of four half circles.
    dpc_order : str or list of str, optional
        Their order; else top, bottom, left, right.
    tile, stride : int, optional
        Cut fields into squares of `tile` pixels, `stride` apart.
    cover : bool
        Add the tiles that reach the margins.
    dark : path, optional
        A dark frame to subtract, down to 0.
    flat : path, optional
        A blank slide's frame, or one for each LED, to divide by.
    exposure : path or list of float, optional
        A number for each LED, to divide by.
    fill_nan : float, optional
        Replaces NaN, which is otherwise an error.
    labels : path, optional
        A CSV of source and label, or an array with an entry for each field.
    targets : path or list of paths, optional
        Image labels: a folder, an (N, H, W) array, or a file for each field.
    label_kind : {"class", "value", "image", "mask"}, optional
        The first two for `labels`, and the others for `targets`.
    level : int or list of int, optional
        Quantise the targets to so many values.
    group : str, optional
        A column whose groups stay in one split.
    val_fraction, test_fraction : float
        The shares that are held out; 0.2 and 0 by default.
    split_seed : int
        Fixes which fields those are.
    dtype : {"float16", "float32"}
        How values that are no whole numbers are stored.
    scale : float, optional
        A factor to record, which loaders multiply by.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars.

    Returns
    -------
    report
        It stands for the store's path, and prints as a summary. It has ``path``, ``shape`` as (N,
        C, H, W), ``dtype``, ``splits`` (their sizes), ``label_kind``, ``rounding_error`` and
        ``target_rounding_error``.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import import_data
    >>> np.save("fields.npy", np.random.default_rng(0).integers(1, 4096, (5, 9, 16, 16)))
    >>> report = import_data("fields.npy", "study.h5", grid="3x3", order="raster", tile=8)
    >>> report.shape, report.splits
    ((20, 9, 8, 8), {'train': 16, 'val': 4})
    """
    options, precedent = SimpleNamespace(**locals()), None
    if like is not None:
        precedent = Precedent(as_path(like))
        vars(options).update(precedent.settings(vars(options)))
    _check_options(options)
    with Scratch(options.output) as scratch:
        return _import(options, precedent, scratch)


def _check_options(options: SimpleNamespace) -> None:
    """Refuse what is wrong whatever the files hold, and bring each option into one form."""
    options.sources, options.output = distinct_paths(options.sources), as_path(options.output)
    if not options.sources:
        raise InputError("There is no source to import")
    options.targets = _listed(options.targets)
    options.level = sorted({as_level(one) for one in _listed(options.level)})
    if options.level and not options.targets:
        raise InputError(f"{option('level')} quantises {option('targets')}, and none were given")
    if options.fill_nan is not None and not math.isfinite(options.fill_nan):
        raise InputError(f"{option('fill_nan')} must be a finite number, got {options.fill_nan}")
    options.colors = whole_number("colors", options.colors, 1)
    options.dtype = one_of("dtype", options.dtype, FLOAT_TYPES)
    options.scale = 1.0 if options.scale is None else positive_number("scale", options.scale)
    options.axes = options.axes and checked_axes(options.axes)
    options.group = options.group and heading(options.group)
    options.plane = options.plane and one_of("plane", options.plane, (*PLANES, "all"))
    if options.label_kind is not None:
        given = options.label_kind, options.labels, options.targets, options.level
        options.label_kind = _checked_kind(*given)


def _geometry(options: SimpleNamespace, precedent: Precedent | None) -> Geometry | KnownGeometry:
    given = {name: getattr(options, name) for name in (*OPTICS, "center", *_BOARD_OPTIONS)}
    if precedent is None:
        board = {name: given.pop(name) for name in _BOARD_OPTIONS}
        return Geometry(name_pattern=options.name_pattern, optics=given, **board)
    if named := [name for name, value in given.items() if value is not None and value is not False]:
        raise InputError(
            f"{option('like')} takes the whole geometry of {precedent.path}. Leave "
            f"{option(named[0])} out."
        )
    colors = options.colors * (3 if options.plane == "all" else 1)
    return KnownGeometry(precedent.layout, colors, options.name_pattern)


def _fields(
    options: SimpleNamespace, geometry: Geometry | KnownGeometry, scratch: Scratch
) -> tuple[Fields, Corrections]:
    specs = [options.like, options.positions, options.dark, options.flat, options.labels]
    specs += [exposure_file(options.exposure), *options.targets]
    others = {split_key(one)[0] for one in specs if one}
    check_output(options.output, options.force, [*options.sources, *others])
    exposures = None if options.exposure is None else read_exposures(options.exposure)
    how = options.key, options.axes, options.plane, geometry.channels, geometry.name_pattern
    acquisitions = SourceReader(*how, others, scratch).acquisitions(options.sources, options.colors)
    corrections = Corrections(acquisitions[0], options.axes, options.dark, options.flat, exposures)
    return Fields(acquisitions, corrections, options.fill_nan), corrections


def _labels(
    options: SimpleNamespace, fields: Fields, precedent: Precedent | None
) -> tuple[FieldLabels, Targets | None]:
    known, kind = FieldLabels(), options.label_kind
    if options.labels is not None:
        known = read_labels(options.labels, fields, options.group, bool(options.targets), kind)
    if precedent and precedent.class_names and known.class_names and known.values is not None:
        renumbered = joined_classes(precedent.class_names, known.values, known.class_names)
        known.values, known.class_names = renumbered
    if options.targets:
        span = precedent.origin.get("quantised_range") if precedent else None
        how = kind, options.level, options.dtype, options.fill_nan, span
        return known, Targets(options.targets, fields, *how)
    if kind and known.values is None:
        raise InputError(
            f"{option('label_kind')} describes the labels, and {options.labels} has none"
        )
    return known, None


def _import(
    options: SimpleNamespace, precedent: Precedent | None, scratch: Scratch
) -> ImportReport:
    fractions = held_out_fractions(options.val_fraction, options.test_fraction)
    geometry, output = _geometry(options, precedent), options.output
    fields, corrections = _fields(options, geometry, scratch)
    tiling = Tiling(fields.shape[2:], options.tile, options.stride, options.cover)
    shape = _store_shape(fields, tiling)
    check_room(output, math.prod(shape))
    layout = geometry.layout(fields.acquisitions, fields.probe)
    known, images = _labels(options, fields, precedent)
    division = Division(
        fields, tiling, known.columns, options.group, fractions, options.split_seed, precedent
    )
    stacks = [stack for acquisition in fields.acquisitions for stack in acquisition]
    arrays = [*(stack.array for stack in stacks), *(images.arrays if images else ())]
    check_output(output, options.force, _files_of(arrays))

    values = scan(fields, division, options.dtype, options.progress)
    check_scale("scale", options.scale, values.largest)
    taken = {"exposure": corrections.record["exposure"], "label_kind": (images or known).kind}
    origin = {
        "kind": "imported",
        "sources": list(map(_source_record, stacks)),
        **corrections.record,
        "fill_nan": options.fill_nan,
        "range": [values.low, values.high],
        "has_positions": division.has_positions,
        "settings": recorded_settings(vars(options) | taken),
    }
    contents = StoreContents(
        shape,
        values.stored_type(),
        checked_orientation(layout, fields.probe),
        origin,
        splits=division.splits,
        columns=division.sample_columns(),
        group=division.group,
        scale=options.scale,
        frame=fields.shape[2:],
    )
    write(
        output, contents, fields, tiling, values, images or known, options.force, options.progress
    )
    return report(output, contents, fields, tiling, values, images)


def _checked_kind(
    kind: str, labels: PathLike | None, targets: Sequence[PathLike], levels: Sequence[int]
) -> str:
    kind = one_of("label_kind", kind, LABEL_KINDS)
    if kind in PICTURE_KINDS and not targets:
        raise InputError(
            f"{option('label_kind', kind)} describes {option('targets')}, and none were given"
        )
    if kind not in PICTURE_KINDS and (targets or labels is None):
        raise InputError(
            f"{option('label_kind', kind)} describes {option('labels')}, given without "
            f"{option('targets')}"
        )
    if kind == "mask" and levels:
        raise InputError(
            f"{option('level')} quantises images, and a mask is never rounded. Leave one out."
        )
    return kind


def _store_shape(fields: Fields, tiling: Tiling) -> tuple[int, ...]:
    shape = (fields.shape[0] * len(tiling), fields.shape[1], *tiling.size)
    if shape[0] > MAX_SAMPLES or shape[1] > MAX_CHANNELS:
        raise InputError(
            f"{fields.acquisitions[0][0].array} and the other sources claim {shape[0]} samples of "
            f"{shape[1]} channels, and the limits are {MAX_SAMPLES} and {MAX_CHANNELS}. Check "
            f"{option('axes')} and {option('stride')}."
        )
    return shape


def _source_record(stack: Stack) -> dict[str, Any]:
    record = {"name": stack.path.name, "key": stack.array.key, "axes": stack.axes}
    known = {
        "position": stack.array.description.position,
        "plane": None if stack.plane is None else PLANES[stack.plane],
        "orientation": stack.orientation or None,
    }
    return record | {name: value for name, value in known.items() if value is not None}


def _files_of(arrays: Sequence[FileArray]) -> Iterator[Path]:
    return (file for array in arrays for file in (array.path, *array.description.files))


def _listed(value: Any) -> list[Any]:
    single = isinstance(value, str | os.PathLike | int | np.integer)
    return [] if value is None else [value] if single else list(value)
