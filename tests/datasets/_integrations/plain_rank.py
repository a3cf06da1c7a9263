"""One rank of a run in plain torch, which dies at the step that its argument names."""

import os
import sys
from pathlib import Path

import rank_support as support
import torch
import torch.distributed as dist

from multiled.datasets import Loader, get_train_val_loader, make_loaders


def train_by_hand(model, train, die_at):
    seen, parts = [], (model, optimizer := support.optimizer_of(model), train)
    if Path("plain.pt").exists():
        for part, state in zip(parts, torch.load("plain.pt", weights_only=True), strict=True):
            part.load_state_dict(state)
    for epoch in range(train.state_dict()["epoch"], 3):
        train.sampler.set_epoch(epoch)
        for batch in train:
            optimizer.zero_grad()
            support.loss_of(model, batch).backward()
            optimizer.step()
            seen += support.labels([batch])
            if len(seen) == die_at:
                if dist.get_rank() == 0:
                    torch.save([part.state_dict() for part in parts], "plain.pt")
                dist.barrier()
                os._exit(9)
    return {"train": seen, "weights": support.weights(model), "state": train.state_dict()}


if __name__ == "__main__":
    support.register_tasks()
    # Made before the process group, as frameworks do.
    train, val, _ = make_loaders("five", **support.NOISY)
    _, lone, _ = make_loaders("one", **support.NOISY)
    drop_in, _, _ = get_train_val_loader({"task": "five", "batch_size": 2}, False)
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(support.network())
    with support.our_warnings() as warned:
        result = train_by_hand(model, train, int(sys.argv[1]))
        result |= {"val": support.labels(val), "lone": support.labels(lone), "warned": warned}
    support.report(result | {"unsharded": [len(drop_in), len(Loader(train.dataset, 2))]})
