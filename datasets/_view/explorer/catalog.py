"""What there is to explore in a data folder, and the opening of it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multiled.datasets._core.dataset import LedDataset, pipeline_of
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._steps.simulation.simulate import simulate
from multiled.datasets._store.about import about_lines
from multiled.datasets._store.history import summary
from multiled.datasets._tasks import fluorescence, mnist
from multiled.datasets._tasks.opening import TaskData, finest_level
from multiled.datasets._tasks.quality import without_poor_labels
from multiled.datasets._tasks.registry import find_task, list_tasks
from multiled.datasets._tasks.sources import resolve
from multiled.datasets._tasks.task import Task, data_root, store_path
from multiled.datasets._view.data_warnings import warn_of_data
from multiled.datasets._view.explorer.remarks import Remarks
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import counted, first_few, printable
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._program.spec import NO_LABEL, BatchSpec

# The samples to simulate of each task that has no data, the quickest first.
_SIMULATED = {"mnist": 20, "malaria": 20, "hela": 3, "pan": 3}
# Known without any file. Malaria's is not.
_BOARDS = {"mnist": mnist.LAYOUT, "hela": fluorescence.LAYOUT, "pan": fluorescence.LAYOUT}
_MOST_NAMED = 12


class Entry(NamedTuple):
    """A task or a store, by the name that opens it."""

    name: str
    root: Path
    task: Task | None = None
    is_to_simulate: bool = False

    def version(self) -> list[tuple[int, ...]]:
        """Return what changes when any of its files is written to, replaced, added or removed."""
        if self.is_to_simulate:
            return []
        paths = _places(self.name, self.root)
        version: list[tuple[int, ...]] = []
        with contextlib.suppress(ValueError, OSError):  # which opening it explains
            paths += [] if self.task is None else self.task.source_files(self.root)
        for path in filter(os.path.isfile, paths):
            with contextlib.suppress(OSError):
                # With the time of change, since a copy can keep the size and the time of writing.
                file = path.stat()
                version.append((file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns))
        return version


@dataclasses.dataclass(eq=False)
class Opened:
    """A task or a store. It has no splits if it could not be opened, but may have a board."""

    entry: Entry
    version: list[tuple[int, ...]]
    description: str
    remarks: list[str]
    layout: LedLayout | None = None
    # "all" comes first, and an empty split is left out.
    splits: dict[str, LedDataset] = dataclasses.field(default_factory=dict)
    # The rows of each split that loaders leave out for their labels' scores. "all" has them.
    left_out: dict[str, Array] = dataclasses.field(default_factory=dict)
    spec: BatchSpec | None = None
    calibration_confidence: float | None = None
    # For each record of whose the data is, its entries' names and texts.
    about: list[list[tuple[str, str]]] = dataclasses.field(default_factory=list)
    is_gone: bool = False

    def has_changed(self) -> bool:
        return not self.is_gone and self.entry.version() != self.version


class Catalog:
    """The stores and tasks in a data folder, with `first` ahead of them."""

    def __init__(self, first: str | None = None, root: PathLike | None = None) -> None:
        self._root, self._is_root_given = data_root(root).absolute(), bool(root)
        # Once, since the search for other packages' tasks is slow. A broken one is None.
        self._tasks = {name: _task_unless_broken(name) for name in list_tasks()}
        self._first = None if first is None else _fixed_name(first, self._root)
        self._simulated: dict[Entry, Opened] = {}
        # By what the page calls them.
        self.entries: dict[str, Entry] = {}
        self.look_again()

    def look_again(self) -> bool:
        """List the folder anew, and return whether it holds other things than it did."""
        root, before = self._root, self.entries
        stores = sorted(path.name for path in root.glob("[!.]*.h5"))
        tasks = [name for name, task in self._tasks.items() if _has_files(task, root)]
        simulated = [
            name for name in _SIMULATED if name not in tasks and f"{name}.h5" not in stores
        ]
        self.entries = {name: Entry(str(root / name), root) for name in stores}
        self.entries |= {name: Entry(name, root, self._tasks[name]) for name in tasks}
        self.entries |= {
            f"{name} (simulated)": Entry(name, root, self._tasks[name], True) for name in simulated
        }
        if (name := self._first) is not None:
            label = f"{name} (simulated)" if name in simulated else name
            label = Path(name).name if Path(name).parent == root else label
            self.entries.pop(label, None)
            first = Entry(name, root, self._tasks.get(name), name in simulated)
            self.entries = {label: first} | self.entries
        hint = " Choose another folder with --root or $MULTILED_DATA." * (not self._is_root_given)
        other = " other" * (self._first not in (None, *simulated))
        names = [*stores, *tasks] or [f"no{other} store or task"]
        found = ", ".join(names) if len(names) <= _MOST_NAMED else f"{len(names)} stores and tasks"
        self.where_it_looked = printable(f"Looked in {root}, and found {found}.{hint}")
        return self.entries != before

    def gone(self, label: str) -> Opened:
        """Return what stands for an entry that was chosen from an earlier list."""
        remark = printable(f"{label} is no longer in {self._root}. Choose other data.")
        return Opened(Entry(label, self._root), [], "", [remark], is_gone=True)

    def open(self, entry: Entry) -> Opened:
        if entry in self._simulated:
            return self._simulated[entry]
        description = printable(f"{Path(entry.name).name} cannot be opened.")
        remarks = Remarks()
        opened = Opened(entry, entry.version(), description, remarks.sentences)
        opened.layout = _BOARDS.get(entry.name)
        with remarks.collecting():
            if not entry.is_to_simulate:
                _read(opened, entry.root)
                return opened
            # The files go at once, so that none is left however the server ends.
            with tempfile.TemporaryDirectory(
                prefix="multiled-", ignore_cleanup_errors=True
            ) as root:
                simulate(entry.name, root, samples=_SIMULATED[entry.name], progress=False)
                _read(opened, Path(root))
            self._simulated[entry] = opened
        return opened


def _read(opened: Opened, root: Path) -> None:
    """Fill in all that is known of a task or a store, and warn of what is doubtful."""
    entry = opened.entry
    storage = "ram" if entry.is_to_simulate else "mmap"
    data = TaskData(entry.name, root, finest_level, min_quality=0, storage=storage, progress=False)
    store = data.source.store
    everything = data.dataset("all")
    opened.layout = everything.layout
    opened.about = [
        [(name, printable(text)) for name, text in about_lines(about)] for about in data.about
    ]
    splits = {}
    for name, own in data.splits.items():
        is_served = np.isin(own.rows, without_poor_labels(own, name).rows)
        opened.left_out[name] = own.rows[~is_served]
        if is_served.any():
            splits[name] = data.dataset(name).subset(is_served)
    opened.splits = {"all": everything, **splits}
    if store and (found := summary(store.history).get("calibration")):
        opened.calibration_confidence = found["confidence"]

    counts = {name: len(dataset) for name, dataset in splits.items()}
    counts["left out"] = sum(map(len, opened.left_out.values()))
    sizes = ", ".join(f"{name} {count}" for name, count in counts.items() if count)
    pipeline, count, frames = pipeline_of(everything), len(everything), everything.num_leds
    height, width = pipeline.size
    opened.description = (
        f"{counted(count, 'sample')} ({sizes}) of {counted(frames, 'frame')}, "
        f"each {height} x {width} pixels."
    )
    files = dict.fromkeys(str(view.stamp.path) for view in pipeline.samples.stacks.array.files)
    if not entry.is_to_simulate and (
        where := str(store.place) if store else first_few([*files], 3)
    ):
        opened.description = f"{printable(where)} has {opened.description}"
    if entry.is_to_simulate:
        reason = printable(f"{entry.root} has no files of {entry.name}")
        opened.description = f"Simulated just now, because {reason}: {opened.description}"
    elif everything.simulated:
        opened.description = f"Simulated data, not measurements: {opened.description}"

    samples = pipeline.samples
    # A task's own transforms may leave other channels than those whose brightness is measured.
    brightness = samples.brightness() if pipeline.layout == samples.layout else None
    opened.spec = BatchSpec(
        pipeline.layout, pipeline.size, NO_LABEL, (), brightness, trust_geometry=True
    )
    warn_of_data(samples, store)


def _fixed_name(name: str, root: Path) -> str:
    """Return a task's name or a file's full path, which can never come to mean another file."""
    if find_task(name):
        return name.strip().lower()
    places = _places(name, root)
    return os.path.normpath(next(filter(os.path.isfile, places), places[0]))


def _places(name: str, root: Path) -> list[Path]:
    return [as_path(name), root / name, store_path(name, root)]


def check_exists(name: str, root: PathLike | None) -> None:
    """Refuse a name that is no task and no file. The page says what is wrong within one."""
    places = _places(name, data_root(root))
    if find_task(name) is None and not any(map(os.path.isfile, places)):
        resolve(name, root, {})


def _task_unless_broken(name: str) -> Task | None:
    try:
        return find_task(name)
    except ValueError:
        return None


def _has_files(task: Task | None, root: Path) -> bool:
    # A broken package's task is listed, and the page explains it once it is chosen.
    return task is None or bool(task.source_files(root)) or task.has_all_files(root)
