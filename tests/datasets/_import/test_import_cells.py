"""Samples cut round cells, against plain slicing."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from support import counts, items, noise

from multiled.datasets import (
    InputError,
    get_dataset,
    import_data,
    info,
    make_loaders,
    merge,
    verify,
)
from multiled.datasets._import import cutting, fields

FIELDS = counts(4, 3, 60, 80)
# Source, x and y, not in the order of the sources.
CELLS = [(2, 20.4, 15.6), (0, 50, 40), (3, 8, 8), (0, 72, 52), (1, 30.5, 31.5), (2, 22, 17)]
IN_ORDER = sorted(CELLS, key=lambda cell: cell[0])


def table(rows, header="source,x,y", name="cells.csv"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return name


def imported(cells=None, values=FIELDS, output="s.h5", tile=16, **options):
    names = [f"p{number}.npy" for number in range(len(values))]
    for name, field in zip(names, values, strict=True):
        np.save(name, field)
    cells = cells or table((f"p{n}", x, y) for n, x, y in CELLS)
    return import_data(names, output, axes="CYX", cells=cells, tile=tile, force=True, **options)


def cut(values, cells, tile=16, zoom=1):
    corners = [(n, round(y) - tile // 2, round(x) - tile // 2) for n, x, y in cells]
    return [
        values[n][..., zoom * top : zoom * (top + tile), zoom * left : zoom * (left + tile)]
        for n, top, left in corners
    ]


def everything(store):
    return get_dataset(store, split="all")


@pytest.mark.parametrize("tile", [16, 7])
@pytest.mark.parametrize(("block", "gathered"), [(2**21, 2**25), (60 * 80, 2**25), (60 * 80, 1100)])
def test_each_row_is_a_sample_however_the_frames_are_read(monkeypatch, tile, block, gathered):
    monkeypatch.setattr(fields, "_BLOCK_VALUES", block)
    monkeypatch.setattr(cutting, "_MOST_GATHERED_VALUES", gathered)
    rows = [(f"p{n}.npy", x, y, "ab"[n % 2], 10 * x) for n, x, y in CELLS]
    store = imported(table(rows, "Source,X,Y,Label,Area"), tile=tile)
    data = everything(store)
    assert_array_equal(items(data)[0], cut(FIELDS, IN_ORDER, tile))
    field, x, y = np.transpose(IN_ORDER)
    assert verify(store) and data.labels.tolist() == (field % 2).tolist()
    for name, expected in {"field": field, "x": x, "y": y, "area": 10 * x}.items():
        assert_array_equal(data.columns[name], expected)


def test_cells_at_the_edge_are_counted_and_those_outside_are_refused():
    rows = [("p0", 7, 30), ("p0", 8, 30), ("p1", 72, 52), ("p1", 73, 30), ("p1", 30, 59.4)]
    report = imported(table(rows))
    assert "Cells: 2; left out 3 too near the edge; none in 2 fields" in str(report)
    assert info(report)["history"][0]["results"]["cells_left_out"] == 3
    assert_array_equal(items(everything(report))[0], cut(FIELDS, [(0, 8, 30), (1, 72, 52)]))
    for place in ((30, 70), (-1, 30), (80, 30)):
        with pytest.raises(InputError, match=r"line 7.*outside the frame"):
            imported(table([*rows, ("p2", *place)]))


def test_places_count_in_the_whole_frame_under_a_crop_and_targets_are_cut_alike():
    np.save("targets.npy", targets := noise(4, 120, 160))
    store = imported(crop=(5, 10, 50, 60), targets="targets.npy", dtype="float32")
    kept = [cell for cell in IN_ORDER if cell not in ((3, 8, 8), (0, 72, 52))]
    x, y = items(everything(store))
    assert_array_equal(x, cut(FIELDS, kept))
    assert_array_equal(y, cut(targets, kept, zoom=2))


def test_places_count_the_pixels_of_a_raw_mosaic():
    cells = table([("p0", 40.5, 24.5), ("p1", 60.5, 44.5)])
    store = imported(cells, FIELDS[:2], tile=8, bayer="RGGB", plane="red")
    expected = cut(FIELDS[..., ::2, ::2], [(0, 20, 12), (1, 30, 22)], 8)
    assert_array_equal(items(everything(store))[0], expected)


@pytest.mark.parametrize("zoom", [1, 2])
def test_masks_give_the_cells_centres(zoom):
    Path("masks").mkdir()
    cells = [(0, 30, 20), (0, 50, 41), (1, 12, 33), (3, 64, 9)]
    for field in range(4):
        mask = np.zeros((60, 80), "u2")
        for number, (own, x, y) in enumerate(cells):
            mask[y - 2 : y + 3, x - 4 : x + 5] += (own == field) * np.uint16(300 + number)
        tifffile.imwrite(f"masks/p{field}_cp_masks.tif", mask.repeat(zoom, 0).repeat(zoom, 1))
    data = everything(imported("masks"))
    assert_array_equal(items(data)[0], cut(FIELDS, cells))
    assert data.columns["cell"].tolist() == [300, 301, 302, 303]


def test_a_mask_that_does_not_number_its_cells_is_refused():
    mask = np.zeros((60, 80), "u1")
    mask[10:50:10, 20] = 255
    tifffile.imwrite("mask.tif", mask)
    with pytest.raises(InputError, match="4 separate objects"):
        imported("mask.tif", FIELDS[:1])


def test_a_mask_whose_numbers_wrapped_is_refused_though_its_cells_touch():
    mask = np.arange(1, 301).reshape(15, 20).repeat(4, 0).repeat(4, 1)
    tifffile.imwrite("mask.tif", mask.astype("u1"))
    with pytest.raises(InputError, match="2 separate objects with the number 1,"):
        imported("mask.tif", FIELDS[:1])


def test_a_divided_cell_and_one_with_a_speck_are_cells():
    mask = np.zeros((60, 80), "u1")
    mask[16:25, 14:27], mask[16:25, 19:22] = 1, 0
    mask[35:46, 45:56] = mask[40, 79] = 2
    tifffile.imwrite("mask.tif", mask)
    data = everything(imported("mask.tif", FIELDS[:1], val_fraction=0))
    assert_array_equal(items(data)[0], cut(FIELDS, [(0, 20, 20), (0, 50, 40)]))
    mask[2:8, 2:8] = mask[57:, 79] = 3  # which would take the middle off the cell
    tifffile.imwrite("mask.tif", mask)
    with pytest.raises(InputError, match="2 separate objects with the number 3,"):
        imported("mask.tif", FIELDS[:1])


def test_places_that_fill_the_frame_as_micrometres_are_not_taken_for_pixels():
    cells = [(0, x, y) for y in (9, 18, 27) for x in (9, 18, 27, 36)]
    rows, options = [cell[1:] for cell in cells], {"values": FIELDS[:1], "val_fraction": 0}
    with pytest.raises(InputError, match=r"micrometres.*divide them by 0\.5\."):
        imported(table(rows, "x,y"), pixel_size=0.5, **options)
    for header, size in (("x_px,y_px", 0.5), ("x,y", 0.3), ("x,y", 2)):
        data = everything(imported(table(rows, header), pixel_size=size, **options))
        assert_array_equal(items(data)[0], cut(FIELDS, cells))


def test_a_source_of_several_fields_needs_each_cells_field():
    np.save("all.npy", FIELDS)
    options = {"axes": "NCYX", "tile": 16, "force": True}
    with pytest.raises(InputError, match="column named field"):
        import_data("all.npy", "s.h5", cells=table([(20, 20)], "x,y"), **options)
    store = import_data("all.npy", "s.h5", cells=table(CELLS, "field,x,y"), **options)
    assert_array_equal(items(everything(store))[0], cut(FIELDS, IN_ORDER))


def test_a_table_of_fields_labels_their_cells():
    rows = [(f"p{n}", "ab"[n % 2], f"P{n // 2}") for n in range(4)]
    labels = table(rows, "source,label,patient", "labels.csv")
    data = everything(imported(labels=labels, group="patient"))
    assert data.labels.tolist() == [n % 2 for n, _, _ in IN_ORDER]
    assert data.columns["patient"].tolist() == [f"P{n // 2}" for n, _, _ in IN_ORDER]


def pixels(dataset):
    places = zip(
        *(dataset.columns[name].tolist() for name in ("field", "top", "left")), strict=True
    )
    square = list(itertools.product(range(8), repeat=2))
    return {(field, top + i, left + j) for field, top, left in places for i, j in square}


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("group", [None, "well"])
def test_cells_that_share_a_pixel_are_never_in_two_splits(count, group):
    places = np.random.default_rng(0).integers(4, 56, (20, 2))
    rows = [(f"p{n}", x, y, f"w{n}-{x // 15}-{y // 15}") for n in range(count) for x, y in places]
    store = imported(table(rows, "source,x,y,well"), FIELDS[:count], tile=8, group=group)
    train, val = (get_dataset(store, split=split) for split in ("train", "val"))
    assert len(train) and len(val) and not pixels(train) & pixels(val)
    if group:
        assert not set(train.columns["well"]) & set(val.columns["well"])
    if count > 1:
        train, val, _ = make_loaders(store, batch_size=4, folds=2, fold=1)
        assert not pixels(train.dataset) & pixels(val.dataset)


def test_stores_of_cells_grow_and_merge_although_some_fields_have_none():
    first = imported(table([("p0", 20, 20), ("p2", 40, 30), ("p3", 9, 9)]), output="first.h5")
    with pytest.raises(InputError, match="are cells"):
        import_data("p0.npy", "whole.h5", like=first)
    later = counts(4, 3, 60, 80, seed=1)
    second = imported(table([("p1", 33, 22)]), later, "second.h5", tile=None, like=first)
    data = everything(merge([first, second], "both.h5"))
    expected = [*cut(FIELDS, [(0, 20, 20), (2, 40, 30), (3, 9, 9)]), *cut(later, [(1, 33, 22)])]
    assert_array_equal(items(data)[0], expected)
    assert len(set(data.columns["field"].tolist())) == 4


@pytest.mark.parametrize(
    ("header", "row", "options", "message"),
    [
        ("source,x,y", ("p9", 20, 20), {}, "p9"),
        ("source,x,y", ("p0", "", 20), {}, "line 2"),
        ("source,row,col", ("p0", 20, 20), {}, "source, x and y"),
        ("x,y", (20, 20), {}, "column named source"),
        ("source,x,y", ("p0", 20, 20), {"tile": None}, "side of a sample"),
        ("source,x,y", ("p0", 20, 20), {"stride": 4}, "where the tiles lie"),
        ("source,x,y", ("p0", 2, 2), {}, "0 of the 1 cells"),
    ],
)
def test_mistakes(header, row, options, message):
    with pytest.raises(InputError, match=message):
        imported(table([row], header), **options)
    assert not Path("s.h5").exists()


def test_the_numbers_of_a_masks_cells_are_not_taken_for_classes():
    rows = [("p0", 10 + number, 20, number + 1) for number in range(20)]
    with pytest.raises(InputError, match="may only number"):
        imported(table(rows, "source,x,y,label"))


def test_a_table_with_no_source_labels_the_rows_of_one_array():
    np.save("all.npy", FIELDS)
    rows = [("b", "P1"), ("a", "P1"), ("a", "P2"), ("b", "P2")]
    options = {"axes": "NCYX", "group": "patient", "force": True}
    data = everything(
        import_data("all.npy", "s.h5", labels=table(rows, "label,patient"), **options)
    )
    assert data.labels.tolist() == [1, 0, 0, 1]
    assert data.columns["patient"].tolist() == ["P1", "P1", "P2", "P2"]
    with pytest.raises(InputError, match=r"each of the 4 fields.*It has 3"):
        import_data("all.npy", "s.h5", labels=table(rows[:3], "label,patient"), **options)


def test_groups_that_all_touch_are_refused():
    with pytest.raises(InputError, match="tied to each other by cells that share pixels"):
        imported(table([(20, 20, "a"), (35, 20, "b")], "x,y,well"), FIELDS[:1], group="well")


def test_the_titles_in_fijis_label_column_are_no_classes():
    with pytest.raises(InputError, match="as Fiji writes it"):
        imported(table([("p0", "p0.npy:0020-0020", 20, 20)], "source,Label,X,Y"))


@pytest.mark.parametrize("order", ["TZ", "ZT"])
def test_targets_and_masks_with_times_and_depths_go_by_those(order):
    frames, targets, masks = counts(3, 2, 2, 30, 40), noise(3, 2, 30, 40), np.zeros((3, 2, 30, 40))
    for time, depth in np.ndindex(3, 2):
        masks[time, depth, 10 + time, 10 + depth] = 1
    source = frames if order == "TZ" else frames.swapaxes(0, 1)
    files = {"run": (source, f"{order}CYX"), "y": (targets, "TZYX"), "masks": (masks, "TZYX")}
    for name, (values, axes) in files.items():
        tifffile.imwrite(
            f"{name}.ome.tif", values, photometric="minisblack", metadata={"axes": axes}
        )
    options = {"targets": "y.ome.tif", "cells": "masks.ome.tif", "tile": 8, "dtype": "float32"}
    data = everything(import_data("run.ome.tif", "s.h5", val_fraction=0, **options))
    assert len(data) == 6
    for (x, y), time, depth in zip(data, data.columns["time"], data.columns["depth"], strict=True):
        window = np.s_[time, depth, ..., 6 + time : 14 + time, 6 + depth : 14 + depth]
        assert_array_equal(x, frames[window])
        assert_array_equal(y, targets[window])


def test_listed_masks_must_not_be_named_after_other_sources_in_whatever_folder():
    sources = [Path(day, f"{name}.npy") for day in ("mon", "tue") for name in ("left", "right")]
    for source, field in zip(sources, FIELDS, strict=True):
        source.parent.mkdir(exist_ok=True)
        np.save(source, field)
    masks = [f"{name}_mask_{number}.npy" for number in (7, 9) for name in ("right", "left")]
    for mask in masks:
        np.save(mask, np.pad([[1]], ((29, 30), (39, 40))))
    with pytest.raises(InputError, match="their names contradict"):
        import_data(sources, "s.h5", axes="CYX", cells=masks, tile=8)
