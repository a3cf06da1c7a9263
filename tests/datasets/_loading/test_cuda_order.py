"""The order of copies, events and streams on a GPU, against a stand-in for CUDA."""

import gc
import weakref
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from cuda_stand_in import USERS_GPU, CudaStandIn, Stream
from support import assert_same, assert_serves, epoch, noise, shifted, write_task

from multiled.datasets import LedDataset, Loader, make_loaders
from multiled.datasets._loading import registration
from multiled.datasets._runtime import machine
from multiled.transforms import CenterCrop, LedLayout, Normalize, RandomDihedral, Shift
from multiled.transforms._program import gather

DRIVERS = {
    "550": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.127.05  Tue Oct 8\nGCC 999.1",
    "565": "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  565.77  Release Build",
    "570": "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  570.86.15  Release Build",
    "unreadable": "NVRM version: new\nGCC 999.1",
}


@pytest.fixture
def cuda(monkeypatch):
    yield CudaStandIn(monkeypatch)
    gc.collect()  # registrations end while the stand-in is still there


@pytest.fixture
def all_samples_are_large(monkeypatch):
    monkeypatch.setattr(gather, "_LARGE_SAMPLE", 1)


@pytest.fixture
def driver(monkeypatch):
    """The file in which the driver names itself. A safe one does at first."""
    path = Path("version").resolve()
    path.write_text(DRIVERS["570"])
    monkeypatch.setattr(registration, "_DRIVER_VERSION_FILE", path)
    return path


def copies_from(cuda, array):
    start = array.ctypes.data
    return [one for one in cuda.entries("copy") if 0 <= one.details[0] - start < array.nbytes]


@pytest.mark.parametrize(("dtype", "wire"), [("f2", torch.float16), ("u2", torch.int16)])
@pytest.mark.parametrize("count", [7, 130])
def test_the_order_of_a_staged_transfer(cuda, dtype, wire, count):
    x, batches = (noise(count, 4, 3, 3) * 65_000).astype(dtype), []
    layout, shift = LedLayout.grid(2, 2), Shift("N1", "fill")
    dataset = LedDataset(x, np.arange(count), layout=layout, transform=shift)
    for batch in Loader(dataset, 2, device="cuda", num_workers=2):
        # The consumer's stream has waited for this batch, and owns its memory.
        wait = cuda.entries("wait")[-1]
        assert (wait.thread, wait.details[1]) == (cuda.user, "default")
        lent = [entry.details for entry in cuda.entries("lend")[-2:]]
        assert lent == [(one.data_ptr(), "default") for one in batch]
        # The event that it waited for follows the copies, on the side stream of a worker.
        (recorded,) = (one for one in cuda.entries("record") if one.details[0] is wait.details[0])
        assert recorded.thread is not cuda.user and recorded.details[1] == "side"
        earlier = [one for one in cuda.entries("copy", "record") if one.thread is recorded.thread]
        stacks, labels = earlier[: earlier.index(recorded)][-2:]
        assert stacks.details[1:] == (wire, True, USERS_GPU) and labels.what == "copy"
        batches.append(batch)
    assert_same(epoch(batches), (shifted(x, 2, 2, "N", 1, "fill").astype("f4"), np.arange(count)))
    pinned = {entry.details[0] for entry in cuda.entries("pin")}
    assert all(one.stream == "side" and one.details[0] in pinned for one in cuda.entries("copy"))
    assert len(cuda.entries("copy")) == {7: 8, 130: 10}[count]
    assert {entry.gpu for entry in cuda.log} == {USERS_GPU}


@pytest.mark.parametrize("workers", [0, 2])
def test_each_pinned_batch_is_new_memory_from_torch_for_the_users_gpu(cuda, workers):
    loader = Loader(LedDataset(noise(6, 1, 2, 2)), 1, pin_memory=True, num_workers=workers)
    assert {x.data_ptr() for x, _ in list(loader)} <= {
        one.details[0] for one in cuda.entries("pin")
    }
    assert {entry.gpu for entry in cuda.log} == {USERS_GPU}


def test_making_a_loader_leaves_cuda_usable_for_a_fork(cuda, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda.note("is_available"))
    for options in ({"pin_memory": True}, {"device": "cuda"}):
        Loader(LedDataset(noise(6, 1, 2, 2)), 2, **options)
    assert not cuda.log


