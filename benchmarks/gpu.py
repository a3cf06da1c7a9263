"""Measures loaders on a GPU beside hand-written loops, and reconstruction there beside the CPU.

Without a GPU it says so and stops. Reconstruction needs the real smear, in the folder that
MULTILED_REAL_DATA names. ``--device cpu --tiny`` only tries the code; its figures mean nothing.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import hand_loops
import numpy as np
import optics
import references
import torch
from targets import seconds
from timing import header, machine, report
from workloads import Workload

from multiled.datasets import import_data
from multiled.transforms.optics import reconstruct

STEP_SECONDS = 0.011


class Benchmarks:
    def __init__(self, folder: Path, device: torch.device, is_tiny: bool) -> None:
        self._folder, self._device, self._is_tiny = folder, device, is_tiny
        self._turns, self._turn_seconds = (1, 0) if is_tiny else (7, 0.3)

    def _written(self, task: str) -> Workload:
        smaller = {"samples": 8, "side": 4} if task == "hela" else {"samples": 100}
        return Workload.standard(task, self._folder, **smaller if self._is_tiny else {}).write()

    def _checked_loader(self, work: Workload, **options):
        loader = references.multiled(work, device=self._device, **options)
        work.check(*(part.cpu().numpy() for part in next(iter(loader))))
        return loader

    def _wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def _rate(self, epoch, step) -> float:
        """Return the samples a second, over as many epochs as fill a turn."""
        start, samples = time.perf_counter(), 0
        while not samples or time.perf_counter() - start < self._turn_seconds:
            for x, _ in epoch():
                samples += len(x)
                step(x)
            self._wait()  # or a turn could queue many seconds of work
        return samples / (time.perf_counter() - start)

    def _compare(self, what: str, loader, loop, least=None, step=lambda x: None) -> None:
        epochs = (loader.__iter__, loop)
        _, *turns = ([self._rate(one, step) for one in epochs] for _ in range(1 + self._turns))
        report(what, *map(statistics.median, zip(*turns, strict=True)), "/s", least)

    def _step(self):
        """Return a step that reads its batch, keeps the device busy, and waits as for a loss."""
        matrix = torch.zeros((8, 8) if self._is_tiny else (2048, 2048), device=self._device)

        def step(x: torch.Tensor, products: int) -> None:
            total = x.sum()
            for _ in range(products):
                matrix @ matrix
            total.add_(matrix[0, 0]).item()

        for _ in range(2):  # the first time, the library starts up
            start = time.perf_counter()
            step(matrix, 100)
        products = round(100 * STEP_SECONDS / (time.perf_counter() - start))
        return partial(step, products=products)

    def small_samples(self, name: str) -> None:
        work = self._written(name.lower())
        loader = self._checked_loader(work, storage="device")
        loops = hand_loops.Resident(work, self._device)
        self._compare(f"{name} on the GPU", loader, loops.indexed, 0.8)
        self._compare(
            f"{name} on the GPU, against 8 batches to a call", loader, partial(loops.indexed, 8)
        )
        if name != "MNIST":
            return
        what, copy = "MNIST from the host", hand_loops.pinned_copy(work, self._device)
        self._compare(f"{what}, against a pinned copy", self._checked_loader(work), copy)

    def hela(self) -> None:
        work, on_device = self._written("hela"), {"storage": "device", "device": self._device}
        loops = hand_loops.Resident(work, self._device)
        resident, from_file = (
            self._checked_loader(work, storage=one) for one in ("device", "mmap")
        )
        self._compare("HeLa on the GPU", resident, loops.copied, 0.8)
        for name, what in (("turned", "turned and normalised"), ("summed", "all LEDs summed")):
            loader = references.transformed(work, name, **on_device)
            self._compare(f"HeLa on the GPU, {what}", loader, getattr(loops, name), 0.8)

        if loop := hand_loops.from_registered_file(work, self._device):
            self._compare("HeLa from its file", from_file, loop)
        else:
            print(
                "| HeLa from its file: skipped, as the file cannot be registered here | | | | | |"
            )
        del loop
        copy = hand_loops.pinned_copy(work, self._device)
        self._compare("HeLa from its file, against a pinned copy", from_file, copy, 0.85)
        staged = self._checked_loader(work, register_memory=False)
        self._compare("HeLa from its file with `register_memory=False`, likewise", staged, copy)

        step, ready = self._step(), [next(iter(resident))] * len(resident)
        for where, loader in (("from its file", from_file), ("on the GPU", resident)):
            what = f"HeLa {where} under an 11 ms step, against the step alone"
            self._compare(what, loader, ready.__iter__, 0.9, step)


def reconstruction(smear: np.ndarray, device: torch.device) -> None:
    """Time `reconstruct` from an array on the host to a result there, and compare the results."""
    large = np.tile(smear, (1, 8, 8))
    header("work", "GPU", "CPU", "ratio", "target", "result")
    for what, stack, options in (
        ("FPM of the green smear", smear, {}),
        ("the same with `fast=True`", smear, {"fast": True}),
        ("FPM of 512 x 512 pixels", large[:, :512, :512], {}),
        ("DPC of 1,024 x 1,024 pixels", large, {"method": "dpc"}),
    ):
        solvers = [
            partial(reconstruct, stack, optics.calibrated_board(), device=one, **options)
            for one in (device, "cpu")
        ]
        found, expected = (solve().field for solve in solvers)
        if not (found - expected).norm() < 0.01 * expected.norm():
            raise RuntimeError(f"{what} differs between the GPU and the CPU")
        report(what, *np.median([list(map(seconds, solvers)) for _ in range(3)], axis=0), "s")


def whole_frame(smear: np.ndarray, device: torch.device, folder: Path) -> None:
    """Time a camera's whole frame from store to store. The CPU would take minutes."""
    np.save(folder / "frames.npy", frames := np.tile(smear, (1, 16, 16)))
    store = folder / "frames.h5"
    import_data(folder / "frames.npy", store, grid="15x15", **optics.GEOMETRY, **optics.QUIETLY)
    took = optics.solved(store, {"device": device})
    report(f"FPM of {frames.shape[1]:,} pixels a side, against 10 s", took, 10, "s", most=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--tiny", action="store_true", help="try each row on a little data")
    options = parser.parse_args()
    on_gpu = options.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        print("Skipped: this benchmark needs an NVIDIA GPU.")
        return
    print(f"{machine()}, {torch.cuda.get_device_name() if on_gpu else options.device}")
    header("work", "multiled", "hand-written", "ratio", "target", "result")
    with tempfile.TemporaryDirectory(prefix="multiled-") as folder:
        benchmarks = Benchmarks(Path(folder), options.device, options.tiny)
        benchmarks.small_samples("MNIST")
        benchmarks.small_samples("malaria")
        benchmarks.hela()
    if not (real_data := os.environ.get("MULTILED_REAL_DATA")):
        print("\nReconstruction is skipped, as MULTILED_REAL_DATA is not set.")
    elif not options.tiny:
        reconstruction(smear := optics.green_smear(real_data), options.device)
        with tempfile.TemporaryDirectory(prefix="multiled-") as folder:
            whole_frame(smear, options.device, Path(folder))


if __name__ == "__main__":
    main()
