"""Measures BSCCM against its authors' reader, on generated folders. It needs the test extra."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from processes import Subject, rates_in_turns
from targets import seconds
from timing import header, machine, report

from multiled.datasets import LedDataset, Loader, get_dataset, prepare

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
BATCH_SIZE, ALL_CELLS = 16, 412_941


class AuthorsReader(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        import bsccm

        with contextlib.redirect_stdout(io.StringIO()):
            self.reader = bsccm.BSCCM(str(folder))
        self.cells, self.labels = self.reader.get_cell_type_classification_data()

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: int):
        names = self.reader.led_array_channel_names
        planes = [self.reader.read_image(self.cells[index], name) for name in names]
        return torch.from_numpy(np.array(planes, np.float32)), self.labels[index]


def authors(folder: Path, workers: int):
    options = {"shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
    return torch.utils.data.DataLoader(AuthorsReader(folder), BATCH_SIZE, **options)


def ours(task: str | Path, root: Path):
    """With ``mmap``, so that every epoch reads the files, as the authors' reader does."""
    return Loader(get_dataset(task, root, split="all", storage="mmap"), BATCH_SIZE, shuffle=True)


def main() -> None:
    from bsccm_folder import write_folder

    LedDataset(np.ones((1, 1, 1, 1)))  # so that no row includes the first compile
    print(machine())
    header("work", "multiled", "compared with", "ratio", "target", "result")
    with tempfile.TemporaryDirectory(prefix="multiled-") as temporary:
        root = Path(temporary)
        for variant, side in (("BSCCMNIST", 28), ("BSCCM", 128)):
            folder = write_folder(root, variant, count=300, side=side, targets=False)
            store = prepare(variant, root, progress=False).rename(root / "store.h5")
            subjects = {workers: Subject(partial(authors, folder, workers)) for workers in (0, 2)}
            subjects["folder"] = Subject(partial(ours, variant, root))
            subjects["store"] = Subject(partial(ours, store, root))
            rates = rates_in_turns(subjects, rounds=1, turns=5)
            for source, least in (("folder", 8), ("store", 100)):
                what = f"{variant} from its {source}, against `bsccm`"
                report(what, rates[source], max(rates[0], rates[2]), "/s", least)

        write_folder(root / "large", "BSCCM", count=ALL_CELLS, with_images=24, targets=False)
        for target in ("class", "markers"):
            opening = seconds(get_dataset, "bsccm", root / "large", storage="mmap", target=target)
            report(
                f"opening {ALL_CELLS:,} cells for `{target}`, against 5 s", opening, 5, "s", most=1
            )


if __name__ == "__main__":
    main()
