"""Two real processes on loopback, under plain DDP, Lightning and Accelerate."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same, epoch, noise, torchrun, write_task

from multiled.datasets import LedDataset, Loader
from multiled.transforms import DetectorNoise

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv on Windows")


def run(framework, die_at=0):
    torchrun(Path(__file__).with_name("ranks.py"), framework, die_at, expect=1 if die_at else 0)
    return None if die_at else [json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1)]


def flat(batches):
    return [index for batch in batches for index in batch]


@pytest.mark.parametrize("framework", ["plain", "lightning", "accelerate"])
def test_coverage_and_resume(framework):
    if framework != "plain":
        pytest.importorskip(framework)
    first, second = run(framework)
    assert first["weights"] == second["weights"]
    assert len(first["train"]) == len(second["train"]) == 9
    epochs = [flat(first["train"][at : at + 3] + second["train"][at : at + 3]) for at in (0, 3, 6)]
    assert all(len(one) == 10 and set(one) == set(range(9)) for one in epochs)
    assert epochs[0] != epochs[1]
    assert sorted(flat(first["val"] + second["val"])) == [0, 1, 2, 3, 4]
    assert (first["lone"], second["lone"]) == ([[0]], [])
    if framework == "plain":
        assert first["state"] == second["state"] and first["unsharded"] == [5, 5]
    if framework != "accelerate":
        Path("lightning.ckpt").unlink(missing_ok=True)
        run(framework, die_at=4)
        resumed, _ = run(framework)
        assert resumed["train"] == first["train"][4:]
        assert resumed["weights"] == first["weights"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "when",
    [
        {"every_n_train_steps": 1},
        {"save_on_train_epoch_end": True},
        {"save_on_train_epoch_end": False},
    ],
)
def test_lightning_resumes_from_every_checkpoint_with_the_very_batches(when):
    pl = pytest.importorskip("lightning.pytorch")
    dataset = LedDataset(noise(5, 1, 1, 1), np.arange(5), transform=DetectorNoise(read=1))

    def fit(checkpoint=None):
        seen = []

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def training_step(self, batch):
                seen.append(batch)
                return (self.weight * batch.x).sum()

            def validation_step(self, batch):
                assert batch.batch_size == 5

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        saver = pl.callbacks.ModelCheckpoint(
            "again" if checkpoint else ".", "{step}", save_top_k=-1, **when
        )
        trainer = pl.Trainer(
            accelerator="cpu",
            max_epochs=3,
            callbacks=saver,
            logger=False,
            enable_progress_bar=False,
        )
        trainer.fit(
            Model(),
            Loader(dataset, 2, shuffle=True, num_workers=1),
            Loader(dataset, 5),
            ckpt_path=checkpoint,
        )
        return seen

    unbroken = fit()
    for step in range(1, 9) if "every_n_train_steps" in when else (3, 6):
        assert_same(epoch(fit(f"step={step}.ckpt")), epoch(unbroken[step:]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_data_module_serves_each_split(tmp_path):
    pytest.importorskip("lightning")
    from multiled.datasets import LedDataModule

    expected = write_task("hela", tmp_path, splits=("train", "val", "test"))
    module = LedDataModule("hela", tmp_path, batch_size=2)
    assert module.num_leds == 675 and module.train_dataloader() is module.train_dataloader()
    assert_same(epoch(module.val_dataloader()), expected["val"])
    assert_same(epoch(module.predict_dataloader()), expected["test"])
