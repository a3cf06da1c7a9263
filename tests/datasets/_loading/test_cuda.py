"""Run these with `make test-cuda` on a machine with an NVIDIA GPU."""

import contextlib
import gc
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import assert_same, assert_serves, epoch, noise, run_python, shifted, write_task
from torch.utils.data import DataLoader

from multiled.datasets import LedDataset, Loader, make_loaders, register_task
from multiled.transforms import (
    DetectorNoise,
    Illuminate,
    LedLayout,
    Normalize,
    RandomCrop,
    RandomDihedral,
    RandomShift,
)

pytestmark = pytest.mark.cuda
BUSY_CYCLES = 50_000_000


@pytest.fixture
def numbered():
    """Batches large enough for their copies to be in flight for a while."""
    x = np.arange(24, dtype="f2").reshape(24, 1, 1, 1)
    return LedDataset(np.broadcast_to(x, (24, 64, 256, 256)).copy())


@pytest.mark.parametrize("storage", ["mmap", "ram", "device"])
@pytest.mark.parametrize("task", ["malaria", "mnist", "hela"])
def test_a_list_of_batches_equals_the_cpus_exactly(tmp_path, task, storage):
    x, y = write_task(task, tmp_path)["train"]
    options = {"storage": storage, "device": "cuda", "extras": "index", "num_workers": 2}
    if task == "hela":
        x, options["shift"] = shifted(x, 15, 15, "N", 2), "N2"
    train, _, _ = make_loaders(task, tmp_path, batch_size=3, **options)
    batches = list(train)
    assert all(batch.x.is_cuda and batch.y.is_cuda for batch in batches)
    assert_serves([batch.to("cpu") for batch in batches], x, y)


def test_counts_and_transforms_on_the_device():
    x, y = (noise(9, 9, 16, 16) * 65_535).astype("u2"), noise(9, 16, 16)
    layout = LedLayout.grid(3, 3, orientation="left-down")

    def both(*transform):
        dataset = LedDataset(x, y, layout=layout, label_kind="image", transform=transform)
        return [epoch(Loader(dataset, 4, device=device)) for device in ("cuda", None)]

    assert_same(*both(RandomCrop(8), RandomDihedral(), RandomShift(1), Normalize(100, 3)))
    on_gpu, on_cpu = both(Illuminate("random"))
    assert_allclose(on_gpu[0], on_cpu[0], rtol=1e-5)
    assert (both(DetectorNoise(read=500))[0][0] - x).std() == pytest.approx(500, rel=0.05)


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"device": "cuda"}, {"device": "cuda", "register_memory": True}, {"pin_memory": True}],
)
def test_a_slow_step_reads_its_own_batch(numbered, options, own_stream):
    stream, extremes = torch.cuda.Stream() if own_stream else torch.cuda.current_stream(), []
    with torch.cuda.stream(stream):
        for x, _ in Loader(numbered, 2, **options):
            assert x.is_cuda or x.is_pinned()
            torch.cuda._sleep(BUSY_CYCLES)  # so the batch is dropped long before it is read
            extremes.append(torch.stack(x.cuda(non_blocking=True).flatten(1).aminmax(dim=1), 1))
    torch.cuda.synchronize()
    assert torch.cat(extremes).tolist() == [[n, n] for n in range(24)]


@contextlib.contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("side", [16, 1024])
@pytest.mark.parametrize("sums", [False, True])
@pytest.mark.parametrize(
    "options", [{"storage": "device"}, {}, {"register_memory": True}, {"dtype": torch.bfloat16}]
)
def test_no_batch_waits_for_the_gpu(side, sums, options):
    count = 200 if side == 16 else 6
    layout = LedLayout.grid(3, 3, orientation="left-down")
    x, y = noise(count, 9, side, side, dtype="f2"), noise(count, side, side)
    dataset = LedDataset(x, y, layout=layout, label_kind="image")
    register_task("own", lambda root: {"train": dataset, "val": dataset})
    transform = [RandomDihedral(), RandomShift(1), Normalize(-1, 3), *[Illuminate("random")] * sums]
    options = {"batch_size": 2, "transform": transform, "extras": "index", **options}
    loader, _, _ = make_loaders("own", device="cuda", **options)
    list(loader)  # resident data is copied over first
    with never_waiting():
        batches = list(loader)
    on_cpu, _, _ = make_loaders("own", **options | {"storage": "auto"})
    on_cpu.sampler.set_epoch(1)
    for found, expected in zip(batches, on_cpu, strict=True):
        exactly = {} if sums else {"rtol": 0, "atol": 0}
        torch.testing.assert_close(tuple(found.to("cpu")), tuple(expected), **exactly)


def test_memory_is_registered_while_a_loader_needs_it(numbered):
    memory = torch.from_numpy(numbered._pipeline.samples.stacks.array.memory)
    loaders = [Loader(numbered, 2, device="cuda", register_memory=True) for _ in range(2)]
    assert_same(*map(epoch, loaders))
    assert memory.is_pinned()
    del loaders
    gc.collect()
    assert not memory.is_pinned()


