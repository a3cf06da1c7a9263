"""A line about a task, for the list of them."""

from __future__ import annotations

from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._tasks.downloading import is_here
from multiled.datasets._tasks.locate import data_root, store_path
from multiled.datasets._tasks.registry import require_task
from multiled.datasets._tasks.user_task import UserTask


def described(name: str, root: PathLike | None) -> str:
    root = data_root(root)
    try:
        task = require_task(name)
        if isinstance(task, UserTask):  # only its function knows where its data is
            return task.summary
        is_real = is_here(task, root)
    except ValueError as error:  # one broken package or store must not hide the other tasks
        return str(error)
    state = "here" if is_real else "simulated" if store_path(name, root).is_file() else "not here"
    facts = (
        "no public copy"
        if task.offer is None
        else f"{task.offer.size}, licence: {task.offer.licence}"
    )
    command = "simulate" if task.offer is None else "download"
    how = "" if is_real else f" Run: multiled {command} {name}"
    return f"{state:<9} {task.summary} ({facts}).{how}"
