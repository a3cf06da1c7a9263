"""Random data in the four tasks' file formats, and the right answer for each sample."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

# Each sample's number is written into its first three pixels, in this base.
BASE = 128


@dataclasses.dataclass(frozen=True)
class Workload:
    task: str
    samples: int
    batch_size: int
    root: Path
    stored_type: str = "float32"
    side: int = 28

    @classmethod
    def standard(cls, task: str, folder: Path, times: float = 1, **changes) -> Workload:
        """Return a task at its usual benchmark size, or a multiple of it."""
        usual = {
            "hela": cls("hela", 24, 4, folder, "float16", 256),
            "mnist": cls("mnist", 20_000, 64, folder),
            "malaria": cls("malaria", 1021, 64, folder),
        }[task]
        work = dataclasses.replace(
            usual, **{"samples": max(4, round(usual.samples * times))} | changes
        )
        return dataclasses.replace(work, root=folder / f"{task}-{work.samples}-{work.stored_type}")

    @property
    def stacks_file(self) -> Path:
        names = {
            "hela": "train_x_norm.npy",
            "mnist": "train_data_norm_v2.npy",
            "malaria": "malaria_norm.npy",
        }
        return self.root / names[self.task]

    @property
    def labels_file(self) -> Path:
        names = {
            "hela": "new_nuc_train_kb1.npy",
            "mnist": "train_labels.npy",
            "malaria": "malaria_labels.npy",
        }
        return self.root / names[self.task]

    @property
    def divisor(self) -> int:
        return 255 if self.task == "malaria" else 1

    @property
    def train_rows(self) -> np.ndarray:
        rows = np.arange(self.samples)
        if self.task == "hela":
            return rows
        np.random.RandomState(0).shuffle(rows)
        return rows[: int(0.8 * self.samples)]

    def as_stacks(self, stored: np.ndarray) -> np.ndarray:
        """Return a view of the stored array with the axes (N, C, H, W)."""
        if self.task == "mnist":
            return stored.reshape(28, 28, -1, 25).transpose(2, 3, 0, 1)
        return stored.swapaxes(1, 3) if self.task == "malaria" else stored

    def stacks(self) -> np.ndarray:
        return self.as_stacks(np.load(self.stacks_file, mmap_mode="r"))

    def labels(self) -> np.ndarray:
        labels = np.load(self.labels_file)
        if self.task == "hela":
            return labels.astype(np.float16).astype(np.float32)
        return labels.argmax(axis=1) if self.task == "mnist" else labels

    def write(self) -> Workload:
        self.root.mkdir(parents=True)
        count, random = self.samples, np.random.default_rng(0)
        shape = {
            "hela": (count, 675, self.side, self.side),
            "mnist": (784, count, 25),
            "malaria": (count, 28, 28, 96),
        }[self.task]
        header_size = open_memmap(self.stacks_file, "w+", self.stored_type, shape).offset
        slab = (random.random(shape[1:], np.float32) * self.divisor).astype(self.stored_type)
        with self.stacks_file.open("r+b") as file:
            file.seek(header_size)
            for number in range(shape[0]):
                file.write(np.roll(slab, number).data)
        digits = np.arange(count)[:, None] // BASE ** np.arange(3) % BASE
        self.as_stacks(open_memmap(self.stacks_file, "r+"))[:, 0, 0, :3] = digits
        if self.task == "hela":
            images = random.random((count, self.side, self.side)).astype(self.stored_type)
            np.save(self.labels_file, images)
            np.save(self.root / "new_nuc_val_kb1.npy", images[:1])
            open_memmap(self.root / "val_x_norm.npy", "w+", self.stored_type, (1, *shape[1:]))
        else:
            classes = random.integers(10 if self.task == "mnist" else 2, size=count)
            np.save(self.labels_file, np.eye(10)[classes] if self.task == "mnist" else classes)
        return self

    def check(self, x: np.ndarray, y: np.ndarray) -> None:
        """Raise unless a batch holds training samples, bit for bit as the task's rules say."""
        stacks, labels, train_rows = self.stacks(), self.labels(), self.train_rows
        for stack, label in zip(x, y, strict=True):
            row = int(np.rint(stack[0, 0, :3] * self.divisor) @ BASE ** np.arange(3))
            expected = stacks[row].astype(np.float16).astype(np.float32) / np.float32(self.divisor)
            same = np.array_equal(stack, expected) and np.array_equal(label, labels[row])
            if not same or row not in train_rows or x.dtype != np.float32:
                raise RuntimeError(f"sample {row} of {self.task} is wrong")
