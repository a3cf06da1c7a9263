"""Lightning, Accelerate, torchrun and the steps around training, on a real GPU."""

import re

import numpy as np
import pytest
import torch
from support import REPO, assert_serves, noise, torchrun, write_task
from torch.utils.data import DataLoader

from multiled.datasets import (
    LedDataset,
    Loader,
    evaluate,
    get_dataset,
    reconstruct_store,
    simulate,
)

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("options", [{}, {"device": "cuda"}, {"storage": "device"}])
def test_lightning_gets_every_sample(tmp_path, options, precision):
    lightning = pytest.importorskip("lightning")
    from multiled.datasets import LedDataModule

    (x, y), seen = write_task("malaria", tmp_path)["train"], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            assert batch.x.is_cuda
            seen.append(batch.to("cpu"))
            return (self.weight * batch.x).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    data = LedDataModule("malaria", tmp_path, batch_size=3, extras="index", **options)
    lightning.Trainer(
        accelerator="gpu", devices=1, precision=precision, max_epochs=1, barebones=True
    ).fit(Model(), data)
    assert_serves(seen, x, y)


def test_accelerate_moves_the_batches_of_a_stock_loader():
    accelerate = pytest.importorskip("accelerate")
    dataset = LedDataset(x := noise(7, 4, 3, 3), np.arange(7))
    stock = DataLoader(dataset, batch_size=2, collate_fn=dataset.collate, pin_memory=True)
    found = torch.cat([batch[0] for batch in accelerate.Accelerator().prepare(stock)])
    assert found.is_cuda and np.array_equal(found.cpu(), x)


def test_the_torchrun_script_learns_with_nccl(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    simulate("mnist", samples=305)
    output = torchrun(REPO / "examples/train_distributed.py", "mnist", "--epochs", 8, ranks=1)
    assert int(re.search(r"epoch 7: (\d+) of 61 simulated", output.stdout)[1]) > 30


def test_predictions_on_a_gpu_score_as_on_the_cpu():
    dataset = LedDataset(noise(9, 2, 16, 16), noise(9, 16, 16, seed=1), label_kind="image")
    predictions = torch.cat([y + x[:, 0] for x, y in Loader(dataset, 4, device="cuda")])
    assert str(evaluate(predictions, dataset)) == str(evaluate(predictions.cpu(), dataset))


@pytest.mark.parametrize("method", ["fpm", "dpc"])
def test_a_stores_labels_from_a_gpu_are_those_from_the_cpu(method):
    source = simulate("mnist", "data", samples=5)
    on_gpu, on_cpu = (
        get_dataset(reconstruct_store(source, f"{one}.h5", method=method, device=one))[0][1]
        for one in ("cuda", "cpu")
    )
    assert (on_gpu - on_cpu).norm() < 0.01 * on_cpu.norm()
