"""What there is to explore in a data folder, and the opening of it."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from multiled.datasets._data.dataset import LedDataset
from multiled.datasets._data.samples import TaskContents
from multiled.datasets._preparing.simulation.simulate import simulate
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._tasks import fluorescence, mnist
from multiled.datasets._tasks.locate import data_root, locate, store_path
from multiled.datasets._tasks.opening import SimulatedDataWarning, TaskData
from multiled.datasets._tasks.registry import find_task, list_tasks
from multiled.transforms._base.messages import printable
from multiled.transforms._geometry.layout import LedLayout

# The samples to simulate of each task that has no data, the quickest first.
_SIMULATED = {"mnist": 20, "malaria": 20, "hela": 3, "pan": 3}
# Known without any file. Malaria's is not.
_BOARDS = {"mnist": mnist.LAYOUT, "hela": fluorescence.LAYOUT, "pan": fluorescence.LAYOUT}


class Remarks:
    """What went wrong and what was warned of, as whole sentences."""

    def __init__(self) -> None:
        self.sentences: list[str] = []

    def add(self, sentence: object) -> None:
        if (text := printable(str(sentence))) not in self.sentences:
            self.sentences.append(text)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Note a user's mistake or a damaged file, and go on after the block."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("ignore", DeprecationWarning)  # pyparsing's are UserWarnings too
            warnings.simplefilter("ignore", SimulatedDataWarning)  # the page says so
            try:
                yield
            except (ValueError, TypeError, OSError, MemoryError) as error:
                self.add(error)
        for warning in caught:
            self.add(warning.message)


class Opened(NamedTuple):
    """A task or a store. It has no data set if it could not be opened, but may have a board."""

    description: str
    remarks: list[str]
    layout: LedLayout | None
    dataset: LedDataset | None = None
    contents: TaskContents | None = None


class Catalog:
    """The stores and tasks in a data folder, with `first` ahead of them."""

    def __init__(self, first: str | None = None, root: PathLike | None = None) -> None:
        self._root = data_root(root).absolute()
        stores = sorted(path.name for path in self._root.glob("[!.]*.h5"))
        tasks = [name for name in list_tasks() if _has_files(name, self._root)]
        self._simulated = [name for name in _SIMULATED if _needs_simulating(name, self._root)]
        # What the page calls each, and what opens it.
        self._names = {name: str(self._root / name) for name in stores}
        self._names |= {name: name for name in tasks}
        self._names |= {f"{name} (simulated)": name for name in self._simulated}
        if first is not None:
            name = first.strip().lower() if find_task(first) else first
            label = f"{name} (simulated)" if name in self._simulated else name
            self._names = {label: name} | {k: v for k, v in self._names.items() if k != label}
        hint = "" if root else " Choose another folder with --root or $MULTILED_DATA."
        found = ", ".join([*stores, *tasks]) or "no store or task"
        self.where_it_looked = printable(f"Looked in {self._root}, and found {found}.{hint}")

    @functools.cached_property
    def _scratch(self) -> Path:
        """A folder for simulated data, which lasts as long as the catalog."""
        folder = tempfile.mkdtemp(prefix="multiled-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @property
    def labels(self) -> list[str]:
        return list(self._names)

    def open(self, label: str) -> Opened:
        name, root, remarks = self._names[label], self._root, Remarks()
        with remarks.collecting():
            if name in self._simulated:
                root = self._scratch
                if not store_path(name, root).exists():
                    simulate(name, root, samples=_SIMULATED[name], progress=False)
            task = locate(name, root)
            level = max(task.levels(root), default=None)
            data = TaskData(task, root, storage="mmap", level=level)
            dataset = data.dataset("all")
            description = self._description(name, dataset)
            return Opened(description, remarks.sentences, dataset.layout, dataset, data.contents)
        return Opened(f"{printable(label)} cannot be opened.", remarks.sentences, _BOARDS.get(name))

    def _description(self, name: str, dataset: LedDataset) -> str:
        facts = f"{len(dataset)} samples of {dataset.num_leds} channels"
        if name in self._simulated:
            return f"Simulated just now, because {self._root} has no files of {name}: {facts}."
        return f"Simulated data, not measurements: {facts}." if dataset.simulated else f"{facts}."


def check_exists(name: str, root: PathLike | None) -> None:
    """Refuse a name that is no task and no file. The page says what is wrong within one."""
    folder = data_root(root)
    places = (as_path(name), folder / name, store_path(name, folder))
    if find_task(name) is None and not any(map(os.path.isfile, places)):
        locate(name, root)


def _has_files(name: str, root: Path) -> bool:
    try:
        task = find_task(name)
    except ValueError:  # a broken package, which the page explains once it is chosen
        return True
    return task is not None and (bool(task.source_files(root)) or task.has_all_files(root))


def _needs_simulating(name: str, root: Path) -> bool:
    return not _has_files(name, root) and not store_path(name, root).is_file()
