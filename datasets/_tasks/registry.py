"""Tasks by name."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from multiled.datasets._data.dataset import LedDataset, pipeline_of
from multiled.datasets._data.samples import Samples, TaskContents
from multiled.datasets._data.splits import SPLITS
from multiled.datasets._tasks import hela, malaria, mnist, pan
from multiled.datasets._tasks.task import Task
from multiled.transforms._base.checks import one_of

_TASKS = {task.name: task for task in (malaria.TASK, mnist.TASK, hela.TASK, pan.TASK)}


def list_tasks() -> list[str]:
    """Return the names of the registered tasks, in alphabetical order."""
    return sorted(_TASKS)


def register_task(
    name: str,
    open: Callable[..., LedDataset | Mapping[str, LedDataset]],
    *,
    replace: bool = False,
) -> None:
    """Add a task, which then works wherever a built-in one does.

    ``open(root, **options)`` returns a `LedDataset`, which gets the seeded split, or a mapping
    from ``train``, ``val`` and ``test`` to one. `root` is a Path. The options are `level`,
    `led_order` and any of your own, each only if the caller gave it and `open` takes it.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .+-]*", key := name.strip().lower()):
        raise ValueError(f"A task's name is letters, digits, spaces and _.+-; got {name!r}")
    if not callable(open):
        raise TypeError(f"open must be a function of (root, **options), got {open!r}")
    if key in _TASKS and not replace:
        raise ValueError(
            f"The task {key!r} is already registered. Pass replace=True to replace it."
        )
    parameters = list(inspect.signature(open).parameters.values())
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
    options = None if takes_any else frozenset(one.name for one in parameters[1:])

    def open_task(root: Path, **given: Any) -> TaskContents:
        result = open(root, **given)
        if not isinstance(result, Mapping):
            return TaskContents(_samples(result), {})
        if not result:
            raise ValueError(f"The task {key!r} returned no split")
        what = f"a split of the task {key!r}"
        return TaskContents(
            None, {one_of(what, one, SPLITS): _samples(result[one]) for one in result}
        )

    summary = (inspect.getdoc(open) or "a registered task").splitlines()[0]
    _TASKS[key] = Task(key, summary, open_task, options)


def _samples(dataset: LedDataset) -> Samples:
    pipeline = pipeline_of(dataset)
    return pipeline.samples.replace(own_transforms=pipeline.transforms)


def find_task(name: object) -> Task | None:
    return _TASKS.get(str(name).strip().lower())


def require_task(name: object) -> Task:
    if task := find_task(name):
        return task
    raise ValueError(
        f"There is no task {str(name)!r}. The known tasks are {', '.join(list_tasks())}. "
        "Use one of them, the path of a .h5 store, or register_task."
    )