def test_a_gpu_that_is_counted_but_cannot_be_used_gives_unpinned_batches(cuda, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    x = noise(6, 1, 2, 2)
    assert_same(epoch(Loader(LedDataset(x), 2, pin_memory=True))[:1], [x])
    assert not cuda.log


def test_the_users_thread_keeps_its_gpu(cuda):
    list(Loader(LedDataset(noise(6, 1, 2, 2)), 2, device="cuda:0", num_workers=0))
    assert cuda.current_gpu() == USERS_GPU


def test_a_loop_that_never_waits_is_kept_a_few_jobs_ahead(cuda):
    list(Loader(LedDataset(noise(7, 1, 2, 2)), 1, device="cuda"))
    steps = [one.details[0] for one in cuda.entries("record") if one.details[1] == "default"]
    assert len(steps) == 7 and [one.details[0] for one in cuda.entries("synchronize")] == steps[:3]


def test_resident_batches_need_events_only_on_another_stream(cuda, tmp_path):
    expected = write_task("malaria", tmp_path)["train"]
    train, _, _ = make_loaders("malaria", tmp_path, batch_size=2, storage="device", extras="index")
    batches = iter(train)
    first = [next(batches), next(batches)]
    assert not cuda.entries("wait", "synchronize")
    with cuda.use(Stream(cuda, "other")):
        rest = list(batches)
    (wait,) = cuda.entries("wait")
    assert wait.details == (cuda.entries("record")[0].details[0], "other")
    lent = {one.details[0] for one in cuda.entries("lend") if one.details[1] == "other"}
    assert lent == {one.data_ptr() for batch in rest for one in (*batch, batch.extras["index"])}
    assert_serves(first + rest, *expected)


@pytest.mark.usefixtures("all_samples_are_large", "driver")
class TestRegisteredMemory:
    @pytest.mark.parametrize("dtype", ["f2", "u2", "f4"])
    def test_samples_go_straight_from_the_array_and_are_waited_for(self, cuda, dtype):
        x, layout = (
            (noise(6, 9, 4, 4) * 65_000).astype(dtype),
            LedLayout.grid(3, 3, orientation="left-up"),
        )
        dataset = LedDataset(x, layout=layout, transform=[RandomDihedral(), Normalize(5, 3)])
        loader = Loader(dataset, 2, device="cuda", register_memory=True)
        assert_same(epoch(loader), epoch(Loader(dataset, 2)))
        assert [one.details for one in cuda.entries("register")] == [(x.ctypes.data, x.nbytes, 0)]
        copies = copies_from(cuda, x)
        assert len(copies) == 6 and all(one.stream == "side" and one.details[2] for one in copies)
        for copy in copies:
            later = [
                one.what for one in cuda.log[cuda.log.index(copy) :] if one.thread is copy.thread
            ]
            assert later.index("synchronize") == later.index("record") + 1

    def test_a_range_is_registered_once_and_released_before_it_is_unmapped(self, cuda):
        np.save("x.npy", noise(8, 2, 4, 4))
        mapped = np.load("x.npy", mmap_mode="r")
        loaders = [Loader(LedDataset(part), 2, device="cuda") for part in (mapped[:6], mapped[6:])]
        found = np.concatenate([epoch(loader)[0] for loader in loaders * 2])
        assert_same([found], [np.concatenate([mapped, mapped])])
        assert [one.details[1:] for one in cuda.entries("register")] == [(mapped.nbytes, 8)]

        weakref.finalize(mapped, cuda.note, "unmap")
        del mapped, loaders[0]
        gc.collect()
        assert cuda.registered
        del loaders[0]
        gc.collect()
        assert [one.what for one in cuda.log[-3:]] == ["synchronize all", "unregister", "unmap"]

    @pytest.mark.parametrize("asked", [None, True, False])
    @pytest.mark.parametrize("version", [*DRIVERS, "missing"])
    @pytest.mark.parametrize("mode", ["r", "r+", "c", None])
    def test_what_is_registered_under_which_driver(self, cuda, driver, mode, version, asked):
        np.save("x.npy", x := noise(4, 2, 4, 4))
        driver.write_text(DRIVERS[version]) if version in DRIVERS else driver.unlink()
        options = {} if asked is None else {"register_memory": asked}
        loader = Loader(LedDataset(np.load("x.npy", mmap_mode=mode)), 2, device="cuda", **options)
        would_harm = asked and mode == "r" and version in ("550", "565")
        with pytest.warns(UserWarning, match=f"driver {version}") if would_harm else nullcontext():
            assert_same(epoch(loader)[:1], [x])
        expected = (mode, version) == ("r", "570") if asked is None else asked and not would_harm
        assert len(cuda.entries("register")) == expected

    def test_a_tasks_file_is_registered_by_default(self, cuda, tmp_path):
        expected = write_task("hela", tmp_path, np.float16)["train"]
        options = {"batch_size": 2, "device": "cuda", "storage": "mmap", "extras": "index"}
        assert_serves(make_loaders("hela", tmp_path, **options)[0], *expected)
        assert [one.details[2] for one in cuda.entries("register")] == [8]

    def test_all_of_a_tensor_is_registered_for_a_part_of_it(self, cuda):
        whole = torch.tensor(noise(6, 2, 4, 4))
        loader = Loader(LedDataset(whole[1:3]), 2, device="cuda", register_memory=True)
        assert_same(epoch(loader)[:1], [whole[1:3].numpy()])
        assert cuda.registered == {whole.data_ptr(): whole.nbytes}

    def test_memory_of_unknown_extent_is_not_registered(self, cuda):
        x = noise(6, 2, 4, 4)
        part = np.frombuffer(memoryview(x[:2]), x.dtype).reshape(2, 2, 4, 4)
        loader = Loader(LedDataset(part), 2, device="cuda", register_memory=True)
        assert_same(epoch(loader)[:1], [x[:2]])
        assert not cuda.entries("register")

    def test_a_refusal_falls_back_and_leaves_no_error_behind(self, cuda):
        x, cuda.refuses = noise(6, 2, 4, 4), True
        loader = Loader(LedDataset(x), 2, device="cuda", register_memory=True)
        assert_same([epoch(loader)[0], epoch(loader)[0]], [x, x])
        assert len(cuda.entries("register")) == 1 and not copies_from(cuda, x)

    @pytest.mark.parametrize("why", ["option", "memory", "crop", "subset", "type", "strides"])
    def test_when_it_is_not_tried(self, cuda, monkeypatch, why):
        x = noise(22, 2, 4, 4, dtype="f8" if why == "type" else "f4")
        x = x.swapaxes(2, 3) if why == "strides" else x
        dataset = LedDataset(x, transform=CenterCrop(2) if why == "crop" else None)
        dataset = dataset.subset([3, 4]) if why == "subset" else dataset
        if why == "memory":
            monkeypatch.setattr(machine, "free_memory", lambda: x.nbytes - 1)
        found = epoch(Loader(dataset, 2, device="cuda", register_memory=why != "option"))
        assert_same(found, epoch(Loader(dataset, 2)))
        assert not cuda.entries("register")
