"""Data sets for multi-LED microscopy, and seeded loaders over them."""

import importlib.util
from typing import TYPE_CHECKING, Any

from multiled.datasets import _public_sets
from multiled.datasets._arrays.checked import DamagedStoreError
from multiled.datasets._core.batch import Batch
from multiled.datasets._core.dataset import LedDataset
from multiled.datasets._formats.file_array import UnusableFileError
from multiled.datasets._import.importer import import_data
from multiled.datasets._integrations.drop_in import get_train_val_loader, load_progress, shift_data
from multiled.datasets._loading.helpers import roundrobin, speed_check
from multiled.datasets._loading.loader import Loader
from multiled.datasets._remote.link import DownloadError
from multiled.datasets._results.export import export
from multiled.datasets._results.predict import predict
from multiled.datasets._results.scoring.evaluate import compare, evaluate
from multiled.datasets._results.scoring.evaluation import Evaluation
from multiled.datasets._results.whole_fields import stitch
from multiled.datasets._steps.calibrate import calibrate_store
from multiled.datasets._steps.merge import merge
from multiled.datasets._steps.prepare import prepare
from multiled.datasets._steps.reconstruct import reconstruct_store
from multiled.datasets._steps.simulation.simulate import simulate
from multiled.datasets._store.verify import verify
from multiled.datasets._tasks import registry as _registry
from multiled.datasets._tasks.api import get_dataset, make_loaders
from multiled.datasets._tasks.downloading import download
from multiled.datasets._tasks.opening import SimulatedDataWarning
from multiled.datasets._tasks.registry import list_tasks, register_task
from multiled.datasets._view.demo import demo
from multiled.datasets._view.info import info
from multiled.datasets._view.show import show
from multiled.transforms._base.errors import InputError, OptionError
from multiled.transforms._base.public_names import publish as _publish

if TYPE_CHECKING:
    from multiled.datasets._integrations.datamodule import LedDataModule

__all__ = [
    "Batch",
    "DamagedStoreError",
    "DownloadError",
    "Evaluation",
    "InputError",
    "LedDataModule",
    "LedDataset",
    "Loader",
    "OptionError",
    "SimulatedDataWarning",
    "UnusableFileError",
    "calibrate_store",
    "compare",
    "demo",
    "download",
    "evaluate",
    "export",
    "get_dataset",
    "get_train_val_loader",
    "import_data",
    "info",
    "list_tasks",
    "load_progress",
    "make_loaders",
    "merge",
    "predict",
    "prepare",
    "reconstruct_store",
    "register_task",
    "roundrobin",
    "shift_data",
    "show",
    "simulate",
    "speed_check",
    "stitch",
    "verify",
]
_publish(__name__, __all__)
_registry.register_public_sets(_public_sets.TASKS)

if not TYPE_CHECKING:
    # Lightning is optional, and takes seconds to import.
    if importlib.util.find_spec("lightning") is None:
        __all__.remove("LedDataModule")

    def __getattr__(name: str) -> Any:
        if name != "LedDataModule":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from multiled.datasets._integrations.datamodule import LedDataModule

        return LedDataModule
