"""What an import tells the user."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from multiled.datasets._preparing.importing.fields import Fields
from multiled.datasets._preparing.importing.targets import Targets
from multiled.datasets._preparing.importing.tiles import Tiling
from multiled.datasets._preparing.importing.values import ValueRange
from multiled.datasets._store.writer import StoreContents
from multiled.transforms._base.messages import printable

_MOST_LISTED = 50


@dataclasses.dataclass(frozen=True)
class ImportReport:
    """The result of `import_data`. It can stand for the store's path, and prints as a summary."""

    path: Path
    shape: tuple[int, ...]
    dtype: str
    splits: dict[str, int]
    rounding_error: float
    lines: tuple[str, ...] = dataclasses.field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return "\n".join(map(printable, self.lines))


def report(
    path: Path,
    contents: StoreContents,
    fields: Fields,
    tiling: Tiling,
    values: ValueRange,
    targets: Targets | None,
) -> ImportReport:
    count = contents.shape[0]
    splits = {split: len(rows) for split, rows in contents.splits.items()}
    lines = [*_sources(fields, targets), f"LEDs: {contents.layout!r}"]
    if any(tiling.margin):
        rows, cols = tiling.margin
        lines.append(f"Tiles leave out the last {rows} rows and {cols} columns of each frame.")
    stored = f"Values: {values.low:g} to {values.high:g}, stored as {contents.dtype}"
    if values.rounding_error:
        share = values.rounding_error / values.largest
        stored += (
            f"; rounding error at most {values.rounding_error:.3g} ({share:.3%} of the largest)"
        )
    lines.append(stored if values.rounding_error else f"{stored}, with no rounding error")
    if contents.class_names:
        numbered = (f"{number} = {name}" for number, name in enumerate(contents.class_names))
        lines.append(f"Classes: {', '.join(numbered)}")
    used = sum(splits.values())
    sizes = ", ".join(f"{split} {size} ({size / used:.0%})" for split, size in splits.items())
    if splits and used < count:
        sizes += f"; {count - used} tiles lie across a border and are in no split"
    lines.append(f"Splits: {sizes}" if splits else 'Splits: none; open it with split="all"')
    lines.append(f"Wrote {path}: {count} samples of {contents.shape[1:]}")
    return ImportReport(
        path, contents.shape, str(contents.dtype), splits, values.rounding_error, tuple(lines)
    )


def _sources(fields: Fields, targets: Targets | None) -> Iterator[str]:
    first = 0
    paired = targets is not None and len(targets.arrays) == len(fields.acquisitions)
    for number, (acquisition, count) in enumerate(
        zip(fields.acquisitions, fields.counts, strict=True)
    ):
        if number == _MOST_LISTED:
            yield f"... and {len(fields.counts) - number} more"
            return
        which = f"Field {first}" if count == 1 else f"Fields {first} to {first + count - 1}"
        for color, stack in enumerate(acquisition):
            of_color = f", colour {color}" if len(acquisition) > 1 else ""
            yield f"{which}{of_color}: {stack.array} {stack.array.shape}, read as {stack.axes}"
        if targets is not None and paired:
            yield f"{which}, target: {targets.arrays[number]}"
        first += count
