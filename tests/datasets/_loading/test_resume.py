import itertools
import json

import numpy as np
import pytest
from support import assert_same, epoch, indices, noise, write_task

from multiled.datasets import LedDataset, Loader, make_loaders
from multiled.transforms import DetectorNoise, LedLayout, RandomCrop, Shift

X, Y = noise(14, 4, 6, 6), np.arange(14) % 3 // 2


def loader(x=X, y=Y, transform=(), batch_size=4, data_seed=0, **options):
    transform = [RandomCrop(4), DetectorNoise(read=0.1), *transform]
    dataset = LedDataset(x, y, layout=LedLayout.grid(2, 2), transform=transform, seed=data_seed)
    return Loader(dataset, batch_size, **{"shuffle": True, "extras": "index", **options})


def saved(one):
    return json.loads(json.dumps(one.state_dict()))


@pytest.mark.parametrize("options", [{}, {"balanced": True}, {"drop_last": True}])
@pytest.mark.parametrize("taken", range(8))
def test_a_resumed_run_gives_the_very_batches_of_an_unbroken_one(taken, options):
    unbroken, first = loader(**options), loader(num_workers=2, prefetch=5, **options)
    expected = [batch for _ in range(3) for batch in unbroken]
    stream = (batch for _ in range(3) for batch in first)
    before = list(itertools.islice(stream, taken))
    second = loader(num_workers=0, **options)
    second.load_state_dict(saved(first))
    assert second.state_dict() == first.state_dict() and len(second) == len(unbroken)
    rest = itertools.islice((batch for _ in range(3) for batch in second), len(expected) - taken)
    assert_same(epoch([*before, *rest]), epoch(expected))


@pytest.mark.parametrize("taken", [1, 4])
def test_setting_the_same_epoch_keeps_the_position_and_another_does_not(taken):
    reference, first = loader(), loader()
    epochs = [indices(reference) for _ in range(2)]
    list(itertools.islice(first, taken))
    for number, expected in ((0, epochs[0][taken:]), (1, epochs[1])):
        second = loader()
        second.load_state_dict(saved(first))
        batches = iter(second)
        second.sampler.set_epoch(number)
        assert indices(batches) == expected


def test_what_was_consumed_is_not_read_again():
    read = []

    def note(x, y):
        read.append(int(y))
        return x, y

    first, second = (loader(y=np.arange(14), transform=[note], num_workers=0) for _ in range(2))
    consumed = next(iter(first)).y.tolist()
    read.clear()
    second.load_state_dict(saved(first))
    list(second)
    assert sorted(read + consumed) == list(range(14))


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (1, 4)])
def test_after_a_change_of_world_size_the_rest_comes_once(before, after):
    def ranks(size):
        return [loader(batch_size=2, shard="exact", rank=r, world_size=size) for r in range(size)]

    old, seen = ranks(before), []
    for one in old:
        seen += indices(itertools.islice(one, 2))
    assert all(saved(one) == saved(old[0]) for one in old)
    for one in ranks(after):
        one.load_state_dict(saved(old[0]))
        seen += indices(one)
    assert sorted(np.concatenate(seen)) == list(range(14))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"data_seed": 1}, "data set's seed"),
        ({"batch_size": 2}, "batch_size was 4 and is 2"),
        ({"shuffle": False}, "shuffle"),
        ({"x": X[:9], "y": Y[:9]}, "number of samples was 14 and is 9"),
        ({"x": X + 1}, "data was"),
        ({"y": 1 - Y}, "labels was"),
        ({"transform": [Shift("N1")]}, r"Shift\('N1'"),
    ],
)
def test_a_state_from_other_data_or_settings_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        loader(**change).load_state_dict(saved(loader()))


def test_other_things_are_no_state():
    with pytest.raises(ValueError, match="not a Loader's state"):
        loader().load_state_dict({"epoch": 1})
    with pytest.raises(ValueError, match="version 2"):
        loader().load_state_dict({**saved(loader()), "version": 2})


def test_a_state_is_small_and_outlives_a_move_and_a_change_of_storage(tmp_path):
    write_task("hela", tmp_path / "old", levels=(2, 4))
    first, _, _ = make_loaders("hela", "old", batch_size=4, storage="ram", extras="index")
    batches = iter(first)
    next(batches)
    state = saved(first)
    assert len(json.dumps(state)) < 1000
    (tmp_path / "old").rename(tmp_path / "new")
    second, _, _ = make_loaders("hela", "new", batch_size=4, storage="mmap", extras="index")
    second.load_state_dict(state)
    assert indices(second) == indices(batches)
    with pytest.raises(ValueError, match="labels was"):
        make_loaders("hela", "new", batch_size=4, level=4)[0].load_state_dict(state)
