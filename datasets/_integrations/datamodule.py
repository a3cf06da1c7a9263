"""The Lightning data module. Importing this needs Lightning."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler

try:
    from lightning.pytorch import LightningDataModule
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "LedDataModule needs Lightning: pip install lightning", name=error.name
    ) from error

from typing_extensions import Unpack

from multiled.datasets._core.dataset import LedDataset
from multiled.datasets._loading.frameworks import use_trainer_of
from multiled.datasets._loading.loader import Loader
from multiled.datasets._runtime.paths import PathLike, as_address
from multiled.datasets._tasks.opening import TaskLoaders
from multiled.datasets._tasks.options import Options
from multiled.datasets._tasks.sources import TaskOrData, shown_name
from multiled.transforms._base.errors import InputError

# A checkpoint is read with weights_only=True, so it cannot hold a transform or a layout.
_NOT_SAVED = "<not saved in the checkpoint>"


class LedDataModule(LightningDataModule):
    """A task's loaders for Lightning.

    Train, val and test are padded to equal counts on every rank, which Lightning's means need.
    Predictions cover each sample once: those of the test split if there is one, else of val.

    Parameters
    ----------
    task, root, batch_size, **options
        Those of `make_loaders`.

    Examples
    --------
    >>> from multiled.datasets import LedDataModule, simulate
    >>> _ = simulate("mnist", "data", samples=10, progress=False)
    >>> LedDataModule("mnist", "data", batch_size=4, shift="N1").num_leds
    20
    """

    __module__ = "multiled.datasets"  # it is imported too late to be published with the others

    def __init__(
        self,
        task: TaskOrData,
        root: PathLike | None = None,
        *,
        batch_size: int,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        arguments = {"task": task, "root": root, "batch_size": batch_size, **options}
        if lost := [
            name
            for name, value in arguments.items()
            if isinstance(value, str) and value == _NOT_SAVED
        ]:
            raise InputError(
                f"A checkpoint cannot hold {' or '.join(lost)}. Pass it again, as in "
                f"load_from_checkpoint(path, {lost[0]}=...)."
            )
        # A subclass with arguments of its own is not made from these.
        if type(self).__init__ is LedDataModule.__init__:
            self.hparams.update({name: _saved(value) for name, value in arguments.items()})
        # Predicting on a small split can leave a rank with no batch.
        self.allow_zero_length_dataloader_with_multiple_devices = True
        self.batch_size = batch_size  # Lightning's tuner sets it
        self._open = functools.partial(TaskLoaders, task, root, batch_size=batch_size, **options)
        self._task: TaskLoaders | None = None
        self._loaders: dict[tuple[str, str], Loader] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A spawned rank opens the data for itself.
        return {**vars(self), "_task": None, "_loaders": {}}

    def __str__(self) -> str:
        # Lightning's own would open the data, and take each loader for a list of loaders.
        task = shown_name(self._open.args[0])
        return f"<{type(self).__name__}: {task}, batch_size={self.batch_size}>"

    @property
    def num_leds(self) -> int:
        """The batches' channel count. Asking for it opens the data."""
        return self._loader("train", "pad").dataset.num_leds

    def train_dataloader(self) -> Loader | DataLoader[Any]:
        """Return train's `Loader`, or a stock one under ``overfit_batches``."""
        return self._for_steps("train")

    def val_dataloader(self) -> Loader | DataLoader[Any]:
        """Return val's `Loader`, or a stock one under ``overfit_batches``."""
        return self._for_steps("val")

    def test_dataloader(self) -> Loader | DataLoader[Any]:
        """Return test's `Loader`, or a stock one under ``overfit_batches``."""
        return self._for_steps("test")

    def predict_dataloader(self) -> Loader | DataLoader[Any]:
        """Return the `Loader` to predict on, or a stock one while a trainer predicts."""
        loader = self._loader("test" if self._opened().data.has_split("test") else "val", "exact")
        if self.trainer is None or not self.trainer.predicting:
            return loader
        # Only a DataLoader tells a BasePredictionWriter its indices.
        return self._stock_loader(loader, sampler=_AlreadySharded(loader))

    def _for_steps(self, split: str) -> Loader | DataLoader[Any]:
        loader = self._loader(split, "pad")
        if not getattr(self.trainer, "overfit_batches", 0):
            return loader
        # To see the same batches in each epoch, Lightning needs a DataLoader to take apart.
        return self._stock_loader(loader)

    def _opened(self) -> TaskLoaders:
        self._task = self._task or self._open()
        return self._task

    def _loader(self, split: str, shard: str) -> Loader:
        loader = self._loaders.get((split, shard))
        if loader is None or loader.batch_size != self.batch_size:
            dataset = self._opened().data.dataset(split) if loader is None else loader.dataset
            loader = self._opened().loader(split, dataset, shard, batch_size=self.batch_size)
            use_trainer_of(self, loader.sampler)
            self._loaders[split, shard] = loader
        return loader

    def _stock_loader(self, loader: Loader, **options: Any) -> DataLoader[Any]:
        """Return a DataLoader of the same batches. Lightning moves them to the device."""
        given = self._opened().options
        of_collate = {
            name: given[name] for name in ("dtype", "extras", "fill_missing") if name in given
        }
        return DataLoader(
            loader.dataset,
            batch_size=loader.batch_size,
            collate_fn=functools.partial(LedDataset.collate, **of_collate),
            **options,
        )


class _AlreadySharded(DistributedSampler[int]):
    """A loader's samples on this rank. Lightning would divide any other kind of sampler again."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader.dataset, num_replicas=1, rank=0, shuffle=False)
        self._samples = loader.sampler

    def __iter__(self) -> Iterator[int]:
        return iter(self._samples)

    def __len__(self) -> int:
        return len(self._samples)


def _saved(value: Any) -> Any:
    """Return an argument as a checkpoint holds it."""
    if (address := as_address(value)) is not None and str(address) != address.with_secrets:
        return _NOT_SAVED
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (list, tuple):
        items = [_saved(item) for item in value]
        return _NOT_SAVED if any(item is _NOT_SAVED for item in items) else type(value)(items)
    is_plain = value is None or type(value) in (bool, int, float, str, torch.dtype, torch.device)
    return value if is_plain else _NOT_SAVED
