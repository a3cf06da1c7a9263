"""One rank of a training run, for test_frameworks.py. It writes what it saw to a JSON file."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from multiled.datasets import LedDataset, Loader, get_train_val_loader, make_loaders, register_task
from multiled.transforms import DetectorNoise

X = np.random.default_rng(0).random((14, 4, 2, 2), np.float32)
OPTIONS = {"batch_size": 2, "extras": "index", "train_transform": DetectorNoise(read=0.1)}
EPOCHS = 3


def register(name, val_size):
    parts = {"train": slice(9), "val": slice(9, 9 + val_size)}
    register_task(
        name, lambda root: {k: LedDataset(X[v], np.arange(14)[v] % 2) for k, v in parts.items()}
    )


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))


def loss_of(model, batch):
    return torch.nn.functional.cross_entropy(model(batch.x), batch.y)


def optimizer_of(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def weights(model):
    return torch.cat([one.detach().flatten() for one in model.parameters()]).tolist()


def indices(batches):
    return [batch.extras["index"].tolist() for batch in batches]


def train_by_hand(model, optimizer, train, backward, die_at=None):
    seen, step = [], 0
    if Path("plain.pt").exists():
        saved = torch.load("plain.pt", weights_only=True)
        for part, state in zip((model, optimizer, train), saved, strict=True):
            part.load_state_dict(state)
    for epoch in range(train.state_dict()["epoch"], EPOCHS):
        train.sampler.set_epoch(epoch)
        for batch in train:
            optimizer.zero_grad()
            backward(loss_of(model, batch))
            optimizer.step()
            seen += indices([batch])
            if (step := step + 1) == die_at:
                if dist.get_rank() == 0:
                    torch.save(
                        [part.state_dict() for part in (model, optimizer, train)], "plain.pt"
                    )
                dist.barrier()
                os._exit(9)
    return {"train": seen, "weights": weights(model)}


def plain(die_at):
    # Made before the process group, as frameworks do.
    train, val, _ = make_loaders("five", **OPTIONS)
    _, lone, _ = make_loaders("one", **OPTIONS)
    drop_in, _, _ = get_train_val_loader({"task": "five", "batch_size": 2}, False)
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(network())
    result = train_by_hand(model, optimizer_of(model), train, torch.Tensor.backward, die_at)
    result |= {"val": indices(val), "lone": indices(lone), "state": train.state_dict()}
    result["unsharded"] = [len(drop_in), len(Loader(train.dataset, 2))]
    return result


def accelerate(die_at):
    from accelerate import Accelerator

    train, val, _ = make_loaders("five", **OPTIONS)
    _, lone, _ = make_loaders("one", **OPTIONS)
    accelerator, model = Accelerator(cpu=True), network()
    model, optimizer, train, val = accelerator.prepare(model, optimizer_of(model), train, val)
    result = train_by_hand(model, optimizer, train, accelerator.backward)
    return result | {"val": indices(val), "lone": indices(lone)}


def lightning(die_at):
    import lightning.pytorch as pl

    from multiled.datasets import LedDataModule

    seen = {"train": [], "val": []}

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def training_step(self, batch):
            if self.global_step == die_at:
                self.trainer.strategy.barrier()
                os._exit(9)
            seen["train"] += indices([batch])
            return loss_of(self.network, batch)

        def on_validation_start(self):
            seen["val"] = []

        def validation_step(self, batch):
            seen["val"] += indices([batch])

        def configure_optimizers(self):
            return optimizer_of(self)

    saver = pl.callbacks.ModelCheckpoint(
        ".", "lightning", every_n_train_steps=1, enable_version_counter=False
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=saver, **quiet
    )
    model, saved = Model(), "lightning.ckpt" if Path("lightning.ckpt").exists() else None
    trainer.fit(model, LedDataModule("five", **OPTIONS), ckpt_path=saved)
    val, seen["val"] = seen["val"], []
    trainer.validate(model, LedDataModule("one", **OPTIONS), verbose=False)
    return {**seen, "val": val, "lone": seen["val"], "weights": weights(model)}


if __name__ == "__main__":
    register("five", 5)
    register("one", 1)
    run = {one.__name__: one for one in (plain, accelerate, lightning)}[sys.argv[1]]
    result = run(int(sys.argv[2]) or None)
    Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(result))
    dist.barrier()
    os._exit(0)  # gloo's own threads can abort an interpreter that is shutting down
