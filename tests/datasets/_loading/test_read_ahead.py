import ctypes
import mmap
import os
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

from multiled.datasets import LedDataset, Loader
from multiled.datasets._arrays import page_cache
from multiled.datasets._arrays.stored_array import Prefetch, Regions, StoredArray
from multiled.transforms import Flip, LedLayout, RandomCrop, RandomShift, Rot90, SelectLeds

PAGE = mmap.PAGESIZE
GRID = LedLayout.grid(3, 3, orientation="right-down")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux gets advice")


class Listener(StoredArray):
    """A lazy array that refuses to read what no open prefetch holds."""

    def __init__(self, values, samples_ahead):
        super().__init__("listener")
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.samples_ahead, self.announced, self.open = samples_ahead, [], []
        self.is_strict = False

    def announce(self, regions):
        self.announced += regions.samples.tolist()
        self.open.append(prefetch := Heard(self.open, regions.samples.tolist()))
        return prefetch

    def _read(self, index):
        wanted = set(range(self.shape[0])[index[0]])
        assert not self.is_strict or wanted <= {n for one in [*self.open] for n in one.samples}
        return self.values[index]


class Heard(Prefetch):
    def __init__(self, open_ones, samples):
        super().__init__()
        self.open_ones, self.samples = open_ones, samples

    def close(self):
        self.open_ones.remove(self)  # a second time would raise


def listening_loader(samples_ahead=24, **options):
    numbers = np.arange(203, dtype="f4")[:, None, None]
    x = Listener(np.tile(numbers[..., None], (1, 2, 3, 3)), samples_ahead)
    y = Listener(np.tile(numbers, (1, 3, 3)), 100)
    loader = Loader(LedDataset(x, y, label_kind="image"), 3, shuffle=True, **options)
    x.is_strict = y.is_strict = True
    return x, y, loader


@pytest.mark.parametrize(
    "options",
    [{"num_workers": 0}, {"num_workers": 2}, {"device": "cpu"}, {"repeats": 2, "prefetch": 5}],
)
def test_a_ranks_samples_are_announced_in_order_and_as_far_ahead_as_asked(options):
    x, y, loader = listening_loader(shard="pad", rank=1, world_size=2, **options)
    delivered, total = [], len(loader.sampler)
    for batch in loader:
        delivered += batch.x[:, 0, 0, 0].int().tolist()
        ahead = len(x.announced) - len(delivered)
        assert min(24, total - len(delivered)) <= ahead <= 24 + 6 + 3 * options.get("prefetch", 2)
        assert sum(len(one.samples) for one in x.open) <= ahead + 3
    assert x.announced == y.announced == delivered and not x.open + y.open


def test_an_epoch_that_is_left_closes_all_and_a_resumed_one_announces_only_the_rest():
    x, y, loader = listening_loader(num_workers=2)
    order = [n for batch in listening_loader()[2] for n in batch.x[:, 0, 0, 0].int().tolist()]
    for number, _ in enumerate(loader):
        if number == 4:
            assert x.open
            break
    assert not x.open + y.open
    x.is_strict = y.is_strict = False  # a state tells the data by some of its values
    loader.load_state_dict(loader.state_dict())
    x.announced.clear()
    list(loader)
    assert x.announced == order[15:]


def test_an_array_that_wants_nothing_announced_hears_nothing():
    x, y, loader = listening_loader(samples_ahead=0)
    x.is_strict = False
    list(loader)
    assert not x.announced and sorted(y.announced) == list(range(203))


def numbered(path, shape):
    """Map a file in which each value is the number of the page that holds it."""
    np.save(path, np.zeros(shape, "f4"))
    mapped = np.load(path, mmap_mode="r+")
    mapped.reshape(-1)[:] = (mapped.offset + 4 * np.arange(mapped.size)) // PAGE + 1
    mapped.flush()
    return np.load(path, mmap_mode="r")


