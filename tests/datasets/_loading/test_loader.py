import gc
import pickle
import signal
import threading
import time
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from support import assert_same, epoch, indices, items, noise, run_python

from multiled.datasets import Batch, LedDataset, Loader, roundrobin, speed_check
from multiled.transforms import Flip, LedLayout, Normalize

X, Y = noise(23, 4, 8, 8), np.arange(23)


@pytest.fixture(autouse=True)
def no_stray_thread(new_threads):
    yield
    assert not [one for one in new_threads() if one.name.startswith("multiled")]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x,
        lambda x: x[1:2, 1],
        lambda x: x.numpy(),
        lambda x: x.numpy()[1:][::2],
        lambda x: x.detach().view(-1)[5:9].numpy(),
        lambda x: np.from_dlpack(x),
    ],
)
def test_what_the_user_keeps_is_never_overwritten(workers, keep):
    loader = Loader(LedDataset(X, Y), 3, num_workers=workers)
    kept = [keep(x) for x, _ in loader]
    for _ in range(2):
        for x, _ in loader:
            x.zero_()
    for start, found in zip(range(0, 23, 3), kept, strict=True):
        assert_array_equal(found, keep(torch.tensor(X[start : start + 3])))


def test_an_autograd_graph_keeps_its_batch():
    weight = torch.ones(1, requires_grad=True)
    loader = Loader(LedDataset(X.astype("f8")), 2, num_workers=2, dtype=torch.float64)
    sum((x * weight).sum() for x, _ in loader).backward()
    assert weight.grad.item() == pytest.approx(X.sum(dtype="f8"))


@pytest.mark.parametrize("kind", ["class", "value", "image"])
def test_editing_a_batch_changes_no_data(kind):
    y = X[:, 0].copy() if kind == "image" else Y.copy()
    dataset = LedDataset(X.copy(), y, label_kind=kind, columns={"n": Y.copy()})
    before, loader = items(dataset), Loader(dataset, 23, extras="n")
    for batch in loader:
        for tensor in (*batch, batch.extras["n"], *dataset[0]):
            tensor.fill_(-1)
    assert_same(items(dataset), before)
    assert next(iter(loader)).extras["n"].tolist() == Y.tolist()


@pytest.mark.parametrize("workers", [0, 2])
def test_train_and_val_get_by_on_four_buffers_without_the_garbage_collector(workers):
    loaders = [Loader(LedDataset(X), 2, num_workers=workers) for _ in range(2)]
    gc.disable()
    try:
        addresses = {x.data_ptr() for loader in loaders * 3 for x, _ in loader}
    finally:
        gc.enable()
    assert len(addresses) <= 4


def test_one_seed_gives_the_same_batches_for_any_workers_and_epochs_differ():
    def two_epochs(seed=1, **options):
        loader = Loader(LedDataset(X, Y), 5, shuffle=True, seed=seed, **options)
        return [epoch(loader), epoch(loader)]

    first, second = two_epochs(num_workers=0)
    assert sorted(first[1]) == Y.tolist() and first[1].tolist() != second[1].tolist()
    assert_array_equal(first[0], X[first[1]])
    assert two_epochs(seed=2)[0][1].tolist() != first[1].tolist()
    for workers, prefetch in ((None, 2), (1, 0), (3, 1), (2, 50)):
        found = two_epochs(num_workers=workers, prefetch=prefetch)
        assert_same([*found[0], *found[1]], [*first, *second])


def test_the_order_of_a_seed_is_fixed_across_releases():
    loader = Loader(LedDataset(X[:8]), 8, shuffle=True, seed=1, extras="index")
    assert indices(loader) + indices(loader) == [[6, 1, 5, 7, 2, 0, 3, 4], [0, 4, 1, 5, 3, 7, 6, 2]]


def test_an_iterator_takes_its_epoch_at_its_first_next():
    reference = Loader(LedDataset(X), 5, shuffle=True, extras="index")
    epochs = [indices(reference) for _ in range(6)]
    loader = Loader(LedDataset(X), 5, shuffle=True, extras="index", num_workers=2)
    early, late, _unused = iter(loader), iter(loader), iter(loader)
    loader.sampler.set_epoch(3)
    assert list(loader.sampler) == np.concatenate(epochs[3]).tolist()
    pairs = list(zip(late, early, strict=True))
    assert [indices(batches) for batches in zip(*pairs, strict=True)] == epochs[3:5]
    assert indices(loader) == epochs[5]
    loader.sampler.set_epoch(5)
    assert indices(loader) == epochs[5]


def test_len_and_drop_last():
    assert len(Loader(LedDataset(X), 5)) == 5
    dropping = Loader(LedDataset(X), 5, drop_last=True)
    assert len(dropping) == 4 and [batch.batch_size for batch in dropping] == [5] * 4


def test_break_and_a_counting_consumer_leave_no_thread(new_threads):
    loader = Loader(LedDataset(X), 2, num_workers=3)
    for _ in loader:
        assert len(new_threads()) == 3
        break
    assert new_threads() == []
    iterator = iter(loader)
    for _ in range(len(loader)):
        next(iterator)
    assert new_threads() == []


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_an_exception_in_a_transform_reaches_the_caller_at_its_batch(workers, raised, seen):
    def fail_at_nine(x, y):
        if y == 9:
            raise raised
        return x, y

    delivered = []
    with pytest.raises(seen):
        for _, y in Loader(LedDataset(X, Y, transform=fail_at_nine), 4, num_workers=workers):
            delivered += y.tolist()
    assert delivered == list(range(8))


