"""One rank under Accelerate."""

import rank_support as support
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from multiled.datasets import Loader, get_dataset
from multiled.transforms import DetectorNoise


def prepared(accelerator, dataset, **options):
    model = support.network()
    loader = DataLoader(dataset, 2, collate_fn=getattr(dataset, "collate", None), **options)
    return accelerator.prepare(model, support.optimizer_of(model), loader)


def step(accelerator, model, optimizer, batch):
    with accelerator.accumulate(model):
        accelerator.backward(support.loss_of(model, batch))
        optimizer.step()
        optimizer.zero_grad()
    return accelerator.sync_gradients


def whole_run(accelerator, train, val):
    """Train, go back to a saved state and train again from there, and gather val."""
    accelerator.free_memory()
    model, optimizer, loader = prepared(accelerator, train, shuffle=True)
    stepped = [step(accelerator, model, optimizer, batch) for batch in loader]
    _, _, loader = prepared(accelerator, train)
    for number, batch in enumerate(loader, 1):
        step(accelerator, model, optimizer, batch)
        if number == 2:
            accelerator.save_state("state")
            accelerator.wait_for_everyone()
    unbroken = support.weights(model)
    accelerator.load_state("state")
    for batch in (rest := accelerator.skip_first_batches(loader, 2)):
        step(accelerator, model, optimizer, batch)
    _, _, loader = prepared(accelerator, val)
    return {
        "stepped": stepped,
        "unbroken": unbroken,
        "resumed": support.weights(model),
        "rest": support.labels(rest),
        "gathered": support.labels(accelerator.gather_for_metrics(batch) for batch in loader),
    }


def draws_follow_the_epochs(accelerator):
    dataset = get_dataset("five", transform=DetectorNoise(read=1))
    _, _, loader = prepared(accelerator, dataset)
    reference = Loader(dataset, 9, shard="exact", rank=0, world_size=1)
    epochs = [torch.cat([accelerator.gather_for_metrics(x) for x, _ in loader]) for _ in range(2)]
    return [torch.equal(x, next(iter(reference)).x) for x in epochs]


def warnings_of(accelerator, split, **options):
    loader = accelerator.prepare(Loader(get_dataset("five", split=split), 2, **options))
    with support.our_warnings() as warned:
        list(loader)
        list(loader)
    return warned


if __name__ == "__main__":
    support.register_tasks()
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    ours = [get_dataset("five", split=split) for split in ("train", "val")]
    stock = [support.stock_dataset("five", split) for split in ("train", "val")]
    support.report(
        {
            "ours": whole_run(accelerator, *ours),
            "stock": whole_run(accelerator, *stock),
            "draws": draws_follow_the_epochs(accelerator),
            "unsharded": warnings_of(accelerator, "val"),
            "unequal": warnings_of(accelerator, "val", shard="exact"),
            "padded": warnings_of(accelerator, "val", shard="pad"),
            "accumulated": warnings_of(accelerator, "train", shard="pad", shuffle=True),
            "harmless": warnings_of(accelerator, "val", shard="pad", shuffle=True),
        }
    )
