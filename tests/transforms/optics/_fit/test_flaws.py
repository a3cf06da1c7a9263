"""Fourier ptychography on cameras and specimens that are not ideal. All data is simulated."""

import numpy as np
import pytest
from microscope import OPTICS, grid_places, pictures, scattered_likeness, sines, specimen
from support import noise, slow

from multiled.transforms import LedLayout
from multiled.transforms.optics import reconstruct
from multiled.transforms.optics._fit.phase import unwrapped

BOARD = LedLayout.grid(7, 7, orientation="right-down", **OPTICS)
DIRECTIONS = sines(grid_places(7, 7))
FIELD = specimen(120, grain=2)
STACK = pictures(FIELD, 3, DIRECTIONS, photons=3000)


def phase_error(found, true):
    error = (np.asarray(found) - true)[12:-12, 12:-12]
    return abs(error - np.median(error))


def cells(side, height, radius, middles):
    y, x = np.indices((side, side))
    return sum(height * np.exp(-((y - a) ** 2 + (x - b) ** 2) / radius**2) for a, b in middles)


def with_stuck_pixels(stack):
    stack[:, [9, 20, 31], [30, 12, 22]] = [[4, 0, 1.5]]
    return stack


def with_warm_pixels_and_a_dead_block(stack):
    stack[:, np.random.default_rng(0).random((40, 40)) < 0.02] += 0.3
    stack[:, 20:22, 24:26] = 0
    return stack


def with_a_dead_and_a_repeated_frame(stack):
    stack[23], stack[31] = 0, stack[30]
    return stack


@pytest.mark.parametrize(
    "spoil",
    [
        with_stuck_pixels,
        with_warm_pixels_and_a_dead_block,
        with_a_dead_and_a_repeated_frame,
        lambda stack: stack.clip(max=1.05),
        lambda stack: stack + 1.5,
        lambda stack: stack - 0.02,
    ],
    ids=["stuck", "warm", "dead and repeated", "saturated", "offset", "negative offset"],
)
def test_a_cameras_faults_leave_no_mark(spoil):
    found = reconstruct(spoil(STACK.copy()), BOARD, upsample=3)
    assert scattered_likeness(found.field[0], FIELD) > 0.96
    assert phase_error(found.phase[0], np.angle(FIELD)).max() < 0.4
    assert float(found.phase.std()) == pytest.approx(0.4, rel=0.12)


def test_no_edge_wraps_round():
    found = reconstruct(STACK[:, 6:32, 3:33], BOARD, upsample=3).field[0]
    true = FIELD[18:96, 9:99]
    for edge in (np.s_[:6], np.s_[-6:], np.s_[:, :6], np.s_[:, -6:]):
        assert scattered_likeness(found[edge], true[edge]) > 0.9


def test_coarse_pixels_gather_light_from_their_area():
    field, optics = specimen(144, grain=2.5), {"pixel_size": 3.6}
    fine = pictures(field, 1, DIRECTIONS, pixel_size=0.6)
    stack = fine.reshape(49, 24, 6, 24, 6).mean((2, 4))
    found = reconstruct(stack, BOARD.replace(**optics), upsample=6)
    assert scattered_likeness(found.field[0], field) > 0.96


def test_cells_of_several_radians_are_filled_and_unwrapped():
    phase = cells(150, 4, 15, [(50, 55), (100, 100)]) + np.angle(specimen(150, phase=0.1, grain=3))
    stack = pictures(np.exp(1j * phase), 3, DIRECTIONS, photons=20000)
    assert phase_error(reconstruct(stack, BOARD, upsample=3).phase[0], phase).max() < 0.8


def test_unwrapping_keeps_a_dark_spot_local():
    phase = cells(80, 11, 20, [(40, 35)])
    field = np.exp(1j * phase)
    field[60:66, 60:66] = 0.01 * np.exp(6j * noise(6, 6))
    error = unwrapped(field) - phase
    error[60:66, 60:66] = error[0, 0]
    assert np.ptp(error) < 1e-4


def test_a_known_defocus_or_pupil_is_used():
    """This defocus is beyond what the solver looks for by itself."""
    field = specimen(192, grain=2)
    stack = pictures(field, 3, DIRECTIONS, defocus=270, photons=3000)
    found = reconstruct(stack, BOARD, upsample=3, defocus=270, iterations=10)
    assert scattered_likeness(found.field[0], field) > 0.9

    frequencies = np.fft.fftshift(np.fft.fftfreq(64, 1.6))
    pupil = np.exp(1j * np.pi * 0.53 * 270 * (frequencies[:, None] ** 2 + frequencies**2))
    found = reconstruct(stack, BOARD, upsample=3, pupil=pupil, iterations=10)
    assert scattered_likeness(found.field[0], field) > 0.9
    np.testing.assert_allclose(found.pupil[0, 24:40, 24:40], pupil[24:40, 24:40], atol=1e-3)


def test_fast_is_rough_but_right():
    rough, close = (reconstruct(STACK, BOARD, upsample=3, fast=fast) for fast in (True, False))
    assert scattered_likeness(rough.field[0], FIELD) > 0.96 and close.residual < rough.residual


