"""Measures multiled and its peers on the same data, warm and cold. Linux only.

At the defaults it needs about 15 GB of disk for a while, and deletes what it writes.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import contenders
import numpy as np
import references
from contenders import Contender
from processes import Process, Subject, rates_in_turns
from timing import (
    disk_rates,
    evict,
    files_in,
    header,
    machine,
    number,
    row,
    touch_free_memory,
    warm,
)
from workloads import Workload

from multiled.datasets import LedDataset


def open_files(work: Workload, folder: Path, workers: None):
    return references.multiled(work)


def open_store(work: Workload, folder: Path, workers: None):
    return references.multiled(work, folder)


def open_usual(work: Workload, folder: Path, workers: int):
    return references.usual_script(work, workers)


STORE = Contender("multiled, store", references.write_store, open_store, (None,))
OURS = [Contender("multiled, `.npy`", None, open_files, (None,)), STORE]
OTHERS = [Contender("usual script", None, open_usual, (0, 1)), *contenders.PEERS]


def first_epoch(process: Process) -> tuple[float, float]:
    touch_free_memory(6 * 10**9)  # more than any loader takes, with its file
    return process.ask("first_epoch")


def measure(
    work: Workload, contender: Contender, folder: Path, turns: int
) -> tuple[float, Subject]:
    """Print a contender's row at its best worker count, and return its rate there."""
    folder.mkdir()
    if contender.write is not None:
        with Process(Subject(partial(contender.write, work, folder))) as process:
            process.ask("result")
    files = files_in(work.root if contender.write is None else folder)
    warm(files)
    runs = []
    for workers in contender.workers:
        subject = Subject(partial(contender.open, work, folder, workers), contender.modules)
        with Process(subject) as process:
            times = first_epoch(process)
            rate = statistics.median(process.ask("rate", False) for _ in range(turns))
            runs.append((rate, workers, subject, (*times, process.memory / 1e6)))
            process.ask("check", work.check)  # once the memory has been noted, as it takes some
    rate, workers, subject, figures = max(runs, key=lambda run: run[0])
    evict(files_in(work.root) + files)
    with Process(subject) as process:
        _, cold = first_epoch(process)
    row(
        contender.name, "auto" if workers is None else workers, *map(number, (rate, *figures, cold))
    )
    return rate, subject


def cold_against_the_disk(store: Path, subject: Subject, rounds: int) -> None:
    """The disk's rate wanders, so the two take turns, and it is credited with its best."""
    ours, disk = [], []
    for _ in range(rounds):
        disk.append(disk_rates(store))
        evict([store])
        with Process(subject) as process:
            ours.append(store.stat().st_size / first_epoch(process)[1])
    rate, (direct, cached) = statistics.median(ours) / 1e6, np.max(disk, axis=0) / 1e6
    print(
        f"Cold, from opening: {number(rate)} MB/s, {rate / max(direct, cached):.0%} of the disk's "
        f"best. That is {number(direct)} past the page cache, and {number(cached)} through it."
    )


def table(work: Workload, folder: Path, options: argparse.Namespace) -> None:
    print(f"\n### {work.task}, {work.samples:,} samples, batch {work.batch_size}")
    figures = ("first batch, s", "first epoch, s", "memory, MB", "cold epoch, s")
    header("loader", "workers", "samples/s", *figures)
    folders = {one.name: folder / str(place) for place, one in enumerate(OURS + OTHERS)}
    found = {
        one.name: measure(work, one, folders[one.name], options.turns) for one in OURS + OTHERS
    }
    # The rows above are minutes apart, so the two best peers now take turns with multiled.
    best = sorted((one.name for one in OTHERS), key=lambda name: found[name][0])[-2:]
    subjects = {name: found[name][1] for name in (STORE.name, *best)}
    rates = rates_in_turns(subjects, options.rounds, options.turns)
    ours, peer = rates[STORE.name], max(best, key=rates.get)
    print(
        f"\nIn turns: {number(ours)}/s, {number(ours / rates[peer])} x the "
        f"{number(rates[peer])} of {peer}."
    )
    if work.task == "hela":  # the others' epochs read only a part of their stores
        cold_against_the_disk(folders[STORE.name] / "hela.h5", subjects[STORE.name], options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["hela", "mnist", "malaria"])
    parser.add_argument("--times", type=float, default=1, help="the usual number of samples")
    parser.add_argument("--rounds", type=int, default=3, help="of new processes")
    parser.add_argument("--turns", type=int, default=3, help="of each loader in a round")
    parser.add_argument("--side", type=int, default=256, help="HeLa's frames, for a trial run")
    parser.add_argument("--folder", help="where to put the temporary folder")
    options = parser.parse_args()
    peers = ["h5py", *(name for peer in contenders.PEERS for name in peer.modules)]
    if missing := [name for name in peers if not importlib.util.find_spec(name)]:
        sys.exit(
            f"A table without {' and '.join(missing)} would prove nothing. Run make bench-peers."
        )
    LedDataset(np.ones((1, 1, 1, 1)))  # so that no row includes the first compile
    print(machine(), *(f"{name} {importlib.metadata.version(name)}" for name in peers), sep=", ")
    for task in options.tasks:
        with tempfile.TemporaryDirectory(prefix="multiled-", dir=options.folder) as name:
            size = {"side": options.side} if task == "hela" else {}
            table(
                Workload.standard(task, Path(name), options.times, **size).write(),
                Path(name),
                options,
            )


if __name__ == "__main__":
    main()
