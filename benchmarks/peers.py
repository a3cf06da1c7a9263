"""Measures multiled and its peers on the same data, warm and cold, at two sizes. Linux only.

At the defaults it needs about 45 GB of disk for a while, and deletes what it writes.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import math
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import contenders
import psutil
import references
from contenders import Contender
from timing import (
    disk_rate,
    evict,
    files_in,
    header,
    in_new_process,
    machine,
    measure,
    number,
    row,
    warm,
)
from workloads import Workload

from multiled.datasets import prepare


def open_files(work: Workload, folder: Path, workers: None):
    return references.multiled(work)


def write_store(work: Workload, folder: Path) -> None:
    prepare(work.task, work.root, progress=False).rename(folder / f"{work.task}.h5")


def open_store(work: Workload, folder: Path, workers: None):
    return references.multiled(work, folder)


def open_usual(work: Workload, folder: Path, workers: int):
    return references.usual_script(work, workers)


def open_ceiling(work: Workload, folder: Path, workers: None):
    return references.Ceiling(work, folder / "x.npy")


USUAL = Contender("usual script", None, open_usual, (0, 1))
CEILING = Contender("ceiling", contenders.write_npy, open_ceiling, (None,))
EVERYONE = [
    Contender("multiled, `.npy`", None, open_files, (None,)),
    Contender("multiled, store", write_store, open_store, (None,)),
    USUAL,
    *contenders.PEERS,
    CEILING,
]


def fits_in_memory(work: Workload) -> bool:
    # The usual script holds the array twice while it reorders the axes.
    copies = 1 if work.task == "hela" else 2
    return copies * 2 * work.stacks().size < 0.8 * psutil.virtual_memory().total


def compare(work: Workload, contender: Contender, folder: Path, chosen: dict, epochs: int) -> list:
    """Return a row. The worker count is the best one at the task's first size."""
    if contender.write is not None:
        in_new_process(contender.write, work, folder)
    files = files_in(work.root if contender.write is None else folder)
    check = None if contender is CEILING else work.check

    def run(workers, epochs):
        return measure(
            partial(contender.open, work, folder, workers), epochs, check, contender.modules
        )

    warm(files)
    timings = {
        workers: run(workers, epochs) for workers in chosen.get(contender.name, contender.workers)
    }
    workers = max(timings, key=lambda one: timings[one].rate)
    chosen[contender.name], timing = [workers], timings[workers]
    evict(files_in(work.root) + files)
    cold = run(workers, 0)
    return [
        "auto" if workers is None else workers,
        *map(number, (timing.first_batch, timing.first_epoch, timing.rate, timing.memory / 1e6)),
        *map(number, (cold.first_batch, cold.first_epoch)),
    ]


def cold_against_the_disk(work: Workload, rounds: int) -> None:
    """The disk's rate wanders, so the two take turns."""
    ours, disk = [], []
    for _ in range(rounds):
        disk.append(disk_rate(work.stacks_file))
        evict(files_in(work.root))
        first_epoch = measure(partial(references.multiled, work), 0).first_epoch
        ours.append(work.stacks_file.stat().st_size / first_epoch)
    shown = [
        f"{statistics.median(rates) / 1e6:,.0f} MB/s "
        f"({min(rates) / 1e6:,.0f} to {max(rates) / 1e6:,.0f})"
        for rates in (ours, disk)
    ]
    share = statistics.median(ours) / statistics.median(disk)
    print(f"\nCold, opening included: multiled {shown[0]}; the disk {shown[1]}; {share:.0%}.")


def table(work: Workload, folder: Path, chosen: dict, options) -> None:
    print(f"\n### {work.task}, {work.samples:,} samples, batch {work.batch_size}")
    header(
        "loader",
        "workers",
        "first batch, s",
        "first epoch, s",
        "samples/s",
        "memory, MB",
        "cold: first batch, s",
        "cold: first epoch, s",
    )
    for contender in EVERYONE:
        if not all(map(importlib.util.find_spec, contender.modules)):
            row(contender.name, "not installed", *[""] * 6)
        elif contender is USUAL and not fits_in_memory(work):
            row(contender.name, "does not fit in memory", *[""] * 6)
        else:
            with tempfile.TemporaryDirectory(dir=folder) as own:
                row(contender.name, *compare(work, contender, Path(own), chosen, options.epochs))
    cold_against_the_disk(work, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["hela", "mnist", "malaria"])
    parser.add_argument(
        "--times", nargs="+", type=float, default=[1, 10], help="of the usual samples"
    )
    parser.add_argument("--epochs", type=int, default=15, help="at most, after the first")
    parser.add_argument("--rounds", type=int, default=3, help="of cold reads against the disk")
    parser.add_argument("--side", type=int, default=256, help="HeLa's frames, for a trial run")
    parser.add_argument("--folder", help="where to put the temporary folder")
    options = parser.parse_args()
    installed = [
        name for name in ("h5py", "tensordict", "litdata") if importlib.util.find_spec(name)
    ]
    print(
        machine(), *(f"{name} {importlib.metadata.version(name)}" for name in installed), sep=", "
    )
    for task in options.tasks:
        chosen: dict = {}
        for times in options.times:
            with tempfile.TemporaryDirectory(prefix="multiled-", dir=options.folder) as name:
                folder, size = Path(name), {"side": options.side} if task == "hela" else {}
                if task == "hela":  # room for the task's files and one peer's copy
                    each = 24 * 675 * options.side**2 * 2
                    times = min(times, math.floor(shutil.disk_usage(folder).free / (2.2 * each)))
                table(
                    Workload.standard(task, folder, times, **size).write(), folder, chosen, options
                )


if __name__ == "__main__":
    main()