def pages_of(mapped, ranges):
    start = mapped.ctypes.data - mapped.offset
    found = {(at - start) // PAGE + 1 for first, end in ranges for at in range(first, end, PAGE)}
    return {page for page in found if 0 < page <= (mapped.offset + mapped.nbytes) // PAGE + 1}


@pytest.fixture
def requested(monkeypatch):
    """The ranges that are asked for, of files that all count as cold."""
    ranges = []
    monkeypatch.setattr(page_cache.PageFetcher, "_seems_cold", lambda *_: True)
    monkeypatch.setattr(page_cache, "request_pages", lambda at, n: ranges.append((at, at + n)))
    return ranges


@on_linux
@pytest.mark.parametrize("way", ["loader", "device", "collate"])
@pytest.mark.parametrize(
    ("frame", "transform"),
    [
        ((70, 90), None),
        ((70, 90), [SelectLeds([7, 2]), RandomCrop(20)]),
        ((70, 90), [Rot90(1), RandomCrop((50, 9))]),
        ((70, 90), [RandomShift(1), RandomCrop((30, 80))]),
        ((6, 3000), [Flip("horizontal"), RandomCrop((4, 500))]),
    ],
)
def test_the_pages_that_are_asked_for_are_those_that_are_delivered(
    tmp_path, requested, way, frame, transform
):
    mapped = numbered(tmp_path / "x.npy", (10, 9, *frame))
    dataset = Subset(LedDataset(mapped, layout=GRID, transform=transform), [8, 1, 5, 6, 3])
    if way == "collate":
        loader = DataLoader(dataset, 2, collate_fn=LedDataset.collate)
    else:
        loader = Loader(dataset, 2, shuffle=True, device="cpu" if way == "device" else None)
    delivered = {page for x, _ in loader for page in x.unique().int().tolist()} - {0}
    assert pages_of(mapped, requested) == delivered


@on_linux
def test_joined_files_and_their_labels_each_get_their_own_pages(tmp_path, requested):
    stacks = [numbered(tmp_path / f"x{n}.npy", (8, 9, 40, 40)) for n in range(2)]
    labels = [numbered(tmp_path / f"y{n}.npy", (8, 40, 40)) for n in range(2)]
    chosen = [[6, 0], [3, 5, 2]]
    parts = [
        LedDataset(x, y, label_kind="image", transform=SelectLeds([1, 8])).subset(rows)
        for x, y, rows in zip(stacks, labels, chosen, strict=True)
    ]
    list(Loader(ConcatDataset(parts), 2, shuffle=True))
    for x, y, rows in zip(stacks, labels, chosen, strict=True):
        assert pages_of(x, requested) == set(np.unique(x[rows][:, [1, 8]]))
        assert pages_of(y, requested) == set(np.unique(y[rows]))


@on_linux
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1, ::-1, ::-1, ::-1],
        lambda x: x.swapaxes(2, 3),
        lambda x: x.reshape(6, 40, 2500, 3).transpose(0, 3, 1, 2),
        lambda x: x[:, :, ::2, 100:],
    ],
)
def test_the_pages_of_a_window_in_any_memory_order(tmp_path, view):
    mapped = numbered(tmp_path / "x.npy", (6, 3, 40, 2500))
    x, channels = view(mapped), np.array([[2, -1, 0], [1, 1, -1]])
    windows = np.array([[3, 5, 17, 30], [0, 11, 9, 40]])
    ranges = page_cache.page_ranges(x, Regions(np.array([4, 1]), channels, windows))
    needed = {*np.unique(x[4, [0, 2], 3:17, 5:30]), *np.unique(x[1, 1, 0:9, 11:40])}
    assert pages_of(mapped, ranges.tolist()) == needed


@on_linux
def test_interleaved_samples_and_a_file_in_memory_get_no_advice(tmp_path, monkeypatch):
    x, ranges = numbered(tmp_path / "x.npy", (10, 9, 20, 20)), []
    monkeypatch.setattr(page_cache, "request_pages", lambda *pages: ranges.append(pages))
    assert len(list(Loader(LedDataset(x), 2, shuffle=True))) == 5 and not ranges
    assert page_cache.samples_ahead(x) and not page_cache.samples_ahead(x.T)


def test_other_systems_read_as_before(tmp_path, monkeypatch, requested):
    monkeypatch.setattr(page_cache, "_HAS_ADVICE", False)
    mapped = numbered(tmp_path / "x.npy", (4, 9, 8, 8))
    batches = [x for x, _ in Loader(LedDataset(mapped).subset([3, 0, 2]), 2)]
    assert np.array_equal(torch.cat(batches), mapped[[3, 0, 2]]) and not requested


def pages_in_memory(mapped):
    """Of this file alone: what the process reads would count its libraries' pages too."""
    start = mapped.ctypes.data - mapped.offset
    found = (ctypes.c_ubyte * -(-(mapped.offset + mapped.nbytes) // PAGE))()
    size = ctypes.c_size_t(len(found) * PAGE)
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(start), size, found) == 0
    return set(np.flatnonzero(np.array(found) & 1).tolist())


@on_linux
def test_a_cold_file_is_read_no_further_than_it_is_needed(tmp_path):
    path, rows = tmp_path / "x.npy", np.random.default_rng(0).permutation(400)[:40]
    np.save(path, np.ones((400, 10, 32, 32), "f4"))
    mapped = np.load(path, mmap_mode="r")
    loader = Loader(LedDataset(mapped).subset(rows), 8)
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if len(kept := pages_in_memory(mapped)) * PAGE >= mapped.nbytes:
        pytest.skip("the temporary folder is on no disk")
    assert all((x == 1).all() for x, _ in loader)
    places = mapped.offset + (rows[:, None] * mapped[0].size + np.arange(mapped[0].size)) * 4
    assert set() < pages_in_memory(mapped) - kept <= set(np.unique(places // PAGE).tolist())


@on_linux
@pytest.mark.parametrize("is_kept", [True, False])
def test_most_of_a_file_is_left_to_huge_pages_for_as_long_as_they_stay(
    tmp_path, monkeypatch, requested, is_kept
):
    mapped, own, others = numbered(tmp_path / "x.npy", (64, 1, 32, 32)), [0], [0]

    def madvise(address, size, advice):
        own[0] += 2**13 * (advice == page_cache._MADV_POPULATE_READ)  # blocks of 512 bytes

    monkeypatch.setattr(page_cache, "_madvise", lambda releases_gil: madvise)
    monkeypatch.setattr(
        page_cache, "_blocks_read", lambda of_process=False: own[0] + of_process * others[0]
    )
    loader = Loader(LedDataset(mapped), 8, shuffle=True)
    assert len(list(loader)) == 8 and not requested
    others[0] += 0 if is_kept else 3 * mapped.nbytes // 512
    delivered = {int(page) for x, _ in loader for page in x.unique()}
    assert pages_of(mapped, requested) == (set() if is_kept else delivered)
