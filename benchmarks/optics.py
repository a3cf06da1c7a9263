"""Measures calibration and reconstruction, as ratios in one run.

The real smear comes from the folder that MULTILED_REAL_DATA names.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from processes import Process, Subject, unpack_release
from targets import seconds, seconds_and_memory
from timing import header, machine, report

from multiled.datasets import import_data, reconstruct_store
from multiled.transforms import LedLayout
from multiled.transforms.optics import calibrate, reconstruct

OPTICS = {"na": 0.1, "pitch": 4, "height": 90.88, "wavelength": 532, "pixel_size": 1.845}
GEOMETRY = {"order": "spiral-right-down", "orientation": "right-down", **OPTICS}
BOARD = LedLayout.grid(15, 15, **GEOMETRY)
UPSAMPLE = 4


def green_smear(folder: str) -> np.ndarray:
    file = Path(folder) / "blood_rgb_spiral/bloodsmear_green.mat"
    return np.ascontiguousarray(scipy.io.loadmat(file)["imlow_HDR"].transpose(2, 0, 1))


def calibrated_board() -> LedLayout:
    """Return the board as `calibrate` finds it for the green smear."""
    return LedLayout.grid(15, 15, **GEOMETRY, center=(6.877, 7.03), rotation=-0.7)


def _timed(stack: np.ndarray, options: dict) -> float:
    """Each version makes its own layout, in its own process."""
    return seconds(reconstruct, stack, calibrated_board(), upsample=UPSAMPLE, **options)


def against_the_release(stack: np.ndarray, folder: Path, rounds: int) -> None:
    subjects = [
        Subject(partial(_timed, stack, {})),
        Subject(partial(_timed, stack, {"fast": True})),
        Subject(partial(_timed, stack, {}), code=unpack_release(folder)),
    ]
    with contextlib.ExitStack() as running:
        processes = [running.enter_context(Process(one)) for one in subjects]
        times = [[one.ask("result") for one in processes] for _ in range(1 + rounds)]
    default, fast, release = np.median(times[1:], axis=0).tolist()
    report("FPM of the green smear, against 0.2.0", default, release, "s", most=5)
    report("the same with `--fast`", fast, release, "s", most=1.25)


def by_area(stack: np.ndarray, folder: Path) -> None:
    """Reconstruct the smear's inner 49 LEDs, repeated to fill fields of two sizes."""
    costs = []
    for side in (800, 416):  # 64 and 16 patches
        np.save(folder / "field.npy", np.tile(stack[:49], (1, 7, 7))[:, :side, :side])
        geometry = {"grid": "7x7", **GEOMETRY}
        options = {"force": True, "progress": False}
        store = import_data(folder / "field.npy", folder / "in.h5", **geometry, **options).path
        costs.append(seconds_and_memory(reconstruct_store, store, folder / "out.h5", **options))
    for name, unit, (large, small) in zip(
        ("time", "memory"), ("s", "MB"), zip(*costs, strict=True), strict=True
    ):
        report(
            f"{name} for 800 x 800, against that for 416 x 416 times the ratio of the areas",
            large,
            (800 / 416) ** 2 * small,
            unit,
            most=1.25,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if not (folder := os.environ.get("MULTILED_REAL_DATA")):
        parser.error("set MULTILED_REAL_DATA to the folder that holds blood_rgb_spiral")
    stack = green_smear(folder)
    print(machine())
    header("work", "multiled", "compared with", "ratio", "target", "result")
    large = np.tile(stack, (1, 2, 2))
    report(
        "`calibrate` of 256 x 256, against 5 s", seconds(calibrate, large, BOARD), 5, "s", most=1
    )
    with tempfile.TemporaryDirectory(prefix="multiled-") as temporary:
        against_the_release(stack, Path(temporary), rounds)
        by_area(stack, Path(temporary))


if __name__ == "__main__":
    main()
