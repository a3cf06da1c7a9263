"""A summary of a task or a store, and a line about a task for the list of them."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from multiled.datasets._core.columns import shown_columns
from multiled.datasets._core.fingerprint import NoFingerprintError, fingerprint_of
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields import findings
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._store.history import summary
from multiled.datasets._tasks.downloading import is_here
from multiled.datasets._tasks.opening import SimulatedDataWarning, TaskData
from multiled.datasets._tasks.quality import without_poor_labels
from multiled.datasets._tasks.registry import require_task
from multiled.datasets._tasks.sources import DataSource, TaskOrStores, has_address, shown_name
from multiled.datasets._tasks.task import UserTask, data_root, store_path
from multiled.transforms._geometry.layout import OPTICS
from multiled.transforms._program.spec import NO_LABEL

# Larger values stall training with the usual initial weights and learning rates.
_LARGEST_WITHOUT_SCALE = 10
# Data that is no store is read for its fingerprint, which a summary does only if that is quick.
_MOST_BYTES_TO_READ = 2**28


def info(
    task: TaskOrStores, root: PathLike | None = None, *, target: str | None = None
) -> dict[str, Any]:
    """Say what a task or a store holds. It reads little of the stacks, unless they are small.

    Parameters
    ----------
    task : str, path or list of those
        A task's name, in any letter case, or the path or address of a store. A list of stores
        is opened as `merge` would join them, without a copy.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    target : str, optional
        Which labels, of a public set that has several.

    Returns
    -------
    dict
        Plain data, as ``multiled info --json`` prints it. ``shape`` is a stack's (C, H, W).
        ``range`` is that of `x` before any scale, and ``suggested_scale`` brings large values to 1.
        Unless ``range_is_exact``, both come from a few samples. ``history`` lists the steps
        that made a store, ``origin`` sums them up, and ``findings`` has what the import found
        wrong with its frames. ``about`` lists the titles, authors and licences that it was given.
        ``poor_labels`` counts those of the samples in ``splits`` that are left out by default, for
        their low scores. ``fingerprints`` has each split's without them, at the default ``level``.
        It is None for a split of over 256 MiB that is not in a store, and under a random function
        of the task's own.

    Examples
    --------
    >>> from multiled.datasets import info, simulate
    >>> _ = simulate("mnist", "data", samples=10, progress=False)
    >>> info("mnist", "data")["splits"]
    {'train': 8, 'val': 2}
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SimulatedDataWarning)  # the result says so
        cache_size = 0 if has_address(task) else None
        data = TaskData(
            task,
            root,
            _usual_level,
            target=target,
            storage="mmap",
            cache_size=cache_size,
            progress=False,
        )
    store, contents = data.source.store, data.contents
    origin: dict[str, Any] = {"kind": "files"} if store is None else summary(store.history)
    if contents.left_out is not None:
        origin |= {"target": contents.target, "left_out": dict(contents.left_out)}
    known_range = store and store.metadata.value_range
    splits = {split: data.splits[split] for split in data.splits}
    served = {split: without_poor_labels(samples, split) for split, samples in splits.items()}
    poor = {split: len(splits[split]) - len(served[split]) for split in splits}
    shown = data.all_samples or next(iter(splits.values()))
    layout, labels = shown.layout, shown.labels
    low, high = known_range or _estimated_range(shown)
    largest = max(-low, high)
    classes = (
        None
        if labels.classes is None
        else np.concatenate(
            [part.classes for part in ([data.all_samples] if data.all_samples else splits.values())]
        )
    )
    return {
        "name": shown_name(task),
        "path": str(store.place if store else data_root(root)),
        "format_version": store.version if store and not isinstance(store.place, str) else None,
        "simulated": shown.simulated,
        "samples": len(data.all_samples) if data.all_samples else sum(map(len, splits.values())),
        "splits": {split: len(samples) for split, samples in splits.items()},
        "poor_labels": {split: count for split, count in poor.items() if count},
        "fingerprints": {split: _fingerprint(data, split, served[split]) for split in splits},
        "shape": list(shown.stacks.shape[1:]),
        "num_leds": len(layout),
        "dtype": str(shown.stacks.dtype),
        "range": [low, high],
        "range_is_exact": bool(known_range),
        "scale": shown.scale,
        "suggested_scale": float(f"{1 / largest:.6g}") if largest > _LARGEST_WITHOUT_SCALE else 1.0,
        "label_kind": labels.public_kind,
        "label_shape": None if labels.kind == NO_LABEL else list(labels.shape),
        "label_planes": shown.label_planes,
        "levels": data.source.levels(),
        "level": _usual_level(data.source),
        "class_counts": None if classes is None else _counts(classes),
        "class_names": shown.class_names and list(shown.class_names),
        "columns": shown_columns(shown.columns),
        "layout": {
            "colors": layout.colors,
            "grid": layout.board and list(layout.board),
            "order": layout.order,
            "positions": layout.positions is not None,
            "patterns": layout.patterns is not None,
            "center": layout.center and list(layout.center),
            **{name: np.asarray(getattr(layout, name)).tolist() for name in OPTICS},
        },
        "group": shown.group,
        "fields": _field_sizes(shown),
        "findings": findings.summary(shown.fields),
        "about": data.about,
        "origin": origin,
        "history": store.history if store else [],
    }


def _usual_level(source: DataSource) -> int | None:
    levels = source.levels()
    return source.default_level if source.default_level in levels else min(levels, default=None)


def _fingerprint(data: TaskData, split: str, samples: Samples) -> str | None:
    if not len(samples):
        return None
    sources = samples.stacks, samples.labels.source
    unread = [source for source in sources if source.checksums is None or samples.own_transforms]
    row_bytes = sum(math.prod(source.shape[1:]) * source.array.dtype.itemsize for source in unread)
    if samples.stacks in unread and row_bytes * len(samples) > _MOST_BYTES_TO_READ:
        return None
    try:
        return (
            data.dataset(split).fingerprint if samples.own_transforms else fingerprint_of(samples)
        )
    except NoFingerprintError:
        return None


def _field_sizes(samples: Samples) -> list[dict[str, Any]] | None:
    """Return how many fields there are of each size."""
    if samples.fields is None:
        return None
    sizes, counts = np.unique(samples.fields.column("size"), axis=0, return_counts=True)
    pairs = zip(sizes.tolist(), counts.tolist(), strict=True)
    return [{"size": size, "count": count} for size, count in pairs]


def _counts(classes: Any) -> dict[str, int]:
    values, counts = np.unique(classes, return_counts=True)
    return dict(zip(map(str, values.tolist()), counts.tolist(), strict=True))


def _estimated_range(samples: Samples) -> tuple[float, float]:
    values = (
        np.nan_to_num(samples.probe().astype(np.float64), posinf=0, neginf=0)
        / samples.stacks.divisor
    )
    return float(values.min()), float(values.max())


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
