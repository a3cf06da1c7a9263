"""Where the cells of some fields lie, from a table or from masks, and the tiles around them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multiled.datasets._core.columns import AS_TYPED, name_key, names_in, shown_columns
from multiled.datasets._fields.grid import Tiling
from multiled.datasets._formats.file_array import MAX_SAMPLES, FileArray
from multiled.datasets._formats.lookup import FORMATS, split_key
from multiled.datasets._formats.tables import Table, read_table
from multiled.datasets._import.fields import Sources
from multiled.datasets._import.labels import (
    FieldLabels,
    SourceNames,
    labels_and_columns,
)
from multiled.datasets._import.targets import check_counts, grey_images, paired_arrays
from multiled.datasets._runtime.paths import PathLike, as_path, matching_files
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import counted
from multiled.transforms._base.option_names import option

_IN_PIXELS = re.compile(r"([xy])(_?[(\[]?(px|pixels?)[)\]]?)?")
_THREE_DECIMALS = re.compile(r"[2-9][0-9][.,][0-9]{3}|[0-9]{3}[.,][0-9]{3}")
# So many cells do not all lie in one quarter of a frame, or count up in every field, by chance.
_MANY = 12


class Views(NamedTuple):
    """What some fields show of their camera's frames. Each array has a row for each field."""

    sources: Sources
    size: tuple[int, ...]
    corners: Array
    frames: Array
    pixel_steps: Array  # the camera's pixels from one of the frame's to the next: 2 in a mosaic
    pixel_size: float | None  # the micrometres of one of the frame's pixels
    columns: Mapping[str, Array]  # with the time and the depth, if the sources have such axes


class Cells(NamedTuple):
    tiling: Tiling
    labels: FieldLabels  # with a row for each tile
    summary: str
    results: dict[str, int]  # for the history


class _Found(NamedTuple):
    fields: Array
    places: Array  # (cells, 2): rows and columns in the whole frames
    labels: FieldLabels


def tile_side(tile: int | None, stride: int | None, cover: bool) -> int:
    if tile is None:
        raise InputError(f"{option('cells')} needs the side of a sample, as {option('tile', 32)}")
    if stride is not None or cover:
        raise InputError(
            f"{option('cells')} says where the tiles lie. Leave {option('stride')} and "
            f"{option('cover', True)} out."
        )
    return whole_number("tile", tile, 1)


def find_cells(
    specs: Sequence[PathLike],
    views: Views,
    tile: int,
    groups: Collection[str | None],
    kind: str | None = None,
    known_classes: Sequence[str] = (),
    has_other_labels: bool = False,
) -> Cells:
    """Return a tile for each cell that has room for one. The last four are as in `read_labels`."""
    path, sheet = split_key(specs[0])
    is_picture = path.suffix.lower() in FORMATS or as_path(specs[0]).is_dir()
    if is_picture or matching_files(specs[0]):
        found = _from_masks(specs, views)
    elif len(specs) > 1:
        raise InputError(f"{option('cells')} takes one table, or masks. Join the tables' rows.")
    else:
        table = read_table(path, sheet, _is_header, lambda _: None, "the columns source, x and y")
        found = _from_table(table, views, groups, kind, known_classes, has_other_labels)

    # Rounded first, so that a crop does not decide which way half a pixel goes.
    corners = np.rint(found.places).astype(np.int64) - views.corners[found.fields] - tile // 2
    fits: Array = np.all((corners >= 0) & (corners + tile <= views.size), axis=1)
    if not 0 < (count := int(fits.sum())) <= MAX_SAMPLES:
        raise InputError(
            f"{count} of the {len(fits)} cells in {path} have room for {option('tile', tile)} in "
            f"fields of {views.size[0]} x {views.size[1]}, and a store holds 1 to {MAX_SAMPLES}."
        )
    kept = np.flatnonzero(fits)[np.argsort(found.fields[fits], kind="stable")]
    summary = f"Cells: {count}"
    if count < len(fits):
        is_cropped = (views.frames != views.size).any()
        summary += f"; left out {len(fits) - count} too near the edge"
        summary += " of the crop, or beyond it" * bool(is_cropped)
    if empty := len(views.corners) - len(np.unique(found.fields[kept])):
        summary += f"; none in {counted(empty, 'field')}"
    tiling = Tiling(found.fields[kept], corners[kept], (tile, tile), views.size)
    return Cells(tiling, found.labels.take(kept), summary, {"cells_left_out": len(fits) - count})


def _is_header(headings: Sequence[str]) -> bool:
    return {match[1] for match in map(_IN_PIXELS.fullmatch, headings) if match} == {"x", "y"}


