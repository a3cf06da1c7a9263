"""The loaders that every benchmark compares: multiled, the usual script and the ceiling."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler
from workloads import Workload

from multiled.datasets import make_loaders, prepare
from multiled.transforms import Illuminate, LedLayout, Normalize, RandomCrop, RandomDihedral


def multiled(work: Workload, root=None, **options):
    return make_loaders(
        work.task, root or work.root, batch_size=work.batch_size, progress=False, **options
    )[0]


def transformed(work: Workload, name: str, **options):
    """The transforms are made here, in the process of whichever version is measured."""
    transform = {
        "turned": [RandomDihedral(), Normalize(np.full(675, 0.5), np.full(675, 0.3))],
        "summed": Illuminate("all"),
        "center": Illuminate("center"),
        "cropped": RandomCrop(min(64, work.side)),
    }[name]
    layout = LedLayout.grid(15, 15, 3, orientation="right-down")
    return multiled(work, layout=layout, transform=transform, **options)


def ceiling(*arguments):
    from ceiling import Ceiling  # only now, or multiled would find numba imported for free

    return Ceiling(*arguments)


def write_store(work: Workload, folder: Path) -> None:
    """Write it with the version of multiled that is measured, which may not read another's."""
    folder.mkdir(exist_ok=True)
    prepare(work.task, work.root, progress=False).rename(folder / f"{work.task}.h5")


class _InMemory(Dataset):
    def __init__(self, x, y, divisor):
        self.x, self.y, self.divisor = x, y, divisor

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x = self.x[index].float()
        return x / self.divisor if self.divisor != 1 else x, self.y[index]


def usual_script(work: Workload, workers: int, pin_memory=False):
    """The whole array in memory as float16, ``.float()`` per sample, and a stock DataLoader."""
    stored = np.load(work.stacks_file, mmap_mode="r")
    x = np.empty(stored.shape, np.float16)
    step = max(1, len(x) // 100)
    for start in range(0, len(x), step):
        x[start : start + step] = stored[start : start + step]
    x = torch.from_numpy(work.as_stacks(x))
    dataset = _InMemory(x.contiguous(), torch.from_numpy(work.labels()), work.divisor)
    sampler = SubsetRandomSampler(work.train_rows.tolist())
    return DataLoader(
        dataset, work.batch_size, sampler=sampler, num_workers=workers, pin_memory=pin_memory
    )
