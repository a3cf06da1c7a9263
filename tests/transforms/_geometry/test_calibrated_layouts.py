"""Centres, rotations and patterns."""

import pickle

import numpy as np
import pytest
from microscope import OPTICS, grid_places, pictures, sines, specimen
from numpy.testing import assert_allclose, assert_array_equal
from support import noise

from multiled.datasets import LedDataset, get_dataset, register_task
from multiled.transforms import Flip, Illuminate, LedLayout, Rot90, SelectLeds

BOARD = LedLayout.grid(5, 5, orientation="up-right", **OPTICS)
RING = 6 * np.stack([np.cos(angles := np.arange(8) * np.pi / 4 + np.pi / 8), np.sin(angles)], 1)


def test_a_centre_moves_measured_positions():
    places = grid_places(3, 3)
    moved = LedLayout.from_positions(places, center=(0.5, 2)).replace(center=(1.25, 0.5))
    assert_allclose(moved.positions, places - [-2, 1], atol=1e-9)
    ring = LedLayout.from_positions(RING, center=(3, 3)).replace(center=(1, -0.5))
    assert_allclose(ring.positions, RING - [1, -0.5])


@pytest.mark.parametrize("board", [BOARD, LedLayout.from_positions(RING, orientation="up-right")])
@pytest.mark.parametrize("transform", [Flip("vertical"), Rot90(1), Illuminate("dpc")], ids=repr)
def test_a_board_that_is_a_little_off_turns_as_a_true_one(board, transform):
    x, board = noise(len(board), 4, 4), board.replace(na=None)
    calibrated = board.replace(center=np.add(board.center or 0, (0.24, -0.2)), rotation=-1.9)
    assert_array_equal(transform(x, layout=calibrated)[0], transform(x, layout=board)[0])


@pytest.mark.parametrize("changes", [{"center": (2.6, 2)}, {"rotation": 20}])
def test_a_board_that_is_further_off_is_refused(changes):
    with pytest.raises(ValueError, match="half a pitch, and by 10 degrees"):
        Flip("horizontal").output_layout(BOARD.replace(**changes))


@pytest.mark.parametrize("rotation", [0, 45])
@pytest.mark.parametrize(("turn", "moved"), [(Flip("vertical"), np.flipud), (Rot90(1), np.rot90)])
def test_turned_patterns_are_the_pictures_of_the_turned_specimen(turn, moved, rotation):
    halves = np.array([BOARD.row < 2, BOARD.row > 2, BOARD.col < 2, BOARD.col > 2, np.ones(25)])
    layout = LedLayout.from_patterns(BOARD, halves, rotation=rotation)
    directions, field = sines(grid_places(5, 5), "up-right", rotation), specimen(45)
    before, after = (
        np.tensordot(halves, pictures(one, 3, directions), 1) for one in (field, moved(field))
    )
    assert_allclose(turn(before, layout=layout)[0], after, atol=1e-9)


def test_a_pattern_with_no_mirror_image_is_refused_and_can_be_left_out():
    layout = LedLayout.from_patterns(BOARD, {"All": np.ones(25), "Top": BOARD.row < 2})
    assert pickle.loads(pickle.dumps(layout)) == layout
    with pytest.raises(ValueError, match="turns into 'Top'"):
        Rot90(1).output_layout(layout)
    assert Rot90(1).output_layout(SelectLeds("all").output_layout(layout)).channel_names == ("All",)


def test_led_order_keeps_all_the_rest():
    known = {
        "center": (2.1, 1.9),
        "rotation": 1,
        "addresses": range(5, 30),
        "color_offsets": [[0, 1]],
    }
    register_task("t", lambda root: LedDataset(noise(5, 25, 2, 2), layout=BOARD.replace(**known)))
    layout = get_dataset("t", led_order="snake").layout
    assert layout == LedLayout.grid(5, 5, 1, "snake", orientation="up-right", **OPTICS, **known)
    assert layout.addresses.tolist() == list(range(5, 30))


@pytest.mark.parametrize(
    "make",
    [
        lambda: BOARD.replace(center=(1, np.nan)),
        lambda: BOARD.replace(center=2),
        lambda: BOARD.replace(rotation="left"),
        lambda: BOARD.replace(addresses=[1, 2]),
        lambda: LedLayout.plain(3).replace(center=(0, 0)),
        lambda: LedLayout.from_patterns(BOARD, [[1, 0]]),
        lambda: LedLayout.from_patterns(BOARD, -np.ones((1, 25))),
    ],
)
def test_bad_settings(make):
    with pytest.raises(ValueError, match="must|needs"):
        make()


def test_a_boards_scale_widens_its_angles():
    board = LedLayout.grid(3, 3, orientation="right-down", board_scale=1.05, **OPTICS)
    assert_allclose(board.directions, sines(grid_places(3, 3, pitch=4.2)), atol=1e-12)
