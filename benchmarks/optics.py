"""Measures calibration and reconstruction, as ratios in one run.

The real smear comes from the folder that MULTILED_REAL_DATA names.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import scipy.io
from targets import seconds, seconds_and_memory
from timing import header, machine, report

from multiled.datasets import import_data, reconstruct_store
from multiled.transforms import LedLayout
from multiled.transforms.optics import calibrate, reconstruct, render

OPTICS = {"na": 0.1, "pitch": 4, "height": 90.88, "wavelength": 532, "pixel_size": 1.845}
BOARD = LedLayout.grid(15, 15, order="spiral-right-down", orientation="right-down", **OPTICS)
UPSAMPLE = 4


def numpy_loop(stack: np.ndarray, passes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the spectrum and the pupil of the usual sequential solver, an LED at a time."""
    side, per_sine = stack.shape[1], 1.845 / 0.532
    bins = np.arange(side) - side // 2
    aperture = np.hypot(*np.meshgrid(bins, bins)) <= 0.1 * per_sine * side
    pupil, amplitudes = aperture.astype(np.complex64), np.sqrt(stack)
    spectrum = np.zeros((UPSAMPLE * side,) * 2, np.complex64)
    spectrum[UPSAMPLE * side // 2, UPSAMPLE * side // 2] = amplitudes[0].mean() * side**2
    for _ in range(passes):
        for amplitude, window in zip(amplitudes, windows(side), strict=True):
            part = spectrum[window].copy()
            passed = part * pupil
            wave = np.fft.ifft2(passed)
            change = np.fft.fft2(wave * (amplitude / (abs(wave) + 1e-9))) - passed
            strength, size = abs(pupil), abs(part)
            spectrum[window] += (
                strength * pupil.conj() * change / (strength.max() * (strength**2 + 1e-3))
            )
            largest = abs(spectrum[UPSAMPLE * side // 2, UPSAMPLE * side // 2])
            pupil += aperture * size * part.conj() * change / (largest * (size**2 + 1e3))
    return spectrum, pupil


def windows(side: int) -> list[tuple[slice, slice]]:
    corners = (
        np.rint(BOARD.directions * 1.845 / 0.532 * side).astype(int) + (UPSAMPLE - 1) * side // 2
    )
    return [(slice(top, top + side), slice(left, left + side)) for top, left in corners]


def residual(predicted: np.ndarray, stack: np.ndarray) -> float:
    return float(np.linalg.norm(np.sqrt(predicted) - np.sqrt(stack)) / np.sqrt(stack.sum()))


def against_numpy(stack: np.ndarray, rounds: int) -> None:
    times = [
        (seconds(reconstruct, stack, BOARD, upsample=UPSAMPLE), seconds(numpy_loop, stack, 10))
        for _ in range(rounds)
    ]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    report("FPM of the green smear, against ten passes of numpy", 1 / ours, 1 / theirs, "/s", 3)

    found, (spectrum, pupil) = reconstruct(stack, BOARD, upsample=UPSAMPLE), numpy_loop(stack, 10)
    plain = np.array([abs(np.fft.ifft2(spectrum[one] * pupil)) ** 2 for one in windows(len(pupil))])
    light = render(found.field, BOARD, pupil=found.pupil)
    whole = light * found.gains[:, None, None] + found.background[:, None, None]
    report("its residual", residual(whole.numpy(), stack), residual(plain, stack), "", most=1)
    what = "its residual, with the gains and background left out"
    report(what, residual(light.numpy(), stack), residual(plain, stack), "")


def by_area(stack: np.ndarray, folder: Path) -> None:
    """Reconstruct the smear's inner 81 LEDs, repeated to fill fields of two sizes."""
    costs = []
    for repeats in (8, 4):
        np.save(folder / "field.npy", np.tile(stack[:81], (1, repeats, repeats)))
        geometry = {"grid": "9x9", "order": BOARD.order, "orientation": "right-down", **OPTICS}
        options = {"force": True, "progress": False}
        store = import_data(folder / "field.npy", folder / "in.h5", **geometry, **options).path
        costs.append(seconds_and_memory(reconstruct_store, store, folder / "out.h5", **options))
    for name, unit, (large, small) in zip(
        ("time", "memory"), ("s", "MB"), zip(*costs, strict=True), strict=True
    ):
        report(
            f"{name} for 1,024 x 1,024, against 4 x that for 512 x 512",
            large,
            4 * small,
            unit,
            most=1.25,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if not (folder := os.environ.get("MULTILED_REAL_DATA")):
        parser.error("set MULTILED_REAL_DATA to the folder that holds blood_rgb_spiral")
    file = Path(folder) / "blood_rgb_spiral/bloodsmear_green.mat"
    stack = np.ascontiguousarray(scipy.io.loadmat(file)["imlow_HDR"].transpose(2, 0, 1))
    print(machine())
    header("work", "multiled", "compared with", "ratio", "target", "result")
    large = np.tile(stack, (1, 2, 2))
    report(
        "`calibrate` of 256 x 256, against 5 s", seconds(calibrate, large, BOARD), 5, "s", most=1
    )
    against_numpy(stack, rounds)
    with tempfile.TemporaryDirectory(prefix="multiled-") as temporary:
        by_area(stack, Path(temporary))


if __name__ == "__main__":
    main()
