"""The cache of fetched samples, and the processes that share it."""

import errno
import gc
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from published import (
    SAMPLE_BYTES,
    assert_holds,
    cache_bytes,
    cache_files,
    fetched_rows,
    publish,
    write_store,
)
from support import slow
from torch.utils.data import DataLoader

from multiled.datasets import Loader, OptionError, get_dataset
from multiled.datasets._engine import host_executor
from multiled.datasets._remote import cache

TRAIN = list(range(32))
pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs forks and sparse files"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning"),
]


def fetched_by_an_epoch(published, dataset=None, **options):
    server, address, path = published
    assert_holds(Loader(dataset or get_dataset(address, **options), 4), path, TRAIN)
    return fetched_rows(server, path)


def test_a_second_epoch_and_a_later_run_read_the_map(published, monkeypatch, only_the_kernel):
    server, address, path = published
    monkeypatch.setattr(host_executor, "staged", None)
    dataset = get_dataset(address)
    assert fetched_by_an_epoch(published, dataset) == TRAIN
    server.requests.clear()
    assert_holds(Loader(dataset, 4), path, TRAIN)
    assert server.requests == []
    mirror = publish(server, path, "/elsewhere.h5")
    assert fetched_by_an_epoch(published, get_dataset(mirror)) == []


def test_a_size_of_zero_keeps_nothing(published):
    dataset = get_dataset(published[1], cache_size=0)
    for _ in range(2):
        assert fetched_by_an_epoch(published, dataset) == TRAIN
    assert not Path("cache").exists()


@pytest.mark.parametrize("pages", [1, 3, 30])
def test_a_full_cache_keeps_what_it_has(published, pages):
    dataset = get_dataset(published[1], cache_size=pages * 4096)
    assert fetched_by_an_epoch(published, dataset) == TRAIN
    again = fetched_by_an_epoch(published, dataset)
    assert again == fetched_by_an_epoch(published, dataset)
    assert len(again) >= 32 - pages and (pages < 30 or len(again) < 28)
    assert cache_bytes() <= (pages + 2) * 4096  # a file system may add a page to each file


def test_only_stores_that_are_closed_make_room(published):
    server, address, _ = published
    other, size = write_store("other", seed=1), 70 * SAMPLE_BYTES
    second = server, publish(server, other, "/other.h5"), other
    first = get_dataset(address, cache_size=size)
    fetched_by_an_epoch(published, first)
    fetched_by_an_epoch(second, cache_size=size)
    assert fetched_by_an_epoch(published, first) == []
    del first
    gc.collect()
    assert len(fetched_by_an_epoch(second, cache_size=size)) > 20
    assert fetched_by_an_epoch(second, cache_size=size) == []
    assert cache_bytes() <= size
    gc.collect()
    fetched_by_an_epoch(second, cache_size="40 kB")
    assert cache_bytes() <= 40_000


@pytest.mark.parametrize(
    ("given", "size"), [(5, 5), (2e10, 2 * 10**10), ("1.5 GB", 15 * 10**8), ("2MiB", 2**21)]
)
def test_sizes_as_people_write_them(given, size):
    assert cache.checked_cache_size(given) == size


@pytest.mark.parametrize("size", [-1, True, "much", float("nan")])
def test_what_is_no_size(published, size):
    with pytest.raises(OptionError, match="cache_size"):
        get_dataset(published[1], cache_size=size)


def test_a_file_takes_no_cache_size(published):
    with pytest.raises(OptionError, match="does not apply"):
        get_dataset(published[2], cache_size=0)


def test_a_disk_that_fills_up_gives_a_warning_and_the_right_samples(published, monkeypatch):
    dataset, write, calls = get_dataset(published[1]), os.pwrite, []

    def until_full(descriptor, data, offset):
        calls.append(offset)
        if len(calls) > 20:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[:3000], offset)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space left"):
        patch.setattr(os, "pwrite", until_full)
        fetched_by_an_epoch(published, dataset)
    assert len(fetched_by_an_epoch(published)) > 20


@pytest.mark.parametrize("cause", ["no folder", "nearly full", "locked"])
def test_a_cache_that_cannot_be_used_is_passed_over(published, monkeypatch, cause):
    import fcntl

    Path("cache").mkdir()
    monkeypatch.setattr(cache, "_LOCK_SECONDS", 0.01)
    with Path("cache/lock").open("wb") as lock:
        if cause == "no folder":
            monkeypatch.setenv("MULTILED_CACHE", "cache/lock")
        elif cause == "nearly full":
            usage = shutil.disk_usage(".")._replace(total=10**12, free=10**8)
            monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
        else:
            fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.warns(UserWarning, match="MULTILED_CACHE"):
            assert fetched_by_an_epoch(published) == TRAIN


def test_what_a_power_cut_leaves_is_fetched_again(published):
    fetched_by_an_epoch(published)
    for path in cache_files():
        with path.open("r+b") as file:
            file.seek(4096 * (1 + 7) + 100)
            file.write(bytes(50))
    assert fetched_by_an_epoch(published) == [7]
    assert fetched_by_an_epoch(published) == []
    gc.collect()
    for path in cache_files():
        os.truncate(path, 5000)
    assert fetched_by_an_epoch(published) == TRAIN


def test_a_later_reader_does_not_hide_that_the_cache_was_emptied_under_another(published):
    dataset = get_dataset(published[1])
    fetched_by_an_epoch(published, dataset)
    for path in cache_files():
        os.truncate(path, 0)
    with pytest.warns(UserWarning, match="truncated"):
        assert fetched_by_an_epoch(published) == TRAIN
    with pytest.raises(OSError, match="truncated"):
        fetched_by_an_epoch(published, dataset)


def test_a_cache_may_be_deleted_while_it_is_used(published):
    dataset = get_dataset(published[1])
    fetched_by_an_epoch(published, dataset)
    shutil.rmtree("cache")
    assert fetched_by_an_epoch(published, dataset) == []


def die_while_writing(address):
    def half(descriptor, data, offset, write=os.pwrite):
        if len(data) >= SAMPLE_BYTES and offset > 10 * SAMPLE_BYTES:
            with cache._lock, cache._folder_lock(cache.cache_folder()):
                write(descriptor, data[:100], offset)
                os.kill(os.getpid(), signal.SIGKILL)
        return write(descriptor, data, offset)

    os.pwrite = half
    list(Loader(get_dataset(address), 4))


def test_a_killed_run_leaves_a_cache_that_works(published):
    child = multiprocessing.get_context("fork").Process(
        target=die_while_writing, args=[published[1]]
    )
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    published[0].ranges.clear()
    assert set(TRAIN[20:]) <= set(fetched_by_an_epoch(published))
    assert fetched_by_an_epoch(published) == []


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("start", "size"), [("fork", None), ("fork", 0), ("fork", 10**5), slow("spawn", None)]
)
def test_a_data_loaders_workers_fetch_and_share(published, start, size):
    server, address, path = published
    dataset = get_dataset(address, cache_size=size)
    under_way = iter(Loader(dataset, 2))
    next(under_way)
    options = {"num_workers": 2, "multiprocessing_context": start, "timeout": 60}
    assert_holds(DataLoader(dataset, 4, collate_fn=dataset.collate, **options), path, TRAIN)
    under_way.close()
    server.ranges.clear()
    if size is None:
        assert fetched_by_an_epoch(published, dataset) == []
    else:
        assert cache_bytes() <= size
