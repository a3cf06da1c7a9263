"""Measures full-size HeLa on its way to a GPU. Without one, it says so and stops."""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path

import references
import torch
from timing import header, machine, number, row
from workloads import Workload


def samples_a_second(loader, epochs: int) -> float:
    rates = []
    for _ in range(1 + epochs):
        start, samples = time.perf_counter(), 0
        for x, _ in loader:
            samples += len(x.cuda(non_blocking=True))
        torch.cuda.synchronize()
        rates.append(samples / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def main() -> None:
    if not torch.cuda.is_available():
        print("Skipped: this benchmark needs an NVIDIA GPU.")
        return
    print(f"{machine()}, {torch.cuda.get_device_name()}")
    with tempfile.TemporaryDirectory(prefix="multiled-") as folder:
        work = Workload.standard("hela", Path(folder)).write()
        work.check(
            *(part.cpu().numpy() for part in next(iter(references.multiled(work, device="cuda"))))
        )
        pinned = torch.zeros(
            work.batch_size, *work.stacks().shape[1:], dtype=torch.float16
        ).pin_memory()
        copy = samples_a_second([(pinned, None)] * 6, 15)
        stock = max(
            samples_a_second(references.usual_script(work, workers, pin_memory=True), 3)
            for workers in (0, 1)
        )
        header(
            "loader",
            "samples/s",
            "against a pinned float16 copy",
            "against a stock pinned `DataLoader`",
        )
        for options in ({"device": "cuda"}, {"storage": "device"}, {"pin_memory": True}):
            rate = samples_a_second(references.multiled(work, **options), 15)
            row(options, number(rate), number(rate / copy), number(rate / stock))
    print('\nThe targets for device="cuda" are 0.8 and 20.')


if __name__ == "__main__":
    main()
