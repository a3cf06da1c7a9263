import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import ORDERS, channel_map

from multiled.transforms import LedLayout, Shift


def test_plain_spiral_is_the_one_that_the_hela_code_assumes():
    layout = LedLayout.grid(15, 15, order="spiral")
    places = list(zip(layout.row.tolist(), layout.col.tolist(), strict=True))
    assert places[:5] == [(7, 7), (7, 6), (8, 6), (8, 7), (8, 8)]
    assert places[5:10] == [(7, 8), (6, 8), (6, 7), (6, 6), (6, 5)]
    assert places[-1] == (0, 0)
    assert layout == LedLayout.grid(15, 15, order=" Spiral-Left-Down ")


@pytest.mark.parametrize("order", ORDERS)
@given(rows=st.integers(1, 8), cols=st.integers(1, 8), colors=st.integers(1, 3))
def test_every_order_matches_a_walk_over_the_board(order, rows, cols, colors):
    layout = LedLayout.grid(rows, cols, colors, order)
    channels = layout.color * rows * cols + channel_map(rows, cols, order)[layout.row, layout.col]
    assert_array_equal(channels, np.arange(colors * rows * cols))


def test_a_layout_is_immutable_also_after_copying():
    original = LedLayout.grid(2, 3, na=0.1, wavelength=500)
    for layout in (original, pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
        assert layout == original and hash(layout) == hash(original)
        with pytest.raises(AttributeError):
            layout.na = 0.2
        with pytest.raises(ValueError, match="read-only"):
            layout.row[0] = 1
    assert original.replace(na=0.2).na == 0.2 and original.na == 0.1


def test_a_crop_keeps_board_coordinates_and_centre_and_fill_keeps_the_layout():
    layout = LedLayout.grid(5, 4)
    cropped = Shift("S2W1").output_layout(layout)
    assert (cropped.row.min(), cropped.col.min(), len(cropped)) == (2, 1, 9)
    assert (cropped.board, cropped.center) == ((5, 4), (2.0, 1.5))
    assert Shift("S2", "fill").output_layout(layout) == layout


def test_positions_on_a_lattice_get_rows_and_columns_despite_holes_and_jitter():
    row, col = np.delete(np.indices((4, 5)).reshape(2, -1), [0, 7], axis=1)
    jitter = np.random.default_rng(0).normal(0, 0.02, (len(row), 2))
    layout = LedLayout.from_positions(np.stack([(col - 2) * 4.0, (row - 1) * 4.0], 1) + jitter)
    assert_array_equal([layout.row, layout.col], [row, col])
    assert_allclose([*layout.center, layout.pitch], [1, 2, 4], atol=0.02)


def test_a_ring_is_no_lattice():
    angle = np.arange(24) * np.pi / 12
    assert LedLayout.from_positions(20 * np.stack([np.cos(angle), np.sin(angle)], 1)).row is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LedLayout.grid(0, 3), "rows must be at least 1"),
        (lambda: LedLayout.grid(2.5, 3), "whole number"),
        (lambda: LedLayout.grid(10**6, 10**6), "at most 65536"),
        (lambda: LedLayout.grid(3, 3, order="spiral-left-right"), "raster, column"),
        (lambda: LedLayout.grid(3, 3, orientation="up"), "right-down"),
        (lambda: LedLayout.grid(3, 3, 3, wavelength=500), "each of the 3"),
        (lambda: LedLayout.grid(3, 3, na=-1), "above 0"),
        (lambda: LedLayout.grid(3, 3, nna=1), "got nna"),
        (lambda: LedLayout.from_cells([0, 0], [1, 1]), "cell of its own"),
        (lambda: LedLayout.from_positions([[0, np.nan]]), "finite"),
    ],
)
def test_bad_layouts_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