@pytest.mark.parametrize(("na", "height"), [(0.09, 80), slow(0.11, 80), (0.1, 77)])
def test_the_layout_that_a_solve_ends_with(na, height):
    field, directions = specimen(192, grain=2), sines(grid_places(7, 7), height=height)
    found = reconstruct(pictures(field, 3, directions, photons=5000, na=na), BOARD, upsample=3)
    assert found.layout.na == pytest.approx(na, rel=0.025)
    assert abs(found.layout.directions - directions).max() < 0.002
    assert scattered_likeness(found.field[0], field) > 0.97


def test_the_curvature_of_the_leds_waves_leaves_no_bowl():
    places = (np.arange(288) - 143.5) * 1.6 / 3
    bowl = np.pi * (places[:, None] ** 2 + places**2) / (0.53 * 40_000)
    field, board = specimen(288, grain=2), BOARD.replace(pitch=2, height=40)
    found = reconstruct(pictures(field * np.exp(1j * bowl), 3, DIRECTIONS), board, upsample=3)
    error = found.phase[0].numpy() - np.angle(field)
    assert np.ptp(bowl) > 1.5 and abs(np.polyfit(bowl.ravel(), error.ravel(), 1)[0]) < 0.1


IS_DARK = (np.hypot(*DIRECTIONS.T) > 0.1)[:, None, None]
CLEAN, LONGER = pictures(FIELD, 3, DIRECTIONS), np.where(IS_DARK, 10, 1)
DOWN, ACROSS = np.mgrid[-1:1:40j, -1:1:40j]


def with_shot_noise(stack):
    return np.random.default_rng(0).poisson(4000 * stack) / 4000


@pytest.mark.parametrize(
    "spoil",
    [
        lambda stack: stack * np.where(IS_DARK, 6, 1),
        lambda stack: stack + 0.015 * (1 + DOWN),
        lambda _: with_shot_noise((CLEAN + 0.02) * LONGER) + 0.01,
        lambda stack: stack * (1 + DIRECTIONS[:, :1, None] * DOWN - 0.08 * ACROSS**2),
    ],
    ids=["longer in the dark field", "a leak", "both", "uneven light"],
)
def test_a_microscopes_flaws_leave_the_radians_true(spoil):
    found, true = reconstruct(spoil(STACK), BOARD, upsample=3), np.angle(FIELD)
    slope = np.polyfit(true.ravel(), found.phase[0].flatten(), 1)[0]
    assert slope == pytest.approx(1, abs=0.06) and found.quality > 0.9
    assert phase_error(found.phase[0], true).mean() < 0.07


def test_a_creeping_slide_stays_sharp():
    frequencies, field = np.fft.fftfreq(120), specimen(120, grain=1.5)
    frames = []
    for direction, time in zip(DIRECTIONS, np.linspace(-3, 3, 49), strict=True):
        moved = np.fft.ifft2(np.fft.fft2(field) * np.exp(2j * np.pi * time * frequencies))
        frames.append(pictures(moved, 3, direction[None], photons=3000)[0])
    assert (
        scattered_likeness(reconstruct(np.array(frames), BOARD, upsample=3).field[0], field) > 0.94
    )


def test_bare_glass_does_not_lower_the_score():
    phase = np.zeros((240, 240))
    phase[100:140, 100:140] = np.angle(FIELD[:40, :40]) * cells(40, 2, 12, [(20, 20)])
    stack = pictures(np.exp(1j * phase), 3, DIRECTIONS, photons=3000)
    assert reconstruct(stack, BOARD, upsample=3).quality > 0.85


def test_a_low_score_names_the_frames_that_do_not_fit():
    stack = STACK.copy()
    stack[28:] = np.roll(stack[28:], 7, axis=2)
    with pytest.warns(UserWarning, match=r"probably moved.* at about frame (2[6-9]|3[01])\b"):
        assert reconstruct(stack, BOARD, upsample=3).quality < 0.7


def test_a_noisy_spot_does_not_raise_the_score_elsewhere():
    stack = STACK.copy()
    stack[:, :10, :10] *= np.random.default_rng(0).uniform(0.1, 2, (49, 10, 10))
    clean, spoiled = (
        float(reconstruct(one, BOARD, upsample=3).quality_map[..., -12:, -12:].mean())
        for one in (STACK, stack)
    )
    assert spoiled < clean + 0.01


def test_small_crops_of_single_cells_score_well():
    """Light from the cells beside a crop spreads into it, and no label could explain that."""
    middles = [(64 * row + 30, 64 * col + 36) for row in range(3) for col in range(3)]
    stack = pictures(np.exp(1j * cells(192, 1.2, 9, middles)), 2, DIRECTIONS, photons=10_000)
    crops = stack.reshape(49, 3, 32, 3, 32).transpose(1, 3, 0, 2, 4).reshape(9, 49, 32, 32)
    assert reconstruct(crops, BOARD).quality.min() > 0.8


def test_a_cell_that_fills_a_small_field_keeps_its_mass():
    y, x = np.indices((192, 192)) - 95.5
    phase = 1.5 * (1 - (y**2 + x**2) / 11**2).clip(0)
    directions = sines(grid_places(7, 7), height=72)
    stack = pictures(np.exp(1j * phase), 2, directions, photons=5000)[:, 32:64, 32:64]
    found = reconstruct(stack, BOARD.replace(height=72), upsample=2).phase[0].numpy()
    radii = np.hypot(y, x)[64:128, 64:128]
    glass = np.median(found[(radii > 14) & (radii < 20)])
    assert (found[radii < 14] - glass).sum() == pytest.approx(phase.sum(), rel=0.1)
