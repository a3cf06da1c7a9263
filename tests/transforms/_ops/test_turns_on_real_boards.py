"""Flips and turns on boards that are off centre, askew, or made of rings."""

import numpy as np
import pytest
from microscope import grid_places, sines
from scipy.optimize import linear_sum_assignment
from support import noise

from multiled.datasets import LedDataset, make_loaders, register_task
from multiled.transforms import Flip, LedLayout, RandomDihedral, Rot90, SelectLeds


def rings(*counts):
    places = [5 * r * np.exp(2j * np.pi * k / n) for r, n in enumerate(counts) for k in range(n)]
    return np.stack([np.real(places), np.imag(places)], axis=1)


def numbered(layout):
    return np.arange(len(layout), dtype="f4").reshape(-1, 1, 1)


def kept(layout):
    return SelectLeds("symmetric")(numbered(layout), layout=layout)[0].flatten().int().tolist()


@pytest.mark.parametrize(
    ("center", "rows", "cols"),
    [
        ((3, 3), (0, 7), (0, 7)),
        ((2.98, 3.84), (1, 6), (2, 7)),
        ((3.3, 3), (0, 7), (0, 7)),
        ((3.4, 2.6), (1, 7), (0, 6)),
    ],
)
def test_the_largest_square_around_the_axis_is_kept(center, rows, cols):
    layout = LedLayout.grid(7, 7, 2, center=center, rotation=4)
    expected = np.arange(98).reshape(2, 7, 7)[:, slice(*rows), slice(*cols)]
    assert kept(layout) == expected.flatten().tolist()


def test_a_missing_led_takes_its_mirror_images_along():
    row, col = np.divmod(np.arange(1, 9), 3)
    assert kept(LedLayout.from_cells(row, col)) == [0, 2, 3, 4, 6]
    assert kept(LedLayout.from_positions([*rings(1, 8, 12), (30, 2)])) == list(range(21))


def test_patterns_without_their_mirror_images_are_dropped():
    board = LedLayout.grid(4, 4, orientation="right-down")
    halves = [board.row < 2, board.row > 1, board.col < 2, board.col > 1]
    layout = LedLayout.from_patterns(board, [*halves, board.row == 0], rotation=6)
    assert kept(layout) == [0, 1, 2, 3]
    layout = SelectLeds("symmetric").output_layout(layout)
    with pytest.warns(UserWarning, match="nearest partner"):
        flipped = Flip("vertical")(numbered(layout), layout=layout)[0]
    assert flipped.flatten().tolist() == [1, 0, 2, 3]


BOARDS = {
    "askew": (grid_places(9, 9, pitch=1), LedLayout.grid(9, 9), 5),
    "off centre": (
        grid_places(5, 5, center=(2.3, 1.9), pitch=1),
        LedLayout.grid(5, 5, center=(2.3, 1.9)),
        0,
    ),
    "rings": (rings(1, 8, 12, 16), LedLayout.from_positions(rings(1, 8, 12, 16)), 3.7),
    "rings of six": (rings(1, 6, 12, 18), LedLayout.from_positions(rings(1, 6, 12, 18)), 20),
}


@pytest.mark.parametrize("name", BOARDS)
def test_each_led_gets_its_nearest_partner_and_the_error_is_told(name):
    places, layout, rotation = BOARDS[name]
    layout = layout.replace(orientation="up-right", rotation=rotation)
    in_image = sines(places, "up-right", rotation, height=1e6) * 1e6
    with pytest.warns(UserWarning, match="nearest partner") as caught:
        sources = Flip("horizontal")(numbered(layout), layout=layout)[0].flatten().int().numpy()
    squares = ((in_image[:, None] - in_image * [1, -1]) ** 2).sum(axis=2)
    found = squares[np.arange(len(layout)), sources]
    assert sorted(sources) == list(range(len(layout)))
    assert found.sum() == pytest.approx(squares[linear_sum_assignment(squares)].sum(), rel=0.01)
    assert len(caught) == 1 and f"up to {found.max() ** 0.5:.2f} " in str(caught[0].message)
    assert len(kept(layout)) == len(layout)


@pytest.mark.filterwarnings("ignore:.*nearest partner")
@pytest.mark.parametrize("seed", range(12))
def test_whatever_is_kept_can_be_turned(seed):
    random = np.random.default_rng(seed)
    lying = {"orientation": "left-up", "rotation": random.uniform(-9, 9)}
    layout = LedLayout.grid(8, 9, center=random.uniform(2, 6, 2), **lying)
    if seed % 2:
        layout = LedLayout.from_positions(
            rings(1, 6, 10, 16), center=random.normal(size=2), **lying
        )
    chosen = SelectLeds("symmetric").output_layout(layout)
    turned = RandomDihedral()(numbered(chosen), layout=chosen, seed=seed)[0]
    assert len(chosen) >= 9 and sorted(turned.flatten().tolist()) == list(range(len(chosen)))


def test_loaders_warn_once():
    layout = LedLayout.grid(3, 3, orientation="right-down", rotation=5)
    register_task("askew", lambda root: LedDataset(noise(10, 9, 4, 4), layout=layout))
    with pytest.warns(UserWarning, match="nearest partner") as caught:
        for loader in make_loaders("askew", batch_size=2, transform=RandomDihedral())[:2]:
            list(loader), loader.dataset[0]
    assert len(caught) == 1


def test_an_axis_between_two_leds_has_no_quarter_turn():
    layout = LedLayout.grid(4, 5, orientation="right-down")
    for transform in (Rot90(), SelectLeds("symmetric")):
        with pytest.raises(ValueError, match="symmetric"):
            transform.output_layout(layout)
