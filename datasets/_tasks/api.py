"""The two ways to open a task."""

from __future__ import annotations

from typing import Any

from multiled.datasets._data.dataset import LedDataset
from multiled.datasets._loading.loader import Loader
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._tasks.downloading import located
from multiled.datasets._tasks.opening import TaskData, TaskLoaders
from multiled.transforms._base.messages import warn


def make_loaders(
    task: PathLike,
    root: PathLike | None = None,
    *,
    batch_size: int,
    shift: str | None = "",
    shift_mode: str = "crop",
    level: int | str | None = None,
    led_order: str | None = None,
    seed: int = 0,
    **options: Any,
) -> tuple[Loader, Loader, int]:
    """Return a task's train loader, its val loader, and the batches' channel count.

    An option that does not apply to the task is an error.

    Parameters
    ----------
    task : a registered name, in any case, or the path of a store
    root : the data's folder; else ``$MULTILED_DATA``, else ``./data``
    download : fetch a public task that is not there yet
    target : which labels of BSCCM
    shift, shift_mode : as in `Shift`, such as ``"N2"`` and ``"crop"``
    random_shift : on train alone, a `RandomShift` of up to so many LEDs, right after `shift`
    level : which labels of HeLa, pan or a store; by default a store's only level, else 2
    led_order : the order of the grid's channels, as in `LedLayout.grid`
    seed : fixes batch order and random transforms, but not the split
    layout : replaces the task's `LedLayout`
    scale : multiplies `x` in float32, in place of any scale that a store records
    transform, train_transform : run after the shift, on both splits and on train alone
    val_fraction, split_seed : of the seeded split; 0.2 and 0 by default
    stratify : split each class in that proportion
    group : a column whose groups, such as patients, each stay on one side
    folds, fold : make val the fold numbered `fold`, from 0, of `folds`
    storage : ``ram``, ``mmap``, ``device`` or ``auto``. It never changes a value.
    progress : show a bar while loading into memory
    **options : also those of `Loader`, and of a registered task
        `shuffle`, `drop_last`, `balanced` and `repeats` apply to train alone. Unless `shard` is
        given, train is padded to equal steps on every rank, and val is exact.
    """
    train, val = TaskLoaders(
        task,
        root,
        batch_size=batch_size,
        shift=shift,
        shift_mode=shift_mode,
        level=level,
        led_order=led_order,
        seed=seed,
        **options,
    ).loaders("train", "val")
    if train.dataset.num_leds != val.dataset.num_leds:
        warn(
            f"Train has {train.dataset.num_leds} channels and val {val.dataset.num_leds}; "
            "num_leds is train's. To change the channels of both, use transform=."
        )
    return train, val, train.dataset.num_leds


def get_dataset(
    task: PathLike, root: PathLike | None = None, *, split: str = "train", **options: Any
) -> LedDataset:
    """Return one split of a task: ``train``, ``val``, ``test`` or ``all``.

    It takes the options of `make_loaders`, but for those of the loader.
    """
    found = located(task, root, options)
    return TaskData(found, root, **options).dataset(split)
