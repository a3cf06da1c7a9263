"""The import: check all that headers can tell, scan the values, then write them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._engine.conversions import check_scale
from multiled.datasets._formats.file_array import MAX_SAMPLES, FileArray
from multiled.datasets._formats.lookup import split_key
from multiled.datasets._formats.tables import heading
from multiled.datasets._preparing.importing.axes import checked_axes
from multiled.datasets._preparing.importing.corrections import Corrections
from multiled.datasets._preparing.importing.exposures import exposure_file, read_exposures
from multiled.datasets._preparing.importing.fields import Fields
from multiled.datasets._preparing.importing.geometry import Geometry
from multiled.datasets._preparing.importing.labels import FieldLabels, read_labels
from multiled.datasets._preparing.importing.orientation_check import checked_orientation
from multiled.datasets._preparing.importing.passes import scan, write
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
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._store.writer import StoreContents
from multiled.datasets._tasks.task import as_level
from multiled.transforms._base.checks import one_of, positive_number, whole_number
from multiled.transforms._geometry.layout import MAX_CHANNELS
from multiled.transforms._program.spec import LABEL_KINDS, PICTURE_KINDS


def import_data(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    colors: int = 1,
    key: str | None = None,
    axes: str | None = None,
    plane: str | None = None,
    grid: str | Sequence[int] | None = None,
    order: str | None = None,
    name_pattern: str | None = None,
    positions: PathLike | None = None,
    units: str | None = None,
    na: float | None = None,
    pitch: float | None = None,
    height: float | None = None,
    wavelength: float | Sequence[float] | None = None,
    pixel_size: float | None = None,
    orientation: str | None = None,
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
    label_kind: str | None = None,
    level: int | Sequence[int] | None = None,
    group: str | None = None,
    val_fraction: float | None = None,
    test_fraction: float = 0.0,
    split_seed: int = 0,
    dtype: str = "float16",
    scale: float | None = None,
    force: bool = False,
    progress: bool = True,
) -> ImportReport:
    """Write a lab's own files to a store, in bounded memory.

    The options are those of ``multiled import``; its ``--help`` and docs/importing.md describe
    them. The result has ``path``, ``shape``, ``dtype``, ``splits`` (their sizes),
    ``label_kind``, ``rounding_error`` and ``target_rounding_error``, and prints as a summary.
    """
    paths, output = _distinct([as_path(one) for one in _listed(sources)]), as_path(output)
    target_specs, levels = _listed(targets), sorted({as_level(one) for one in _listed(level)})
    if levels and not target_specs:
        raise ValueError("--level quantises --targets, and none were given")
    if fill_nan is not None and not math.isfinite(fill_nan):
        raise ValueError(f"--fill-nan must be a finite number, got {fill_nan}")
    colors, dtype = whole_number("--colors", colors, 1), one_of("--dtype", dtype, FLOAT_TYPES)
    scale = 1.0 if scale is None else positive_number("--scale", scale)
    fractions = held_out_fractions(val_fraction, test_fraction)
    axes, group = axes and checked_axes(axes), group and heading(group)
    plane = plane and one_of("--plane", plane, (*PLANES, "all"))
    label_kind = label_kind and _checked_kind(label_kind, labels, target_specs, levels)

    other_specs = (positions, dark, flat, exposure_file(exposure), labels, *target_specs)
    other_inputs = {split_key(one)[0] for one in other_specs if one}
    check_output(output, force, [*paths, *other_inputs])
    optics = {
        "na": na,
        "pitch": pitch,
        "height": height,
        "wavelength": wavelength,
        "pixel_size": pixel_size,
        "orientation": orientation,
        "center": center,
        "rotation": rotation,
    }
    geometry = Geometry(
        grid, order, name_pattern, positions, units, optics, z_offset, dpc, dpc_order
    )
    exposures = None if exposure is None else read_exposures(exposure)
    with Scratch(output) as scratch:
        reader = SourceReader(
            key, axes, plane, geometry.channels, geometry.name_pattern, other_inputs, scratch
        )
        acquisitions = reader.acquisitions(paths, colors)
        corrections = Corrections(acquisitions[0], axes, dark, flat, exposures)
        fields = Fields(acquisitions, corrections, fill_nan)
        tiling = Tiling(fields.shape[2:], tile, stride, cover)
        shape = _store_shape(fields, tiling)
        check_room(output, math.prod(shape))
        layout = geometry.layout(acquisitions, fields.probe)

        known = FieldLabels()
        if labels is not None:
            known = read_labels(labels, fields, group, bool(target_specs), label_kind)
        division = Division(fields, tiling, known.columns, group, fractions, split_seed)
        images = None
        if target_specs:
            images = Targets(target_specs, fields, label_kind, levels, dtype, fill_nan)
        elif label_kind and known.values is None:
            raise ValueError(f"--label-kind describes the labels, and {labels} has none")
        arrays = [stack.array for acquisition in acquisitions for stack in acquisition]
        check_output(output, force, _files_of([*arrays, *(images.arrays if images else ())]))

        values = scan(fields, division, dtype, progress)
        check_scale("--scale", scale, values.largest)
        origin = {
            "kind": "imported",
            "sources": [_source_record(one) for acquisition in acquisitions for one in acquisition],
            **corrections.record,
            "fill_nan": fill_nan,
            "range": [values.low, values.high],
        }
        contents = StoreContents(
            shape,
            values.stored_type(),
            checked_orientation(layout, fields.probe),
            origin,
            splits=division.splits,
            columns=division.sample_columns(),
            group=division.group,
            scale=scale,
            frame=fields.shape[2:],
        )
        write(output, contents, fields, tiling, values, images or known, force, progress)
    return report(output, contents, fields, tiling, values, images)


def _checked_kind(
    kind: str, labels: PathLike | None, targets: Sequence[PathLike], levels: Sequence[int]
) -> str:
    kind = one_of("--label-kind", kind, LABEL_KINDS)
    if kind in PICTURE_KINDS and not targets:
        raise ValueError(f"--label-kind {kind} describes --targets, and none were given")
    if kind not in PICTURE_KINDS and (targets or labels is None):
        raise ValueError(f"--label-kind {kind} describes --labels, given without --targets")
    if kind == "mask" and levels:
        raise ValueError("--level quantises images, and a mask is never rounded. Leave one out.")
    return kind


def _store_shape(fields: Fields, tiling: Tiling) -> tuple[int, ...]:
    shape = (fields.shape[0] * len(tiling), fields.shape[1], *tiling.size)
    if shape[0] > MAX_SAMPLES or shape[1] > MAX_CHANNELS:
        raise ValueError(
            f"{fields.acquisitions[0][0].array} and the other sources claim {shape[0]} samples of "
            f"{shape[1]} channels, and the limits are {MAX_SAMPLES} and {MAX_CHANNELS}. "
            "Check --axes and --stride."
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


def _distinct(paths: list[Path]) -> list[Path]:
    if not paths:
        raise ValueError("There is no source to import")
    seen: set[Path] = set()
    for path in paths:
        if path.resolve() in seen:
            raise ValueError(f"{path} is given twice as a source. Leave one out.")
        seen.add(path.resolve())
    return paths