def _from_table(
    table: Table,
    views: Views,
    groups: Collection[str | None],
    kind: str | None,
    known_classes: Sequence[str],
    has_other_labels: bool,
) -> _Found:
    names = SourceNames(views.sources)
    titles = {cell.partition(":")[0] for cell in table.columns.get("label", ())}
    if titles and all(Path(title).suffix.lower() in FORMATS and title in names for title in titles):
        raise InputError(
            f"The column label of {table.path} has the pictures' names, as Fiji writes it. Give "
            "those alone in a column named source, and make sure that x and y are in pixels."
        )
    fields, used = _fields_of_rows(table, names, views.sources)
    axes = sorted((name for name in table.columns if _IN_PIXELS.fullmatch(name)), reverse=True)
    if len(axes) > 2:
        raise InputError(f"{table.path} has the columns {', '.join(axes)}. Keep one x and one y.")
    # ImageJ writes three decimals. Taken for thousands, 45.250 would be far outside any frame.
    are_small = any(
        _THREE_DECIMALS.fullmatch(cell) for name in axes for cell in table.columns[name]
    )
    given = np.column_stack(
        [table.numbers(name, required=True, are_small=are_small) for name in axes]
    )
    steps = views.pixel_steps[fields, None]
    frames = views.frames[fields] * steps
    # A mosaic may have an odd row or column, which is not stored.
    if (is_outside := ((given < -0.5) | (given >= frames + steps - 1)).any(axis=1)).any():
        row = int(is_outside.argmax())
        raise InputError(
            f"{table.at(row)}: x = {given[row, 1]:g}, y = {given[row, 0]:g} lies outside the "
            f"frame, which is {frames[row, 1]} pixels wide and {frames[row, 0]} high. x counts "
            "columns from the left and y rows from the top, in pixels from 0."
        )
    if views.pixel_size is not None and axes == ["y", "x"]:
        _refuse_micrometres(table, given / frames, views.pixel_size / steps.max())
    if steps.min() > 1 and len(given) >= _MANY and (given < frames / steps).all():
        raise InputError(
            f"All cells of {table.path} lie in the top left quarter of the raw frames. x and y "
            "count the camera's pixels, so double any that were found in one colour's plane."
        )
    label = "label" if "label" in table.columns and not has_other_labels else None
    if label and kind is None:
        _refuse_numbers_of_cells(table, fields)
    others = [name for name in table.columns if name not in (*used, *axes, "#")]
    labels = labels_and_columns(table, others, label, groups, kind, known_classes)
    labels.columns |= {"x": given[:, 1], "y": given[:, 0]}
    return _Found(fields, (given - (steps - 1) / 2) / steps, labels)


def _refuse_micrometres(table: Table, shares: Array, pixel_size: float) -> None:
    """Fiji measures a calibrated image in micrometres. `shares` are the places over the frame."""
    reach = shares.max(axis=0) / pixel_size
    # Pixels would not end just where micrometres must, and leave all the rest of the frame empty.
    is_unlikely = len(shares) >= _MANY and min(pixel_size, 1) ** (2 * len(shares)) < 1e-6
    if is_unlikely and ((reach > 0.75) & (reach <= 1)).all():
        raise InputError(
            f"The cells of {table.path} reach only as far into the frames as they would if x and y "
            f"were micrometres. If they are, divide them by {pixel_size:g}. If they are pixels, "
            "name the columns x_px and y_px."
        )


def _fields_of_rows(table: Table, names: SourceNames, sources: Sources) -> tuple[Array, list[str]]:
    """Return each row's field, and the columns that tell it."""
    counts = np.array(sources.counts)
    if (source := names.column_of(table)) is not None:
        owners = names.of_rows(table, source)
    elif len({paths[0] for paths in sources.paths}) == 1:
        owners = [tuple(range(len(counts)))] * len(table.lines)
    else:
        raise InputError(f"{table.path} needs a column named source, with each cell's file")
    starts = np.cumsum(counts) - counts
    spans = {own: (starts[own[0]], counts[list(own)].sum()) for own in set(owners)}
    firsts, lengths = np.array([spans[own] for own in owners]).T
    if "field" not in table.columns or source == "field":
        if lengths.max() > 1:
            row = int(lengths.argmax())
            raise InputError(
                f"{table.at(row)}: {sources.names[owners[row][0]]} is one of several fields in its "
                "source. Add a column named field, which counts each source's fields from 0."
            )
        return firsts, [source or ""]
    within = np.array(table.numbers("field", required=True))
    if (is_wrong := (within % 1 != 0) | (within < 0) | (within >= lengths)).any():
        row = int(is_wrong.argmax())
        raise InputError(
            f"{table.at(row)}, has the field {within[row]:g}, and its source has "
            f"{counted(int(lengths[row]), 'field')}, which count from 0."
        )
    return firsts + within.astype(np.int64), [source or "", "field"]


def _refuse_numbers_of_cells(table: Table, fields: Array) -> None:
    """scikit-image's and StarDist's tables have each cell's number in its mask as its label."""
    cells = table.columns["label"]
    is_unique = len(set(zip(fields.tolist(), cells, strict=True))) == len(cells)
    if is_unique and len(set(cells)) >= _MANY and all(map(str.isdecimal, cells)):
        raise InputError(
            f"In {table.path} no two cells of a field have the same label, so it may only number "
            f"them. Rename that column, or pass {option('label_kind', 'class')} or "
            f"{option('label_kind', 'value')} if it is the label."
        )


