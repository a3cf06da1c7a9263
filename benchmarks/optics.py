"""Measures calibration and reconstruction, as ratios in one run.

The real acquisitions come from the folder that MULTILED_REAL_DATA names. PtyLab is for academic
use only, so no extra installs it; its row is there if you have.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import io
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import scipy.io
import simulated
from processes import Process, Subject, unpack_release
from radians import LOW_NA, setups
from targets import seconds, seconds_and_memory
from timing import header, machine, report

from multiled.datasets import calibrate_store, import_data, reconstruct_store
from multiled.transforms import LedLayout
from multiled.transforms.optics import calibrate, reconstruct

OPTICS = {"na": 0.1, "pitch": 4, "height": 90.88, "wavelength": 532, "pixel_size": 1.845}
GEOMETRY = {"order": "spiral-right-down", "orientation": "right-down", **OPTICS}
QUIETLY = {"force": True, "progress": False}
UPSAMPLE = 4


def green_smear(folder: str | Path) -> np.ndarray:
    file = Path(folder) / "blood_rgb_spiral/bloodsmear_green.mat"
    return np.ascontiguousarray(scipy.io.loadmat(file)["imlow_HDR"].transpose(2, 0, 1))


def calibrated_board() -> LedLayout:
    """Return the board as `calibrate` finds it for the green smear."""
    return LedLayout.grid(15, 15, **GEOMETRY, center=(6.877, 7.03), rotation=-0.7)


def cells(
    pixels: int, board: int, optics: simulated.Optics, patterns: np.ndarray | None = None
) -> np.ndarray:
    """Return the counts of a simulated field, a sixth of which is covered by cells."""
    width = pixels * optics.pixel_size
    places = simulated.scattered([10, 16, 24] * round(width**2 / 4400), width)
    patterns = np.eye(board**2) if patterns is None else patterns
    phase = simulated.phase_of(places, pixels, optics)
    return simulated.counts(simulated.photograph(phase, patterns, optics.sines(board), optics))


def small_fields(count: int) -> np.ndarray:
    tiles = cells(320, 7, LOW_NA).reshape(49, 10, 32, 10, 32).transpose(1, 3, 0, 2, 4)
    # Each hundred gets another offset, since equal fields would be solved only once.
    offsets = np.arange(count, dtype=np.uint16)[:, None, None, None] // 100
    return np.resize(tiles, (count, 49, 32, 32)) + offsets


def _on_board(side: int) -> dict:
    return {"grid": f"{side}x{side}", "order": "raster", "orientation": "right-down"} | (
        LOW_NA._asdict()
    )


def _imported(source: Path, store: Path, options: dict, is_calibrated: bool = False) -> Path:
    raw = store.with_suffix(".raw.h5") if is_calibrated else store
    import_data(source, raw, **options, **QUIETLY)
    if is_calibrated:
        calibrate_store(raw, store, **QUIETLY)
    return store


def _call(function: Callable, *arguments):
    """Each release imports and solves in its own process, since it may not read the other's."""
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        return function(*arguments)


def solved(store: Path, options: dict) -> float:
    return seconds(reconstruct_store, store, store.with_suffix(".out.h5"), **options, **QUIETLY)


