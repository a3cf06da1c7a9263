"""The import's two passes over the values: one to choose their type, and one to write them."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from multiled.datasets._preparing.importing.fields import Fields
from multiled.datasets._preparing.importing.frame_checks import FrameChecks
from multiled.datasets._preparing.importing.labels import FieldLabels
from multiled.datasets._preparing.importing.splitting import ImportSplits, Thumbnails
from multiled.datasets._preparing.importing.targets import Targets
from multiled.datasets._preparing.importing.tiles import Tiling
from multiled.datasets._preparing.importing.values import ValueRange
from multiled.datasets._runtime.progress import progress_bar
from multiled.datasets._store.writer import StoreContents, write_store


def scan(
    fields: Fields,
    splits: ImportSplits,
    checks: FrameChecks,
    float_type: str,
    widens: bool,
    progress: bool,
) -> ValueRange:
    """Return the values' range. Check the frames, and warn of one picture in two splits."""
    values, thumbnails = ValueRange(float_type, widens=widens), Thumbnails(fields.shape)
    itemsize = fields.acquisitions[0][0].array.dtype.itemsize
    with progress_bar(math.prod(fields.shape) * itemsize, "checking", progress) as shown:
        for block in fields.blocks(checks.add):
            values.add(block.values, block.stack.array)
            thumbnails.add(block)
            shown.update(block.values.size * itemsize)
    splits.warn_of_twins(thumbnails)
    return values


def write(
    output: Path,
    contents: StoreContents,
    fields: Fields,
    tiling: Tiling,
    values: ValueRange,
    labels: FieldLabels | Targets,
    force: bool,
    progress: bool,
) -> None:
    """Write the store, and add the labels and the rounding errors to its `contents`."""
    contents.label_kind, origin = labels.kind, contents.origin
    if isinstance(labels, Targets):
        contents.labels = labels.contents(tiling)
        origin["quantised_range"] = None if None in contents.labels else labels.quantised_range
    elif labels.values is not None:
        contents.labels = {None: (labels.values.shape[1:], labels.values.dtype)}
        contents.class_names = labels.class_names

    with write_store(output, contents, force, progress) as (stack_writer, label_writers):
        for block in fields.blocks():
            for sample, tiles in tiling.cut(block.field, values.stored(block.values)):
                stack_writer.put([sample, block.channel], tiles)
        origin["rounding_error"] = values.rounding_error
        values.warn_if_too_small("Values")
        if isinstance(labels, Targets):
            labels.write(tiling, label_writers)
            origin["target_rounding_error"] = labels.values.rounding_error
            if None in contents.labels:
                labels.values.warn_if_too_small("Targets")
        elif labels.values is not None:
            label_writers[None].put([0], np.repeat(labels.values, len(tiling), axis=0))
