"""Saves the picture of one sample."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.pictures import picture_format, save_figure
from multiled.datasets._tasks.locate import data_root, locate
from multiled.datasets._tasks.opening import TaskData


def show(
    task: PathLike,
    output: PathLike,
    root: PathLike | None = None,
    *,
    index: int = 0,
    split: str = "all",
    shift: str | None = None,
    **options: Any,
) -> Path:
    """Save `LedDataset.plot` of a sample of a task or a store, and return the picture's path.

    It takes the options of `get_dataset`. By default an image label is shown at its finest level.
    """
    output = as_path(output)
    picture_format(output)
    found = locate(task, root)
    if options.get("level") is None:
        options["level"] = max(found.levels(data_root(root)), default=None)
    dataset = TaskData(found, root, **{"storage": "mmap", **options}).dataset(split)
    save_figure(dataset.plot(index, shift=shift), output)
    return output
