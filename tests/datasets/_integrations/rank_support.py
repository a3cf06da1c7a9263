"""What the scripts for one rank share. Each writes what it saw to a JSON file."""

import contextlib
import json
import os
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import TensorDataset

from multiled.datasets import LedDataset, register_task
from multiled.transforms import DetectorNoise

X = np.random.default_rng(0).random((16, 4, 2, 2), np.float32)
NOISY = {"batch_size": 2, "extras": "index", "train_transform": DetectorNoise(read=0.1)}
# Each task has nine train samples, and so many for val. A sample's label is its row in X.
VAL_SIZES = {"one": 1, "five": 5, "seven": 7}


def rows_of(task, split):
    return np.arange(9) if split == "train" else 9 + np.arange(VAL_SIZES[task])


def register_tasks():
    for task in VAL_SIZES:
        rows = {split: rows_of(task, split) for split in ("train", "val")}
        splits = {split: LedDataset(X[some], some) for split, some in rows.items()}
        register_task(task, lambda root, splits=splits: splits, replace=True)


def stock_dataset(task, split):
    """Return the same samples with none of multiled's code."""
    rows = rows_of(task, split)
    return TensorDataset(torch.from_numpy(X[rows]), torch.from_numpy(rows))


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))


def loss_of(model, batch):
    x, y = batch
    return torch.nn.functional.cross_entropy(model(x), y % 2)


def optimizer_of(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def weights(model):
    return torch.cat([one.detach().flatten() for one in model.parameters()]).tolist()


def labels(batches):
    return [y.tolist() for _, y in batches]


@contextlib.contextmanager
def our_warnings():
    """Give a list that gets the warnings that point to a stock DataLoader."""
    found = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield found
    found += [str(one.message) for one in caught if "dataset.collate" in str(one.message)]


def report(result):
    Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(result))
    dist.barrier()
    os._exit(0)  # gloo's own threads can abort an interpreter that is shutting down
