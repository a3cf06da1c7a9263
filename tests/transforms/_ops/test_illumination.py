"""Selecting LEDs, and summing them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import ORDERS, channel_map, items, lit_board, noise

from multiled.datasets import LedDataset, make_loaders, register_task
from multiled.transforms import Flip, Illuminate, LearnedIllumination, LedLayout, SelectLeds, Shift
from multiled.transforms.optics import render

# Sines of 0.080 and 0.112 for the nearest LEDs, and 0.158 for the next: 3 x 3 are bright.
OPTICS = {"na": 0.13, "pitch": 4, "height": 50}
MIDDLE = [6, 7, 8, 11, 12, 13, 16, 17, 18]


def kept(transform, layout, x=None):
    x = noise(2, len(layout), 6, 6) if x is None else x
    found = items(LedDataset(x, layout=layout, transform=transform))[0]
    return [next(c for c in range(x.shape[1]) if np.array_equal(x[0, c], one)) for one in found[0]]


@given(
    rows=st.integers(1, 7),
    cols=st.integers(1, 7),
    order=st.sampled_from(ORDERS),
    radius=st.floats(0.75, 3),
)
def test_select_by_radius_and_colour(rows, cols, order, radius):
    r, c = np.indices((rows, cols))
    near = np.hypot(r - (rows - 1) / 2, c - (cols - 1) / 2) <= radius + 1e-6
    expected = sorted(channel_map(rows, cols, order)[near] + rows * cols)
    layout = LedLayout.grid(rows, cols, 3, order, pitch=2)
    assert kept(SelectLeds(radius=radius, color=1), layout) == expected
    assert kept(SelectLeds(radius_mm=2 * radius, color="green"), layout) == expected


def test_select_by_index_mask_and_wavelength():
    layout = LedLayout.grid(1, 2, 2, wavelength=(470, 630))
    assert kept(SelectLeds([3, 0, -2]), layout) == [3, 0, 2]
    assert kept(SelectLeds(np.arange(4) % 2 == 1), layout) == [1, 3]
    assert kept(SelectLeds(color="Red"), layout) == [2, 3]
    assert SelectLeds([3, 0]).output_layout(layout).col.tolist() == [1, 0]


def test_a_pattern_is_bright_field_if_any_of_its_leds_is():
    lit = [range(25), [12], [0, 4, 20, 24], [0, 6]]
    patterns = np.array([np.isin(range(25), leds) for leds in lit], "f4")
    x = np.einsum("kc,nchw->nkhw", patterns, lit_board(5, 5, "raster"))
    layout = LedLayout.from_patterns(LedLayout.grid(5, 5, **OPTICS), patterns)
    assert kept(SelectLeds("brightfield"), layout, x) == [0, 1, 3]
    assert kept(SelectLeds("darkfield"), layout, x) == [2]


def test_bright_and_dark_field_by_na_or_by_brightness():
    x, dark = lit_board(5, 5, "raster"), [c for c in range(25) if c not in MIDDLE]
    for layout in (LedLayout.grid(5, 5, **OPTICS), LedLayout.plain(25)):
        assert kept(SelectLeds("brightfield"), layout, x) == MIDDLE
        assert kept(SelectLeds("darkfield", by="brightness"), layout, x) == dark
    after_crop = [Shift("S2"), SelectLeds("brightfield")]
    assert kept(after_crop, LedLayout.grid(5, 5), x) == MIDDLE[3:]
    too_small = LedLayout.grid(5, 5, **{**OPTICS, "na": 0.1})
    with pytest.warns(UserWarning, match="disagree on 4 LEDs"):
        assert kept(SelectLeds("brightfield"), too_small, x) == [7, 11, 12, 13, 17]


def test_all_splits_use_the_bright_field_of_train():
    parts = {"train": lit_board(5, 5, "raster"), "val": lit_board(5, 5, "raster", radius=1)}
    register_task("two", lambda root: {split: LedDataset(x) for split, x in parts.items()})
    _, val, num_leds = make_loaders("two", batch_size=2, transform=SelectLeds("brightfield"))
    assert num_leds == val.dataset.num_leds == 9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SelectLeds(), "at least one"),
        (lambda: SelectLeds([25]), "does not fit the 25 channels"),
        (lambda: SelectLeds([1, 1]), "twice"),
        (lambda: SelectLeds([0.5]), "channel numbers"),
        (lambda: SelectLeds(color=1), "leaves no LED"),
        (lambda: SelectLeds("real"), "center, brightfield, darkfield"),
        (lambda: SelectLeds("brightfield"), "cannot tell bright-field.*na, pitch and height"),
        (lambda: SelectLeds("brightfield", by="na"), "no na"),
        (lambda: Illuminate("left"), "center, all"),
        (lambda: Illuminate(np.ones((2, 9))), r"\(2, 9\) for 25 channels"),
        (lambda: Illuminate(np.zeros(25)), "lights no LED"),
        (lambda: LearnedIllumination(25), "first layer"),
    ],
)
def test_bad_choices_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LedDataset(noise(2, 25, 6, 6), layout=LedLayout.grid(5, 5), transform=make())


@given(patterns=st.integers(1, 4), channels=st.integers(1, 30), height=st.integers(1, 6))
def test_illuminate_is_a_weighted_sum(patterns, channels, height):
    x, weights = noise(3, channels, height, 4, dtype="f2"), noise(patterns, channels) - 0.4
    expected = np.einsum("kc,nchw->nkhw", weights.astype("f8"), x.astype("f8"))
    dataset = LedDataset(x, transform=Illuminate(weights))
    assert dataset.num_leds == patterns
    assert_allclose(items(dataset)[0], expected, atol=1e-5)
    assert_allclose(Illuminate(torch.tensor(weights))(x)[0], expected, atol=1e-5)


@pytest.mark.parametrize("order", ["raster", "spiral-down-right"])
def test_the_named_patterns(order):
    layout, board = LedLayout.grid(5, 5, 2, order, **OPTICS), channel_map(5, 5, order)
    expected = {name: np.zeros((5, 5)) for name in ("center", "off_axis", "brightfield", "dpc")}
    expected["center"][2, 2] = expected["off_axis"][2, 3] = expected["brightfield"][1:4, 1:4] = 1
    expected["dpc"][1:4, 1:4] = [1, 0, -1]
    expected |= {"all": np.ones((5, 5)), "darkfield": 1 - expected["brightfield"]}
    for name, pattern in expected.items():
        assert_array_equal(Illuminate(name).weights(layout).reshape(2, 25)[:, board], [pattern] * 2)
    apart = Illuminate("all", per_color=True).weights(layout)
    assert_array_equal(apart, np.eye(2).repeat(25, axis=1))
    one, same, other = (Illuminate("random", seed=seed).weights(layout) for seed in (1, 1, 2))
    assert np.array_equal(one, same) and not np.array_equal(one, other)
    assert 0 <= one.min() < 0.2 and 0.8 < one.max() <= 1


@pytest.mark.parametrize("nonnegative", [False, True])
def test_learned_illumination_recovers_a_pattern(nonnegative):
    x, wanted = torch.tensor(noise(32, 4, 5, 5)) - 0.5, torch.tensor([[1.0, 0.5, -0.5, 0.25]])
    state = torch.get_rng_state()
    layer = LearnedIllumination(LedLayout.grid(2, 2), nonnegative=nonnegative, init=[0, 0, 1, 0])
    assert torch.equal(state, torch.get_rng_state())
    optimizer = torch.optim.Adam(layer.parameters(), 0.01)
    for _ in range(400):
        optimizer.zero_grad()
        ((layer(x) - torch.einsum("kc,nchw->nkhw", wanted, x)) ** 2).mean().backward()
        optimizer.step()
    assert_allclose(
        layer.weights.detach(), wanted.clamp(min=0) if nonnegative else wanted, atol=0.06
    )
    assert_allclose(Illuminate(layer.weights)(x)[0], layer(x).detach(), atol=1e-6)


def test_the_learned_pattern_is_drawn_where_the_leds_sit():
    layer = LearnedIllumination(LedLayout.grid(2, 2, 2, "snake"), patterns=2)
    discs = layer.plot().axes[3].collections[0]
    assert discs.get_offsets().tolist() == [[0, 0], [1, 0], [1, 1], [0, 1]]
    assert_array_equal(discs.get_array(), layer.weights[1, 4:].detach())
    assert not torch.equal(*layer.weights)


ANGLES = np.arange(7) * 2 * np.pi / 7
RING_AROUND_ONE = LedLayout.from_positions(
    [(0, 0), *zip(np.cos(ANGLES), np.sin(ANGLES), strict=True)]
)


@pytest.mark.parametrize(
    ("layout", "dropping", "pattern"),
    [
        (LedLayout.grid(5, 5), Shift("W4"), "center"),
        (LedLayout.grid(4, 4, 3, "spiral"), Shift("N3"), "center"),
        (LedLayout.grid(5, 5), SelectLeds([0, 7, 13]), "center"),
        (LedLayout.grid(5, 5), Shift("W4"), "off_axis"),
        (RING_AROUND_ONE, SelectLeds([1, 2, 3]), "center"),
    ],
)
def test_a_dropped_led_is_never_replaced_by_the_next_best(layout, dropping, pattern):
    with pytest.raises(ValueError, match="not among the channels"):
        LedDataset(
            noise(1, len(layout), 2, 2), layout=layout, transform=[dropping, Illuminate(pattern)]
        )


def test_the_centre_stays_the_centre_after_a_crop():
    cropped = Shift("W2").output_layout(LedLayout.grid(5, 5))
    assert np.flatnonzero(Illuminate("center").weights(cropped)).tolist() == [6]
    assert np.flatnonzero(Illuminate("off_axis").weights(cropped)).tolist() == [7]


def test_a_named_set_is_found_in_any_case_unless_that_is_ambiguous():
    layout = LedLayout(
        color=np.zeros(6, int), named={"DPC_Left": [0, 2], "ab": [1], "AB": [3, 4, 5]}
    )
    counts = [len(SelectLeds(name).output_layout(layout)) for name in ("dpc_left", "ab", "AB")]
    assert counts == [2, 1, 3]
    with pytest.raises(ValueError, match="one of ab, AB; got 'Ab'"):
        SelectLeds("Ab").output_layout(layout)


def test_the_layout_of_sums_of_sums_renders_their_pictures():
    optics = {**OPTICS, "wavelength": [630, 470], "pixel_size": 1.5, "orientation": "right-down"}
    board, field = LedLayout.grid(3, 3, 2, "spiral", **optics), torch.tensor(noise(32, 32)) + 0j
    first, second = noise(2, 9), [[0, 0, 2, 0.5], [1, 0, 0, 0]]
    transform = [Illuminate(np.tile(first, 2), per_color=True), Illuminate(second)]
    dataset = LedDataset(render(field, board, upsample=2)[None], layout=board, transform=transform)
    blue = 2 * first[0] + first[1] / 2
    assert_allclose(dataset.layout.patterns, [[*[0] * 9, *blue], [*first[0], *[0] * 9]], 1e-6)
    assert dataset.layout.color.tolist() == [1, 0]
    assert_allclose(render(field, dataset.layout, upsample=2), dataset[0][0], 1e-4)
    for pattern in ("dpc", "all"):  # both signs, and two colours
        layout = Illuminate(pattern).output_layout(board)
        assert (layout.patterns, layout.altered_by) == (None, f"Illuminate('{pattern}')")


def test_flips_colours_and_exports_follow_the_patterns_of_sums(tmp_path):
    board, x = LedLayout.grid(1, 3, 2, orientation="right-down"), noise(1, 6, 4, 4)
    light = Illuminate([[1, 2, 0] * 2, [0, 2, 1] * 2], per_color=True)
    transform = [light, SelectLeds(color=1), Flip("horizontal")]
    found = LedDataset(x, layout=board, transform=transform)[0][0]
    left, middle, right = x[0, 3:, :, ::-1]
    assert_allclose(found, [right + 2 * middle, 2 * middle + left], 1e-6)

    LearnedIllumination(light.output_layout(board), init=[3, 1, 0, 0]).export(tmp_path / "p.csv")
    rows = np.genfromtxt(tmp_path / "p.csv", delimiter=",", names=True)
    assert rows["value"][rows["color"] == 0].tolist() == [96, 255, 32]
    flipped = light.output_layout(Flip("horizontal").output_layout(board))
    assert flipped.altered_by == "Flip('horizontal')"
