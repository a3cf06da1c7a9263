"""Downloads a task, when the user asks for that."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from multiled.datasets._downloads.transfer import only_one_at_a_time
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._store.reader import Store
from multiled.datasets._tasks.locate import data_root, locate, store_path
from multiled.datasets._tasks.options import take
from multiled.datasets._tasks.registry import find_task, require_task
from multiled.datasets._tasks.task import Task, check_options


def download(
    task: str, root: PathLike | None = None, *, target: str | None = None, progress: bool = True
) -> Path:
    """Fetch a public task and make it ready to load, unless it is here.

    It first prints the size, the licence and the credit. ``$MULTILED_MIRROR`` names a base address
    or a folder to fetch from instead.

    Parameters
    ----------
    task : str
        A public task's name.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    target : str, optional
        Which labels, of a public set that has several.
    progress : bool
        Show progress bars.

    Returns
    -------
    pathlib.Path
        The data's folder.

    Raises
    ------
    DownloadError
        If a file cannot be fetched whole.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import download
    >>> np.save("malaria_norm.npy", np.zeros((2, 28, 28, 96)))
    >>> np.save("malaria_labels.npy", [0, 1])
    >>> download("malaria", ".").is_dir()  # its files are here, so nothing is fetched
    True
    """
    found, root = require_task(task), data_root(root)
    options = {} if target is None else {"target": target}
    check_options(found, options)
    if is_here(found, root, **options):
        return root
    if found.offer is None:
        raise FileNotFoundError(f"We know of no public copy of {found}, so it cannot be downloaded")
    with only_one_at_a_time(root, found.name):
        if not is_here(found, root, **options):
            size, licence, credit = found.offer
            print(f"{found.name}: {size}; licence: {licence}; credit: {credit}", file=sys.stderr)
            found.download(root, progress, **options)
    return root


def is_here(task: Task, root: Path, **options: Any) -> bool:
    """Whether a task has real data in a folder, as its own files or as a store."""
    store = store_path(task.store_name(**options), root)
    return task.has_all_files(root) or (store.is_file() and not Store(store).simulated)


def located(name: PathLike, root: PathLike | None, options: dict[str, Any]) -> Task:
    """Return what `locate` does, after acting on the option ``download`` and removing it."""
    task = find_task(name) if "download" in options else None
    # A user's function that takes any option may fetch its own data.
    if task is not None and task.options is None:
        return locate(name, root)
    if take(options, ["download"], task).get("download") and task is not None:
        target = options.get("target") if task.takes("target") else None
        download(task.name, root, target=target, progress=options.get("progress", True))
    return locate(name, root)
