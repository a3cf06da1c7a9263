"""Trains a classifier on several processes, and goes on from where it was if it is killed.

multiled simulate mnist --root data
torchrun --nproc-per-node 2 examples/train_distributed.py mnist --root data
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # if torch imports this later, it holds the process group for ever
from torch import nn

from multiled.datasets import make_loaders

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task")
parser.add_argument("--root")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
options = parser.parse_args()

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
train, val, num_leds = make_loaders(options.task, options.root, batch_size=32, device=device)

torch.manual_seed(0)
network = nn.Sequential(
    nn.GroupNorm(num_leds, num_leds),
    nn.Conv2d(num_leds, 16, 3, stride=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(6),
    nn.Flatten(),
    nn.Linear(16 * 6 * 6, options.classes),
).to(device)
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)

parts = (network, optimizer, train)
if options.checkpoint.exists():
    states = torch.load(options.checkpoint, map_location=device, weights_only=True)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)

for epoch in range(train.state_dict()["epoch"], options.epochs):
    train.sampler.set_epoch(epoch)
    for step, (x, y) in enumerate(train):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        if step % 10 == 0 and dist.get_rank() == 0:
            unfinished = options.checkpoint.with_suffix(".partial")
            torch.save([part.state_dict() for part in parts], unfinished)
            unfinished.replace(options.checkpoint)

    # Ranks can have different numbers of val batches, so they add up once, after the loop.
    totals = torch.zeros(2, device=device)
    with torch.no_grad():
        for x, y in val:
            totals[0] += (network(x).argmax(1) == y).sum()
            totals[1] += len(y)
    dist.all_reduce(totals)
    if dist.get_rank() == 0:
        kind = "simulated samples" if val.dataset.simulated else "samples"
        print(f"epoch {epoch}: {totals[0]:.0f} of {totals[1]:.0f} {kind} right")

# The model holds the process group too, whose threads can abort Python if they outlive it.
dist.barrier()
del model
dist.destroy_process_group()