def _from_masks(specs: Sequence[PathLike], views: Views) -> _Found:
    arrays, _ = paired_arrays(specs, views.sources, "cells", views.columns)
    check_counts(arrays, views.sources, "cells")
    parts = []
    for field, (array, mask) in enumerate(grey_images(arrays, "cells")):
        zoom, origin = _scale_of_mask(array, mask.shape, views, field)
        numbers, centres = _centres(array, mask)
        places = (centres + 0.5) / zoom - 0.5 + origin
        step = views.pixel_steps[field]
        y, x = (places * step + (step - 1) / 2).T
        parts.append((np.full(len(numbers), field), places, numbers, x, y))
    fields, places, numbers, x, y = map(np.concatenate, zip(*parts, strict=True))
    return _Found(fields, places, FieldLabels(columns={"cell": numbers, "x": x, "y": y}))


def _scale_of_mask(
    array: FileArray, shape: Sequence[int], views: Views, field: int
) -> tuple[int, Array]:
    """Return how much finer than the frames a mask is, and where it begins in the whole frame."""
    frame, corner = tuple(views.frames[field].tolist()), views.corners[field]
    fitting = {
        (zoom, *origin.tolist())
        for size, origin in ((frame, 0 * corner), (views.size, corner))
        if tuple(shape) == tuple((zoom := shape[-1] // size[1]) * side for side in size)
    }
    if len(fitting) == 1:
        zoom, *origin = fitting.pop()
        return zoom, np.array(origin)
    if tuple(shape) == frame:  # a finer picture of the crop could have that size only by chance
        return 1, 0 * corner
    raise InputError(
        f"The mask {array} has the size {tuple(shape)}, and must have the frames' "
        f"{frame[0]} x {frame[1]}"
        + (", since it could also be a finer one of the crop." if fitting else ", or a multiple.")
    )


def _centres(array: FileArray, mask: Array) -> tuple[Array, Array]:
    """Return the numbers of a mask's cells, and the mean row and column of each."""
    from scipy.ndimage import find_objects

    if mask.min() < 0 or (mask % 1 != 0).any():
        raise InputError(
            f"{array} is no mask of cells, which has 0 for the background, and a whole number for "
            "each cell."
        )
    rows, cols = np.nonzero(mask)
    numbers, cells, areas = np.unique(mask[rows, cols], return_inverse=True, return_counts=True)
    centres = np.column_stack([np.bincount(cells, along) / areas for along in (rows, cols)])
    in_turn = np.zeros(mask.shape, np.int32)
    in_turn[rows, cols] = cells + 1
    for at, box in enumerate(find_objects(in_turn)):
        if (objects := _count_objects(in_turn[box] == at + 1)) > 1:
            raise InputError(
                f"{array} has {objects} separate objects with the number {int(numbers[at])}, and "
                "their middle is no cell's. Give each cell its own number, as scipy.ndimage.label "
                "does, and save more than 255 cells with 16 bits or more."
            )
    return numbers.astype(np.int64), centres


def _count_objects(pixels: Array) -> int:
    """Count the pieces, unless they are one cell that a neighbour divides or that has specks."""
    from scipy.ndimage import center_of_mass, find_objects, label

    pieces, count = label(pixels, np.ones((3, 3)))
    if count == 1:
        return 1
    largest = find_objects(pieces)[np.bincount(pieces[pixels]).argmax() - 1]
    reach = max(side.stop - side.start for side in largest)
    around = tuple(slice(max(side.start - reach, 0), side.stop + reach) for side in largest)
    near = np.zeros_like(pixels)
    near[around] = pixels[around]
    moved = np.abs(np.subtract(center_of_mass(pixels), center_of_mass(near))).max()
    return 1 if near.sum() >= 0.9 * pixels.sum() and moved <= reach / 4 else int(count)


def with_cell_columns(
    of_fields: Mapping[str, Array], of_cells: Mapping[str, Array], name: object
) -> dict[str, Array]:
    """Join the columns that the samples have from their fields, in `name`, and as cells."""
    for column in shown_columns(of_fields.keys() & of_cells.keys()):
        ours, theirs = (names_in(table, column, False).tolist() for table in (of_fields, of_cells))
        for one, other in dict.fromkeys(zip(ours, theirs, strict=True)):
            if name_key(one) != name_key(other):
                raise InputError(
                    f"A cell has {other!r} in the column {column!r}, and in {name} its field has "
                    f"{one!r}. Make them agree, or rename one column."
                )
    own = {key: of_cells[key] for key in of_cells if key.removesuffix(AS_TYPED) not in of_fields}
    return {**of_fields, **own}
