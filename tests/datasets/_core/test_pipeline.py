"""Whatever is pushed into the read must equal the same transforms done one by one."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import ORDERS, PAIRS, assert_same, epoch, items, noise, slow
from torch.utils.data import DataLoader

from multiled.datasets import LedDataset, Loader, make_loaders, register_task
from multiled.datasets._core import planned_batches
from multiled.datasets._engine import host_executor
from multiled.transforms import (
    CenterCrop,
    DetectorNoise,
    Flip,
    Illuminate,
    LedLayout,
    Normalize,
    Quantize,
    RandomCrop,
    RandomDihedral,
    RandomShift,
    Rot90,
    SelectLeds,
    Shift,
)

EARLY = [
    Flip("horizontal"),
    Flip("vertical"),
    Rot90(1),
    Rot90(3),
    RandomDihedral(),
    RandomShift(1),
    Shift("N1W2", "fill"),
    RandomCrop(5),
    RandomCrop((4, 3)),
    CenterCrop((3, 4)),
    SelectLeds(radius=1.6),
    Normalize(0.25, 3, label_mean=0.5, label_std=2),
    Quantize(4),
    Normalize(-1, 0.7),
    DetectorNoise(100, 0.1, 0.1),
]
LAST = [
    None,
    Shift("E1"),
    Illuminate("random", per_color=True),
    Illuminate("dpc"),
    SelectLeds([3, 0, 1]),
]


class Lazy:
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.read = array, array.shape, array.dtype, 0

    def __getitem__(self, index):
        self.read += self.array[index].size
        return self.array[index].copy()


def unchanged(x, y):
    return x, y


any_pipeline = given(
    early=st.lists(st.sampled_from(EARLY), max_size=4),
    last=st.sampled_from(LAST),
    layout=st.builds(
        lambda side, colors, order, way: LedLayout.grid(side, side, colors, order, orientation=way),
        st.integers(3, 4),
        st.integers(1, 2),
        st.sampled_from(ORDERS),
        st.sampled_from(PAIRS),
    ),
    size=st.sampled_from([(6, 6), (7, 5)]),
    dtype=st.sampled_from(["f2", "f4", ">f2", "u2", "g"]),
    form=st.sampled_from([np.asarray, np.asfortranarray, Lazy]),
    sizes=st.tuples(*[st.sampled_from([1, 70, 1500, 2**20])] * 2),
    batch_size=st.integers(1, 5),
    workers=st.sampled_from([0, 2]),
    device=st.sampled_from([None, "cpu"]),
)


@pytest.mark.parametrize("cases", [40, slow(400)])
@pytest.mark.filterwarnings("ignore:RandomShift.*comes after")
def test_fused_reading_equals_unfused(cases):
    settings(max_examples=cases)(any_pipeline(assert_fused_equals_unfused))()


def assert_fused_equals_unfused(
    early, last, layout, size, dtype, form, sizes, batch_size, workers, device
):
    x = (noise(5, len(layout), *size) * 60_000).astype(dtype)
    y = noise(5, 2 * size[0], 2 * size[1])

    def dataset(x, transforms):
        return LedDataset(x, y, layout=layout, label_kind="image", transform=transforms, seed=3)

    try:
        # A plain function before each transform keeps it out of the read.
        apart = dataset(x, [[unchanged, one] for one in (*early, last)])
    except ValueError as error:
        assert "does not fit" in str(error) or "square" in str(error)
        return
    expected = items(apart)
    part, cached = sizes
    limits = dict.fromkeys(["_LEAST_PART", "_MOST_PART", "_MOST_STAGED_PART"], part)
    with (
        mock.patch.multiple(host_executor, _CACHED_BYTES=cached, **limits),
        mock.patch.object(planned_batches, "_LARGE_LABEL", cached),
    ):
        fused = dataset(form(x), [*early, last])
        if device:  # the route to a GPU, on the CPU
            fused._pipeline.samples = fused._pipeline.samples.replace(on_device=True)
        found = epoch(Loader(fused, batch_size, num_workers=workers, device=device))
    assert fused.layout == apart.layout and found[0].shape[1] == fused.num_leds
    # A sum in blocks adds in another order.
    error = 1e-6 * np.abs(x).sum(axis=1, dtype="f8").max() * isinstance(last, Illuminate)
    assert_allclose(found[0], expected[0], rtol=0, atol=error)
    assert_same(found[1:], expected[1:])


def test_leading_selections_and_crops_are_pushed_into_the_read():
    x = Lazy(noise(3, 25, 16, 16))
    transform = [Shift("S1"), RandomCrop(4), Illuminate("center")]
    dataset = LedDataset(x, layout=LedLayout.grid(5, 5), transform=transform)
    x.read = 0
    epoch(Loader(dataset, 2))
    assert x.read == 3 * 4 * 4


def test_draws_depend_on_seed_epoch_and_sample_alone():
    x, layout = noise(9, 9, 80, 80), LedLayout.grid(3, 3, orientation="left-down")
    transform = [
        RandomShift(1),
        RandomCrop(70),
        RandomDihedral(),
        Illuminate(noise(2, 9)),
        DetectorNoise(50, 0.1),
    ]
    dataset = LedDataset(x, np.arange(9), layout=layout, transform=transform, seed=4)
    first = items(dataset)
    dataset.set_epoch(1)
    second = epoch(DataLoader(dataset, 4))
    assert not (first[0] == second[0]).all(axis=(1, 2, 3)).any()
    for batch_size, workers in ((1, 0), (4, 3), (9, 0)):
        loader = Loader(dataset, batch_size, shuffle=True, num_workers=workers)
        for expected in (first, second):
            found, order = epoch(loader)
            assert_array_equal(found, expected[0][order])
    other_seed = LedDataset(x, layout=layout, transform=transform, seed=5)
    assert not torch.equal(other_seed[0][0], torch.tensor(first[0][0]))


def test_the_order_is_shift_then_transform_then_train_transform():
    register_task(
        "ones", lambda root: LedDataset(np.ones((5, 4, 1, 1)), layout=LedLayout.grid(2, 2))
    )
    train, val, _ = make_loaders(
        "ones",
        batch_size=1,
        shift="N1",
        shift_mode="fill",
        transform=lambda x, y: (x + 1, y),
        train_transform=[lambda x, y: (x * 10, y)],
    )
    assert next(iter(train)).x.flatten().tolist() == [10, 10, 20, 20]
    assert next(iter(val)).x.flatten().tolist() == [1, 1, 2, 2]


def test_a_plain_function_gets_one_sample_and_loses_the_grid_with_the_channel_count():
    x, layout, reused = noise(4, 4, 3, 3), LedLayout.grid(2, 2), torch.zeros(1)

    def turn(x, y):
        return x.transpose(1, 2), reused.fill_(y)

    kept = LedDataset(x, np.arange(4), layout=layout, transform=[turn, Shift("S1")])
    assert_same(epoch(Loader(kept, 4)), (x.swapaxes(2, 3)[:, 2:], np.arange(4)[:, None]))
    fewer = LedDataset(x, layout=layout, transform=lambda x, y: (x.numpy()[:3], y))
    assert fewer.num_leds == 3 and fewer.layout.row is None
    with pytest.raises(ValueError, match="changes the channel count"):
        LedDataset(x, layout=layout, transform=[lambda x, y: (x[:3], y), Shift("S1")])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x, "must return a pair"),
        (lambda x, y: (x[0], y), r"\(C, H, W\), got shape \(3, 3\)"),
        (lambda x, y: (x[: 2 - y], y), r"gave shape \(1, 3, 3\) for sample 1"),
    ],
)
def test_a_function_that_returns_the_wrong_thing_is_refused(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        epoch(Loader(LedDataset(noise(2, 2, 3, 3), [0, 1], transform=function), 2))
