"""Which steps are done in the read. test_pipeline.py checks that it changes no value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import epoch, noise

from multiled.datasets import LedDataset, Loader
from multiled.transforms import CenterCrop, Flip, Illuminate, LedLayout, Normalize, Shift

X, BOARD = noise(3, 4, 6, 6), LedLayout.grid(2, 2, orientation="right-down")
MEAN, STD = np.float32([1, 2, 3, 4]), np.float32([5, 6, 7, 8])


def test_moves_after_a_normalisation_carry_its_statistics_along(only_the_kernel):
    transform = [Normalize(MEAN, STD), Flip("horizontal"), Shift("S1", "fill")]
    expected = ((X - MEAN[:, None, None]) / STD[:, None, None])[:, [3, 2, 0, 0], :, ::-1]
    expected[:, 2:] = 0
    assert_array_equal(
        epoch(Loader(LedDataset(X, layout=BOARD, transform=transform), 2))[0], expected
    )


def test_a_sum_after_a_normalisation_and_a_crop_after_that(only_the_kernel):
    transform = [Normalize(0.5, 2), Illuminate("all"), CenterCrop(2)]
    found = epoch(Loader(LedDataset(X, layout=BOARD, transform=transform), 2))[0]
    assert_allclose(found[:, 0], ((X - 0.5) / 2).sum(axis=1)[:, 2:4, 2:4], atol=1e-6)


@pytest.mark.parametrize("dtype", ["f2", "u1", "u2", "f4", "f8", "i2", "?", ">u2"])
def test_the_kernel_takes_the_usual_types(only_the_kernel, dtype):
    x = (X * 200).astype(dtype)
    assert_array_equal(epoch(Loader(LedDataset(x), 2))[0], x.astype("f4"))
