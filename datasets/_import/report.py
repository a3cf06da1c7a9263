"""What an import tells the user."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._fields.findings import summary, summary_lines
from multiled.datasets._import.fields import Fields
from multiled.datasets._import.stacks import PLANES
from multiled.datasets._import.targets import Targets
from multiled.datasets._import.values import ValueRange
from multiled.datasets._store.writer import StoreContents
from multiled.transforms._base.messages import counted, printable
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.layout_words import with_optics_in_words
from multiled.transforms._program.spec import NO_LABEL

_MAX_LISTED = 50


@dataclasses.dataclass(frozen=True)
class ImportReport:
    """The result of `import_data`. It can stand for the store's path, and prints as a summary."""

    path: Path
    shape: tuple[int, ...]
    dtype: str
    splits: dict[str, int]
    rounding_error: float
    lines: tuple[str, ...] = dataclasses.field(repr=False)
    label_kind: str | None = None
    target_rounding_error: float = 0.0

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return "\n".join(map(printable, self.lines))


def report(
    path: Path,
    contents: StoreContents,
    fields: Fields,
    margin: tuple[int, int],
    values: ValueRange,
    targets: Targets | None,
    notes: list[str],
) -> ImportReport:
    count = contents.shape[0]
    splits = {split: len(rows) for split, rows in contents.splits.items()}
    lines = [
        *_sources(fields, targets),
        f"LEDs: {with_optics_in_words(contents.layout)}",
        *notes,
    ]
    if fields.shape[2:] != fields.camera_frame:
        (top, left, height, width), (rows, cols) = fields.crop, fields.camera_frame
        lines.append(
            f"Crop: {height} x {width} pixels from row {top} and column {left} of frames of "
            f"{rows} x {cols}"
        )
    if any(margin):
        rows, cols = margin
        lines.append(
            f"Tiles leave out the last {rows} rows and {cols} columns of each frame; "
            f"{option('cover', True)} adds them."
        )
    lines.append(f"Values: {_stored(values, contents.dtype, values.largest)}")
    lines += [f"Frames, {line}" for line in summary_lines(summary(contents.fields))]
    kind = None if contents.label_kind == NO_LABEL else contents.label_kind
    lines.append(
        f"Labels: {kind}. For another kind, pass {option('label_kind')}" if kind else "Labels: none"
    )
    if targets is not None:
        (_, dtype), *_ = contents.labels.values()
        largest = targets.values.largest if None in contents.labels else 1
        lines.append(
            f"Targets: paired {targets.pairing}; {_stored(targets.values, dtype, largest)}"
        )
    if contents.class_names:
        numbered = (f"{number} = {name}" for number, name in enumerate(contents.class_names))
        lines.append(f"Classes: {', '.join(numbered)}")
    used = sum(splits.values())
    sizes = ", ".join(f"{split} {size} ({size / used:.0%})" for split, size in splits.items())
    if splits and used < count:
        sizes += f"; {count - used} tiles lie across a border and are in no split"
    lines.append(f"Splits: {sizes}" if splits else 'Splits: none; open it with split="all"')
    if not splits and count > 1:
        lines.append(
            f"All fields show one position, so none can be held out. Pass {option('tile')} to "
            f"split by region, or {option('group', 'field')} if they show different specimens."
        )
    lines.append(f"Wrote {path}: {counted(count, 'sample')} of {contents.shape[1:]}")
    return ImportReport(
        path,
        contents.shape,
        str(contents.dtype),
        splits,
        values.rounding_error,
        tuple(lines),
        kind,
        0.0 if targets is None else targets.values.rounding_error,
    )


def _stored(values: ValueRange, dtype: np.dtype[Any], largest: float) -> str:
    text = f"{values.low:g} to {values.high:g}, stored as {dtype}"
    if not (error := values.rounding_error):
        return f"{text}, with no rounding error"
    return f"{text}; rounding error at most {error:.3g} ({error / largest:.3%} of the largest)"


def _sources(fields: Fields, targets: Targets | None) -> Iterator[str]:
    first = 0
    paired = targets is not None and len(targets.arrays) == len(fields.acquisitions)
    for number, (acquisition, count) in enumerate(
        zip(fields.acquisitions, fields.counts, strict=True)
    ):
        if number == _MAX_LISTED:
            yield f"... and {len(fields.counts) - number} more"
            return
        which = f"Field {first}" if count == 1 else f"Fields {first} to {first + count - 1}"
        for color, stack in enumerate(acquisition):
            of_color = f", colour {color}" if len(acquisition) > 1 else ""
            how = stack.axes + ("" if stack.plane is None else f", {PLANES[stack.plane]} plane")
            how += f" of a {stack.bayer} mosaic, at twice the pixel size" * bool(stack.bayer)
            how += f", in PtyLab's orientation {stack.orientation}" * bool(stack.orientation)
            yield f"{which}{of_color}: {stack.array} {stack.array.shape}, read as {how}"
        if targets is not None and paired:
            yield f"{which}, target: {targets.arrays[number]}"
        first += count
