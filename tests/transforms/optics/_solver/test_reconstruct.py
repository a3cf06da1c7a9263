"""Reconstruction, of known specimens that plain numpy renders."""

import numpy as np
import pytest
import torch
from microscope import OPTICS, grid_places, pictures, scattered_likeness, sines, specimen
from numpy.testing import assert_allclose
from scipy import ndimage
from support import noise

from multiled.transforms import Flip, LedLayout, Rot90
from multiled.transforms.optics import reconstruct, render

BOARD = LedLayout.grid(9, 9, orientation="right-down", **OPTICS)
DIRECTIONS = sines(grid_places(9, 9))
FIELD = specimen(192, grain=2)


def assert_close(found, expected, within):
    assert np.linalg.norm(np.asarray(found) - np.asarray(expected)) < within * np.linalg.norm(
        np.asarray(expected) - np.asarray(expected).mean()
    )


@pytest.mark.parametrize("defocus", [0, 25, -70])
def test_a_known_specimen_with_defocus_and_shot_noise(defocus):
    stack = pictures(FIELD, 3, DIRECTIONS, defocus, photons=1000)
    found = reconstruct(stack, BOARD, upsample=3)
    assert scattered_likeness(found.field[0], FIELD) > 0.97
    assert_close(found.field[0], FIELD * np.exp(-1j * np.angle(FIELD.mean())), 0.25)
    assert_close(render(found.field, BOARD, pupil=found.pupil), stack, 0.1)
    # 12 bins from the middle, at 1 / 102.4 um each.
    phase = np.pi * 0.53 * defocus * (12 / 102.4) ** 2
    assert float(found.pupil[0, 32, 44].angle()) == pytest.approx(phase, abs=0.15)


def test_gains_and_the_dark_fields_background_are_recovered():
    is_dark = np.hypot(*DIRECTIONS.T) > 0.1
    gains, background = 0.7 + 0.6 * noise(81), 0.02 * is_dark * (0.5 + noise(81, seed=1))
    stack = pictures(FIELD, 3, DIRECTIONS) * gains[:, None, None] + background[:, None, None]
    found = reconstruct(1000 * stack, BOARD, upsample=3, iterations=20)
    assert scattered_likeness(found.field[0], FIELD) > 0.98 and found.residual < 0.03
    assert_allclose(found.gains[~is_dark], gains[~is_dark] / gains[~is_dark].mean(), rtol=0.02)
    near = np.hypot(*DIRECTIONS.T) < 0.16
    assert np.corrcoef(found.gains[near & is_dark], gains[near & is_dark])[0, 1] > 0.9
    assert np.median(abs(found.background.numpy() / 1000 - background)[is_dark]) < 0.002


@pytest.mark.parametrize("method", ["fpm", "dpc"])
@pytest.mark.parametrize(("turn", "upsample"), [(Flip("horizontal"), 3), (Rot90(1), 4)], ids=repr)
def test_a_turned_stack_gives_the_turned_field(turn, upsample, method):
    stack = pictures(FIELD[:96, :120], 3, DIRECTIONS, 20, photons=1000)
    options = {"method": method, "upsample": upsample}
    turned_stack, expected = turn(stack, reconstruct(stack, BOARD, **options).field, layout=BOARD)
    assert_close(reconstruct(turned_stack, BOARD, **options).field, expected, 0.07)


def test_a_batch_gives_what_its_stacks_give_alone():
    stacks = np.array([pictures(specimen(72, seed=n), 3, DIRECTIONS, 9 * n) for n in range(5)])
    stacks[1], stacks[3] = noise(81, 24, 24), 1
    done = []
    with pytest.warns(UserWarning, match="sample [13]"):
        found = reconstruct(stacks, BOARD, on_progress=done.append)
    assert sum(done) == pytest.approx(1) and len(found.plot().axes) == 6
    assert (found.quality > 0.7).tolist() == [True, False, True, False, True]
    assert len(found.layout) == 5
    for number in (0, 4):
        assert_close(found.field[number], reconstruct(stacks[number], BOARD).field, 0.01)


def test_pixels_that_are_finer_than_the_objective_needs():
    field, optics = specimen(160, grain=4), {"pixel_size": 0.5}
    stack = pictures(field, 1, sines(grid_places(5, 5)), photons=1000, **optics)
    board = LedLayout.grid(5, 5, orientation="right-down", **OPTICS | optics)
    assert scattered_likeness(reconstruct(stack, board, upsample=1).field[0], field) > 0.95


@pytest.mark.slow
def test_a_large_field_is_joined_without_seams():
    field, board = (
        specimen(600, grain=1.5)[:340],
        LedLayout.grid(5, 5, orientation="right-down", **OPTICS),
    )
    stack = pictures(field, 2, sines(grid_places(5, 5)), 15, photons=5000)
    found = reconstruct(stack, board, upsample=2)
    assert found.field.shape == (1, 340, 600) and found.pupil.shape == (1, 170, 300)
    assert scattered_likeness(found.field[0], field) > 0.95
    error = found.field[0].numpy() - field
    error = abs(error - ndimage.gaussian_filter(error, 6))[16:-16, 16:-16]  # a seam is sharp
    for along in (error.mean(axis=0), error.mean(axis=1)):
        assert along.max() < 1.6 * np.median(along)


