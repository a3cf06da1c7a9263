"""Illumination design, through to the hardware."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from illuminate_board import photograph
from numpy.testing import assert_allclose

from multiled.datasets import InputError, LedDataset
from multiled.transforms import (
    CenterCrop,
    Flip,
    Illuminate,
    LearnedIllumination,
    LedLayout,
    Normalize,
    RandomDihedral,
    RandomShift,
    Rot90,
    SelectLeds,
    Shift,
)
from multiled.transforms.optics import Camera

BOARD = LedLayout.grid(3, 3)


def test_a_camera_draws_fresh_noise_of_the_right_size_from_torchs_generator():
    camera, x = Camera(photons=200, read=0.03).eval(), torch.full((100_000,), 0.5)
    torch.manual_seed(0)
    first, second = camera(x), camera(x)
    torch.manual_seed(0)
    assert torch.equal(camera(x), first) and not torch.equal(first, second)
    assert_allclose([first.mean(), first.var()], [0.5, 0.5 / 200 + 0.03**2], rtol=0.02)
    with pytest.raises(TypeError, match="DetectorNoise"):
        LedDataset(np.ones((1, 1, 2, 2)), transform=camera)


def test_gradients_pass_a_camera_unless_it_saturates():
    light = LearnedIllumination(2, init=[0.5, 0.25])
    model = torch.nn.Sequential(light, Camera(photons=1e6, read=1e-3, bits=8))
    seen = model(torch.tensor([[[[0.4, 8.0]], [[0.8, 8.0]]]]))
    seen.sum().backward()
    assert_allclose(seen.detach().flatten(), [102 / 255, 1], atol=1.01 / 255)
    assert_allclose(light.raw_weights.grad, [[0.4, 0.8]])


def test_training_finds_the_best_pattern_within_the_limits():
    light = LearnedIllumination(BOARD, nonnegative=True, upper_bound=0.5, power_budget=1.5)
    worth, optimiser = torch.arange(9.0), torch.optim.Adam(light.parameters(), 0.01)
    for _ in range(300):
        optimiser.zero_grad()
        (-light.weights @ worth).backward()
        optimiser.step()
        weights = light.weights.detach()
        assert weights.min() >= 0 and weights.max() <= 0.5 and weights.sum() <= 1.5 + 1e-6
    assert weights @ worth == pytest.approx(0.5 * (8 + 7 + 6), rel=0.03)


def test_export_goes_by_the_boards_own_addresses():
    board = LedLayout.grid(2, 2, 2, "snake", addresses=[40, 30, 20, 10])
    layout = Shift("S1").output_layout(board)
    light = LearnedIllumination(layout, init=[0.1, 0.2, 0, 0.4], upper_bound=0.5)
    assert light.export("p.csv") == light.export("p.JSON") == 0.5
    with Path("p.csv").open() as file:
        records = [{key: int(value) for key, value in row.items()} for row in csv.DictReader(file)]
    assert records == json.loads(Path("p.JSON").read_text())
    assert list(records[0]) == ["pattern", "led", "row", "col", "color", "value"]
    assert [list(one.values())[1:] for one in records] == [
        [10, 1, 0, 0, 102],
        [10, 1, 0, 1, 204],
        [20, 1, 1, 0, 51],
        [20, 1, 1, 1, 0],
    ]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (SelectLeds([1, 2]).output_layout(LedLayout.grid(3, 3, order="column")), {3: 85, 6: 255}),
        (SelectLeds([4, 2]).output_layout(LedLayout.plain(5)), {2: 255, 4: 85}),
        (
            LedLayout.from_patterns(LedLayout.plain(3), [[1, 1, 0], [0, 1, 0]]),
            {0: 64, 1: 255, 2: 0},
        ),
    ],
)
def test_without_addresses_leds_are_counted_on_the_whole_board(layout, expected):
    LearnedIllumination(layout, init=[1, 3]).export("p.json")
    assert {one["led"]: one["value"] for one in json.loads(Path("p.json").read_text())} == expected


TURNED_BOARD = LedLayout.grid(3, 3, order="spiral", orientation="right-down", addresses=range(9))
FRAMES = np.random.default_rng(0).random((1, 9, 4, 4), np.float32)


def behind(transform):
    """Return a data set, and a layer for it with weights that 8 bits hold exactly."""
    dataset = LedDataset(FRAMES, layout=TURNED_BOARD, transform=transform)
    weights = np.arange(1, 1 + dataset.num_leds) / 255
    return dataset, LearnedIllumination(dataset.layout, init=weights, upper_bound=1)


@pytest.mark.parametrize(
    "transform",
    [
        [Shift("N1"), SelectLeds([4, 0, 2])],
        [Rot90(4), Shift("", "fill"), CenterCrop(4), Normalize(0, 1)],
        lambda x, y: (x, y + 1),
    ],
)
def test_the_board_lights_the_leds_whose_frames_the_layer_summed(transform):
    dataset, light = behind(transform)
    light.export("p.txt", format="illuminate")
    assert_allclose(photograph("p.txt", FRAMES), light(dataset[0][0]).detach(), atol=1e-6)


def test_augmentation_and_a_common_factor_leave_the_pattern_as_it_is():
    _, light = behind([RandomShift(1), RandomDihedral(), lambda x, y: (x / 255, y)])
    light.export("p.txt", format="illuminate")
    by_hand = sum((led + 1) / 255 * FRAMES[:, led] for led in range(9))
    assert_allclose(photograph("p.txt", FRAMES), by_hand, atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "named"),
    [
        (Flip("horizontal"), "Flip"),
        ([Rot90(), SelectLeds(radius=1)], "Rot90"),
        ([Shift("N1", "fill"), Shift("E1")], "Shift"),
        ([Flip("vertical"), Illuminate("all")], "Flip"),
        (Normalize(0, np.arange(1, 10)), "Normalize"),
        (lambda x, y: (x.roll(1, 0), y), "lambda"),
        (lambda x, y: (x.flip(-1), y), "lambda"),
        ([lambda x, y: (x[2:], y), SelectLeds([1, 3])], "lambda"),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using `torch.load`")  # within torch 2.4's pickles
def test_a_pattern_for_other_pictures_than_the_leds_own_is_refused(transform, named, tmp_path):
    light = pickle.loads(pickle.dumps(behind(transform)[1]))
    light.layout = light.layout.replace(pixel_size=1)
    for kind in ("csv", "illuminate"):
        with pytest.raises(InputError, match=f"behind .*{named}"):
            light.export("p.txt", format=kind)
    assert not list(tmp_path.iterdir())


def test_a_weight_on_a_channel_that_is_no_led_is_refused():
    layout = LedLayout.from_cells([0, -1], [0, -1])
    with pytest.raises(InputError, match="no LEDs"):
        LearnedIllumination(layout, init=[1, 1]).export("p.csv")
    assert LearnedIllumination(layout, init=[2, 0]).export("p.csv") == 2


def test_negative_light_is_not_exported():
    with pytest.raises(ValueError, match="nonnegative=True"):
        LearnedIllumination(BOARD, init="dpc").export("p.csv")


def test_a_list_of_names_gives_a_picture_each():
    weights = Illuminate(["dpc", "DPC_top_bottom", "center"]).weights(BOARD)
    assert weights.tolist() == [[1, 0, -1] * 3, [1] * 3 + [0] * 3 + [-1] * 3, np.eye(9)[4].tolist()]
