"""Other ways to load the same batches. Each gets the train split as float16 (N, C, H, W).

The peers are optional, and are imported by name, as `Contender.modules` lists them.
"""

from __future__ import annotations

import dataclasses
import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler
from workloads import Workload


def train_samples(work: Workload):
    stacks = work.stacks()
    for row in work.train_rows:
        yield np.ascontiguousarray(stacks[row], np.float16)


def train_shape(work: Workload) -> tuple[int, ...]:
    return (len(work.train_rows), *work.stacks().shape[1:])


def train_labels(work: Workload) -> torch.Tensor:
    return torch.from_numpy(work.labels()[work.train_rows])


def write_npy(work: Workload, folder: Path) -> None:
    with (folder / "x.npy").open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": train_shape(work)}
        np.lib.format.write_array_header_1_0(file, header)
        for sample in train_samples(work):
            file.write(sample.data)


def decoded(x: torch.Tensor, divisor: int) -> torch.Tensor:
    return x.float().div_(divisor) if divisor != 1 else x.float()


class Decoding:
    """Widens float16 batches in the main process, so that workers send half the bytes."""

    def __init__(self, loader, divisor: int):
        self.loader, self.divisor = loader, divisor

    def __iter__(self):
        for x, y in self.loader:
            yield decoded(x, self.divisor), y


class _WholeBatches(Dataset):
    def __init__(self, work: Workload, path: Path):
        self.path, self.shape, self.y, self.x = path, train_shape(work), train_labels(work), None

    def __len__(self):
        return len(self.y)

    def empty(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        out = torch.empty(count, *self.shape[1:], dtype=dtype)
        if torch.utils.data.get_worker_info() is None:
            return out
        # Straight into shared memory, as torch's own collate does.
        return out.set_(out.untyped_storage()._new_shared(out.nbytes), 0, out.shape)


class _Mapped(_WholeBatches):
    def __getitems__(self, indices):
        if self.x is None:
            self.x = torch.from_numpy(np.load(self.path, mmap_mode="r+"))
        if self.x[0].nbytes < 2**20:
            out = self.empty(len(indices), torch.float16)
            return torch.index_select(self.x, 0, torch.tensor(indices), out=out), self.y[indices]
        # Large samples are widened as they are copied, unless they must cross to another process.
        inline = torch.utils.data.get_worker_info() is None
        out = self.empty(len(indices), torch.float32 if inline else torch.float16)
        for place, index in enumerate(indices):
            out[place] = self.x[index]
        return out, self.y[indices]


class _Hdf5(_WholeBatches):
    def __getitems__(self, indices):
        if self.x is None:  # opened once in each worker
            self.x = h5py.File(self.path, "r")["x"]
        out = self.empty(len(indices), torch.float16)
        for target, index in zip(out.numpy(), indices, strict=True):
            self.x.read_direct(target, np.s_[index])
        return out, self.y[indices]


def _as_it_is(batch):
    return batch


def open_stock(kind: type, name: str, work: Workload, folder: Path, workers: int) -> Decoding:
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": _as_it_is}
    return Decoding(
        DataLoader(kind(work, folder / name), work.batch_size, shuffle=True, **options),
        work.divisor,
    )


def write_hdf5(work: Workload, folder: Path) -> None:
    with h5py.File(folder / "x.h5", "w", alignment_threshold=1, alignment_interval=4096) as file:
        dataset = file.create_dataset("x", train_shape(work), np.float16)  # contiguous
        for index, sample in enumerate(train_samples(work)):
            dataset[index] = sample


def write_raw(work: Workload, folder: Path) -> None:
    with (folder / "x.memmap").open("wb") as file:
        for sample in train_samples(work):
            file.write(sample.data)


class _TensorDictBatches:
    def __init__(self, work: Workload, folder: Path):
        tensordict = importlib.import_module("tensordict")
        shape = torch.Size(train_shape(work))
        self.x = tensordict.MemoryMappedTensor.from_filename(
            folder / "x.memmap", torch.float16, shape
        )
        self.y = train_labels(work)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, indices):
        return self.x[torch.tensor(indices)], self.y[indices]


def open_tensordict(work: Workload, folder: Path, workers: int) -> Decoding:
    data = _TensorDictBatches(work, folder)
    batches = BatchSampler(RandomSampler(data), work.batch_size, drop_last=False)
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": _as_it_is}
    return Decoding(DataLoader(data, None, sampler=batches, **options), work.divisor)


def write_litdata(work: Workload, folder: Path) -> None:
    streaming = importlib.import_module("litdata.streaming")
    # Its default chunk is 64 MB, and a chunk should hold at least a sample.
    sample_bytes = 2 * int(np.prod(train_shape(work)[1:]))
    cache = streaming.Cache(str(folder), chunk_bytes=max(64 * 10**6, sample_bytes + 10**6))
    pairs = zip(train_samples(work), train_labels(work), strict=True)
    for index, (x, y) in enumerate(pairs):
        cache[index] = (torch.from_numpy(x.copy()), y.clone() if y.ndim else int(y))
    cache.done()
    cache.merge()


def open_litdata(work: Workload, folder: Path, workers: int) -> Decoding:
    litdata = importlib.import_module("litdata")
    dataset = litdata.StreamingDataset(str(folder), shuffle=True, drop_last=False)
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    loader = litdata.StreamingDataLoader(dataset, batch_size=work.batch_size, **options)
    return Decoding(loader, work.divisor)


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    # Writes its own copy of the data to a folder; None if it reads the task's files.
    write: Callable[[Workload, Path], None] | None
    open: Callable
    workers: tuple[int | None, ...] = (0, 1, len(os.sched_getaffinity(0)))
    modules: tuple[str, ...] = ()  # imported before the clock starts


PEERS = [
    Contender("tuned `DataLoader`", write_npy, partial(open_stock, _Mapped, "x.npy")),
    Contender("h5py", write_hdf5, partial(open_stock, _Hdf5, "x.h5")),
    Contender("tensordict", write_raw, open_tensordict, modules=("tensordict",)),
    Contender("LitData", write_litdata, open_litdata, modules=("litdata",)),
]
