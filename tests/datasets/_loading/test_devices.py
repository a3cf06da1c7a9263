"""The torch executor in a loader: on the CPU, on a GPU, and on "meta", which has no values."""

import collections
import pickle

import numpy as np
import pytest
import torch
from fake_device import DEVICE, FakeDevice, is_on_device
from support import assert_same, assert_serves, epoch, noise, write_task
from torch.utils._python_dispatch import TorchDispatchMode

from multiled.datasets import Batch, LedDataset, Loader, make_loaders, register_task
from multiled.transforms import (
    DetectorNoise,
    Flip,
    Illuminate,
    LedLayout,
    Normalize,
    Quantize,
    RandomCrop,
    RandomDihedral,
    RandomShift,
    SelectLeds,
    Shift,
)
from multiled.transforms._program import gather


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"device": 0}, {"storage": "device"}])
def test_asking_for_cuda_where_there_is_none(tmp_path, options):
    write_task("malaria", tmp_path)
    with pytest.raises(RuntimeError, match="needs CUDA.*Leave device out"):
        make_loaders("malaria", tmp_path, batch_size=2, **options)


@pytest.mark.parametrize("task", ["malaria", "mnist"])
def test_device_storage_gathers_the_same_values_from_one_copy(tmp_path, task):
    expected = write_task(task, tmp_path)
    train, val, _ = make_loaders(
        task, tmp_path, batch_size=4, storage="device", device="cpu", extras="index"
    )
    assert_serves(train, *expected["train"])
    assert_serves(val, *expected["val"])
    ((copy, _),) = val.dataset._pipeline.samples.stacks.device_copies.values()
    assert copy.dtype == torch.float16


def test_everything_ends_up_on_the_device():
    transform = [
        RandomCrop(4),
        RandomDihedral(),
        RandomShift(1),
        Normalize(0, 2),
        Quantize(2),
        Illuminate("dpc"),
    ]
    layout = LedLayout.grid(3, 3, orientation="right-down")
    dataset = LedDataset(
        noise(6, 9, 6, 6), noise(6, 6, 6), layout=layout, label_kind="image", transform=transform
    )
    batch = next(iter(Loader(dataset, 6, device="meta", extras="index", num_workers=2)))
    assert batch.x.is_meta and batch.y.is_meta and batch.extras["index"].is_meta
    assert (batch.x.shape, batch.y.shape) == ((6, 1, 4, 4), (6, 4, 4))


def loader_of(x, y=None, side=3, label_kind=None, **options):
    layout = LedLayout.grid(side, side, orientation="left-down")
    columns = {"name": [f"p{n}" for n in range(len(x))], "age": np.arange(len(x)) / 3}
    dataset = LedDataset(x, y, layout=layout, label_kind=label_kind, columns=columns)
    register_task("own", lambda root: {"train": dataset, "val": dataset}, replace=True)
    return make_loaders("own", **{"batch_size": 4, **options})[0]


def resident(x, y=None, device="cpu", **options):
    return loader_of(x, y, storage="device", device=device, **options)


def same_function(x, y):
    return x, y


