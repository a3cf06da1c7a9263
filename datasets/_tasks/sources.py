"""Resolves what a user names, once, into the source of its samples: a task's own files, or a store.

A store may be a file, lie on a server, or be several that are opened as one.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from torch.utils.data import Dataset, Subset

from multiled.datasets._core.dataset import LedDataset, unwrapped_alone
from multiled.datasets._core.samples import Samples
from multiled.datasets._remote.cache import checked_cache_size
from multiled.datasets._runtime.paths import (
    PathLike,
    as_address,
    as_path,
    existing_file,
    without_secrets,
)
from multiled.datasets._store.deriving import StorePart
from multiled.datasets._store.downloading import download_store
from multiled.datasets._store.history import kind_of
from multiled.datasets._store.joining.joined_store import joined_store
from multiled.datasets._store.provenance import check_sources
from multiled.datasets._store.reader import OpenStore, Place, Store
from multiled.datasets._store.remote_store import RemoteStore
from multiled.datasets._tasks.downloading import fetch_task, warn_if_outdated
from multiled.datasets._tasks.registry import find_task, registered_task, require_task
from multiled.datasets._tasks.task import (
    Task,
    TaskContents,
    as_level,
    data_root,
    refuse_options,
    store_path,
)
from multiled.transforms._base.checks import spellings_of
from multiled.transforms._base.errors import InputError, InputTypeError
from multiled.transforms._base.messages import first_few

TaskOrStores: TypeAlias = PathLike | Sequence[PathLike]
TaskOrData: TypeAlias = TaskOrStores | LedDataset | Subset[Any]
_MOST_NAMED = 3


@dataclasses.dataclass
class TaskSource:
    """A task that reads its own files, with the options that are its own."""

    task: Task
    root: Path
    options: Mapping[str, Any]
    store = None

    def __post_init__(self) -> None:
        self.name, self.default_level = self.task.name, self.task.default_level
        refuse_options([name for name in self.options if not self.task.takes(name)], self)

    def __str__(self) -> str:
        return str(self.task)

    def levels(self) -> list[int]:
        return self.task.levels(self.root)

    def open(self, level: int | None) -> TaskContents:
        """`level` is for where the user has not chosen one."""
        options = self.options if level is None else {"level": level, **self.options}
        return self.task.open(self.root, **options)

    def extra_split(self, split: str) -> Samples | None:
        return self.task.extra_split(self.root, split)


@dataclasses.dataclass
class StoreSource:
    """A store, under the name that the user gave for it."""

    name: str
    store: OpenStore
    options: Mapping[str, Any]
    prepared_from: TaskSource | None = None

    def __post_init__(self) -> None:
        self.default_level = self.store.metadata.default_level
        refuse_options(self.options.keys() - {"level", "led_order"}, self)

    def __str__(self) -> str:
        return str(self.store.place)

    def levels(self) -> list[int]:
        return self.store.levels

    def open(self, level: int | None) -> TaskContents:
        samples, splits = self.store.samples(self.options.get("level", level)), self.store.splits
        return TaskContents(samples, {name: samples.subset(rows) for name, rows in splits.items()})

    def extra_split(self, split: str) -> Samples | None:
        return self.prepared_from.extra_split(split) if self.prepared_from else None


class DatasetSource:
    """A user's data set. Only its own samples are split, whatever splits they came from."""

    store = default_level = None
    name = "LedDataset"

    def __init__(self, dataset: Dataset[Any], options: Mapping[str, Any]) -> None:
        refuse_options(options.keys() - {"led_order"}, self)
        self.pipeline = unwrapped_alone(dataset)

    def __str__(self) -> str:
        return "a LedDataset, which is open already"

    def levels(self) -> list[int]:
        return []

    def open(self, level: int | None) -> TaskContents:
        samples = self.pipeline.samples
        # The groups that drew it must stay whole in its parts too.
        groups = [*filter(None, dict.fromkeys([samples.group, *samples.other_groups]))]
        if samples.drawn_by and not spellings_of(samples.drawn_by, groups):
            groups.append(samples.drawn_by)
        samples = samples.replace(
            own_transforms=(),
            group=next(iter(groups), None),
            other_groups=tuple(groups[1:]),
        )
        return TaskContents(samples, {})

    def extra_split(self, split: str) -> None:
        return None


DataSource: TypeAlias = TaskSource | StoreSource | DatasetSource


