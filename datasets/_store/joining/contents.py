"""Checks some stores against each other, and describes the one store that they make."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._core.columns import joined_classes
from multiled.datasets._core.splits import SPLITS
from multiled.datasets._fields.table import FieldTable
from multiled.datasets._formats.file_array import MAX_SAMPLES
from multiled.datasets._runtime.progress import remark
from multiled.datasets._store import format as store_format
from multiled.datasets._store.deriving import StorePart
from multiled.datasets._store.history import new_step
from multiled.datasets._store.joining.agreement import (
    check_labels_fit,
    check_traits,
    warn_of_differences,
)
from multiled.datasets._store.joining.overlaps import check_no_leak
from multiled.datasets._store.joining.tables import checked_groups, joined_columns, joined_fields
from multiled.datasets._store.schema import About, Step, with_unknown_keys
from multiled.datasets._store.writer import StoreContents
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.alignment import alignment_of, drift_from
from multiled.transforms._geometry.coordinates import has_layer_channels
from multiled.transforms._geometry.layout import LedLayout


def joined_contents(
    parts: Sequence[StorePart], output: Path | None, progress: bool, about: About | None = None
) -> tuple[StoreContents, Array | None]:
    """Return all but the stacks and labels, and each sample's new class if classes have names.

    All that `merge` refuses or warns of is found here, but for damage to stacks and labels.
    """
    parts = _without_unshared_patterns(parts)
    check_traits(parts)
    check_labels_fit(parts)
    if (count := sum(len(part.samples) for part in parts)) > MAX_SAMPLES:
        raise InputError(f"These have {count} samples, and the limit is {MAX_SAMPLES}")

    names = [Path(part.name) for part in parts]
    contents, step = parts[0].contents(), new_step("merge", names, output, {}, about)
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
    contents.value_range = _value_range(parts)
    contents.has_positions = any(part.metadata.has_positions for part in parts)
    contents.splits_cover_classes = any(part.metadata.splits_cover_classes for part in parts)
    _join_unknown_keys(contents, parts, step)
    contents.history = [*(earlier for part in parts for earlier in part.history), step]
    check_no_leak(parts)
    warn_of_differences(parts)
    if contents.fields.has_own_alignments:
        drift = _largest_drift(contents.fields, contents.layout)
        step["results"] |= drift
        remark(
            f"The boards lay up to {drift['center_pitches']:.2f} pitches and "
            f"{drift['rotation_degrees']:.1f} degrees apart from that of {parts[0].name}, whose "
            f"layout the merged store has. Their colour offsets differ by up to "
            f"{drift['color_offset_mm']:.2f} mm, and their scales by {drift['scale_share']:.1%}. "
            "Each field keeps its own calibration.",
            progress,
        )

    if contents.class_names is None:
        return contents, None
    classes, contents.class_names = _classes(parts)
    return contents, classes


def _without_unshared_patterns(parts: Sequence[StorePart]) -> Sequence[StorePart]:
    """Describe a layer's channels by their names alone, if some store does not have their LEDs."""
    layouts = [part.samples.layout for part in parts]
    if not all(map(has_layer_channels, layouts)) or len({not one.leds for one in layouts}) == 1:
        return parts
    parts = [copy.copy(part) for part in parts]
    for part, own in zip(parts, layouts, strict=True):
        plain = LedLayout.plain(
            len(own), channel_names=own.channel_names, pixel_size=own.pixel_size
        )
        part.samples, part.store = part.samples.replace(layout=plain), copy.copy(part.store)
        part.store.fields = part.store.fields.with_alignments(alignment_of(plain), plain)
    return parts


def _common_type(parts: Sequence[StorePart], name: str) -> np.dtype[Any]:
    return np.result_type(*{part.store.arrays[name].dtype for part in parts})


def _with_any_names(parts: Sequence[StorePart]) -> LedLayout:
    """Return the first store's layout, with the channels' names of any store that has them."""
    names = (part.samples.layout.channel_names for part in parts)
    return parts[0].samples.layout.replace(channel_names=next(filter(None, names), None))


def _splits(parts: Sequence[StorePart]) -> dict[str, Array]:
    pieces: dict[str, list[Array]] = {name: [] for name in SPLITS}
    first_row = 0
    for part in parts:
        for name, rows in part.served_splits().items():
            pieces[name].append(rows + first_row)
        first_row += len(part.samples)
    return {name: np.concatenate(rows) for name, rows in pieces.items() if rows}


def _classes(parts: Sequence[StorePart]) -> tuple[Array, list[str]]:
    """Return all samples' classes, joined by their names, and those names."""
    names: list[str] = []
    pieces = []
    for part in parts:
        own = part.samples.class_names or ()
        classes, names = joined_classes(names, part.checked_labels(), own, [part.place] * len(own))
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


def _value_range(parts: Sequence[StorePart]) -> list[float] | None:
    ends = [end for part in parts for end in part.metadata.value_range or ()]
    return [min(ends), max(ends)] if len(ends) == 2 * len(parts) else None


def _join_unknown_keys(contents: StoreContents, parts: Sequence[StorePart], merge: Step) -> None:
    """Keep the keys of a later release. Where the stores disagree, the step has each one's."""
    unknown = [part.metadata.unknown_keys() for part in parts]
    contents.unknown_keys = functools.reduce(with_unknown_keys, unknown)
    if any(
        with_unknown_keys(keys, contents.unknown_keys) != contents.unknown_keys for keys in unknown
    ):
        merge["results"]["unknown_keys"] = unknown
