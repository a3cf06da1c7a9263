"""The Lightning data module. Importing this needs Lightning."""

from __future__ import annotations

import functools
from typing import Any

try:
    from lightning.pytorch import LightningDataModule
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "LedDataModule needs Lightning: pip install lightning", name=error.name
    ) from error

from multiled.datasets._loading.loader import Loader
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._tasks.opening import TaskLoaders


class LedDataModule(LightningDataModule):
    """A task's loaders for Lightning. It takes the arguments of `make_loaders`.

    Train is padded to equal steps on every rank; val, test and predict cover each sample once.
    Predictions are made on the test split if there is one, else on val.
    """

    def __init__(
        self, task: PathLike, root: PathLike | None = None, *, batch_size: int, **options: Any
    ) -> None:
        super().__init__()
        # A small val split can leave a rank with no batch.
        self.allow_zero_length_dataloader_with_multiple_devices = True
        self._open = functools.partial(TaskLoaders, task, root, batch_size=batch_size, **options)
        self._task: TaskLoaders | None = None
        self._loaders: dict[str, Loader] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A spawned rank opens the data for itself.
        return {**vars(self), "_task": None, "_loaders": {}}

    @property
    def num_leds(self) -> int:
        """The batches' channel count. Asking for it opens the data."""
        return self.train_dataloader().dataset.num_leds

    def train_dataloader(self) -> Loader:
        return self._loader("train")

    def val_dataloader(self) -> Loader:
        return self._loader("val")

    def test_dataloader(self) -> Loader:
        return self._loader("test")

    def predict_dataloader(self) -> Loader:
        return self._loader("test" if self._opened().data.has_split("test") else "val")

    def _opened(self) -> TaskLoaders:
        self._task = self._task or self._open()
        return self._task

    def _loader(self, split: str) -> Loader:
        if split not in self._loaders:
            self._loaders[split] = self._opened().loaders(split)[0]
        return self._loaders[split]
