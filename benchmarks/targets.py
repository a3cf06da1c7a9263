"""Measures multiled against bare loops and against its targets, as ratios in one run.

It writes up to 7 GB of random data at a time to a temporary folder, and deletes it.
"""

from __future__ import annotations

import argparse
import dataclasses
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
from cold import ColdWork
from processes import Process, Subject, rates_in_turns, unpack_release
from timing import evict, files_in, header, machine, report, touch_free_memory, warm
from workloads import Workload

from multiled.datasets import LedDataset, import_data, prepare

MB = 10**6
# By name, since the release's processes import this file too, and may have no such module.
_FRAME_CHECKS = "multiled.datasets._import.frame_checks.FrameChecks.add"
# The groups that are run only if they are asked for.
OTHER_GROUPS = ("compiling", "writing", "importing")
# A row's name, its task, and its transform.
ROWS = (
    ("HeLa", "hela", None),
    ('HeLa, `Illuminate("all")`', "hela", "summed"),
    ("HeLa, `RandomCrop(64)`", "hela", "cropped"),
    ("MNIST", "mnist", None),
    ("malaria", "malaria", None),
)


class Benchmarks:
    """Each public method is a group of rows."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self._folder, self._side, self._share = folder, options.side, options.share
        self._rounds = options.rounds
        self._rates = partial(rates_in_turns, rounds=options.rounds, turns=options.turns)

    def _written(self, task: str, **changes) -> Workload:
        side = {"side": self._side} if task == "hela" else {}
        work = Workload.standard(task, self._folder, self._share, **side | changes)
        return work if work.root.exists() else work.write()

    def _opener(self, task: str, transform: str | None, code: Path | None = None, **options):
        """Return what opens a task's store, which is in memory, and that store."""
        work, root = self._written(task), self._folder / ("release's" if code else "own")
        if not (store := root / f"{task}.h5").exists():
            with Process(
                Subject(partial(references.write_store, work, root), code=code)
            ) as process:
                process.ask("result")
            _check(work, Subject(partial(references.multiled, work, root), code=code))
            evict([store])  # so that every store gets into memory in the same way
        warm([store])
        if transform is None:
            return partial(references.multiled, work, root, **options), store
        return partial(references.transformed, work, transform, root=root, **options), store

    def warm(self) -> None:
        release = unpack_release(self._folder)
        for what, task, transform in ROWS:
            (ours, store), work = self._opener(task, transform), self._written(task)
            bare = store, work.train_rows, work.batch_size, transform or "whole", work.divisor
            subjects = {
                "ours": Subject(ours),
                "ceiling": Subject(partial(references.ceiling, *bare)),
                "release": Subject(self._opener(task, transform, release)[0], code=release),
            }
            if task == "malaria":  # of whose batches only one fits the processor's cache
                two = partial(references.ceiling, *bare[:2], 2 * work.batch_size, *bare[3:])
                subjects["two buffers"] = Subject(two)
            rate, ceiling, released, *others = self._rates(subjects).values()
            report(f"{what}, against its ceiling", rate, ceiling, "/s", 0.85)
            report("the same, against the last release", rate, released, "/s", 1)
            for other in others:
                report("the same, against a ceiling with two buffers", rate, other, "/s")

    def first(self) -> None:
        chosen = ('HeLa, `Illuminate("center")`', "hela", "center")
        for what, task, transform in (*ROWS, chosen):
            checked, unchecked = (
                self._opener(task, transform, verify=verify)[0] for verify in (True, False)
            )
            found = []
            for _ in range(self._rounds):
                with Process(Subject(partial(_first_and_later, checked, unchecked))) as process:
                    touch_free_memory(round(4 * 10**9 * self._share))
                    found.append(process.ask("result"))
            new, again, without, later = np.median(found, axis=0).tolist()
            least = None if transform in ("cropped", "center") else 0.6
            report(f"{what}, a process's first epoch against a later one", new, later, "/s", least)
            report("the same, opened again in that process", again, later, "/s", least)
            report("the same, with `verify=False`", without, later, "/s")

    def cold(self) -> None:
        def work(name: str, count: int, *shape: int, batch_size: int, ranks: int) -> ColdWork:
            count = max(ranks * batch_size, round(count * self._share))
            return ColdWork(self._folder / f"{name}.npy", (count, *shape), batch_size, ranks)

        small = work("small", 48_000, 25, 28, 28, batch_size=64, ranks=8)
        medium = work("medium", 3200, 23, 128, 128, batch_size=16, ranks=8)
        hela = work("hela", 16, 675, self._side, self._side, batch_size=4, ranks=1)
        for what, cold in (
            ("samples of 25 x 28 x 28", small),
            ("samples of 23 x 128 x 128", medium),
            ("4 of those 23 channels", dataclasses.replace(medium, channels=(1, 7, 12, 20))),
            ("HeLa, `RandomCrop(64)`", dataclasses.replace(hela, crop=min(64, self._side))),
        ):
            if not cold.path.exists():
                cold.write()
            with Process(Subject(cold.epoch)) as process:
                turns = [process.ask("result") for _ in range(self._rounds + 1)]
            rate, bare, read, needed = np.median(turns, axis=0).tolist()
            report(f"cold, {what}, against bare reads of its pages", rate, bare, "/s")
            report("the same, read against those pages", read / MB, needed / MB, "MB", most=1.3)

    def compiling(self) -> None:
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(self._folder / "empty")):
            compiling, _ = seconds_and_memory(LedDataset, np.ones((1, 1, 1, 1)))
        report("the first compile, against 10 s", compiling, 10, "s", most=1)

    def writing(self) -> None:
        work = self._written("hela", stored_type="float32", samples=12)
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
            with mock.patch(_FRAME_CHECKS, lambda *_: None):
                unchecked = processor_seconds()
            times.append([processor_seconds(), unchecked])
        return np.median(times, axis=0).tolist()


def _first_and_later(checked, unchecked) -> list[float]:
    """Return the rates of three first epochs and of a later one. Opening is not timed.

    Only the first of them has to touch new memory for its batches.
    """

    def rate(loader) -> float:
        start = time.perf_counter()
        return sum(len(batch.x) for batch in loader) / (time.perf_counter() - start)

    loader = checked()
    firsts = [rate(loader), rate(checked()), rate(unchecked())]
    return [*firsts, statistics.median(rate(loader) for _ in range(7))]


def _check(work: Workload, subject: Subject) -> None:
    with Process(subject) as process:
        process.ask("first_epoch")
        process.ask("check", work.check)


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
    usual = [name for name in groups if name not in OTHER_GROUPS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=groups,
        default=usual,
        help=f"the groups of rows; by default all but {', '.join(OTHER_GROUPS)}",
    )
    parser.add_argument("--rounds", type=int, default=2, help="of new processes")
    parser.add_argument("--turns", type=int, default=5, help="of each loader in a round")
    parser.add_argument("--folder", help="where to put the temporary folder; `cold` needs a disk")
    parser.add_argument("--side", type=int, default=256, help="HeLa's frames, for a trial run")
    parser.add_argument("--share", type=float, default=1, help="of the samples, for a trial run")
    options = parser.parse_args()
    print(machine())
    header("work", "multiled", "compared with", "ratio", "target", "result")
    LedDataset(np.ones((1, 1, 1, 1)))  # so that no row includes the first compile
    for name in options.only:
        with tempfile.TemporaryDirectory(prefix="multiled-", dir=options.folder) as folder:
            getattr(Benchmarks(Path(folder), options), name)()


if __name__ == "__main__":
    main()
