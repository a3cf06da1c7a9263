"""The import: check all that headers can tell, scan the values, then write them."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.splits import group_numbers
from multiled.datasets._formats.file_array import MAX_SAMPLES
from multiled.datasets._formats.folders import image_files
from multiled.datasets._formats.lookup import one_array, split_key
from multiled.datasets._formats.tables import heading
from multiled.datasets._preparing.importing.fields import Fields
from multiled.datasets._preparing.importing.geometry import Geometry
from multiled.datasets._preparing.importing.labels import FieldLabels, read_labels
from multiled.datasets._preparing.importing.report import ImportReport, report
from multiled.datasets._preparing.importing.splitting import (
    Thumbnails,
    held_out_fractions,
    split_samples,
)
from multiled.datasets._preparing.importing.stacks import checked_axes, open_stack
from multiled.datasets._preparing.importing.targets import Targets
from multiled.datasets._preparing.importing.tiles import Tiling
from multiled.datasets._preparing.importing.values import FLOAT_TYPES, ValueRange
from multiled.datasets._runtime.output_files import check_output, check_room
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.progress import progress_bar
from multiled.datasets._store.writer import StoreContents, write_store
from multiled.datasets._tasks.task import as_level
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of, positive_number, whole_number
from multiled.transforms._base.messages import warn
from multiled.transforms._geometry.layout import MAX_CHANNELS


def import_data(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    colors: int = 1,
    key: str | None = None,
    axes: str | None = None,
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
    tile: int | None = None,
    stride: int | None = None,
    dark: PathLike | None = None,
    fill_nan: float | None = None,
    labels: PathLike | None = None,
    targets: PathLike | Sequence[PathLike] | None = None,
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
    them. The result has ``path``, ``shape``, ``dtype``, ``splits`` (their sizes) and
    ``rounding_error``, and prints as a summary.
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

    other_inputs = {split_key(one)[0] for one in (positions, dark, labels, *target_specs) if one}
    check_output(output, force, _with_contents([*paths, *other_inputs]))
    optics = {
        "na": na,
        "pitch": pitch,
        "height": height,
        "wavelength": wavelength,
        "pixel_size": pixel_size,
        "orientation": orientation,
    }
    geometry = Geometry(grid, order, name_pattern, positions, units, optics)
    stacks = [
        open_stack(path, key, axes, geometry.channels, geometry.name_pattern, other_inputs)
        for path in paths
    ]
    fields = Fields(stacks, colors, None if dark is None else one_array(dark), fill_nan)
    tiling = Tiling(fields.shape[2:], tile, stride)
    shape = (fields.shape[0] * len(tiling), fields.shape[1], *tiling.size)
    if shape[0] > MAX_SAMPLES or shape[1] > MAX_CHANNELS:
        raise ValueError(
            f"{stacks[0].array} and the other sources claim {shape[0]} samples of {shape[1]} "
            f"channels, and the limits are {MAX_SAMPLES} and {MAX_CHANNELS}. "
            "Check --axes and --stride."
        )
    check_room(output, math.prod(shape))
    layout = geometry.layout(stacks, colors, fields.probe)

    known = (
        FieldLabels() if labels is None else read_labels(labels, fields, group, bool(target_specs))
    )
    columns = _columns(fields, tiling, known.columns)
    group = group or "field"
    if group not in ("source", "field", *known.columns):
        raise ValueError(
            f"--group {group} is no column of --labels. There are: source, field"
            f"{''.join(f', {name}' for name in known.columns)}."
        )
    field_groups = group_numbers(columns[group][:: len(tiling)], group)
    splits = split_samples(field_groups, tiling, fractions, split_seed)
    images = Targets(target_specs, fields, levels, dtype, fill_nan) if target_specs else None

    values, thumbnails = _scan(fields, dtype, progress)
    if len(field_groups) > 1:
        fields_of = {split: columns["field"][rows] for split, rows in splits.items()}
        thumbnails.warn_of_twins(fields_of, columns["source"][:: len(tiling)].tolist())
    origin: dict[str, Any] = {
        "kind": "imported",
        "sources": [
            {"name": one.path.name, "key": one.array.key, "axes": one.axes} for one in stacks
        ],
        "dark": dark and Path(dark).name,
        "fill_nan": fill_nan,
        "range": [values.low, values.high],
    }
    contents = StoreContents(
        shape,
        values.stored_type(),
        layout,
        origin,
        known.kind,
        {},
        splits,
        columns,
        group,
        known.class_names,
        scale=scale,
    )
    if images is not None:
        contents.label_kind, contents.labels = "image", images.contents(tiling)
        origin["quantised_range"] = images.quantised_range if levels else None
    elif known.values is not None:
        contents.labels = {None: (known.values.shape[1:], known.values.dtype)}

    with write_store(output, contents, force, progress) as (stack_writer, label_writers):
        for block in fields.blocks():
            for sample, tiles in tiling.cut(block.field, values.stored(block.values)):
                stack_writer.put([sample, block.channel], tiles)
        if images is not None:
            images.write(tiling, label_writers)
        elif known.values is not None:
            label_writers[None].put([0], np.repeat(known.values, len(tiling), axis=0))
        origin["rounding_error"] = values.rounding_error
        if values.rounding_error > 0.002 * values.largest:
            warn(
                f"Values of at most {values.largest:g} are too small for {contents.dtype}, and "
                f"lose up to {values.rounding_error:g}. Pass --dtype float32."
            )
    return report(output, contents, fields, tiling, values, images)


def _scan(fields: Fields, float_type: str, progress: bool) -> tuple[ValueRange, Thumbnails]:
    values, thumbnails = ValueRange(float_type), Thumbnails(fields.shape)
    itemsize = fields.acquisitions[0][0].array.dtype.itemsize
    with progress_bar(math.prod(fields.shape) * itemsize, "checking", progress) as shown:
        for block in fields.blocks():
            values.add(block.values, block.stack.array)
            thumbnails.add(block)
            shown.update(block.values.size * itemsize)
    return values, thumbnails


def _columns(fields: Fields, tiling: Tiling, given: dict[str, Array]) -> dict[str, Array]:
    """Return each sample's origin, and the user's columns."""
    count = fields.shape[0]
    own = {"source": fields.per_field(np.array(fields.names)), "field": np.arange(count)}
    corners = dict(zip(("top", "left"), tiling.corners(), strict=True))
    if taken := sorted(set(given) & {*own, *corners, "index"}):
        raise ValueError(
            f"--labels has a column named {taken[0]}, as the store's own is. Rename it."
        )
    return {
        **{name: np.repeat(values, len(tiling)) for name, values in (own | given).items()},
        **{name: np.tile(values, count) for name, values in corners.items()},
    }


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


def _with_contents(paths: list[Path]) -> list[Path]:
    """Return the files that these inputs stand for: a folder's are its images."""
    return [file for path in paths for file in (image_files(path) if path.is_dir() else [path])]
