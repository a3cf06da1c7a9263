"""Small batches are made several at a time, and each is still the user's own."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from support import assert_same, epoch, noise

from multiled.datasets import LedDataset, Loader
from multiled.datasets._engine.kernel.call import KernelCall
from multiled.transforms import LedLayout, RandomDihedral

X, NAMES = noise(601, 4, 3, 3), [f"p{n}" for n in range(601)]


def loader(**options):
    layout = LedLayout.grid(2, 2, orientation="right-down")
    dataset = LedDataset(
        X,
        X[:, 0],
        layout=layout,
        label_kind="image",
        transform=RandomDihedral(),
        columns={"name": NAMES},
    )
    return Loader(dataset, 2, shuffle=True, extras=("index", "name"), **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_they_equal_the_samples_one_by_one_in_few_calls(monkeypatch, workers):
    calls, fill, small = [], KernelCall.fill, loader(num_workers=workers)
    monkeypatch.setattr(KernelCall, "fill", lambda *one: calls.append(1) or fill(*one))
    batches = list(small)
    assert len(calls) == 19 and [len(batch.x) for batch in batches] == [2] * 300 + [1]
    order = torch.cat([batch.extras["index"] for batch in batches]).tolist()
    assert [name for batch in batches for name in batch.extras["name"]] == [NAMES[n] for n in order]
    expected = [
        torch.stack(one).numpy() for one in zip(*(small.dataset[n] for n in order), strict=True)
    ]
    assert_same(epoch(batches), expected)


def test_a_kept_batch_shares_nothing_that_torch_can_see():
    small, weight = loader(), torch.ones(1, requires_grad=True)
    batches = iter(small)
    kept = next(batches)
    before, total = kept.x.clone(), (kept.x * weight).sum()
    for batch in (*batches, *small):
        batch.x.zero_()
    total.backward()
    assert torch.equal(kept.x, before) and weight.grad == before.sum()
    torch.save(kept.x, file := io.BytesIO())
    assert kept.x.untyped_storage().nbytes() == kept.x.nbytes and file.tell() < 2000


def test_a_state_counts_the_batches_that_were_delivered():
    first, second = loader(), loader()
    batches = iter(first)
    for _ in range(21):
        next(batches)
    second.load_state_dict(first.state_dict())
    assert_same(epoch(second), epoch(batches))


def test_an_overflow_still_comes_at_its_own_batch():
    x, delivered = np.ones((600, 1, 1, 1), "f4"), []
    x[9] = 1e6
    with pytest.raises(ValueError, match="overflows float16"):
        for _, y in Loader(LedDataset(x, np.arange(600)), 2, dtype=torch.float16):
            delivered += y.tolist()
    assert_array_equal(delivered, range(8))
