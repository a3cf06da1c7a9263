"""What a `Loader` must mind when Lightning or Accelerate is running it.

Neither is imported here. Both take any iterable, but look after a DataLoader alone.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from multiled.datasets._loading.lightning_trainer import TRAINER_PACKAGES
from multiled.datasets._loading.schedule import Schedule
from multiled.datasets._runtime.machine import process_group

# Lightning can rebuild a DataLoader only if its batch size was given by name.
STOCK_LOADER = "DataLoader(dataset, batch_size=..., collate_fn=dataset.collate)"


def framework_warnings(schedule: Schedule, batches: int, trainer: Any) -> Iterator[str]:
    """Yield each reason why the framework in use would get wrong numbers from a loader."""
    if _accelerate_is_running():
        remedy = f"Give accelerator.prepare a {STOCK_LOADER}"
        yield from _sharding_warnings(schedule, "Accelerate", remedy)
        yield from _accelerate_warnings(schedule, batches, remedy)
    elif any(name in sys.modules for name in (*TRAINER_PACKAGES, "lightning_fabric")):
        remedy = f"Use LedDataModule, or a {STOCK_LOADER}"
        yield from _sharding_warnings(schedule, "Lightning", remedy)
        if trainer is not None and trainer.predicting and _has_prediction_writer(trainer):
            yield f"Lightning gives a BasePredictionWriter no indices for a Loader. {remedy}."


def _sharding_warnings(schedule: Schedule, framework: str, remedy: str) -> Iterator[str]:
    if (world_size := process_group()[1]) == 1:
        return
    if schedule.shard is None:
        yield (
            f"{framework} does not shard a Loader, so each of the {world_size} ranks gets all the "
            f'samples. {remedy}, or pass shard="pad".'
        )
    elif len(set(counts := schedule.samples_by_rank())) > 1:
        yield (
            f'With shard="exact" the ranks get {min(counts)} to {max(counts)} samples, and '
            f"{framework} gathers and averages as if they all got as many, which gives wrong "
            f'numbers or hangs. {remedy}, or pass shard="pad".'
        )


def _accelerate_warnings(schedule: Schedule, batches: int, remedy: str) -> Iterator[str]:
    repeated = sum(schedule.samples_by_rank()) - len(schedule.order)
    if repeated > 0 and not schedule.order.shuffles:
        yield (
            f"This Loader repeats {repeated} samples to give the ranks as many, and Accelerate's "
            f"gather_for_metrics cannot leave them out. {remedy}."
        )
    accumulation = sys.modules["accelerate.state"].GradientState()
    if (
        schedule.order.shuffles
        and accumulation.sync_with_dataloader
        and batches % accumulation.num_steps
    ):
        yield (
            "Accelerate cannot see where a Loader's epoch ends, so accumulation will not step on "
            f"its last batch. {remedy}."
        )


def _accelerate_is_running() -> bool:
    # Other libraries import it without using it.
    state = sys.modules.get("accelerate.state")
    return state is not None and bool(state.is_initialized())


def _has_prediction_writer(trainer: Any) -> bool:
    return any(hasattr(callback, "write_on_batch_end") for callback in trainer.callbacks)


class NoBatchSampler:
    """A `Loader`'s ``batch_sampler``. Lightning only looks for one, and others would use it."""

    def __bool__(self) -> bool:
        return False

    def __iter__(self) -> Iterator[list[int]]:
        raise self._error()

    def __len__(self) -> int:
        raise self._error()

    def _error(self) -> Exception:
        return NotImplementedError(
            "A Loader has no batch sampler. To skip batches, use its state_dict; for anything that "
            f"needs a real DataLoader, use {STOCK_LOADER}."
        )
