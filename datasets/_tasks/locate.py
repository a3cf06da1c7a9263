"""Decides what serves a name: a task's own files, or a store."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from multiled.datasets._data.samples import TaskContents
from multiled.datasets._runtime.paths import PathLike, as_path, existing_file
from multiled.datasets._store.provenance import check_sources
from multiled.datasets._store.reader import is_simulated, read_metadata, read_store
from multiled.datasets._tasks.registry import find_task, require_task
from multiled.datasets._tasks.task import Task
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import OptionError


def data_root(root: PathLike | None) -> Path:
    return as_path(root or os.environ.get("MULTILED_DATA") or "data")


def store_path(name: str, root: Path) -> Path:
    return root / f"{name}.h5"


def locate(name: PathLike, root: Path) -> Task | Path:
    """Return the task to open, or the store that stands for it."""
    name = os.fspath(name)
    if (task := find_task(name)) is None:
        paths = [as_path(name), root / name, store_path(name, root)]
        if found := [path for path in paths if path.is_file()]:
            return found[0]
        if Path(name).suffix or len(Path(name).parts) > 1:
            return existing_file(name)
        return require_task(name)
    store = store_path(task.name, root)
    if not store.is_file():
        return task
    may_have_real_data = task.files is None or task.files.present(root)
    return task if may_have_real_data and is_simulated(read_metadata(store)) else store


def open_located(found: Task | Path, root: Path, options: Mapping[str, Any]) -> TaskContents:
    """Open a task or a store with the options that the user gave for it."""
    options = {name: value for name, value in options.items() if value is not None}
    if "level" in options:
        options["level"] = as_level(options["level"])
    accepted = frozenset(["level"]) if isinstance(found, Path) else found.options
    if accepted is not None:
        if "led_order" not in accepted:  # it is applied to the layout afterwards in any case
            options.pop("led_order", None)
        if unknown := sorted(set(options) - accepted):
            name = found if isinstance(found, Path) else f"the task {found.name!r}"
            raise OptionError(
                f"The option {', '.join(unknown)} does not apply to {name}. Leave it out."
            )
    if isinstance(found, Task):
        return found.open(root, **options)
    origin = read_metadata(found)["origin"]
    if origin["kind"] == "prepared":
        task = find_task(origin["task"])
        files = task.files.present(found.parent) if task and task.files else []
        check_sources(found, origin["sources"], files)
    return read_store(found, options.get("level"))


def as_level(level: object) -> int:
    """Return a level, also from the text or the float that a config file gives."""
    if (isinstance(level, str) and level.strip().isdecimal()) or (
        isinstance(level, float) and level.is_integer()
    ):
        level = int(level)
    try:
        return whole_number("level", level, 2)
    except TypeError as error:
        raise OptionError(f"{error}. Use 2, 4, ... 128.") from None