class Benchmarks:
    def __init__(self, data: Path, folder: Path, rounds: int) -> None:
        self._data, self._folder, self._rounds = data, folder, rounds
        self._smear = green_smear(data)

    def _saved(self, frames: np.ndarray) -> Path:
        np.save(self._folder / "frames.npy", frames)
        return self._folder / "frames.npy"

    def _medians(self, *timers: Callable[[], float]) -> list[float]:
        return np.median([[one() for one in timers] for _ in range(self._rounds)], 0).tolist()

    def release(self) -> None:
        codes = None, unpack_release(self._folder)
        with contextlib.ExitStack() as running:
            both = [running.enter_context(Process(Subject(_call, code=one))) for one in codes]

            def timers(source: Path, options: dict, is_calibrated=False, **solving) -> list:
                found = []
                for number, process in enumerate(both):
                    store = self._folder / f"{number}.h5"
                    process.ask("result", _imported, source, store, options, is_calibrated)
                    found.append(partial(process.ask, "result", solved, store, solving))
                return found

            def compare(what: str, *arguments, **solving) -> None:
                times = self._medians(*timers(*arguments, **solving))
                report(f"{what}, against the last release", *times, "s", most=1)

            smear = self._saved(self._smear), {"grid": "15x15", **GEOMETRY}, True
            for warm_up in timers(*smear):
                warm_up()
            compare("the green smear", *smear, upsample=UPSAMPLE)
            target = self._data / "phase_target"
            optics = {"na": 0.1, "height": 110, "wavelength": 523, "pixel_size": 1}
            optics["positions"] = target / "leds.csv"
            compare("the phase target's strip", target / "strip.tif", optics, True)
            large = self._saved(cells(704, 8, LOW_NA))
            compare("704 x 704 under 64 LEDs", large, _on_board(8))
            small = self._saved(small_fields(100)), _on_board(7) | {"axes": "NCYX"}
            compare("100 fields of 32 x 32 under 49 LEDs", *small)

            setup = setups()["DPC"]
            halves = self._saved(cells(1024, setup.board, setup.optics, setup.patterns))
            optics = {one: getattr(setup.optics, one) for one in ("na", "wavelength", "pixel_size")}
            full, _ = timers(halves, optics | {"dpc": True, "orientation": "right-down"})
            fast = partial(both[0].ask, "result", solved, self._folder / "0.h5", {"fast": True})
            times = self._medians(full, fast)
            report("DPC of 1,024 x 1,024, against `--fast`", *times, "s", most=30)

    def ptylab(self) -> None:
        if importlib.util.find_spec("PtyLab") is None:
            return
        import PtyLab

        board, file = calibrated_board(), self._folder / "ptylab.hdf5"
        sines, height = np.asarray(board.directions), OPTICS["height"] / 1e3
        with h5py.File(file, "w") as fields:
            fields["ptychogram"], fields["zled"] = self._smear.clip(0), height
            fields["encoder"] = height * sines / np.sqrt(1 - (sines**2).sum(1, keepdims=True))
            fields["wavelength"], fields["NA"] = OPTICS["wavelength"] / 1e9, OPTICS["na"]
            fields["dxd"], fields["magnification"] = OPTICS["pixel_size"] / 1e6, 1.0

        def theirs() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                PtyLab.easyInitialize(file, PtyLab.Engines.qNewton, "FPM", True)[4].reconstruct()

        ours = partial(reconstruct, self._smear, board, upsample=UPSAMPLE)
        ours()
        times = self._medians(partial(seconds, ours), partial(seconds, theirs))
        report("the green smear, against PtyLab's `qNewton` with its defaults", *times, "s")

    def transforms(self) -> None:
        """One patch has one core, so the clocks of calls do not overlap."""
        from multiled.transforms.optics._fit import compiled
        from multiled.transforms.optics._fit.model import Model

        spent, passes, work = [0.0], [], vars(Model)["_sums"]

        def clocked(function: Callable) -> Callable:
            def call(*arguments, **options):
                start, found = time.perf_counter(), function(*arguments, **options)
                spent[0] += time.perf_counter() - start
                return found

            return call

        def one_pass(*arguments):
            spent[0], start = 0, time.perf_counter()
            found = work(*arguments)
            passes.append((spent[0], time.perf_counter() - start))
            return found

        fourier = mock.patch.object(compiled, "fourier", clocked(compiled.fourier))
        with fourier, mock.patch.object(Model, "_sums", one_pass):
            reconstruct(self._smear, calibrated_board())
        report("the green smear's FFTs, against its passes", *np.sum(passes, axis=0), "s")

    def growth(self) -> None:
        field = cells(704, 5, LOW_NA)
        for what, small, large in (
            ("the area", field[None, :, :, :496], np.tile(field[:, :, :496], (1, 1, 2, 5))),
            ("the fields", small_fields(200), small_fields(2000)),
        ):
            costs, options = [], _on_board(round(small.shape[1] ** 0.5)) | {"axes": "NCYX"}
            # The copies of a field all have the same angles, as under a board that is far away.
            options |= {"pitch": 20 * LOW_NA.pitch, "height": 20 * LOW_NA.height}
            for frames in (large, small):
                store = _imported(self._saved(frames), self._folder / "in.h5", options)
                costs.append(seconds_and_memory(_call, solved, store, {}))
            times, memories = zip(*costs, strict=True)
            report(f"the time for ten times {what}", *times, "s", most=11)
            report(f"the memory for ten times {what}", *memories, "MB")

    def calibration(self) -> None:
        large, board = np.tile(self._smear, (1, 2, 2)), LedLayout.grid(15, 15, **GEOMETRY)
        report(
            "`calibrate` of 256 x 256, against 5 s",
            seconds(calibrate, large, board),
            5,
            "s",
            most=1,
        )


def main() -> None:
    groups = [name for name in vars(Benchmarks) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not (data := os.environ.get("MULTILED_REAL_DATA")):
        parser.error("set MULTILED_REAL_DATA to the folder that holds the real acquisitions")
    print(machine())
    header("work", "multiled", "compared with", "ratio", "target", "result")
    with tempfile.TemporaryDirectory(prefix="multiled-") as folder:
        benchmarks = Benchmarks(Path(data), Path(folder), options.rounds)
        for name in options.only:
            getattr(benchmarks, name)()


if __name__ == "__main__":
    main()
