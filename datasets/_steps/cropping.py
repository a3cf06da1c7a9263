"""A store as it would be with only a part of each field, which is read from the whole one."""

from __future__ import annotations

import copy

import numpy as np

from multiled.datasets._arrays.concatenated import Concatenated
from multiled.datasets._arrays.source import Source, checksum
from multiled.datasets._arrays.stored_array import Index, StoredArray
from multiled.datasets._core.columns import column_values
from multiled.datasets._core.groups import shows_one_place
from multiled.datasets._core.labels import QUALITY_COLUMN, Labels
from multiled.datasets._core.sample_fields import (
    Field,
    by_alignment,
    each_alone,
    tile_places,
    tiled_fields,
)
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields.findings import STUCK
from multiled.datasets._fields.grid import Grid
from multiled.datasets._fields.table import FieldTable, list_column
from multiled.datasets._import.stacks import Crop
from multiled.datasets._steps.retiling import Retiling
from multiled.datasets._store.deriving import InputStore
from multiled.datasets._store.format import STACKS
from multiled.datasets._store.writer import StoreContents
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.alignment import alignment_of, seen_from
from multiled.transforms._geometry.layout import LedLayout


def part_of(field: Field, crop: Crop, samples: Samples) -> Field:
    """Return a window of a field as a field. Its tiles may reach out of it."""
    tiles, grid = Grid(field.corners, samples.stacks.shape[2:], field.size).within(
        crop[:2], crop[2:]
    )
    return Field(field.number, field.members[tiles], grid.corners, grid.size)


class CroppedStore(InputStore):
    """It has one sample for each field, whatever tiles the whole store has, and no splits.

    With no `crop` it has all that the tiles show, which is what cells are looked for in.
    """

    def __init__(self, whole: InputStore, crop: Crop | None) -> None:
        vars(self).update(vars(whole))
        old, self._asked_by = whole.samples, option("cells" if crop is None else "crop")
        fields = tiled_fields(old) or each_alone(old)
        crop = crop or Crop(0, 0, *np.min([field.size for field in fields], axis=0).tolist())
        self._crop, self._old_splits = crop, whole.store.splits
        self._parts = [self._checked_part(field, old) for field in fields]
        self._tile, self._old_sizes = old.stacks.shape[2:], whole.store.fields.column("size")
        firsts = np.array([part.members[0] for part in self._parts])
        self.rows_read = np.concatenate([part.members for part in self._parts])

        stacks = Source(
            _Stacks(old.stacks, self._parts), old.stacks.name, False, old.stacks.divisor
        )
        labels = Source(Concatenated([(old.labels.as_returned, firsts)]), old.labels.source.name)
        table = _cropped_table(whole.store.fields.for_samples(firsts), crop)
        self.samples = old.replace(
            stacks=stacks,
            labels=Labels(labels, old.labels.kind),
            rows=np.arange(len(firsts)),
            columns=self._columns(old, firsts),
            fields=table,
        )
        known = whole.store.checksums[STACKS].read()
        checksums = [
            checksum(np.column_stack([known[part.members].astype(np.int64), part.corners]))
            for part in self._parts
        ]
        self.store = copy.copy(whole.store)
        self.store.fields, self.store.splits = table, {}
        self.store.arrays = {**whole.store.arrays, STACKS: stacks}
        self.store.checksums = {STACKS: Source(np.array(checksums, np.uint64), "checksums")}

    def _checked_part(self, field: Field, old: Samples) -> Field:
        (name,) = self.store.fields.names(np.array([field.number]))
        name = f"{name} in {self.name}"
        self._crop.check_fits(field.size, name)
        part = part_of(field, self._crop, old)
        covered = np.zeros(part.size, bool)
        for window in Grid(part.corners, old.stacks.shape[2:], part.size).cut(covered):
            window[:] = True
        if not covered.all():
            raise InputError(
                f"The tiles of {name} leave gaps, which {self._asked_by} cannot have. Import it "
                f"again without {option('tile')} and {option('cells')}."
            )
        return part

    def _columns(self, old: Samples, firsts: Array) -> dict[str, Source]:
        places = ("top", "left") if tile_places(old.columns, old.rows) else ()
        of_tiles = np.repeat(firsts, [len(part.members) for part in self._parts])
        columns = {}
        for name in old.columns:
            values = column_values(old.columns, name, old.rows)
            values = np.zeros_like(values) if name in places else values
            own, shared = values[self.rows_read], values[of_tiles]
            if name != QUALITY_COLUMN and not np.array_equal(own, shared, own.dtype.kind == "f"):
                raise InputError(
                    f"{self._asked_by} joins the tiles of each field, and in {self.name} they "
                    f"differ in the column {name!r}. Leave it out, or give it to the import."
                )
            columns[name] = Source(values[firsts], f"column {name!r}")
        return columns

    def contents(self) -> StoreContents:
        contents = super().contents()
        contents.value_range = None  # that of the whole fields
        return contents

    def fields_under(self, layout: LedLayout) -> FieldTable:
        """Return the fields with the board as it looks from the crop, which rests on its sign."""
        fields = self.store.fields
        samples, alignments = self.samples.replace(layout=layout), fields.alignments(layout)
        middle = np.add(self._crop[:2], np.divide(self._crop[2:], 2))
        for own, pictures in by_alignment(samples, each_alone(samples)):
            for picture in pictures:
                size = self._old_sizes[self._parts[picture.members[0]].number]
                for name, value in alignment_of(seen_from(own, middle - size / 2)).items():
                    alignments[name][picture.number] = value
        return fields.with_alignments(alignments, layout)

    def splits_of(self, tiles: Retiling) -> dict[str, Array]:
        """Give each new sample the split that its pixels were in. One across a border gets none.

        A lone place is left to be split anew if the crop misses train or val, and all of test.
        """
        touches = {}
        for split, rows in self._old_splits.items():
            is_in = np.zeros(max(rows.max(initial=0), self.rows_read.max()) + 1, bool)
            is_in[rows], touches[split] = True, np.zeros(len(tiles.parents), bool)
            for number, part in enumerate(self._parts):
                grid = Grid(part.corners[is_in[part.members]], self._tile, part.size)
                for new in tiles.tiling.tiles_of(np.array([number])).tolist():
                    near, _ = grid.within(tiles.tiling.corners[new].tolist(), tiles.tiling.size)
                    touches[split][new] = len(near) > 0
        is_in_one = sum(touches.values()) == 1
        found = {split: np.flatnonzero(own & is_in_one) for split, own in touches.items()}
        kept = {split: rows for split, rows in found.items() if len(rows)}
        is_lacking = bool(found.keys() - kept.keys() - {"test"})
        is_one_place = len(self.samples) == 1 or shows_one_place(self.samples)
        return {} if is_one_place and is_lacking and not np.any(touches.get("test")) else kept


