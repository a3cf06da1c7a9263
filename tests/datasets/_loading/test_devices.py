"""The route to a device, as far as it can be followed without one."""

import contextlib
import itertools
import threading

import numpy as np
import pytest
import torch
from support import assert_same, assert_serves, epoch, noise, shifted, write_task

from multiled.datasets import LedDataset, Loader, make_loaders
from multiled.datasets._loading import destinations
from multiled.transforms import (
    Illuminate,
    LedLayout,
    Normalize,
    Quantize,
    RandomCrop,
    RandomDihedral,
    RandomShift,
    Shift,
)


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
    (copy,) = val.dataset._pipeline.samples.stacks.device_copies.values()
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


class FakeCuda:
    """Stands in for torch.cuda with tensors that stay on the CPU, and logs what is asked of it."""

    def __init__(self, monkeypatch):
        self.log, self.local, self.consumer = [], threading.local(), self.Stream(self, "consumer")
        side, empty, to = self.Stream(self, "side"), torch.empty, torch.Tensor.to

        def pinned_empty(*arguments, pin_memory=False, **options):
            tensor = empty(*arguments, **options)
            if pin_memory:
                self.note("pin", tensor.data_ptr())
            return tensor

        def send(tensor, target, *, non_blocking=False, **options):
            if not isinstance(target, torch.device) or target.type != "cuda":
                return to(tensor, target, **options)
            self.note("copy", tensor.data_ptr(), tensor.dtype, non_blocking, target.index)
            return tensor.clone()

        for owner, name, value in [
            (torch.cuda, "is_available", lambda: True),
            (torch.cuda, "device_count", lambda: 2),
            (torch.cuda, "current_device", lambda: int(threading.current_thread() is self.user)),
            (torch.cuda, "stream", self.use),
            (torch.cuda, "current_stream", lambda device: self.consumer),
            (destinations, "_side_stream", lambda device: side),
            (torch, "empty", pinned_empty),
            (torch.Tensor, "to", send),
            (torch.Tensor, "pin_memory", lambda tensor: tensor),
            (
                torch.Tensor,
                "record_stream",
                lambda tensor, stream: self.note("lend", tensor.data_ptr(), stream.name),
            ),
        ]:
            monkeypatch.setattr(owner, name, value)
        self.user = threading.current_thread()

    def note(self, what, *details):
        self.log.append(
            (what, getattr(self.local, "stream", None), threading.current_thread(), *details)
        )

    @contextlib.contextmanager
    def use(self, stream):
        self.local.stream = stream.name
        yield
        self.local.stream = None

    class Stream:
        def __init__(self, cuda, name):
            self.cuda, self.name = cuda, name

        def record_event(self):
            event = object()
            self.cuda.note("record", event)
            return event

        def wait_event(self, event):
            self.cuda.note("wait", event, self.name)


@pytest.mark.parametrize(("dtype", "wire"), [("f2", torch.float16), ("u2", torch.int16)])
def test_the_order_of_a_cuda_transfer(monkeypatch, dtype, wire):
    x = (noise(7, 4, 3, 3) * 65_000).astype(dtype)
    dataset = LedDataset(
        x, np.arange(7), layout=LedLayout.grid(2, 2), transform=Shift("N1", "fill")
    )
    cuda, batches = FakeCuda(monkeypatch), []
    for batch in Loader(dataset, 2, device="cuda", num_workers=2):
        log = list(cuda.log)
        # The consumer's stream waits for this batch, and only then owns its memory.
        wait, *lent = [entry for entry in log if entry[0] in ("wait", "lend")][-3:]
        assert (wait[0], wait[2], wait[4]) == ("wait", cuda.user, "consumer")
        assert [entry[3:] for entry in lent] == [(one.data_ptr(), "consumer") for one in batch]
        # The event that it waits for follows the copies, on the side stream of a worker.
        recorded = next(
            n for n, entry in enumerate(log) if entry[0] == "record" and entry[3] is wait[3]
        )
        worker = log[recorded][2]
        earlier = [entry for entry in log[:recorded] if entry[2] is worker]
        own = itertools.takewhile(lambda entry: entry[0] != "record", reversed(earlier))
        stacks = [entry for entry in own if entry[0] == "copy"][-1]
        assert worker is not cuda.user and log[recorded][1] == "side"
        assert stacks[:2] == ("copy", "side") and stacks[4:] == (wire, True, 1)
        assert stacks[3] in [entry[3] for entry in log if entry[0] == "pin"]
        batches.append(batch)
    assert_same(epoch(batches), (shifted(x, 2, 2, "N", 1, "fill").astype("f4"), np.arange(7)))


def test_each_pinned_batch_is_new_memory_from_torch(monkeypatch):
    cuda = FakeCuda(monkeypatch)
    addresses = [x.data_ptr() for x, _ in Loader(LedDataset(noise(6, 1, 2, 2)), 1, pin_memory=True)]
    assert addresses == [entry[3] for entry in cuda.log if entry[0] == "pin"]
