"""Run these with `make test-cuda` on a machine with an NVIDIA GPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import assert_same, assert_serves, epoch, noise, shifted, write_task

from multiled.datasets import LedDataset, Loader, make_loaders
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
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"pin_memory": True}])
def test_a_slow_step_reads_its_own_batch(numbered, options, own_stream):
    stream, extremes = torch.cuda.Stream() if own_stream else torch.cuda.current_stream(), []
    with torch.cuda.stream(stream):
        for x, _ in Loader(numbered, 2, **options):
            assert x.is_cuda or x.is_pinned()
            torch.cuda._sleep(BUSY_CYCLES)  # so the batch is dropped long before it is read
            extremes.append(torch.stack(x.cuda(non_blocking=True).flatten(1).aminmax(dim=1), 1))
    torch.cuda.synchronize()
    assert torch.cat(extremes).tolist() == [[n, n] for n in range(24)]
