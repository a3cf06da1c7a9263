"""One rank under Lightning. With the argument "means", it only validates."""

import os
import sys

import lightning
import rank_support as support
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from torch.utils.data import DataLoader

from multiled.datasets import LedDataModule, Loader, get_dataset, make_loaders


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.seen = support.network(), []

    def training_step(self, batch):
        self.seen += support.labels([batch])
        return support.loss_of(self.network, batch)

    def validation_step(self, batch):
        self.log_dict({"constant": 1.0, "label": batch[1].float().mean()}, sync_dist=True)

    def predict_step(self, batch):
        return batch[1].tolist()

    def configure_optimizers(self):
        self.total_steps = self.trainer.estimated_stepping_batches  # as for a OneCycleLR
        return support.optimizer_of(self)


class Writer(BasePredictionWriter):
    def __init__(self):
        super().__init__("batch")
        self.written = []

    def write_on_batch_end(self, trainer, model, prediction, batch_indices, *others):
        self.written += zip(batch_indices, prediction, strict=False)


def trainer(**options):
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"enable_checkpointing": "callbacks" in options, "max_epochs": 3, **quiet, **options}
    return lightning.Trainer(
        accelerator="cpu", devices=ranks, strategy="ddp" if ranks > 1 else "auto", **options
    )


def stock(task, split, **options):
    return DataLoader(support.stock_dataset(task, split), batch_size=2, **options)


def means(task):
    routes = {"ours": LedDataModule(task, batch_size=2), "stock": stock(task, "val")}
    return {
        name: trainer().validate(Model(), one, verbose=False)[0] for name, one in routes.items()
    }


def fit(data, checkpoint=None, **options):
    trainer(**options).fit(model := Model(), data, ckpt_path=checkpoint)
    return {"train": model.seen, "weights": support.weights(model)}


def resumed(name, open_data):
    saver = ModelCheckpoint(name, "{step}", every_n_train_steps=4, save_top_k=-1)
    return [fit(open_data(), callbacks=saver), fit(open_data(), f"{name}/step=4.ckpt")]


def predicted(data):
    trainer(callbacks=(writer := Writer())).predict(Model(), data)
    return writer.written


def under_fabric(dataset):
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    collate = getattr(dataset, "collate", None)
    loader = fabric.setup_dataloaders(
        DataLoader(dataset, batch_size=2, shuffle=True, collate_fn=collate)
    )
    return [[x.tolist(), y.tolist()] for _ in range(2) for x, y in loader]


def warnings_of(use, *arguments):
    with support.our_warnings() as warned:
        use(*arguments)
    return warned


def all_but_the_means():
    val = get_dataset("five", split="val")
    with support.our_warnings() as warned:
        result = {
            "resumed": [
                resumed("module", lambda: LedDataModule("five", **support.NOISY)),
                resumed("loader", lambda: make_loaders("five", **support.NOISY)[0]),
            ],
            "overfit": [
                fit(data, overfit_batches=2, limit_val_batches=0)
                for data in (
                    LedDataModule("five", batch_size=2),
                    stock("five", "train", shuffle=True),
                )
            ],
            "predicted": [predicted(LedDataModule(task, batch_size=2)) for task in ("five", "one")],
            "stock predicted": predicted(stock("five", "val")),
            "fabric": [under_fabric(one) for one in (val, support.stock_dataset("five", "val"))],
        }
    return result | {
        "warned": warned,
        "unsharded": warnings_of(fit, Loader(val, 2)),
        "unequal": warnings_of(trainer().validate, Model(), Loader(val, 2, shard="exact")),
        "no indices": warnings_of(predicted, Loader(val, 2, shard="pad")),
    }


if __name__ == "__main__":
    support.register_tasks()
    with support.our_warnings() as warned:
        result = {"means": [means(task) for task in ("one", "seven")], "means warned": warned}
    support.report(result if sys.argv[1:] == ["means"] else result | all_but_the_means())