def test_ctrl_c_while_waiting_for_a_batch(press_ctrl_c):
    def interrupt(x, y):
        if y == 6:
            press_ctrl_c()
            time.sleep(0.1)
        return x, y

    with pytest.raises(KeyboardInterrupt):
        list(Loader(LedDataset(X, Y, transform=interrupt), 2, num_workers=2))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_while_a_loop_is_left_early_is_not_swallowed():
    script = """
import signal, threading, time
import numpy as np
from multiled.datasets import LedDataset, Loader

working, leaving = threading.Event(), threading.Event()

def slow(x, y):
    if y == 1:
        working.set()
        leaving.wait()
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
    return x, y

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    dataset = LedDataset(np.ones((4, 1, 2, 2)), np.arange(4), transform=slow)
    for batch in Loader(dataset, 1, num_workers=2):
        working.wait()
        leaving.set()
        break
    for _ in range(100):
        time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_python("-c", script).stdout.strip() == "interrupted"


def test_torchs_thread_count_is_left_alone_for_this_thread_and_later_ones():
    before, seen = torch.get_num_threads(), []
    torch.set_num_threads(3)
    try:
        for _ in Loader(LedDataset(X), 12, num_workers=2):
            later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
            later.start()
            later.join()
        assert [*seen, torch.get_num_threads()] == [3, 3, 3]
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "mode", [torch.inference_mode, lambda: torch.autocast("cpu"), lambda: torch.device("meta")]
)
def test_the_callers_modes_do_not_reach_the_batch(workers, mode):
    transform = [
        Normalize(0, 2),
        Flip("vertical"),
        lambda x, y: (x @ torch.eye(8, device="cpu"), y),
    ]
    layout = LedLayout.grid(1, 4, orientation="right-down")
    with mode():
        dataset = LedDataset(X, Y, layout=layout, transform=transform)
        batches = [*Loader(dataset, 23, num_workers=workers), dataset[0]]
    assert not any(tensor.is_inference() for batch in batches for tensor in batch)
    assert_same(epoch(batches[:1]), (X[:, :, ::-1] / 2, Y))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_dtype_applies_to_stacks_and_image_labels(dtype):
    x, y = next(iter(Loader(LedDataset(X, X[:, 0], label_kind="image"), 23, dtype=dtype)))
    assert torch.equal(x, torch.tensor(X).to(dtype)) and torch.equal(y, x[:, 0])
    assert x.dtype == y.dtype == dtype


def test_counts_that_overflow_a_float16_batch_are_an_error():
    with pytest.raises(ValueError, match="overflows float16.*scale="):
        list(Loader(LedDataset(np.full((1, 1, 1, 1), 65535, "u2")), 1, dtype=torch.float16))


def test_pin_memory_is_harmless_without_cuda():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batch = next(iter(Loader(LedDataset(X), 4, pin_memory=True))).pin_memory()
    assert batch.x.is_pinned() == torch.cuda.is_available()
    assert_array_equal(batch.x, X[:4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 2.0}, "batch_size must be a whole number"),
        ({"num_workers": -1}, "num_workers must be at least 0"),
        ({"dtype": torch.int32}, "dtype must be one of"),
        ({"batch_size": 50, "drop_last": True}, "leaves no batch"),
        ({"shard": "even"}, "pad, exact"),
        ({"rank": 1}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"extras": "age"}, "no column 'age'"),
        ({"balanced": True}, "needs class labels"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Loader(LedDataset(X), **{"batch_size": 2, **options})


@pytest.mark.filterwarnings("ignore:You are using `torch.load`")  # torch 2.4, of its own pickles
def test_extras_stay_aligned_and_travel_with_the_batch():
    columns = {"patient": [f"p{n % 5}" for n in Y], "age": [None if n == 3 else n / 2 for n in Y]}
    dataset, names = LedDataset(X, Y, columns=columns), ("index", "patient", "age")
    with pytest.raises(ValueError, match="'age' has 1 missing numbers.*sample 3.*fill_missing"):
        Loader(dataset, 4, extras=names)
    loader = Loader(dataset, 4, shuffle=True, extras=names, fill_missing=-1)
    for original in pickle.loads(pickle.dumps(loader)):
        batch = pickle.loads(pickle.dumps(original)).to("cpu", non_blocking=True)
        x, y = batch
        assert isinstance(batch, Batch) and x is batch.x and batch.batch_size == len(y)
        assert batch.extras["index"].tolist() == y.tolist()
        assert batch.extras["patient"] == [f"p{n % 5}" for n in y.tolist()]
        assert batch.extras["age"].tolist() == [-1 if n == 3 else n / 2 for n in y.tolist()]
    assert batch.to("meta").extras["age"].is_meta


def test_roundrobin_takes_turns_and_passes_errors_on():
    long, short = (Loader(LedDataset(X[:n], Y[:n] + n), 1, num_workers=2) for n in (4, 2))
    assert [y.item() for _, y in roundrobin(long, [], short)] == [4, 2, 5, 3, 6, 7]
    with pytest.raises(ZeroDivisionError):
        list(roundrobin(long, (1 / n for n in (1, 0))))


def test_speed_check_counts_bytes_and_leaves_the_epoch_to_come(capsys):
    loader = Loader(LedDataset(X, Y), 5, shuffle=True)
    state = loader.state_dict()
    speed = speed_check(loader, batches=2)
    assert speed.bytes_per_second / speed.samples_per_second == pytest.approx(X[0].nbytes + 8)
    assert capsys.readouterr().out == f"{speed}\n"
    assert loader.state_dict() == state