@pytest.mark.slow
def test_each_patch_has_its_own_angles():
    """Under a board this close, the two ends of a field see different LEDs as bright."""
    optics = OPTICS | {"pitch": 2, "height": 40}
    field, places = specimen(896)[:128], grid_places(5, 5, pitch=2)
    stack = np.empty((25, 64, 448))
    for left in range(0, 448, 32):
        seen = places - np.array([(left + 16 - 224) * 1.6e-3, 0])
        stack[..., left : left + 32] = pictures(field, 2, sines(seen, height=40))[
            ..., left : left + 32
        ]
    right, wrong = (
        reconstruct(stack, LedLayout.grid(5, 5, orientation=way, **optics), upsample=2)
        for way in ("right-down", "left-up")
    )
    assert scattered_likeness(right.field[0].abs(), abs(field)) > 0.9
    assert right.residual < wrong.residual / 1.1 and right.quality > wrong.quality + 0.03


@pytest.mark.parametrize("as_patterns", [False, True])
def test_dpc_gives_a_weak_specimens_phase_in_radians(as_patterns):
    board = LedLayout.grid(12, 12, orientation="left-down", **OPTICS | {"pitch": 1.4})
    field = specimen(192, phase=0.05, absorption=0.01, grain=3)
    stack = 500 * pictures(field, 3, sines(grid_places(12, 12, pitch=1.4), "left-down"))
    if as_patterns:
        halves = np.array([board.row < 6, board.row > 5, board.col < 6, board.col > 5], float)
        stack, board = np.tensordot(halves, stack, 1), LedLayout.from_patterns(board, halves)
    found = reconstruct(stack, board, method="dpc", upsample=3).field[0].numpy()
    phase, truth = np.angle(found), np.angle(field) - np.angle(field).mean()
    assert (phase * truth).sum() / (truth**2).sum() == pytest.approx(1, abs=0.1)
    assert np.corrcoef(phase.ravel(), truth.ravel())[0, 1] > 0.95
    assert (abs(found) ** 2).mean() == pytest.approx(500, rel=0.03)


@pytest.mark.parametrize(
    ("x", "layout", "options", "message"),
    [
        (np.ones((80, 8, 8)), BOARD, {}, "describes 81 channels"),
        (np.full((81, 8, 8), np.nan), BOARD, {}, "finite"),
        (np.zeros((81, 8, 8)), BOARD, {}, "no light"),
        (np.ones((81, 8, 8)), BOARD, {"method": "epry"}, "fpm, dpc"),
        (np.ones((81, 8, 8)), BOARD.replace(center=(20, 20)), {}, "needs a bright-field LED"),
        (np.ones((81, 8, 8)), BOARD, {"regularization": (1, 1)}, "to the method dpc"),
        (np.ones((81, 8, 8)), BOARD, {"defocus": 1, "pupil": np.ones((8, 8))}, "Leave defocus"),
        (np.ones((81, 8, 8)), BOARD, {"pupil": np.zeros((8, 8))}, "not all 0"),
        (np.ones((81, 8, 8)), BOARD, {"defocus": np.nan}, "defocus"),
        (np.ones((81, 8, 8)), BOARD.replace(wavelength=0.53), {}, "must be in nm"),
        (
            np.ones((1, 8, 8)),
            LedLayout.from_patterns(BOARD, np.ones((1, 81))),
            {"method": "dpc"},
            "one side",
        ),
    ],
)
def test_what_cannot_be_reconstructed(x, layout, options, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(x, layout, **options)


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["fpm", "dpc"])
def test_a_gpu_gives_what_the_cpu_does(method):
    stack = torch.tensor(pictures(FIELD, 3, DIRECTIONS, 20))
    expected = reconstruct(stack, BOARD, method=method).field
    assert_close(reconstruct(stack, BOARD, method=method, device="cuda").field, expected, 0.03)
    found = reconstruct(stack.cuda(), BOARD, method=method)
    assert found.field.is_cuda and render(found.field, BOARD, pupil=found.pupil).is_cuda


@pytest.mark.parametrize("read_noise", [0, 3])
def test_blank_glass_with_noise_is_called_blank(read_noise):
    optics = {"na": 0.1, "pitch": 4, "height": 72, "wavelength": 530, "pixel_size": 1.6}
    board = LedLayout.grid(7, 7, orientation="right-down", **optics)
    random, is_bright = np.random.default_rng(3), np.hypot(*board.directions.T) < 0.1
    x = random.poisson(20_000 * is_bright[:, None, None], (49, 32, 32))
    with pytest.warns(UserWarning, match="nothing but noise"):
        assert (
            reconstruct(x + random.normal(33 * read_noise, read_noise, x.shape), board).quality == 0
        )
