"""Measures multiled against its speed and memory targets, as ratios in one run.

It writes about 15 GB of random data to a temporary folder, and deletes it.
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


def usual_rate(work: Workload, epochs: int, **options) -> float:
    openers = (partial(references.usual_script, work, workers, **options) for workers in (0, 1))
    return max(measure(opener, epochs).rate for opener in openers)


def ours(work: Workload, epochs: int, **options):
    plain = not set(options) - {"root"}
    return measure(
        partial(references.multiled, work, **options), epochs, work.check if plain else None
    )


def opening(opener) -> float:
    return statistics.median(measure(opener, -1).first_batch for _ in range(5)) * 1000


def hela(folder: Path, side: int) -> None:
    work = Workload.standard("hela", folder, side=side).write()
    warm(files_in(work.root))
    for shift, channels in (("", 675), ("N2", 585)):
        name, options = f"hela {shift}".strip(), {"shift": shift} if shift else {}
        usual, timing = usual_rate(work, 3, **options), ours(work, 21, **options)
        ceiling = measure(partial(references.Ceiling, work, work.stacks_file, channels), 21).rate
        ratio(f"{name}, against the usual script", timing.rate, usual, "/s", "at least 15")
        ratio(f"{name}, against the ceiling", timing.rate, ceiling, "/s", "at least 0.85")
        if not shift:
            drop_in = measure(partial(references.drop_in, work), 21, work.check).rate
            ratio("hela, drop-in on one torch thread", drop_in, usual, "/s", "at least 15")

    allowed = 4 * work.batch_size * 675 * side**2 * 4 / MB + 200
    large = Workload.standard("hela", folder, 10, side=side).write(sparse=True)
    for one in (work, large):
        memory = measure(partial(references.multiled, one), 1).memory / MB
        what = f"hela, memory at {one.samples} samples, against 4 batches and 200 MB"
        ratio(what, memory, allowed, "MB", "at most 1")
    # Both are sparse, so that they differ in nothing but size.
    small = Workload.standard("hela", folder / "sparse", side=side).write(sparse=True)
    warm(files_in(small.root) + files_in(large.root))
    times = [opening(partial(references.multiled, one)) for one in (large, small)]
    ratio("hela, first batch at 10 x the samples", *times, "ms", "at most 1.1")
    shutil.rmtree(large.root)

    warm(files_in(work.root))
    store = folder / "store"
    store.mkdir()
    prepare("hela", work.root, progress=False).rename(store / "hela.h5")
    warm(files_in(store))
    plain = ours(work, 21).rate
    ratio(
        "hela, a store against .npy", ours(work, 21, root=store).rate, plain, "/s", "at least 0.9"
    )
    board = LedLayout.grid(15, 15, 3, orientation="right-down")
    normalize = Normalize(np.full(675, 0.5), np.full(675, 0.3))
    for name, transform, least in (
        ('`Illuminate("center")`', Illuminate("center"), 50),
        ("64 x 64 `RandomCrop`", RandomCrop(min(64, side)), 5),
        ('`Illuminate("all")`', Illuminate("all"), 0.8),
        ("`RandomDihedral` and `Normalize`", [RandomDihedral(), normalize], 0.4),
    ):
        rate = ours(work, 21, transform=transform, layout=board).rate
        ratio(f"hela, {name}, against no transform", rate, plain, "/s", f"at least {least}")


def mnist(folder: Path, side: int) -> None:
    work = Workload.standard("mnist", folder).write()
    warm(files_in(work.root))
    timing = ours(work, 21)
    ratio("mnist, against the usual script", timing.rate, usual_rate(work, 7), "/s", "at least 7")
    usual = opening(partial(references.usual_script, work, 0, contiguous=False))
    first = opening(partial(references.multiled, work))
    ratio("mnist from float32, first batch", first, usual, "ms", "at most 0.5")
    array = work.samples * 25 * 784 * 2
    ratio(
        "mnist, memory against the float16 array",
        timing.memory / MB,
        array / MB,
        "MB",
        "at most 1.2",
    )


def malaria(folder: Path, side: int) -> None:
    work = Workload.standard("malaria", folder).write()
    warm(files_in(work.root))
    rate = ours(work, 101).rate
    ratio("malaria, against the usual script", rate, usual_rate(work, 21), "/s", "at least 5")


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
    groups = {group.__name__: group for group in (hela, mnist, malaria, writing)}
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
