"""Downloads a task, when the user asks for that."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from multiled.datasets._remote.transfer import only_one_at_a_time
from multiled.datasets._runtime.paths import PathLike, as_address
from multiled.datasets._store.downloading import download_store
from multiled.datasets._store.reader import Store
from multiled.datasets._tasks.registry import public_set, require_task
from multiled.datasets._tasks.task import Task, data_root, refuse_options, store_path
from multiled.transforms._base.errors import OptionError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import flag, subject


def download(
    task: str,
    root: PathLike | None = None,
    *,
    target: str | None = None,
    renew: bool = False,
    progress: bool = True,
) -> Path:
    """Fetch a public task and make it ready to load, unless it is here; or fetch a whole store.

    For a task, it first prints the size, the licence and the credit. ``$MULTILED_MIRROR`` names a
    base address or a folder to fetch from instead.

    Parameters
    ----------
    task : str
        A public task's name, or a store's address.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    target : str, optional
        Which labels, of a public set that has several.
    renew : bool
        Replace the task's store if an older solver made its labels. For an address, replace a file
        of that name that holds something else.
    progress : bool
        Show progress bars.

    Returns
    -------
    pathlib.Path
        The data's folder; for an address, the file in it.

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
    if (address := as_address(task)) is not None:
        if target is not None:
            raise OptionError(f"{subject('target')} does not apply to {address}. Leave it out.")
        return download_store(address, data_root(root), renew, progress)
    found, root = require_task(task), data_root(root)
    options = {} if target is None else {"target": target}
    refuse_options([name for name in options if not found.takes(name)], found)
    if not renew and (store := store_path(found.name, root)).is_file() and found.offer:
        warn_if_outdated(Store(store, verify=False))
    fetch_task(found, root, progress, renew, options)
    return root


def fetch_task(
    found: Task, root: Path, progress: bool, renew: bool, options: dict[str, Any]
) -> None:
    def is_ready() -> bool:
        path = store_path(found.store_name(**options), root)
        if renew and path.is_file() and found.why_outdated(Store(path, verify=False).history):
            return False
        return is_here(found, root, **options)

    if is_ready():
        return
    if found.offer is None:
        raise FileNotFoundError(f"We know of no public copy of {found}, so it cannot be downloaded")
    with only_one_at_a_time(root, found.name):
        if not is_ready():
            size, licence, credit, doi = found.offer
            credit += f", doi:{doi}" if doi else ""
            print(f"{found.name}: {size}; licence: {licence}; credit: {credit}", file=sys.stderr)
            found.download(root, progress, **options)


def is_here(task: Task, root: Path, **options: Any) -> bool:
    """Whether a task has real data in a folder, as its own files or as a store."""
    store = store_path(task.store_name(**options), root)
    return task.has_all_files(root) or (
        store.is_file() and not Store(store, verify=False).simulated
    )


def warn_if_outdated(store: Store) -> None:
    """Warn if this is a downloaded task's store, and a download would now give other labels."""
    task = public_set(store.path.stem)
    if task is not None and (reason := task.why_outdated(store.history)):
        warn(
            f"{store.path} {reason}, so its scores cannot be compared with those on today's "
            f"labels. To replace it, run: multiled download {task.name} --renew "
            f"{flag('root', store.path.parent)}"
        )
