"""Measures multiled against its speed and memory targets, as ratios in one run.

It writes about 9 GB of random data to a temporary folder, and deletes it.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import references
from timing import files_in, header, in_new_process, machine, measure, number, row, warm
from workloads import Workload

from multiled.datasets import import_data, prepare
from multiled.transforms import Illuminate, LedLayout, Normalize, RandomCrop, RandomDihedral

MB = 10**6


def ratio(what: str, ours: float, other: float, unit: str, target: str) -> None:
    bound, value = float(target.split()[-1]), ours / other
    met = value >= bound if "least" in target else value <= bound
    shown = (f"{number(one)} {unit}" for one in (ours, other))
    row(what, *shown, number(value), target, "met" if met else "**missed**")


def in_turns(openers: dict, epochs: int, figure: str = "rate", rounds: int = 3) -> dict:
    """Return the median figure of each loader. They take turns, since a machine's speed drifts."""
    runs = [{name: measure(one, epochs) for name, one in openers.items()} for _ in range(rounds)]
    return {name: statistics.median(getattr(run[name], figure) for run in runs) for name in openers}


def rates_beside_the_usual(work: Workload, epochs: int, more: dict, **options) -> dict:
    openers = {"ours": partial(references.multiled, work, **options), **more}
    openers |= {n: partial(references.usual_script, work, n, **options) for n in (0, 1)}
    rates = in_turns(openers, epochs)
    return {**rates, "usual": max(rates[0], rates[1])}


def first_batches(*openers) -> list[float]:
    times = in_turns(dict(enumerate(openers)), -1, "first_batch", rounds=5)
    return [1000 * one for one in times.values()]


def hela(folder: Path, side: int) -> None:
    work = Workload.standard("hela", folder, side=side).write()
    warm(files_in(work.root))
    for shift, channels in (("", 675), ("N2", 585)):
        name = f"hela {shift}".strip()
        more = {"ceiling": partial(references.Ceiling, work, work.stacks_file, channels)}
        if not shift:
            more["drop-in"] = partial(references.drop_in, work)
        rates = rates_beside_the_usual(work, 11, more, shift=shift)
        ratio(
            f"{name}, against the usual script", rates["ours"], rates["usual"], "/s", "at least 15"
        )
        ratio(
            f"{name}, against the ceiling", rates["ours"], rates["ceiling"], "/s", "at least 0.85"
        )
        if not shift:
            ratio(
                "hela, drop-in on one torch thread",
                rates["drop-in"],
                rates["usual"],
                "/s",
                "at least 15",
            )

    small, large = (
        Workload.standard("hela", folder / "sparse", times, side=side).write(sparse=True)
        for times in (1, 10)
    )
    allowed = 4 * work.batch_size * 675 * side**2 * 4 / MB + 200
    for one in (work, large):
        memory = measure(partial(references.multiled, one), 1).memory / MB
        what = f"hela, memory at {one.samples} samples, against 4 batches and 200 MB"
        ratio(what, memory, allowed, "MB", "at most 1")
    # Both are sparse, so that they differ in nothing but size. The margin is for timing noise.
    times = first_batches(*(partial(references.multiled, one) for one in (large, small)))
    ratio("hela, first batch at 10 x the samples", *times, "ms", "at most 1.1")


def transforms(folder: Path, side: int) -> None:
    work = Workload.standard("hela", folder, side=side).write()
    prepare("hela", work.root, progress=False).rename(folder / "hela.h5")
    warm(files_in(folder))
    normalize = Normalize(np.full(675, 0.5), np.full(675, 0.3))
    cases = {
        "from a store": ({"root": folder}, 0.9),
        '`Illuminate("center")`': ({"transform": Illuminate("center")}, 50),
        "64 x 64 `RandomCrop`": ({"transform": RandomCrop(min(64, side))}, 5),
        '`Illuminate("all")`': ({"transform": Illuminate("all")}, 0.8),
        "`RandomDihedral` and `Normalize`": ({"transform": [RandomDihedral(), normalize]}, 0.4),
    }
    plain = partial(
        references.multiled, work, layout=LedLayout.grid(15, 15, 3, orientation="right-down")
    )
    openers = {name: partial(plain, **options) for name, (options, _) in cases.items()}
    rates = in_turns({"plain": plain, **openers}, 11)
    for name, (_, least) in cases.items():
        ratio(
            f"hela, {name}, against plain `.npy`",
            rates[name],
            rates["plain"],
            "/s",
            f"at least {least}",
        )


def mnist(folder: Path, side: int) -> None:
    work = Workload.standard("mnist", folder).write()
    warm(files_in(work.root))
    rates = rates_beside_the_usual(work, 11, {})
    ratio("mnist, against the usual script", rates["ours"], rates["usual"], "/s", "at least 7")
    ours = partial(references.multiled, work)
    times = first_batches(ours, partial(references.usual_script, work, 0, contiguous=False))
    ratio("mnist from float32, first batch", *times, "ms", "at most 0.5")
    memory, array = measure(ours, 3, work.check).memory / MB, work.stacks().size * 2 / MB
    ratio("mnist, memory against the float16 array", memory, array, "MB", "at most 1.2")


def malaria(folder: Path, side: int) -> None:
    work = Workload.standard("malaria", folder).write()
    warm(files_in(work.root))
    rates = rates_beside_the_usual(work, 31, {})
    ratio("malaria, against the usual script", rates["ours"], rates["usual"], "/s", "at least 5")


def seconds(function, *arguments, **options) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def writing(folder: Path, side: int) -> None:
    work = Workload.standard("hela", folder, side=side, stored_type="float32").write()
    copies, prepares = [], []
    for _ in range(3):
        warm(files_in(work.root))
        copy = ["cp", "--reflink=never", work.stacks_file, folder / "copy"]
        copies.append(seconds(subprocess.run, copy, check=True))
        (folder / "copy").unlink()
        os.sync()
        prepares.append(
            in_new_process(partial(seconds, prepare, "hela", work.root, progress=False))[0]
        )
        (work.root / "hela.h5").unlink()
    ratio(
        "`prepare` of float32 hela, against `cp`",
        *map(statistics.median, (prepares, copies)),
        "s",
        "at most 2",
    )
    shutil.rmtree(work.root)

    peaks = []
    for fields in (60, 6):
        counts = np.random.default_rng(0).integers(4096, size=(fields, 225, side, side), dtype="u2")
        np.save(folder / "counts.npy", counts)
        del counts
        run = partial(
            import_data, folder / "counts.npy", folder / "x.h5", force=True, progress=False
        )
        peaks.append(in_new_process(run)[1] / MB)
    ratio("import, memory at 10 x the input", *peaks, "MB", "at most 1.1")


def main() -> None:
    groups = {group.__name__: group for group in (hela, transforms, mnist, malaria, writing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(groups), default=list(groups))
    parser.add_argument("--folder", help="where to put the temporary folder")
    parser.add_argument("--side", type=int, default=256, help="HeLa's frames, for a trial run")
    options = parser.parse_args()
    print(machine())
    header("work", "multiled", "compared with", "ratio", "target", "result")
    for name in options.only:
        with tempfile.TemporaryDirectory(prefix="multiled-", dir=options.folder) as folder:
            groups[name](Path(folder), options.side)


if __name__ == "__main__":
    main()