ROUTES = [
    pytest.param({"device": "cpu", "storage": "device"}, id="cpu"),
    pytest.param({"device": "cuda", "storage": "device"}, id="resident", marks=pytest.mark.cuda),
    pytest.param({"device": "cuda"}, id="staged", marks=pytest.mark.cuda),
    pytest.param({"device": "cuda", "register_memory": True}, id="direct", marks=pytest.mark.cuda),
]
MOVES = [RandomDihedral(), RandomShift(1), RandomCrop(4)]
EXACT = {
    "plain": [],
    "selected": [SelectLeds([0, 1, 2])],
    "flipped": [Flip("vertical")],
    "moved": [*MOVES, Normalize(np.arange(9), np.arange(1, 10) / 7), Shift("N1", "fill")],
    "later": [same_function, *MOVES, Normalize(3, 7)],
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(
    ("stored", "dtype", "label_shape"),
    [
        ("f2", torch.float32, (6, 6)),
        ("u2", torch.bfloat16, (12, 12, 2)),
        ("u1", torch.float16, (2, 6, 6)),
        ("f8", torch.float64, (6, 6)),
    ],
)
def test_batches_equal_the_kernels(monkeypatch, route, large, name, stored, dtype, label_shape):
    x = (noise(27, 9, 6, 6) * (250 if stored == "u1" else 65_000)).astype(stored)
    options = {"label_kind": "image", "dtype": dtype, "scale": 0.3, "extras": ("name", "age")}
    options["transform"] = [*EXACT[name], Quantize(5)]
    expected = list(loader_of(x, noise(27, *label_shape), **options))
    if large:
        monkeypatch.setattr(gather, "_LARGE_SAMPLE", 1)
    loader = loader_of(x, noise(27, *label_shape), **options, **route)
    for found, wanted in zip(loader, expected, strict=True):
        torch.testing.assert_close(tuple(found.to("cpu")), tuple(wanted), rtol=0, atol=0)
        assert found.x.is_contiguous() and found.y.is_contiguous()
        assert found.extras["name"] == wanted.extras["name"]
        assert torch.equal(found.extras["age"].cpu(), wanted.extras["age"])


@pytest.mark.parametrize("large", [1, 2**22])
@pytest.mark.parametrize("storage", ["auto", "device"])
@pytest.mark.parametrize("default", ["cpu", "fake", "meta"])
@pytest.mark.parametrize("name", ["plain", "moved", "later"])
def test_no_devices_are_mixed_whatever_the_default_is(monkeypatch, large, storage, default, name):
    """Batches go to the fake device, or to the CPU if torch's default is meta."""
    monkeypatch.setattr(gather, "_LARGE_SAMPLE", large)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    x, y = (noise(9, 9, 6, 6) * 65_000).astype("u2"), noise(9, 6, 6)
    transform = [*EXACT[name], Quantize(5), Illuminate("dpc")]
    options = {"label_kind": "image", "transform": transform, "extras": "age", "num_workers": 0}
    expected = list(loader_of(x, y, **options))
    with torch.device("meta") if default == "meta" else FakeDevice(default == "fake"):
        device = "cpu" if default == "meta" else DEVICE
        found = list(loader_of(x, y, device=device, storage=storage, **options))
    for batch, wanted in zip(found, expected, strict=True):
        tensors = (*batch, batch.extras["age"])
        assert {is_on_device(one) for one in tensors} == {default != "meta"}
        torch.testing.assert_close(
            tensors, (*wanted, wanted.extras["age"]), check_dtype=False, rtol=1e-5, atol=0.1
        )


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("large", [1, 2**22])
@pytest.mark.parametrize("before", [[], [same_function]])
def test_sums(monkeypatch, route, large, before):
    monkeypatch.setattr(gather, "_LARGE_SAMPLE", large)
    x, weights = (noise(9, 9, 5, 5) * 65_000).astype("f2"), noise(3, 9)
    found, _ = epoch(loader_of(x, transform=[*before, Illuminate(weights)], shuffle=False, **route))
    np.testing.assert_allclose(found, np.einsum("kc,nchw->nkhw", weights, x.astype("f8")), 1e-6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (13, 11), (33, 31)])
def test_a_sum_in_torch_depends_on_neither_threads_nor_batch_size(size, device):
    transform = [DetectorNoise(read=1), Illuminate(noise(2, 225))]
    dataset = LedDataset(noise(9, 225, *size), transform=transform)
    together = Loader(dataset, 9, num_workers=0, device=device)
    alone = Loader(dataset, 1, num_workers=1, device=device)
    # A GPU chooses the order of a sum by the batch's shape.
    np.testing.assert_allclose(epoch(together)[0], epoch(alone)[0], 0 if device == "cpu" else 1e-6)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("large", [1, 2**22])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_batch_on_a_device_is_the_users_own(monkeypatch, route, large, dtype):
    monkeypatch.setattr(gather, "_LARGE_SAMPLE", large)
    x, y = noise(40, 9, 2, 2, dtype="f2"), np.arange(40)
    loader = loader_of(x, y, dtype=dtype, shuffle=False, extras="index", **route)
    first, *others = loader
    total = (first.x * torch.ones(1, requires_grad=True, device=route["device"])).sum()
    for batch in (*others, *loader):
        for tensor in (*batch, batch.extras["index"]):
            assert tensor.untyped_storage().nbytes() == tensor.nbytes
            tensor.zero_()
    total.backward()
    assert_same(epoch([first]), (x[:4], y[:4]))
    assert_same(epoch(loader), (x, y))


