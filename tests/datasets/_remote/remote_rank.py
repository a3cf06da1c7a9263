"""One rank that trains on a store by its address, and then on its file."""

import hashlib
import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from multiled.datasets import make_loaders
from multiled.transforms import RandomCrop


def trained_on(store):
    train, val, num_leds = make_loaders(store, batch_size=2, train_transform=RandomCrop(8))
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(num_leds, 1, 1))
    optimizer, batches = torch.optim.Adam(model.parameters()), []
    for _ in range(2):
        for x, y in train:
            optimizer.zero_grad()
            (model(x).mean((1, 2, 3)) - y.mean((1, 2, 3))).square().mean().backward()
            optimizer.step()
            batches.append(digest(x, y))
    return {
        "train": batches,
        "val": [digest(x, y) for x, y in val],
        "weights": digest(*model.state_dict().values()),
        "state": train.state_dict(),
    }


def digest(*tensors):
    return hashlib.sha256(b"".join(one.numpy().tobytes() for one in tensors)).hexdigest()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    results = [trained_on(store) for store in sys.argv[1:]]
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()
    os._exit(0)  # gloo's own threads can abort an interpreter that is shutting down
