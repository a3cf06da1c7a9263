"""Measures multiled against release 0.1.0 and against its targets, as ratios in one run.

It writes about 7 GB of random data to a temporary folder, and deletes it.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import references
from processes import Process, Subject, rates_in_turns, unpack_release
from timing import files_in, header, machine, report, touch_free_memory, warm
from workloads import Workload

from multiled.datasets import LedDataset, import_data, prepare
from multiled.datasets._preparing.importing.frame_checks import FrameChecks

MB = 10**6


class Benchmarks:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self._folder, self._side, self._release = folder, options.side, unpack_release(folder)
        self._rounds = options.rounds
        self._rates = partial(rates_in_turns, rounds=options.rounds, turns=options.turns)

    def _written(self, task: str, **changes) -> Workload:
        work = Workload.standard(task, self._folder, **changes).write()
        warm(files_in(work.root))
        return work

    def _both(self, open_loader) -> dict[str, Subject]:
        return {"ours": Subject(open_loader), "release": Subject(open_loader, code=self._release)}

    def _against_release(self, what, open_loader, least=None, reads_values=False, **others) -> dict:
        rates = self._rates(self._both(open_loader) | others, reads_values=reads_values)
        report(what, rates["ours"], rates["release"], "/s", least)
        return rates

    def _task(self, name: str, work: Workload, least: float, **others) -> dict:
        """Print the rows that every task has."""
        plain = partial(references.multiled, work)
        with Process(Subject(plain)) as process:
            process.ask("first_epoch")
            process.ask("check", work.check)
        rates = self._against_release(name, plain, least, **others)
        self._against_release(f"{name}, every value read", plain, 1, reads_values=True)
        usual = {
            workers: Subject(partial(references.usual_script, work, workers)) for workers in (0, 1)
        }
        beside = rates_in_turns({"ours": Subject(plain), **usual}, rounds=1, turns=3)
        report(f"{name}, against the usual script", beside["ours"], max(beside[0], beside[1]), "/s")
        return rates

    def _openings(self, open_loader) -> list[list[float]]:
        """Return ours and the release's seconds to the first batch and epoch's end, and MB."""
        found = {"ours": [], "release": []}
        for _ in range(2 * self._rounds + 1):
            for name, subject in self._both(open_loader).items():
                with Process(subject) as process:
                    touch_free_memory(4 * 10**9)
                    times = process.ask("first_epoch")
                    process.ask("rate", False)
                    found[name].append([*times, process.memory / MB])
        return np.median(list(found.values()), axis=1).T.tolist()

    def hela(self) -> None:
        work = self._written("hela", side=self._side)
        ceiling = partial(references.ceiling, work.stacks_file, work.batch_size)
        rates = self._task("HeLa", work, 1.7, ceiling=Subject(ceiling))
        report("HeLa, against the ceiling", rates["ours"], rates["ceiling"], "/s", 0.85)
        shifted = partial(references.multiled, work, shift="N2")
        rates = self._against_release(
            "HeLa `N2`", shifted, 1.7, ceiling=Subject(partial(ceiling, 585))
        )
        report("HeLa `N2`, against the ceiling", rates["ours"], rates["ceiling"], "/s", 0.85)

    def transforms(self) -> None:
        work = self._written("hela", side=self._side)
        for name, what, least in (
            ("turned", "`RandomDihedral` and `Normalize`", 2.5),
            ("summed", '`Illuminate("all")`', 2.2),
            ("center", '`Illuminate("center")`', None),
            ("cropped", "`RandomCrop(64)`", None),
        ):
            self._against_release(
                f"HeLa, {what}", partial(references.transformed, work, name), least
            )

    def mnist(self) -> None:
        self._task("MNIST", self._written("mnist"), 2.2)

    def malaria(self) -> None:
        self._task("malaria", self._written("malaria"), 2.5)

    def collate(self) -> None:
        for name, changes in (("HeLa", {"side": self._side}), ("MNIST", {})):
            work = self._written(name.lower(), **changes)
            stock = Subject(partial(references.stock_with_collate, work))
            with Process(stock) as process:
                process.ask("first_epoch")
                process.ask("check", work.check)
            rates = self._rates(
                {"stock": stock, "own": Subject(partial(references.multiled, work))}
            )
            what = f"{name}, a `DataLoader` with `collate`, against `Loader`"
            report(what, rates["stock"], rates["own"], "/s", 0.6)

    def tiny(self) -> None:
        self._against_release("batches of 64 tiny samples", references.tiny_samples, 4)

    def joined(self) -> None:
        large = (12, 675, self._side, self._side)
        for name, shape, size in (("MNIST", (20_000, 25, 28, 28), 64), ("HeLa", large, 4)):
            rates = self._rates(
                {
                    parts: Subject(partial(references.in_parts, shape, size, parts))
                    for parts in (4, 1)
                }
            )
            what = f"a `ConcatDataset` of 4 in the shape of {name}, against one array"
            report(what, rates[4], rates[1], "/s", 0.85)

    def opening(self) -> None:
        work = self._written("hela", side=self._side)
        first_batch, first_epoch, memory = self._openings(partial(references.multiled, work))
        report("HeLa, first epoch", *first_epoch, "s", most=1)
        report("HeLa, private memory", *memory, "MB", most=1)
        tiny_first_batch, _, _ = self._openings(references.tiny_samples)
        for name, (ours, release) in (("HeLa", first_batch), ("tiny samples", tiny_first_batch)):
            report(
                f"{name}, first batch, against the release + 0.7 s",
                ours,
                release + 0.7,
                "s",
                most=1,
            )
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(self._folder / "empty")):
            compiling, _ = seconds_and_memory(LedDataset, np.ones((1, 1, 1, 1)))
        report("the first compile, against 10 s", compiling, 10, "s", most=1)

    def writing(self) -> None:
        work = self._written("hela", side=self._side, stored_type="float32", samples=12)
        copies, prepares = [], []
        for _ in range(self._rounds):
            warm(files_in(work.root))
            copy = ["cp", "--reflink=never", work.stacks_file, work.root / "copy"]
            copies.append(seconds(subprocess.run, copy, check=True))
            (work.root / "copy").unlink()
            os.sync()
            prepares.append(seconds_and_memory(prepare, "hela", work.root, progress=False)[0])
            (work.root / "hela.h5").unlink()
        medians = map(statistics.median, (prepares, copies))
        report("`prepare` of float32 HeLa, against `cp`", *medians, "s", most=2)

        peaks, source, store = [], work.root / "counts.npy", work.root / "counts.h5"
        for fields in (60, 6):
            shape = (fields, 225, self._side, self._side)
            np.save(source, np.random.default_rng(0).integers(4096, size=shape, dtype="u2"))
            peaks.append(
                seconds_and_memory(import_data, source, store, force=True, progress=False)[1]
            )
        report("`import`, memory against a tenth of the input", *peaks, "MB", most=1.1)

    def importing(self) -> None:
        side, source = 2 * self._side, self._folder / "stack.h5"
        counts = np.random.default_rng(0).poisson(300, (225, side, side)).astype("u2")

        def read_and_import(axes: str, **storage) -> list[float]:
            with h5py.File(source, "w") as file:
                stored = counts.transpose(["CYX".index(axis) for axis in axes])
                file.create_dataset("x", data=stored, **storage)
            options = {"axes": axes, "grid": "15x15", "order": "raster", "progress": False}
            times = []
            for _ in range(self._rounds):
                with h5py.File(source) as file:
                    reading = seconds(np.asarray, file["x"])
                store = self._folder / "store.h5"
                times.append([reading, seconds(import_data, source, store, force=True, **options)])
            return np.median(times, axis=0).tolist()

        (_, by_frames), (reading, by_pixels) = read_and_import("CYX"), read_and_import("YXC")
        report("`import` of HDF5 as YXC, against CYX", by_pixels, by_frames, "s", most=3)
        report("`import` of HDF5 as YXC, against one read", by_pixels, reading, "s", most=3)
        reading, packed = read_and_import("CYX", chunks=(225, 32, 32), compression="gzip")
        report(
            "`import` of gzip chunks across LEDs, against one read", packed, reading, "s", most=3
        )
        small = np.resize(counts, (max(1, counts.size // 25 // 32**2), 25, 32, 32))
        for name, stack in (("a large stack", counts), ("small samples", small)):
            np.save(source.with_suffix(".npy"), stack)
            times = self._import_with_and_without_checks(source.with_suffix(".npy"))
            report(f"`import` of {name}, against no checks of frames", *times, "s", most=1.25)

    def _import_with_and_without_checks(self, source: Path) -> list[float]:
        def processor_seconds() -> float:
            axes = "NCYX"[-np.load(source, mmap_mode="r").ndim :]
            start = time.process_time()
            import_data(source, self._folder / "store.h5", axes=axes, force=True, progress=False)
            return time.process_time() - start

        times = []
        for _ in range(self._rounds):
            with mock.patch.object(FrameChecks, "add", lambda *_: None):
                unchecked = processor_seconds()
            times.append([processor_seconds(), unchecked])
        return np.median(times, axis=0).tolist()


def seconds(function, *arguments, **options) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def seconds_and_memory(function, *arguments, **options) -> tuple[float, float]:
    """Return what a call takes in a new process, in seconds and MB."""
    with Process(Subject(partial(seconds, function, *arguments, **options))) as process:
        return process.ask("result"), process.memory / MB


def main() -> None:
    groups = [name for name in vars(Benchmarks) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rounds", type=int, default=3, help="of new processes")
    parser.add_argument("--turns", type=int, default=7, help="of each loader in a round")
    parser.add_argument("--folder", help="where to put the temporary folder")
    parser.add_argument("--side", type=int, default=256, help="HeLa's frames, for a trial run")
    options = parser.parse_args()
    LedDataset(np.ones((1, 1, 1, 1)))  # so that no other row includes the first compile
    print(machine())
    header("work", "multiled", "compared with", "ratio", "target", "result")
    for name in options.only:
        with tempfile.TemporaryDirectory(prefix="multiled-", dir=options.folder) as folder:
            getattr(Benchmarks(Path(folder), options), name)()


if __name__ == "__main__":
    main()