class Calls(TorchDispatchMode):
    """Counts torch's operations in this thread, and how many of them send something to "meta"."""

    def __init__(self, loader):
        super().__init__()
        self.names, self.sent = collections.Counter(), 0
        list(loader)
        with self:
            list(loader)

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.names[function.__name__] += 1
        from_host = any(isinstance(one, torch.Tensor) and one.is_cpu for one in arguments)
        self.sent += from_host and isinstance(result, torch.Tensor) and result.is_meta
        return result


@pytest.mark.parametrize("large", [1, 2**22])
@pytest.mark.parametrize("before", [[], [same_function]])
def test_the_count_of_calls_does_not_grow_with_the_channels(monkeypatch, large, before):
    monkeypatch.setattr(gather, "_LARGE_SAMPLE", large)
    transform = [*before, *MOVES, Normalize(1, 2), Illuminate(["all", "random"])]
    few, many = (
        Calls(resident(noise(8, side**2, 6, 6), side=side, transform=transform)) for side in (3, 15)
    )
    assert few.names == many.names


def test_an_epoch_is_sent_at_once_and_constants_only_in_the_first():
    def calls(count, **options):
        x, y = noise(count, 9, 6, 6), noise(count, 6, 6)
        return Calls(resident(x, y, "meta", label_kind="image", scale=3, **options))

    assert calls(800).sent == 2  # the order of the stacks, and of the labels
    options = {
        "transform": [*MOVES, Normalize(1, 2), Quantize(3), Illuminate("all")],
        "extras": "age",
    }
    assert calls(100, **options).sent == calls(800, **options).sent


@pytest.mark.parametrize("storage", ["device", "auto"])
def test_small_batches_go_sixteen_to_a_call(storage):
    loader = loader_of(noise(640, 9, 2, 2, dtype="f2"), storage=storage, device="meta")
    calls = Calls(loader)
    assert calls.names["split_copy.Tensor"] == 2 * 10 and calls.names.total() < 2 * len(loader)


def test_resident_data_uses_no_threads(new_threads):
    for _ in resident(noise(40, 9, 64, 64), num_workers=4):
        assert new_threads() == []


def test_float16_is_checked_only_if_it_can_overflow():
    x, options = np.ones((40, 9, 2, 2), "u2"), {"dtype": torch.float16, "shuffle": False}
    assert not Calls(resident(x, scale=60_000, **options)).names["any.default"]
    assert next(iter(loader_of(x, device="meta", scale=0.5, **options))).x.dtype == torch.float16
    x[9], delivered = 40_000, []
    with pytest.raises(ValueError, match="overflows float16"):
        delivered.extend(resident(x, scale=2, **options))
    assert len(delivered) == 2


def test_a_pickled_loader_leaves_the_device_behind():
    x = noise(6, 9, 2, 2)
    loader = resident(x, shuffle=False, transform=Normalize(0, 2))
    list(loader)
    assert_same(epoch(pickle.loads(pickle.dumps(loader)))[:1], [x / 2])


def test_mps_gets_no_float64(monkeypatch):
    mps, age = torch.device("mps"), torch.tensor([1.5], dtype=torch.float64)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with pytest.raises(ValueError, match="no float64"):
        Loader(LedDataset(noise(2, 1, 1, 1)), 1, device=mps, dtype=torch.float64)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *device, **options: tensor)
    assert Batch(age, age).to("cuda").x.dtype == torch.float64
    moved = Batch(age, age, {"age": age, "index": torch.tensor([3])}).to(mps)
    assert [one.dtype for one in moved.extras.values()] == [torch.float32, torch.int64]