def test_a_read_only_map_is_served_and_its_file_is_left_as_it_was():
    """HeLa's way. The driver decides whether the map is registered."""
    np.save("x.npy", x := noise(6, 64, 256, 256, dtype="f2"))
    before = Path("x.npy").stat().st_mtime_ns
    loader = Loader(LedDataset(np.load("x.npy", mmap_mode="r")), 2, device="cuda")
    assert_same(epoch(loader)[:1], [x])
    del loader
    gc.collect()
    assert Path("x.npy").stat().st_mtime_ns == before
    assert torch.ones(1, device="cuda").item() == 1  # a refusal has left no error behind


def test_a_tensor_can_be_sent_while_a_loader_has_a_part_of_it():
    whole = torch.tensor(noise(6, 64, 256, 256, dtype="f2"))
    loader = Loader(LedDataset(whole[:2]), 2, device="cuda", register_memory=True)
    assert_same(epoch(loader)[:1], [whole[:2].numpy()])
    assert torch.equal(whole.cuda().cpu(), whole)


def test_memory_that_the_user_has_registered_is_still_served(numbered):
    memory, runtime = numbered._pipeline.samples.stacks.array.memory, torch.cuda.cudart()
    assert int(runtime.cudaHostRegister(memory.ctypes.data, memory.nbytes, 0)) == 0
    try:
        assert_same(epoch(Loader(numbered, 2, device="cuda", register_memory=True))[:1], [memory])
    finally:
        runtime.cudaHostUnregister(memory.ctypes.data)


@pytest.fixture
def large_file():
    np.save("x.npy", x := noise(6, 64, 256, 256, dtype="f2"))
    return x, LedDataset(np.load("x.npy", mmap_mode="r"))


def test_forked_workers_read_a_file_that_a_gpu_is_fed_from(large_file):
    x, dataset = large_file
    loader = Loader(dataset, 2, device="cuda")
    assert_same(epoch(loader)[:1], [x])
    assert_same(epoch(DataLoader(dataset, 2, num_workers=2))[:1], [x])
    assert_same(epoch(loader)[:1], [x])


def test_a_file_that_is_rewritten_under_the_gpu_is_not_served(large_file):
    x, dataset = large_file
    loader = Loader(dataset, 2, device="cuda")
    assert_same(epoch(loader)[:1], [x])
    np.save("x.npy", x[:5] + 1)
    with pytest.raises(Exception, match="x.npy"):
        list(loader)


@pytest.mark.parametrize("options", ["", "storage='device'", "register_memory=False"])
def test_a_script_ends_cleanly_in_the_middle_of_an_epoch(tmp_path, options):
    np.save("train_x_norm.npy", x := noise(8, 675, 80, 80, dtype="f2"))
    np.save("val_x_norm.npy", x[:1])
    np.save("new_nuc_train_kb1.npy", x[:, 0])
    np.save("new_nuc_val_kb1.npy", x[:1, 0])
    script = f"""
from multiled.datasets import make_loaders
batches = iter(make_loaders("hela", ".", batch_size=1, shuffle=False, device="cuda", {options})[0])
print(next(batches).x.max().item())
"""
    result = run_python("-c", script)
    assert (float(result.stdout), result.stderr) == (x[0].max(), "")


@pytest.mark.parametrize("storage", ["auto", "device"])
def test_a_state_goes_from_the_cpu_to_a_gpu_and_back(tmp_path, storage):
    write_task("malaria", tmp_path, count=200)
    options = {"batch_size": 3, "transform": RandomCrop(2)}
    on_cpu = make_loaders("malaria", tmp_path, **options)[0]
    on_gpu = make_loaders("malaria", tmp_path, device="cuda", storage=storage, **options)[0]
    expected, found = epoch(make_loaders("malaria", tmp_path, **options)[0]), []
    for loader, successor in ((on_cpu, on_gpu), (on_gpu, on_cpu)):
        found += [batch.to("cpu") for batch in itertools.islice(iter(loader), 7)]
        successor.load_state_dict(loader.state_dict())
    assert_same(epoch([*found, *on_cpu]), expected)


@pytest.mark.parametrize("storage", ["auto", "device"])
def test_batches_are_the_same_under_autocast_and_a_default_gpu(tmp_path, storage):
    x, y = write_task("malaria", tmp_path)["train"]
    options = {"batch_size": 3, "device": "cuda", "storage": storage, "extras": "index"}
    with torch.device("cuda"), torch.autocast("cuda"), torch.inference_mode():
        batches = list(make_loaders("malaria", tmp_path, **options)[0])
    assert_serves([batch.to("cpu") for batch in batches], x, y)


def test_a_loop_that_never_waits_does_not_fill_the_gpu():
    dataset = LedDataset(np.zeros((400, 16, 256, 256), "f2"))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    for x, _ in Loader(dataset, 8, device="cuda"):
        torch.cuda._sleep(BUSY_CYCLES // 2)
        x.sum()
    assert torch.cuda.max_memory_reserved() - before < 400 * 16 * 256 * 256 * 4 * 0.9
