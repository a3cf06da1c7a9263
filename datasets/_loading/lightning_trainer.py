"""Finds the Lightning Trainer that runs a `Loader`, and has it finish a resume.

`LedDataModule` knows its trainer. Lightning tells a plain `Loader` nothing, so for that the trainer
is looked for among the callers.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from multiled.transforms._base.messages import warn

TRAINER_PACKAGES = ("lightning.pytorch", "pytorch_lightning")

# By a loader's sampler. It is kept here, so that a loader's copy or pickle takes no trainer along.
_data_modules: weakref.WeakKeyDictionary[object, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def use_trainer_of(data_module: object, sampler: object) -> None:
    """Say that the loader with this sampler is a data module's."""
    _data_modules[sampler] = weakref.ref(data_module)


def running_trainer(sampler: object) -> Any:
    """Return the Trainer that is running the loader with this sampler, or None."""
    data_module = _data_modules.get(sampler, lambda: None)()
    trainer = getattr(data_module, "trainer", None)
    if trainer is not None and trainer.state.status == "running":
        return trainer
    for package, call in _calls_from_lightning():
        for value in call.f_locals.values():
            if issubclass(type(value), sys.modules[package].Trainer):
                return value
    return None


def _calls_from_lightning() -> Iterator[tuple[str, FrameType]]:
    """Yield the calls in a trainer's package that led here, the latest first."""
    packages = [name for name in TRAINER_PACKAGES if name in sys.modules]
    call = inspect.currentframe() if packages else None
    while call is not None:
        for package in packages:
            if str(call.f_globals.get("__name__")).startswith(f"{package}."):
                yield package, call
        call = call.f_back


def finish_resume(sampler: object) -> None:
    """Have Lightning load its checkpoint's loader states, if it has passed them over.

    It loads them only as it first asks for the loaders. ``estimated_stepping_batches`` makes it
    ask before it has read them, and the epoch would then start again.
    """
    trainer = running_trainer(sampler)
    if trainer is None and any(_calls_from_lightning()):
        warn(
            "This Loader cannot find the Trainer of this version of Lightning. A resumed epoch may "
            "start again from its first batch, and a BasePredictionWriter gets no indices. Use "
            "LedDataModule."
        )
    if trainer is None or not trainer.training:
        return
    try:
        has_begun = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        load_states = trainer.fit_loop._load_combined_loader_states  # noqa: SLF001
    except AttributeError:
        if trainer.ckpt_path is not None:
            warn(
                "multiled cannot make this version of Lightning restore a Loader's place. If the "
                "model reads trainer.estimated_stepping_batches, the resumed epoch may start again "
                "from its first batch. Resume from the end of an epoch, or upgrade multiled."
            )
        return
    # With no batch done there is nothing to resume, and the tuner may have changed the batch size.
    if has_begun:
        load_states()  # this does nothing once they are loaded
