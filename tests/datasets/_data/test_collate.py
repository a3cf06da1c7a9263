"""A stock DataLoader, with and without ``collate_fn=dataset.collate``."""

import copy
import functools
import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from support import assert_same, epoch, items, noise
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate

from multiled.datasets import Batch, LedDataset, Loader
from multiled.datasets._data.pipeline import Pipeline
from multiled.transforms import DetectorNoise, LedLayout, RandomCrop, RandomDihedral

X = noise(10, 4, 6, 6)
needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)


@pytest.fixture
def dataset():
    return LedDataset(
        X,
        X[:, 0],
        layout=LedLayout.grid(2, 2, orientation="right-down"),
        label_kind="image",
        transform=[RandomDihedral(), RandomCrop(4), DetectorNoise(read=1)],
        columns={"name": list("abcdefghij")},
    )


def in_epoch(dataset, number):
    loader = Loader(dataset, 10)
    loader.sampler.set_epoch(number)
    return epoch(loader)


def test_any_sampler_gives_the_samples_in_one_go(dataset, monkeypatch):
    dataset.set_epoch(3)
    x, y = items(dataset)
    monkeypatch.setattr(Pipeline, "sample", None)
    order = [[7], [2, -1, 2], [np.int64(4), torch.tensor(0)], list(range(10))]
    batches = list(DataLoader(dataset, batch_sampler=order, collate_fn=dataset.collate))
    rows = [int(index) for batch in order for index in batch]
    assert_same(epoch(batches), (x[rows], y[rows]))
    assert all(isinstance(batch, Batch) for batch in batches)


def test_large_batches_are_made_on_threads_and_can_be_kept():
    x = noise(12, 16, 128, 128, dtype="f2")
    dataset = LedDataset(x, np.arange(12))
    assert_same(epoch(list(DataLoader(dataset, 2, collate_fn=dataset.collate))), (x, np.arange(12)))


@pytest.mark.parametrize(
    ("index", "error"), [(10, IndexError), (-11, IndexError), (1.5, TypeError)]
)
def test_a_bad_index(dataset, index, error):
    with pytest.raises(error):
        list(DataLoader(dataset, sampler=[index], collate_fn=dataset.collate))


def test_options(dataset):
    collate = functools.partial(dataset.collate, extras=["index", "name"], dtype=torch.bfloat16)
    (batch,) = DataLoader(Subset(dataset, [5, 2]), 2, collate_fn=collate)
    assert batch.extras["index"].tolist() == [5, 2] and batch.extras["name"] == ["f", "c"]
    assert torch.equal(batch.x[1], dataset[2][0].bfloat16())
    with pytest.raises(ValueError, match="came one by one"):
        list(DataLoader(ConcatDataset([dataset]), 2, collate_fn=collate))


@pytest.mark.filterwarnings("ignore:You are using `torch.load`")  # torch 2.4, of its own pickles
def test_a_users_own_collate_fn_gets_a_list_as_before(dataset):
    def backwards(samples):
        assert isinstance(samples, list) and type(samples[:2]) is type(copy.copy(samples)) is list
        assert type(pickle.loads(pickle.dumps(samples))) is list and type(samples[0]) is tuple
        samples.reverse()
        return dataset.collate(samples)

    x, y = items(dataset)
    assert_same(epoch(DataLoader(dataset, 10, collate_fn=backwards)), (x[::-1], y[::-1]))
    (batch,) = DataLoader(dataset, 10)
    assert type(batch) is list
    assert_same(epoch([batch]), (x, y))


class Doubled(LedDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return 2 * x, y


class DoublingWrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __getattr__(self, name):
        return getattr(self.dataset, name)

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        x, y = self.dataset[index]
        return 2 * x, y


@pytest.mark.parametrize("collate", [LedDataset.collate, default_collate])
def test_a_users_own_getitem_is_never_passed_over(collate):
    for doubled in (Doubled(X), DoublingWrapper(LedDataset(X)), ConcatDataset([Doubled(X)])):
        assert_same(epoch(DataLoader(doubled, 4, collate_fn=collate))[:1], [2 * X])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("start", "collate"),
    [
        pytest.param("fork", None, marks=needs_fork),
        pytest.param("fork", LedDataset.collate, marks=needs_fork),
        ("spawn", LedDataset.collate),
    ],
)
def test_persistent_workers_follow_set_epoch(dataset, start, collate):
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    loader = DataLoader(dataset, 4, collate_fn=collate, **options)
    for number in (0, 5, 1):
        dataset.set_epoch(number)
        assert_same(epoch(loader), in_epoch(dataset, number))
    assert not np.array_equal(in_epoch(dataset, 0)[0], in_epoch(dataset, 5)[0])


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_copies_and_other_ranks_have_epochs_of_their_own(dataset):
    dataset.set_epoch(2)
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(dataset, 4, collate_fn=dataset.collate, **options)
    list(loader)
    rank = multiprocessing.get_context("fork").Process(target=dataset.set_epoch, args=(7,))
    rank.start()
    rank.join()
    for other in (copy.copy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert_same(items(other), in_epoch(dataset, 2))
        other.set_epoch(8)
    assert_same(epoch(loader), in_epoch(dataset, 2))
