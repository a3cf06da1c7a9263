"""Noise, quantisation and normalisation."""

import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import items, noise

from multiled.datasets import LedDataset
from multiled.transforms import DetectorNoise, Normalize, Quantize


@pytest.mark.parametrize("signal", [0.5, -4.0])
@pytest.mark.parametrize(
    ("options", "variance"),
    [
        ({"photons": 100}, lambda x: abs(x) / 100),
        ({"read": 0.2}, lambda x: 0.04),
        ({"proportional": 0.1}, lambda x: (0.1 * x) ** 2),
        ({"photons": 100, "read": 0.1, "proportional": 0.1}, lambda x: (abs(x) + 1 + x**2) / 100),
    ],
)
def test_noise_has_the_variance_of_its_model(signal, options, variance):
    x, state = torch.full((2, 2, 100, 100), signal), torch.get_rng_state()
    noisy, _ = DetectorNoise(**options)(x, seed=1)
    assert noisy.mean().item() == pytest.approx(signal, abs=0.01)
    assert noisy.var().item() == pytest.approx(variance(signal), rel=0.03)
    assert not torch.equal(noisy[0], noisy[1])
    assert (x == signal).all() and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("level", [2, 5, 128])
def test_quantize_rounds_the_label_to_the_nearest_level(level):
    x, y = noise(4, 1, 9, 9), noise(4, 9, 9, seed=1) * 14 - 2
    quantize = Quantize(level, high=10)
    found_x, found_y = items(LedDataset(x, y, label_kind="image", transform=quantize))
    levels = np.linspace(0, 10, level)
    assert_allclose(found_y, levels[np.abs(y[..., None] - levels).argmin(-1)], atol=1e-5)
    assert_array_equal(found_x, x)
    with pytest.raises(ValueError, match="acts on image labels"):
        LedDataset(x, [0, 1, 0, 1], transform=quantize)


@pytest.mark.parametrize("k", [None, 3, 99])
@pytest.mark.parametrize("per_channel", [True, False])
def test_fit_matches_numpy_near_1000_in_float16(per_channel, k):
    x = (1000 + 8 * noise(6, 3, 300, 300) + np.arange(6).reshape(6, 1, 1, 1)).astype("f2")
    fitted = Normalize.fit(LedDataset(x), k, per_channel=per_channel)
    axes, used = (0, 2, 3) if per_channel else None, x[:k].astype("f8")
    assert_allclose([fitted.mean, fitted.std], [used.mean(axes), used.std(axes)], rtol=1e-10)
    expected = (x - used.mean(axes, keepdims=True)) / used.std(axes, keepdims=True)
    found, _ = items(LedDataset(x, transform=fitted))
    assert_allclose(found, expected, atol=1e-4)
    assert_allclose(fitted.inverse(torch.tensor(found)), x, atol=1e-3)


def test_a_lone_field_is_measured_and_a_constant_channel_gives_scale_one():
    x = noise(4, 2, 7, 7)
    x[:, 1] = 0.1
    none, one, every = (Normalize.fit(LedDataset(x), k) for k in (0, 1, None))
    assert (none.mean, none.std) == (0, 1)
    assert_allclose(one.std, [x[0, 0].std(), 1], rtol=1e-6)
    assert_allclose(one.mean, x[0].mean((1, 2)), rtol=1e-6)
    assert every.std[1] == 1 and (every(x)[0][:, 1] == 0).all()


def test_labels_are_normalised_inverted_and_saved():
    x, y = noise(5, 2, 4, 4), 50 * noise(5, 4, 4, seed=2)
    fitted = Normalize.fit(LedDataset(x, y, label_kind="image"), labels=True)
    restored = Normalize.from_state_dict(json.loads(json.dumps(fitted.state_dict())))
    assert repr(restored) == repr(fitted)
    _, found = items(LedDataset(x, y, label_kind="image", transform=restored))
    assert_allclose(found, (y - y.mean()) / y.std(), atol=1e-5)
    assert_allclose(restored.inverse_label(torch.tensor(found)), y, atol=1e-4)


def test_bad_statistics_are_refused():
    with pytest.raises(ValueError, match="std above 0"):
        Normalize(0, [1, 0])
    with pytest.raises(ValueError, match="statistics for 2 channels, but gets 3"):
        Normalize([0, 0], 1)(noise(1, 3, 2, 2))
    with pytest.raises(ValueError, match="NaN"):
        Normalize.fit(LedDataset(noise(2, 1, 2, 2) * np.nan))


@pytest.mark.parametrize("read", [0, 0.1])
def test_noise_passes_the_gradient_of_its_mean_and_keeps_its_values(read):
    x, camera = torch.tensor(noise(3, 2, 4, 4), requires_grad=True), DetectorNoise(100, read)
    seen, _ = camera(2 * x)
    seen.sum().backward()
    assert (x.grad == 2).all() and torch.equal(seen, camera(2 * x.detach())[0])
    (gradient,) = torch.autograd.grad(DetectorNoise(100, read, 0.1)(x)[0].sum(), x)
    assert gradient.mean().item() == pytest.approx(1, abs=0.05)