def resolve(
    name: TaskOrData,
    root: PathLike | None,
    options: Mapping[str, Any],
    *,
    download: bool = False,
    cache_size: object = None,
    progress: bool = True,
    verify: bool = True,
) -> DataSource:
    """Return the source that a task's name, a store's path or address, or a list stands for.

    `options` are those that the source itself must take. None stands for not given.
    """
    given = {option: value for option, value in options.items() if value is not None}
    if "level" in given:
        given["level"] = as_level(given["level"])
    if isinstance(name, Dataset):
        of_files = {"root": root, "download": download or None, "cache_size": cache_size}
        return DatasetSource(
            name, given | {key: own for key, own in of_files.items() if own is not None}
        )
    if cache_size is not None and not has_address(name):
        given["cache_size"] = cache_size
    folder, names = data_root(root), _names(name)

    def source(part: PathLike, own: Mapping[str, Any]) -> DataSource:
        if (address := as_address(part)) is None:
            return _on_this_machine(os.fspath(part), folder, own, download, progress, verify)
        size = checked_cache_size(cache_size)
        if download:
            download_store(address, folder, False, progress, trusts_copy=True)
        return StoreSource(str(address), RemoteStore(address, size, verify), own)

    if len(names) == 1:
        return source(names[0], given)
    stores = [_store_of(source(part, {})) for part in names]
    _check_distinct([store.place for store in stores])
    joined = joined_store([StorePart(store) for store in stores], shown_name(name), progress)
    return StoreSource(shown_name(name), joined, given)


def has_address(name: TaskOrStores) -> bool:
    return any(as_address(part) is not None for part in _names(name))


def shown_name(name: TaskOrData) -> str:
    """Return what a user gave as a task, as it may be shown."""
    if isinstance(name, Dataset):
        return DatasetSource.name
    if isinstance(name, str | os.PathLike):
        return without_secrets(name)
    return first_few([without_secrets(part) for part in name], _MOST_NAMED, " + ")


def _names(names: TaskOrStores) -> Sequence[PathLike]:
    if isinstance(names, str | os.PathLike):
        return [names]
    # A set or a glob has no fixed order, and the order decides the classes' numbers.
    if not isinstance(names, Sequence) or isinstance(names, bytes):
        raise InputTypeError(
            "The task must be a name, a LedDataset, a store, or a list of stores in a fixed order, "
            f"as sorted() gives; got {type(names).__name__}."
        )
    if not names:
        raise InputError("The list of stores is empty. If it comes from a pattern, check that.")
    if others := [name for name in names if not isinstance(name, str | os.PathLike)]:
        raise InputTypeError(
            "A list of stores must hold only paths and addresses, and this one has a "
            f"{type(others[0]).__name__}."
        )
    return names


def _on_this_machine(
    name: str, root: Path, options: Mapping[str, Any], download: bool, progress: bool, verify: bool
) -> DataSource:
    """A built-in or registered task comes before a file of its name, and any other task after."""
    files = [path for path in (as_path(name), root / name) if path.is_file()]
    if task := registered_task(name) or (None if files else find_task(name)):
        return _task_or_its_store(task, root, options, download, progress, verify)
    if not files and not store_path(name, root).is_file():
        if Path(name).suffix or len(Path(name).parts) > 1:
            existing_file(name)
        return _task_or_its_store(require_task(name), root, options, download, progress, verify)
    return StoreSource(name, _checked(Store([*files, store_path(name, root)][0], verify)), options)


def _task_or_its_store(
    task: Task, root: Path, options: Mapping[str, Any], download: bool, progress: bool, verify: bool
) -> DataSource:
    # An order is applied to the layout afterwards in any case.
    own = {
        name: value for name, value in options.items() if name != "led_order" or task.takes(name)
    }
    choose_store = {name: own[name] for name in own.keys() & task.store_options}
    if download:
        fetch_task(task, root, progress, False, choose_store)
    if not (path := store_path(task.store_name(**choose_store), root)).is_file():
        return TaskSource(task, root, own)
    store = Store(path, verify)
    others = {name: own[name] for name in own.keys() - task.store_options}
    if kind_of(store.history) != "prepared":
        if store.simulated and task.may_have_data(root):
            return TaskSource(task, root, own)
        return StoreSource(task.name, _checked(store), others)
    # It holds what the task gives with no option but a level. Any other call goes to the task.
    if others.keys() - ({"level"} if store.levels or not task.takes("level") else set()):
        return TaskSource(task, root, own)
    return StoreSource(task.name, _checked(store), others, TaskSource(task, root, {}))


def _checked(store: Store) -> Store:
    """Refuse a store whose source files have changed, and warn of one with outdated labels."""
    if kind_of(store.history) == "prepared":
        prepared, folder = store.history[0], store.path.parent
        task = registered_task(prepared["settings"].get("task"))
        recorded = prepared["results"].get("source_files", [])
        check_sources(store.path, recorded, task.source_files(folder) if task else [])
    warn_if_outdated(store)
    return store


def _store_of(source: DataSource) -> OpenStore:
    if source.store is None:
        raise InputError(
            f"Only stores can be opened together, and {source} is none. To make a store of it, "
            f"run: multiled prepare {source.name}"
        )
    return source.store


def _check_distinct(places: Sequence[Place]) -> None:
    seen = set()
    for place in places:
        # Two addresses that look alike may differ in their queries.
        key = place.resolve() if isinstance(place, Path) else getattr(place, "with_secrets", place)
        if key in seen:
            raise InputError(f"{place} is given twice. Leave one out.")
        seen.add(key)
