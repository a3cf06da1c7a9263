"""Flips, turns and crops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import ORDERS, PAIRS, assert_same, epoch, items, noise

from multiled.datasets import LedDataset, Loader
from multiled.transforms import (
    CenterCrop,
    Flip,
    LedLayout,
    RandomCrop,
    RandomDihedral,
    Rot90,
    Shift,
)
from multiled.transforms.optics import render

OPTICS = {"na": 0.15, "pitch": 6.0, "height": 65.0, "pixel_size": 0.8}
TURNS = [
    (Flip("horizontal"), lambda a: a[..., ::-1]),
    (Flip("vertical"), lambda a: a[..., ::-1, :]),
    *[(Rot90(k), lambda a, k=k: np.rot90(a, k, (-2, -1))) for k in (0, 1, 2, 3, -1)],
]
DIHEDRAL = [
    lambda a, k=k, step=step: np.rot90(a[..., ::step], k, (-2, -1))
    for k in range(4)
    for step in (1, -1)
]


def specimen(colors, height, width):
    shape = (colors, 3 * height, 3 * width)
    return (0.5 + noise(*shape, dtype="f8")) * np.exp(2j * noise(*shape, seed=1, dtype="f8"))


def photograph(field, layout):
    return render(field, layout, upsample=3).numpy()


@pytest.mark.parametrize("orientation", PAIRS)
@given(
    side=st.integers(2, 5),
    order=st.sampled_from(ORDERS),
    size=st.tuples(st.integers(10, 13), st.integers(10, 13)),
    turn=st.sampled_from(TURNS),
)
def test_turning_a_stack_equals_photographing_the_turned_specimen(
    orientation, side, order, size, turn
):
    transform, move = turn
    layout = LedLayout.grid(
        side, side, 2, order, orientation=orientation, wavelength=(630, 470), **OPTICS
    )
    field, label = specimen(2, *size), noise(*size)
    stack, expected = photograph(field, layout), photograph(move(field), layout)
    x, y = transform(stack, label, layout=layout)
    assert_allclose(x, expected, atol=1e-9)
    assert_array_equal(y, move(label))
    assert transform.output_layout(layout) == layout
    if repr(transform) != "Rot90(0)":
        assert np.abs(move(stack) - expected).max() > 0.01


def test_a_flip_on_a_literal_board_follows_the_orientation():
    x = np.arange(4).reshape(4, 1, 1)
    for orientation, expected in (("right-down", [1, 0, 3, 2]), ("down-left", [2, 3, 0, 1])):
        flipped, _ = Flip("horizontal")(x, layout=LedLayout.grid(2, 2, orientation=orientation))
        assert flipped.flatten().tolist() == expected


def test_a_ring_of_positions_turns_without_a_grid():
    angle = np.arange(12) * np.pi / 6
    ring = np.stack([9 * np.cos(angle), 9 * np.sin(angle), np.full(12, 50)], axis=1)
    layout = LedLayout.from_positions(
        ring, orientation="left-down", wavelength=530, na=0.15, pixel_size=0.8
    )
    field = specimen(1, 12, 12)
    turned, _ = Rot90(1)(photograph(field, layout), layout=layout)
    assert_allclose(turned, photograph(np.rot90(field, 1, (1, 2)), layout), atol=1e-9)


def test_random_dihedral_gives_all_eight_with_their_labels():
    layout = LedLayout.grid(3, 3, 1, "spiral", orientation="up-right", wavelength=530, **OPTICS)
    field, label = specimen(1, 10, 10), noise(10, 10)
    x, y = (np.stack([one] * 64) for one in (photograph(field, layout), label))
    dataset = LedDataset(x, y, layout=layout, label_kind="image", transform=RandomDihedral())
    seen = set()
    for stack, image in zip(*epoch(Loader(dataset, 16)), strict=True):
        (move,) = (one for one in DIHEDRAL if np.array_equal(one(label), image))
        assert_allclose(stack, photograph(move(field), layout), atol=1e-6)
        seen.add(move)
    assert len(seen) == 8


ALIGNED = LedLayout.grid(3, 3, orientation="right-down")


@pytest.mark.parametrize(
    ("layout", "transform", "message"),
    [
        (LedLayout.grid(3, 3), Flip("vertical"), "no orientation.*orientation="),
        (LedLayout.plain(9), Flip("vertical"), "positions"),
        (LedLayout.grid(1, 9, orientation="right-down"), Rot90(1), "symmetric"),
        (ALIGNED, [Shift("N1"), Flip("vertical")], "symmetric"),
        (ALIGNED, RandomDihedral(), "square frames, got 4 x 6"),
        (ALIGNED, RandomCrop(5), "does not fit in frames of 4 x 6"),
    ],
)
def test_what_no_microscope_could_record_is_refused(layout, transform, message):
    with pytest.raises(ValueError, match=message):
        LedDataset(noise(2, 9, 4, 6), layout=layout, transform=transform)


@pytest.mark.parametrize("zoom", [1, 3])
@pytest.mark.parametrize(
    "form", [lambda y: y[:, 0], lambda y: y, lambda y: y.transpose(0, 2, 3, 1)]
)
def test_a_random_crop_takes_every_window_with_its_label(zoom, form):
    x = np.tile(np.arange(2 * 5 * 7, dtype="f4").reshape(2, 5, 7), (150, 1, 1, 1))

    def label(stacks):
        return form(stacks.repeat(zoom, 2).repeat(zoom, 3))

    found, y = epoch(
        Loader(LedDataset(x, label(x), label_kind="image", transform=RandomCrop((3, 4))), 32)
    )
    corners = [divmod(int(one[0, 0, 0]), 7) for one in found]
    assert set(corners) == set(np.ndindex(3, 4))
    expected = np.stack([x[0, :, top : top + 3, left : left + 4] for top, left in corners])
    assert_same((found, y), (expected, label(expected)))


def test_center_crop_leaves_values_alone_and_refuses_a_label_it_cannot_place():
    x = noise(2, 3, 7, 6)
    found = items(LedDataset(x, x[:, 0], label_kind="value", transform=CenterCrop(4)))
    assert_same(found, (x[..., 1:5, 1:5], x[:, 0]))
    with pytest.raises(ValueError, match=r"shape \(9, 9\) cannot follow"):
        LedDataset(x, noise(2, 9, 9), label_kind="image", transform=CenterCrop(4))
