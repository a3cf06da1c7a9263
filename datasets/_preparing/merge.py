"""Joins stores into one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.field_table import FieldTable
from multiled.datasets._data.labels import joined_classes
from multiled.datasets._data.splits import SPLITS
from multiled.datasets._formats.file_array import MAX_SAMPLES
from multiled.datasets._preparing.deriving import write_derived
from multiled.datasets._preparing.importing.like import present_settings
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path, distinct_paths
from multiled.datasets._runtime.progress import remark
from multiled.datasets._store import format as store_format
from multiled.datasets._store.history import new_step
from multiled.datasets._store.input_store import InputStore
from multiled.datasets._store.joining.agreement import (
    check_labels_fit,
    check_traits,
    warn_of_differences,
)
from multiled.datasets._store.joining.groups import checked_groups, has_positions
from multiled.datasets._store.joining.tables import joined_columns, joined_fields
from multiled.datasets._store.writer import ArrayWriter
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.alignment import alignment_of, drift_from
from multiled.transforms._geometry.layout import LedLayout


def merge(
    stores: Sequence[PathLike], output: PathLike, *, force: bool = False, progress: bool = True
) -> Path:
    """Write the samples of several stores to one.

    Each sample keeps its split, label and columns. Classes are joined by name: the first store's
    keep their numbers, and new ones follow. ``field`` and ``position`` count on through all.

    The stores' boards may have drifted: their centres, rotations, colour offsets and scales may
    differ. Each field then keeps its own, and the new store has the first one's layout.

    Parameters
    ----------
    stores : list of paths
        Two or more, of one layout, scale and kind of label.
    output : path
        The store to write.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars, and how far apart the boards lay.

    Returns
    -------
    pathlib.Path
        The new store.

    Raises
    ------
    DamagedStoreError
        If anything in one of the stores does not match its checksum.

    Examples
    --------
    >>> from multiled.datasets import info, merge, simulate
    >>> stores = [simulate("mnist", f"week{seed}", samples=5, seed=seed) for seed in (1, 2)]
    >>> info(merge(stores, "all.h5"))["samples"]
    10
    """
    paths, output = distinct_paths(stores), as_path(output)
    if len(paths) < 2:
        raise InputError(f"merge needs at least two stores, got {len(paths)}")
    check_output(output, force, paths)
    parts = [InputStore(path) for path in paths]
    check_traits(parts)
    check_labels_fit(parts)
    if (count := sum(len(part.samples) for part in parts)) > MAX_SAMPLES:
        raise InputError(f"These have {count} samples, and the limit is {MAX_SAMPLES}")

    contents, step = parts[0].contents(), new_step("merge", paths, output, {})
    contents.shape = (count, *contents.shape[1:])
    contents.dtype = _common_type(parts, store_format.STACKS)
    for level, (shape, _) in contents.labels.items():
        contents.labels[level] = shape, _common_type(parts, store_format.labels_path(level))
    contents.layout = _with_any_names(parts)
    contents.fields = joined_fields(parts)
    contents.columns = joined_columns(parts, contents.fields)
    contents.splits = _splits(parts)
    groups = checked_groups(parts, contents.columns)
    contents.group, contents.other_groups = next(iter(groups), None), groups[1:]
    contents.origin = _origin(parts)
    contents.history = [*(one for part in parts for one in part.history), step]
    warn_of_differences(parts)
    if contents.fields.has_own_alignments:
        step["results"] = drift = _largest_drift(contents.fields, contents.layout)
        remark(
            f"The boards lay up to {drift['center_pitches']:.2f} pitches and "
            f"{drift['rotation_degrees']:.1f} degrees apart from that of {paths[0].name}, whose "
            f"layout the merged store has. Their colour offsets differ by up to "
            f"{drift['color_offset_mm']:.2f} mm, and their scales by {drift['scale_share']:.1%}. "
            "Each field keeps its own calibration.",
            progress,
        )

    write_classes = None
    if contents.class_names is not None:
        classes, contents.class_names = _classes(parts)
        write_classes = functools.partial(ArrayWriter.put, start=[0], block=classes)
    write_derived(output, contents, parts, force, progress, write_new_labels=write_classes)
    return output


def _common_type(parts: Sequence[InputStore], name: str) -> np.dtype[Any]:
    return np.result_type(*{part.store.arrays[name].dtype for part in parts})


def _with_any_names(parts: Sequence[InputStore]) -> LedLayout:
    """Return the first store's layout, with the channels' names of any store that has them."""
    names = (part.samples.layout.channel_names for part in parts)
    return parts[0].samples.layout.replace(channel_names=next(filter(None, names), None))


def _splits(parts: Sequence[InputStore]) -> dict[str, Array]:
    pieces: dict[str, list[Array]] = {name: [] for name in SPLITS}
    first_row = 0
    for part in parts:
        for name, rows in part.served_splits().items():
            pieces[name].append(rows + first_row)
        first_row += len(part.samples)
    return {name: np.concatenate(rows) for name, rows in pieces.items() if rows}


def _classes(parts: Sequence[InputStore]) -> tuple[Array, list[str]]:
    """Return all samples' classes, joined by their names, and those names."""
    names: list[str] = []
    pieces = []
    for part in parts:
        classes, names = joined_classes(
            names, part.checked_labels(), part.samples.class_names or ()
        )
        pieces.append(classes)
    return np.concatenate(pieces), names


def _largest_drift(fields: FieldTable, layout: LedLayout) -> dict[str, float]:
    own, shared = fields.alignments(layout), alignment_of(layout)
    pitches, degrees = drift_from(layout, own["center"], own["rotation"])
    distances = {
        "center_pitches": pitches,
        "rotation_degrees": degrees,
        "color_offset_mm": np.linalg.norm(own["color_offsets"] - shared["color_offsets"], axis=-1),
        "scale_share": abs(own["board_scale"] / shared["board_scale"] - 1),
    }
    return {name: round(float(values.max()), 4) for name, values in distances.items()}


def _origin(parts: Sequence[InputStore]) -> dict[str, Any]:
    origins = [part.origin for part in parts]
    carried = ("quantised_range", "reconstruction", "default_level")
    origin = {
        "kind": "simulated" if parts[0].samples.simulated else "merged",
        # Not nested, or a store that grows every day would soon be too deep for JSON.
        "stores": [
            one
            for part in parts
            for one in part.origin.get("stores") or [{"name": part.path.name, **part.origin}]
        ],
        "settings": present_settings(parts[0]),
        "has_positions": any(map(has_positions, parts)),
        **{name: origins[0][name] for name in carried if name in origins[0]},
    }
    if all(one.get("range") for one in origins):
        ends = [end for one in origins for end in one["range"]]
        origin["range"] = [min(ends), max(ends)]
    for name in ("rounding_error", "target_rounding_error"):
        if errors := [one[name] for one in origins if name in one]:
            origin[name] = max(errors)
    return origin
