"""Public acquisitions of one field each, which become training sets as a user's own would."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from multiled.datasets._import.importer import import_data
from multiled.datasets._remote.transfer import RemoteFile, fetch_all, on_github
from multiled.datasets._runtime.progress import size_text
from multiled.datasets._runtime.ranks import working_alone
from multiled.datasets._steps.calibrate import calibrate_store
from multiled.datasets._steps.reconstruct import reconstruct_store
from multiled.datasets._store.schema import Step
from multiled.datasets._tasks.task import Offer, Task, TaskContents, how_to_download, store_path
from multiled.transforms.optics._fit.method import SOLVER_VERSION

_CAVEAT = "reconstructed labels; one field, split by region"
_CALIBRATED = "calibrated.h5"


@dataclasses.dataclass(eq=False)
class Acquisition(Task):
    """Its store serves it, so this only says how to get that."""

    name: str
    shows: str
    licence: str
    files: Sequence[RemoteFile]
    importing: Mapping[str, Any]
    reconstructing: Mapping[str, Any]

    def __post_init__(self) -> None:
        self.summary = f"{self.shows}; {_CAVEAT}"
        repository = "/".join(self.files[0].path.split("/")[:2])
        size = size_text(sum(file.size or 0 for file in self.files))
        self.offer = Offer(size, self.licence, f"{repository} on GitHub")

    def open(self, root: Path, **options: Any) -> TaskContents:
        raise FileNotFoundError(
            f"{store_path(self.name, root)} does not exist. {how_to_download(self.name, root)}"
        )

    def has_all_files(self, root: Path) -> bool:
        return False

    def may_have_data(self, root: Path) -> bool:
        return False

    def why_outdated(self, history: Sequence[Step]) -> str | None:
        # A store that a user has made under this name is not ours to replace.
        if (
            [step["step"] for step in history] != ["import", "calibrate", "reconstruct"]
            or set(history[0]["inputs"]) != {Path(file.path).name for file in self.files}
            or history[-1]["inputs"] != [_CALIBRATED]
        ):
            return None
        made_by = history[-1]["method_version"]
        if made_by >= SOLVER_VERSION:
            return None
        return f"has labels from version {made_by} of the solver, which is now at {SOLVER_VERSION}"

    def download(self, root: Path, progress: bool, **options: Any) -> None:
        sources = fetch_all(self.files, root / self.name, progress)
        with tempfile.TemporaryDirectory(prefix=".", dir=root) as folder, working_alone():
            raw, calibrated = Path(folder) / "raw.h5", Path(folder) / _CALIBRATED
            import_data(sources, raw, about=self.about, progress=False, **self.importing)
            calibrate_store(raw, calibrated, progress=False)
            output = store_path(self.name, root)
            reconstruct_store(
                calibrated, output, force=True, progress=progress, **self.reconstructing
            )


_SMEAR = ("SmartImagingLabUConn/Fourier-Ptychography", "22968f29d796beb2eabceb532ce7240764a4cd0d")
_SMEAR_FILES = {
    "red": (4124622, "3a8b07c71c374657f89a6f195d49523268860dcd25fc38c921677fcf841382a8"),
    "green": (3866841, "fbe057677f2de81934ab0108d2659cb02440ad4aff5851322cdcda4e51fdd858"),
    "blue": (3752863, "10eca68ba420008a3515089105283ed59b75ad8fb86319bf066d1998a0a29e9b"),
}
_CELLS = on_github(
    "zhangjizhou-bit/PbNN-CA",
    "eac9a1a0e2c10dfb4a25ef041497eea258349fc9",
    "mat_data_add/new_cell_120.mat",
    3318047,
    "405404adb2f5e3ee5a78909725458537cda03dcb47d5a7ac76ba1da81a4bd5d5",
)
_STAR = on_github(
    "Waller-Lab/dpc-cMat",
    "5b78d6bc295b24827a0b01029b31d910d10ee7f0",
    "testDataset_dpc.tif",
    4150144,
    "928dbf7e94f2666158d106bad833ce178fa48371ab3abf53f81ed6711c9470bb",
)

TASKS = (
    Acquisition(
        "blood-smear",
        "a stained blood smear; 3 x 15 x 15 LEDs",
        "GPL-2.0",
        [on_github(*_SMEAR, f"Data/bloodsmear_{c}.mat", *file) for c, file in _SMEAR_FILES.items()],
        {"colors": 3, "grid": "15x15", "order": "spiral-right-down", "pitch": 4, "height": 90.88}
        | {"na": 0.1, "wavelength": (630, 532, 475), "pixel_size": 1.845},
        {"tile": 32},
    ),
    Acquisition(
        "blood-13x13",
        "blood cells; 13 x 13 LEDs",
        "MIT",
        [_CELLS],
        # The authors wrote these for a sibling file. The pictures' discs agree with them.
        {"grid": "13x13", "order": "raster", "pitch": 8.128, "height": 98}
        | {"na": 0.13, "wavelength": 505, "pixel_size": 1.625},
        {"tile": 32},
    ),
    Acquisition(
        "dpc-star",
        "a star target; four half circles",
        "BSD-3",
        [_STAR],
        {"dpc": True, "na": 0.4, "wavelength": 520, "pixel_size": 0.1135, "scale": 1 / 65_535},
        {"method": "dpc", "tile": 60},
    ),
)
