"""The two ways to open a task."""

from __future__ import annotations

import inspect

from typing_extensions import Unpack

from multiled.datasets._core.dataset import LedDataset
from multiled.datasets._loading.loader import Loader
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._tasks.opening import TaskData, TaskLoaders
from multiled.datasets._tasks.options import DataOptions, Options
from multiled.datasets._tasks.sources import TaskOrData
from multiled.transforms._base.choices import SplitOrAll
from multiled.transforms._base.messages import warn
from multiled.transforms._base.public_names import listing_options

# For the signatures, as the parts that take the options have them.
DEFAULTS = {
    **{
        name: parameter.default
        for part in (Loader, TaskData)
        for name, parameter in inspect.signature(part).parameters.items()
    },
    "shuffle": True,
    "shard": ...,
}


@listing_options(Options, DEFAULTS)
def make_loaders(
    task: TaskOrData,
    root: PathLike | None = None,
    *,
    batch_size: int,
    **options: Unpack[Options],
) -> tuple[Loader, Loader, int]:
    """Return a task's train loader, its val loader, and the batches' channel count.

    An option that does not apply to the task is an error.

    Parameters
    ----------
    task : str, path, list of those, or LedDataset
        A task's name, in any letter case, or the path or address of a store. A list of stores
        is opened as `merge` would join them, without a copy. Of a data set or a ``Subset``, all
        samples are split anew, and its own transforms run first.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    batch_size : int
        Samples in a batch, on each rank.
    download : bool
        Fetch a public task that is not there yet, or all of a store that is given by its address.
    cache_size : int or str, optional
        For an address, the most that the cache on disk may hold: bytes, or text such as
        ``"50 GB"``. With 0, nothing is kept. By default it takes up to half of the disk's room.
    shift : str, optional
        A `Shift` of the LED grid, such as ``"N2"``.
    shift_mode : {"crop", "fill"}
        That shift's mode.
    random_shift : int
        On train alone, a `RandomShift` of up to so many LEDs, right after `shift`.
    level : int, optional
        Which labels of HeLa, pan or a store; by default a store's only level, else 2.
    target : str, optional
        Which labels, of a public set that has several.
    trust_geometry : bool
        Let transforms go by the layout although the frames' brightness contradicts its order, or
        the board lay otherwise for some fields.
    led_order : str, optional
        The order of the grid's channels, as in `LedLayout.grid`.
    layout : LedLayout, optional
        Replaces the task's.
    scale : float, optional
        Multiplies `x` in float32, in place of any scale that a store records.
    transform, train_transform : transform or list, optional
        Run after the shift, on both splits and on train alone.
    seed : int
        Fixes the order of batches and random transforms, but not the split.
    storage : {"auto", "ram", "mmap", "device"}
        Where the stacks are read from. It never changes a value.
    verify : bool
        Compare each sample and label of a store with its checksum when it is first used, and raise
        `DamagedStoreError` at the batch that holds a damaged one. It never changes a value.
    progress : bool
        Show a bar while downloading, or loading into memory.
    task_options : mapping, optional
        A registered task's own options. Any that is not named as one of these may also be given as
        a keyword.
    val_fraction, split_seed : optional
        Of the seeded split; 0.2 and 0 by default.
    stratify : bool, optional
        Split each class in that proportion.
    group : str, optional
        A column whose groups, such as patients, each stay on one side.
    folds, fold : int, optional
        Make val the fold numbered `fold`, from 0, of `folds`.
    min_quality : float, optional
        By default, labels that `reconstruct_store` scored under 0.7 are left out of train and val
        once the split is made. With 0, every label is kept. With a number up to 1, samples whose
        ``label_quality`` is lower or missing are left out, also of ``split="all"``. Test stays
        whole.
    shuffle, drop_last, balanced, repeats
        As in `Loader`, for train alone. Train is shuffled by default.
    shard : {"pad", "exact", None}
        As in `Loader`. By default train is padded, and val is exact.
    pin_memory, device, dtype, num_workers, prefetch, register_memory
        As in `Loader`.
    extras, fill_missing, rank, world_size
        As in `Loader`.

    Returns
    -------
    train, val : Loader
        Each yields `x` of shape (B, num_leds, H, W) and its labels `y`.
    num_leds : int
        The channels of train's batches, colours included.

    Examples
    --------
    >>> from multiled.datasets import make_loaders, simulate
    >>> _ = simulate("mnist", "data", samples=10, progress=False)
    >>> train, val, num_leds = make_loaders("mnist", "data", batch_size=4, shift="N1")
    >>> num_leds, tuple(next(iter(train)).x.shape)
    (20, (4, 20, 28, 28))
    """
    train, val = TaskLoaders(task, root, batch_size=batch_size, **options).loaders("train", "val")
    if train.dataset.num_leds != val.dataset.num_leds:
        warn(
            f"Train has {train.dataset.num_leds} channels and val {val.dataset.num_leds}; "
            "num_leds is train's. To change the channels of both, use transform=."
        )
    return train, val, train.dataset.num_leds


@listing_options(DataOptions, DEFAULTS)
def get_dataset(
    task: TaskOrData,
    root: PathLike | None = None,
    *,
    split: SplitOrAll = "train",
    **options: Unpack[DataOptions],
) -> LedDataset:
    """Return one split of a task.

    Parameters
    ----------
    task : str, path, list of those, or LedDataset
        A task's name, in any letter case, or the path or address of a store. A list of stores
        is opened as `merge` would join them, without a copy. Of a data set or a ``Subset``, all
        samples are split anew, and its own transforms run first.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    split : {"train", "val", "test", "all"}
        Only train gets `train_transform` and `random_shift`.
    **options
        Those of `make_loaders`, but for the ones that it passes to `Loader`.

    Returns
    -------
    LedDataset
        Its samples are `x` of shape (C, H, W) and a label `y`.

    Examples
    --------
    >>> from multiled.datasets import get_dataset, simulate
    >>> _ = simulate("mnist", "data", samples=10, progress=False)
    >>> len(get_dataset("mnist", "data", split="val"))
    2
    """
    return TaskData(task, root, **options).dataset(split)
