"""Copies samples into a new store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._data.concatenated import Concatenated
from multiled.datasets._data.labels import column_values
from multiled.datasets._data.samples import Samples
from multiled.datasets._data.storage import streamed
from multiled.datasets._engine.source import Source
from multiled.datasets._store.writer import ArrayWriter, StoreContents, write_store
from multiled.transforms._base.arrays import Array

_BLOCKS_MAPPED = 16
# Some rows of each of several sources.
Pieces = Sequence[tuple[Source, Array]]


def contents_of(
    samples: Samples, origin: dict[str, Any], splits: dict[str, Array]
) -> StoreContents:
    """Describe a store of these samples. The shapes of its labels are left to the caller."""
    return StoreContents(
        (len(samples), *samples.stacks.shape[1:]),
        samples.stacks.dtype,
        samples.layout,
        origin,
        samples.labels.kind,
        splits=splits,
        columns={
            name: column_values(samples.columns, name, samples.rows) for name in samples.columns
        },
        group=samples.group,
        class_names=samples.class_names,
        divisor=samples.stacks.divisor,
        scale=samples.scale,
        label_planes=samples.label_planes,
        frame=samples.frame,
    )


def write_copy(
    output: Path,
    contents: StoreContents,
    stacks: Pieces,
    labels: Mapping[int | None, Pieces],
    force: bool,
    progress: bool,
) -> None:
    """Write a store of these stacks and each level's labels, whose shapes are taken from them."""
    joined = {level: Concatenated(pieces) for level, pieces in labels.items()}
    contents.labels = {level: (one.shape[1:], one.dtype) for level, one in joined.items()}
    with write_store(output, contents, force, progress) as (stack_writer, label_writers):
        copy_rows(stacks, stack_writer)
        for level, pieces in labels.items():
            copy_rows(pieces, label_writers[level])


def copy_rows(pieces: Pieces, writer: ArrayWriter) -> None:
    """Write some rows of each of several sources, one after the other."""
    first_row = 0
    for source, rows in pieces:
        if not np.array_equal(rows, np.arange(len(source))):
            source = Source(Concatenated([(source, rows)]), source.name)
        blocks = streamed(source, lambda index, values: (index, np.ascontiguousarray(values)))
        for count, (index, values) in enumerate(blocks, 1):
            writer.put([first_row + index[0].start, *(axis.start for axis in index[1:])], values)
            if source.array.file and count % _BLOCKS_MAPPED == 0:
                source.array.release()
        first_row += len(rows)
