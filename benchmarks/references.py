"""The loaders that every benchmark compares: multiled, the usual script and the ceiling."""

from __future__ import annotations

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler
from workloads import Workload

from multiled.datasets import get_train_val_loader, make_loaders, shift_data


def multiled(work: Workload, root=None, **options):
    return make_loaders(
        work.task, root or work.root, batch_size=work.batch_size, progress=False, **options
    )[0]


def drop_in(work: Workload):
    torch.set_num_threads(1)
    config = {"task": work.task, "batch_size": work.batch_size, "data_dir": work.root}
    return get_train_val_loader(config, pin_memory=True)[0]


class _InMemory(Dataset):
    def __init__(self, x, y, divisor):
        self.x, self.y, self.divisor = x, y, divisor

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x = self.x[index].float()
        return x / self.divisor if self.divisor != 1 else x, self.y[index]


def usual_script(work: Workload, workers: int, shift="", contiguous=True, pin_memory=False):
    """The whole array in memory as float16, ``.float()`` per sample, and a stock DataLoader.

    Making the array `contiguous` slows the opening and speeds every epoch, so each is compared
    with the variant that is better at it.
    """
    stored = np.load(work.stacks_file, mmap_mode="r")
    x = np.empty(stored.shape, np.float16)
    step = max(1, len(x) // 100)
    for start in range(0, len(x), step):
        x[start : start + step] = stored[start : start + step]
    x = torch.from_numpy(shift_data(shift, x) if shift else work.as_stacks(x))
    dataset = _InMemory(
        x.contiguous() if contiguous else x, torch.from_numpy(work.labels()), work.divisor
    )
    sampler = SubsetRandomSampler(work.train_rows.tolist())
    return DataLoader(
        dataset, work.batch_size, sampler=sampler, num_workers=workers, pin_memory=pin_memory
    )


class Ceiling:
    """Mapped float16 into one reused buffer, on all cores: no shuffle, no labels, no safety."""

    def __init__(self, work: Workload, path, channels=None):
        self.x = torch.from_numpy(np.load(path, mmap_mode="r+"))[:, :channels]
        self.out = torch.empty(work.batch_size, *self.x.shape[1:])
        self.divisor = work.divisor

    def __iter__(self):
        for stored in self.x.split(len(self.out)):
            out = self.out[: len(stored)].copy_(stored)
            yield (out.div_(self.divisor) if self.divisor != 1 else out,)
