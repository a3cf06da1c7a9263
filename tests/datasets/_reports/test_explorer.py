"""What the explorer shows, without a browser."""

import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import noise, shifted, write_task

from multiled.datasets import import_data
from multiled.datasets._reports.explorer.catalog import Catalog, Remarks
from multiled.datasets._reports.explorer.views import opening_pattern, view

X = noise(2, 9, 6, 6, dtype="f2")


def opened(**options):
    np.save("x.npy", X)
    import_data("x.npy", "data/own.h5", axes="NCYX", progress=False, **options)
    return Catalog().open("own.h5")


def test_what_is_listed_and_what_comes_first():
    opened()
    write_task("malaria", "data")
    simulated = [f"{task} (simulated)" for task in ("mnist", "hela", "pan")]
    assert Catalog().labels == ["own.h5", "malaria", *simulated]
    assert Catalog("Pan").labels[0] == "pan (simulated)" and len(Catalog("Malaria").labels) == 5
    assert "found no store or task" in Catalog(root="nowhere").where_it_looked
    assert len(Catalog("data/own.h5", "nowhere").open("data/own.h5").dataset) == 2


@pytest.mark.parametrize("mode", ["crop", "fill"])
def test_the_picture_is_the_shifted_sum(mode):
    remarks, (pattern, board) = view(opened(grid="3x3", order="snake"), 1, "E1", mode, "all")
    expected = shifted(X.astype("f4"), 3, 3, "E", 1, mode, "snake")[1].sum(axis=0)
    assert_allclose(pattern.figure.axes[0].images[0].get_array(), expected, rtol=1e-6)
    assert not remarks and "lights 6 of" in pattern.lines[0]
    assert "drops the 3 channels" in board.lines[0]


@pytest.mark.parametrize(
    ("shift", "pattern", "words"),
    [("Q", "all", "is not a shift"), ("N1", "all", "rows and columns"), ("", "dpc", "positions")],
)
def test_what_cannot_apply_leaves_the_board(shift, pattern, words):
    data = opened()
    assert opening_pattern(data) == "all"
    (remark,), (board,) = view(data, 0, shift, "crop", pattern)
    assert words in remark and remark.endswith(".") and board.title == "Sample 0 on the board"


def test_a_librarys_deprecation_is_no_remark_on_the_data():
    class AsInPyparsing(UserWarning, DeprecationWarning):
        pass

    with (remarks := Remarks()).collecting():
        warnings.warn("'parseString' deprecated", AsInPyparsing, stacklevel=1)
        warnings.warn("The order looks wrong.", stacklevel=1)
    assert remarks.sentences == ["The order looks wrong."]


def test_a_damaged_sample_is_not_shown():
    opened(grid="3x3", order="raster")
    with h5py.File("data/own.h5", "r+") as file:
        file["x"][1, 0, 0, 0] += 1
    data = Catalog().open("own.h5")
    assert not view(data, 0, "", "crop", "all").remarks
    (remark,), (board,) = view(data, 1, "", "crop", "all")
    assert "is damaged" in remark and "sample 1 of x" in remark and board.title == "The board"


def test_the_command_refuses_what_is_not_there(cli):
    pytest.importorskip("marimo")
    status, _, error = cli("explore", Path("nothing.h5"))
    assert status == 1 and "does not exist" in error
