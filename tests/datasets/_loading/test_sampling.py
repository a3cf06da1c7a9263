"""Balance, splits and shards."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import epoch, indices, noise

from multiled.datasets import LedDataset, Loader, get_dataset, make_loaders, register_task
from multiled.transforms import DetectorNoise


def labelled(y, **options):
    return LedDataset(np.zeros((len(y), 1, 1, 1)), y, **options)


@given(
    counts=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    each=st.integers(1, 3),
    ranks=st.integers(1, 3),
)
def test_every_balanced_batch_has_equal_counts_and_nothing_is_left_out(counts, each, ranks):
    y = np.repeat(np.arange(len(counts)) * 3, counts)
    options = {
        "shuffle": True,
        "balanced": True,
        "extras": "index",
        "shard": "exact",
        "world_size": ranks,
    }
    seen = []
    for rank in range(ranks):
        for batch in indices(Loader(labelled(y), each * len(counts), rank=rank, **options)):
            per_class = collections.Counter(y[batch])
            assert len(per_class) == len(counts) and len(set(per_class.values())) == 1
            seen += batch
    times = np.bincount(seen, minlength=len(y))
    for label, count in enumerate(counts):
        assert set(times[y == 3 * label]) <= {max(counts) // count, -(-max(counts) // count)}


def test_a_repeated_sample_gets_new_draws_and_an_odd_batch_is_within_one():
    dataset = labelled([0] * 9 + [1], transform=DetectorNoise(read=1))
    loader = Loader(dataset, 3, balanced=True)
    assert all(sorted(np.bincount(y)) == [1, 2] for _, y in loader)
    assert len(np.unique(epoch(loader)[0])) == 18
    with pytest.raises(ValueError, match="at least the 2 classes"):
        Loader(dataset, 1, balanced=True)


Y = np.array([0] * 40 + [1] * 15 + [2] * 5)
PATIENT = np.array([f"p{n // 5}" if n % 2 else f"P{n // 5}" for n in range(60)])


@pytest.fixture
def study():
    register_task(
        "study", lambda root: LedDataset(noise(60, 1, 1, 1), Y, columns={"patient": PATIENT})
    )

    def split(**options):
        train, val = (
            get_dataset("study", split=one, **options).indices for one in ("train", "val")
        )
        assert sorted([*train, *val]) == list(range(60))
        return train, val

    return split


def test_balance_and_drop_last_apply_to_train_alone(study):
    train, val, _ = make_loaders("study", batch_size=9, balanced=True, drop_last=True)
    assert all(np.bincount(y).tolist() == [3, 3, 3] for _, y in train)
    assert epoch(val)[1].tolist() == Y[study()[1]].tolist()


def test_fraction_and_split_seed(study):
    order = np.random.RandomState(7).permutation(60)
    assert study(val_fraction=0.9, split_seed=7)[0].tolist() == order[:6].tolist()


@pytest.mark.parametrize("seed", range(4))
def test_stratified_and_grouped_splits(study, seed):
    _, val = study(stratify=True, split_seed=seed)
    assert np.bincount(Y[val]).tolist() == [8, 3, 1]
    for stratify in (False, True):
        train, val = study(group="patient", stratify=stratify, split_seed=seed)
        assert not set(train // 5) & set(val // 5) and 10 <= len(val) <= 15
    assert set(Y[val]) == {0, 1}


@pytest.mark.parametrize("options", [{}, {"stratify": True}, {"group": "patient"}])
def test_the_folds_cover_each_sample_once(study, options):
    folds = [study(folds=4, fold=fold, **options)[1] for fold in range(4)]
    assert sorted(np.concatenate(folds)) == list(range(60))
    assert [len(val) for val in folds] == [15] * 4
    if "stratify" in options:
        assert np.ptp([np.bincount(Y[val]) for val in folds], axis=0).max() == 1
    if "group" in options:
        assert all(len(set(val // 5)) == 3 for val in folds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fold": 1}, "needs folds="),
        ({"folds": 3, "fold": 3}, "from 0 to 2"),
        ({"folds": 3, "val_fraction": 0.1}, "does not apply"),
        ({"folds": 13, "group": "patient"}, "got 12"),
        ({"group": "ward"}, "no column 'ward'; this data has 'patient'"),
        ({"val_fraction": 20}, "below 1"),
    ],
)
def test_bad_split_options(study, options, message):
    with pytest.raises(ValueError, match=message):
        study(**options)


@settings(max_examples=150)
@pytest.mark.filterwarnings("ignore:rank and world_size have no effect")
@given(count=st.integers(1, 30), batch_size=st.integers(1, 5), ranks=st.integers(1, 4))
def test_shards(count, batch_size, ranks):
    def shards(shard, **more):
        options = {"shuffle": True, "extras": "index", "shard": shard, "world_size": ranks, **more}
        loaders = [
            Loader(labelled([0] * count), batch_size, rank=r, **options) for r in range(ranks)
        ]
        batches = [indices(loader) for loader in loaders]
        assert [len(loader) for loader in loaders] == [len(one) for one in batches]
        return batches, [index for one in batches for batch in one for index in batch]

    assert sorted(shards("exact")[1]) == list(range(count))
    batches, seen = shards("pad")
    assert len({tuple(map(len, one)) for one in batches}) == 1
    assert set(seen) == set(range(count)) and len(seen) < count + ranks
    assert sorted(shards(None)[1]) == sorted(list(range(count)) * ranks)
    if count >= batch_size * ranks:
        _, seen = shards("pad", drop_last=True)
        assert len(set(seen)) == len(seen) == count - count % (batch_size * ranks)


def test_drop_last_counts_the_ranks_and_a_rank_needs_a_shard():
    dataset = labelled([0] * 15)
    with pytest.raises(ValueError, match="no batch of 5 on each of 4 ranks from 15 samples"):
        Loader(dataset, 5, drop_last=True, shard="pad", rank=0, world_size=4)
    with pytest.warns(UserWarning, match="no effect without shard="):
        assert len(Loader(dataset, 5, rank=1, world_size=3)) == 3
