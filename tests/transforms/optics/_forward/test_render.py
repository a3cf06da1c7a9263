"""The forward model, against plain numpy."""

import numpy as np
import pytest
import torch
from microscope import OPTICS, grid_places, pictures, sines, specimen
from numpy.testing import assert_allclose
from support import PAIRS, noise

from multiled.transforms import LedLayout
from multiled.transforms.optics import render

PLACES = grid_places(4, 5, "snake", (1.7, 2.2))


def board(orientation="up-left", **optics):
    settings = {**OPTICS, "center": (1.7, 2.2), "rotation": 7, **optics}
    return LedLayout.grid(4, 5, order="snake", orientation=orientation, **settings)


@pytest.mark.parametrize("orientation", PAIRS)
def test_directions_are_sines_in_the_images_frame(orientation):
    assert_allclose(board(orientation).directions, sines(PLACES, orientation, 7), atol=1e-12)


@pytest.mark.parametrize(("upsample", "pixel_size"), [(2, 1.3), (3, 1.6), (4, 1.6), (7, 3.7)])
def test_it_equals_filtering_the_whole_field(upsample, pixel_size):
    field = specimen(20 * upsample)[: 15 * upsample]
    expected = pictures(field, upsample, sines(PLACES, "up-left", 7), pixel_size=pixel_size)
    found = render(field, board(pixel_size=pixel_size), upsample=upsample)
    assert_allclose(found, expected, atol=1e-9)


def test_a_pupil_defocuses_and_gives_the_upsampling():
    field, frequencies = specimen(192), np.fft.fftshift(np.fft.fftfreq(64, 1.6))
    pupil = np.exp(1j * np.pi * 0.53 * 20 * (frequencies[:, None] ** 2 + frequencies**2))
    expected = pictures(field, 3, sines(PLACES, "up-left", 7), defocus=20)
    assert_allclose(render(field, board(), pupil=pupil), expected, atol=0.08)
    assert abs(render(field, board(), upsample=3).numpy() - expected).max() > 0.4


def test_patterns_add_their_leds_and_batches_and_colours_stay_apart():
    layout = LedLayout.grid(
        3, 3, 2, orientation="right-down", **OPTICS | {"wavelength": (630, 470)}
    )
    fields = np.array([[specimen(24, seed=2 * n + color) for color in range(2)] for n in range(2)])
    directions = sines(grid_places(3, 3))
    expected = np.array(
        [
            [
                pictures(field, 3, directions, wavelength=nm)
                for field, nm in zip(one, (630, 470), strict=True)
            ]
            for one in fields
        ]
    ).reshape(2, 18, 8, 8)
    assert_allclose(render(fields, layout, upsample=3), expected, atol=1e-9)
    weights = noise(4, 18) * (layout.color == np.array([[1], [0], [0], [1]]))
    found = render(fields, LedLayout.from_patterns(layout, weights), upsample=3)
    assert_allclose(found, np.einsum("kc,nchw->nkhw", weights, expected), atol=1e-8)


def test_gradients_equal_finite_differences():
    field, pupil = (torch.tensor(specimen(side), requires_grad=True) for side in (12, 4))
    assert torch.autograd.gradcheck(
        lambda *given: render(given[0], board(), pupil=given[1]), (field, pupil), fast_mode=True
    )


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (LedLayout.grid(3, 3, na=0.1), "missing: pitch, height, wavelength, pixel_size"),
        (LedLayout.grid(3, 3, **OPTICS), "has no orientation"),
        (board(pixel_size=1600), "in micrometres"),
        (board(), "Pass upsample="),
    ],
)
def test_what_is_missing_is_named(layout, message):
    with pytest.raises(ValueError, match=message):
        render(np.ones((25, 25)), layout)


def test_autocast_does_not_round_the_sums_of_patterns():
    board, weights = LedLayout.grid(3, 3, orientation="right-down", **OPTICS), noise(2, 9)
    field = specimen(48).astype("c8")
    with torch.autocast("cpu"):
        found = render(field, LedLayout.from_patterns(board, weights), upsample=3)
    assert_allclose(found, np.tensordot(weights, render(field, board, upsample=3), 1), rtol=1e-5)
