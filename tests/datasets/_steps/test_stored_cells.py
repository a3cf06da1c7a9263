"""Reconstructed cells are those of the reconstructed fields. All data is simulated."""

import functools
from pathlib import Path

import numpy as np
import pytest
import tifffile
from microscope import OPTICS, grid_places, pictures, sines, specimen
from numpy.testing import assert_allclose, assert_array_equal
from support import items

from multiled.datasets import get_dataset, import_data, merge, reconstruct_store, verify

BOARD = {"grid": "5x5", "order": "raster", "orientation": "right-down", **OPTICS}
QUICK = {"upsample": 2, "fast": True, "force": True}
CELLS = [(0, 20, 30), (0, 41, 28), (2, 33, 24)]  # source, x, y


@functools.cache
def stack(seed):
    return pictures(specimen(128, seed=seed), 2, sines(grid_places(5, 5)), 0, 3000).astype("f4")


def imported(seeds=(0, 1, 2), output="raw.h5", **options):
    for seed in seeds:
        np.save(f"p{seed}.npy", stack(seed))
    options = options if "like" in options else BOARD | {"dtype": "float32"} | options
    return import_data([f"p{seed}.npy" for seed in seeds], output, force=True, **options).path


def write_table():
    rows = [f"p{n},{x},{y},{'ab'[x % 2]},P{n}" for n, x, y in CELLS]
    Path("cells.csv").write_text("\n".join(["source,x,y,label,patient", *rows]))
    return "cells.csv"


def write_masks():
    masks = np.zeros((3, 64, 64), "u1")
    for number, (field, x, y) in enumerate(CELLS, 1):
        masks[field, y - 1 : y + 2, x - 1 : x + 2] = number
    for field, mask in enumerate(masks):
        tifffile.imwrite(f"mask_p{field}.tif", mask)
    return "mask_*.tif"


def merged():
    first = imported((1, 0), "first.h5", val_fraction=0)
    return merge([first, imported((2,), "second.h5", like=first)], "raw.h5")


@pytest.mark.parametrize(
    ("store", "cells", "crop"),
    [
        (imported, write_table, (7, 5, 40, 50)),
        (merged, write_masks, None),
        (functools.partial(imported, tile=24, cover=True), write_table, None),
    ],
)
def test_stacks_and_labels_are_cut_round_each_cell(store, cells, crop):
    found = reconstruct_store(store(), "out.h5", cells=cells(), tile=16, crop=crop, **QUICK)
    whole = reconstruct_store(imported(output="plain.h5", crop=crop), "whole.h5", **QUICK)
    labels, (top, left, *_) = items(get_dataset(whole, split="all"))[1], crop or (0, 0)
    data = get_dataset(found, split="all")
    assert verify(found) and len(data) == len(CELLS)
    for (x, y), (n, cx, cy) in zip(data, CELLS, strict=True):
        assert_array_equal(x, stack(n)[:, cy - 8 : cy + 8, cx - 8 : cx + 8])
        row, col = 2 * (cy - 8 - top), 2 * (cx - 8 - left)
        assert_allclose(y, labels[n, :, row : row + 32, col : col + 32], atol=2e-3)


def test_the_tables_columns_are_kept_and_its_groups_split():
    options = {"cells": write_table(), "tile": 16, "group": "patient", "val_fraction": 0.4}
    store = reconstruct_store(imported(), "out.h5", **options, **QUICK)
    assert get_dataset(store, split="all").columns["label"].tolist() == ["a", "b", "b"]
    sides = [set(get_dataset(store, split=name).columns["patient"]) for name in ("train", "val")]
    assert sorted(map(sorted, sides)) == [["P0"], ["P2"]]


@pytest.mark.filterwarnings("ignore:.*quality")
def test_cells_that_were_cut_at_the_import_are_solved_each_by_itself():
    store = imported(cells=write_table(), tile=32)
    x, y = items(get_dataset(reconstruct_store(store, "out.h5", **QUICK), split="all"))
    assert_array_equal(x, items(get_dataset(store, split="all"))[0])
    for label, (n, cx, cy) in zip(y, CELLS, strict=True):
        truth = np.angle(specimen(128, seed=n))[
            2 * cy - 32 : 2 * cy + 32, 2 * cx - 32 : 2 * cx + 32
        ]
        assert np.corrcoef(label[1].ravel(), truth.ravel())[0, 1] > 0.6
