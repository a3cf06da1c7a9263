"""The three functions that existing training scripts call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch

from multiled.datasets._data.storage import load
from multiled.datasets._engine.source import Source
from multiled.datasets._formats.numpy_files import map_npy
from multiled.datasets._loading.loader import Loader
from multiled.datasets._runtime.machine import thread_share
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._tasks.api import make_loaders
from multiled.datasets._tasks.fluorescence import LAYOUT
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.messages import warn
from multiled.transforms._ops.shift import Shift, source_channels
from multiled.transforms._program.transform import spec_for_stacks

Stacks = TypeVar("Stacks", Array, torch.Tensor)

_NEVER_SHIFTED = ("malaria", "mnist")


def get_train_val_loader(
    config: Any, pin_memory: bool, num_workers: int = 1
) -> tuple[Loader, Loader, int]:
    """Return ``(train, val, num_leds)`` for a config object or mapping.

    It has ``task`` and ``batch_size``, and may have ``random_seed`` (else torch's initial seed),
    ``data_dir``, ``level``, ``shift``, ``shift_mode``, ``led_order`` and ``scale``. Malaria and
    MNIST ignore the level and the shift. `num_workers` is the least number of threads.
    """

    def setting(name: str) -> Any:
        return config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)

    if missing := [name for name in ("task", "batch_size") if setting(name) is None]:
        raise ValueError(f"config must have task and batch_size, but has no {' or '.join(missing)}")
    task, seed = setting("task"), setting("random_seed")
    names = ["scale", "level", "shift", "shift_mode", "led_order"]
    if str(task).strip().lower() in _NEVER_SHIFTED:
        names = ["scale"]
        if Shift(setting("shift")).code:
            warn(
                f"The shift {setting('shift')!r} is ignored for {task}, as it is in the usual "
                "script. Use make_loaders to apply it."
            )
    return make_loaders(
        task,
        setting("data_dir"),
        batch_size=setting("batch_size"),
        seed=torch.initial_seed() if seed is None else seed,
        pin_memory=pin_memory,
        num_workers=max(whole_number("num_workers", num_workers), thread_share()),
        shard=None,
        **{name: setting(name) for name in names if setting(name) is not None},
    )


def load_progress(path: PathLike, desc: str = "") -> Array:
    """Return a ``.npy`` file as a float16 array, read in blocks under a progress bar."""
    stored = map_npy(as_path(path))
    source = Source(np.atleast_1d(stored), path, rounds=True)
    source.require_numbers()
    return load(source, desc, progress=True, dtype=np.dtype(np.float16)).reshape(stored.shape)


def shift_data(shift_code: str | None, data: Stacks) -> Stacks:
    """Return the cropping shift of an (N, 675, H, W) array or tensor, as the same type."""
    if len(data.shape) != 4 or data.shape[1] != len(LAYOUT):
        raise ValueError(
            f"shift_data needs shape (N, {len(LAYOUT)}, H, W), got {tuple(data.shape)}. "
            "For another board, use Shift with a layout."
        )
    shift = Shift(shift_code)
    if not shift.code:
        return data
    channels = source_channels(shift, spec_for_stacks(data, LAYOUT))
    if isinstance(data, torch.Tensor):
        return data[:, channels.tolist()]
    return np.take(data, channels, axis=1)