def _cropped_table(fields: FieldTable, crop: Crop) -> FieldTable:
    columns, size = fields.plain_columns(), fields.column("size")
    # A field whose corner is not known was never cropped.
    corner, frame = columns.get("corner", 0 * size), columns.get("camera_frame", size)
    columns["corner"] = corner.clip(0) + crop[:2]
    columns["camera_frame"] = np.where(frame < 0, size, frame)
    columns["size"] = np.tile(crop[2:], (len(size), 1))
    if STUCK in columns:
        moved = (pixels - crop[:2] for pixels in columns[STUCK])
        columns[STUCK] = list_column([at[((at >= 0) & (at < crop[2:])).all(1)] for at in moved])
    return FieldTable.of(fields.of_sample.read(), columns)


class _Stacks(StoredArray):
    """The stored values of some parts of fields."""

    def __init__(self, tiles: Source, parts: list[Field]) -> None:
        super().__init__(tiles.name)
        self._tiles, self._parts = tiles, parts
        self.shape, self.dtype = (len(parts), tiles.shape[1], *parts[0].size), tiles.dtype

    def release(self) -> None:
        self._tiles.array.release()

    def _read(self, index: Index) -> Array:
        spans = [range(side)[span] for side, span in zip(self.shape, index, strict=True)]
        out = np.empty(list(map(len, spans)), self.dtype)
        for stack, part in zip(out, self._parts[index[0]], strict=True):
            whole = Grid(part.corners, self._tiles.shape[2:], part.size)
            numbers, grid = whole.within([span.start for span in spans[2:]], out.shape[2:])
            for tile, row in enumerate(part.members[numbers].tolist()):
                (rows, cols), in_tile = grid.windows(tile)
                stack[:, rows, cols] = self._tiles.read(slice(row, row + 1), index[1], *in_tile)[0]
        return out
