"""The loader."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from multiled.datasets._data.batches import BatchJob, PlannedBatches
from multiled.datasets._data.dataset import LedDataset, pipeline_of
from multiled.datasets._data.labels import as_extra, column_values
from multiled.datasets._data.samples import Samples
from multiled.datasets._loading import destinations
from multiled.datasets._loading.batch import Batch, cut_into_batches
from multiled.datasets._loading.destinations import Handover, Host
from multiled.datasets._loading.order import Order
from multiled.datasets._loading.prefetch import prefetched
from multiled.datasets._loading.sampler import Sampler
from multiled.datasets._loading.schedule import Schedule
from multiled.datasets._loading.state import STATE_VERSION, check_state, data_settings
from multiled.datasets._runtime.machine import thread_share
from multiled.datasets._runtime.modes import in_plain_modes
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number
from multiled.transforms._program.draws import Draws

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
# Handing a batch with fewer stored values than this to a thread takes longer than making it.
_WORTH_THREADS = 2**17
# A batch that the user keeps also keeps the memory of those that were made with it.
_MOST_TOGETHER = 16
# An epoch is planned in pieces of about this many planes, as a plan can have a number for each.
_PLANNED_PLANES = 2**17


class Loader:
    """An iterable of `Batch` over a `LedDataset`. Each iteration is the next epoch.

    Parameters
    ----------
    batch_size : samples in a batch, on each rank
    shuffle, seed : whether each epoch has an order of its own, and what fixes it
    drop_last : leave out a last batch that would be short
    pin_memory : give pinned batches, where there is CUDA
    device : deliver batches on this device, and transform them there
    dtype : the float type of `x` and of image labels
    num_workers : threads; 0 works in the caller's, and None chooses. It never changes a batch.
    prefetch : batches to make ahead of the one in use
    balanced : give each class the same count in every batch, by repeating the rarer ones
        Counts differ by one if the number of classes does not divide `batch_size`.
    extras : names of columns to bring along in ``batch.extras``; ``index`` is the sample's
    fill_missing : the value for missing numbers in those columns, which are otherwise an error
    shard : how ranks divide an epoch
        ``pad`` gives each the same number of steps, ``exact`` covers each sample once, and None
        gives every rank all of it.
    rank, world_size : override those of torch.distributed, which are looked up at each use

    Examples
    --------
    >>> loader = Loader(LedDataset(np.ones((5, 9, 4, 4)), [0, 1, 0, 1, 1]), batch_size=2)
    >>> [y.tolist() for x, y in loader]
    [[0, 1], [0, 1], [1]]
    """

    batch_sampler = None  # Lightning looks for it

    def __init__(
        self,
        dataset: LedDataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype = torch.float32,
        num_workers: int | None = None,
        prefetch: int = 2,
        balanced: bool = False,
        extras: str | Sequence[str] = (),
        fill_missing: float | None = None,
        shard: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._dataset, self._pipeline = dataset, pipeline_of(dataset)
        samples = self._pipeline.samples
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._num_workers = (
            None if num_workers is None else whole_number("num_workers", num_workers)
        )
        self._prefetch = whole_number("prefetch", prefetch)
        if dtype not in _DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(map(str, _DTYPES))}; got {dtype!r}")
        self._steps = self._pipeline.compiled(dtype)
        names = (extras,) if isinstance(extras, str) else extras
        self._extras = {name: _extra(samples, name, fill_missing) for name in names}

        seed = whole_number("seed", seed, None)
        order = Order(len(samples), shuffle, seed, _classes_to_balance(samples, balanced))
        if order.cycle > batch_size:
            raise ValueError(
                f"balanced=True needs a batch_size of at least the {order.cycle} classes, "
                f"got {batch_size}"
            )
        if drop_last and len(order) < batch_size:
            raise ValueError(
                f"drop_last=True leaves no batch of {batch_size} from {len(order)} samples. "
                "Lower batch_size."
            )
        self._schedule = Schedule(order, self._batch_size, drop_last, shard, rank, world_size)
        self._sampler = Sampler(len(samples), self._schedule)
        self._settings = {
            "batch_size": self._batch_size,
            "shuffle": bool(shuffle),
            "seed": seed,
            "the data set's seed": self._pipeline.seed,
            "drop_last": bool(drop_last),
            "balanced": bool(balanced),
            "shard": self._schedule.shard,
        }
        kind, target = destinations.choose(device, pin_memory, samples.on_device)
        self._job_size = self._batch_size * (self._batches_together(dtype) if kind is Host else 1)
        # In use at once: the batch in hand, the one being delivered, and those ahead.
        self._destination = kind(dtype, self._largest_job, self._prefetch + 2, target)

    @property
    def dataset(self) -> LedDataset:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def sampler(self) -> Sampler:
        """Has ``indices`` and ``set_epoch(epoch)``."""
        return self._sampler

    def __len__(self) -> int:
        """The batches in a full epoch on this rank, also after a resume."""
        return math.ceil(len(self._sampler) / self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return self._epoch(self._schedule)

    def _epoch(self, schedule: Schedule) -> Iterator[Batch]:
        # A generator, so the epoch is read at the first next(): Lightning sets it after iter().
        cursor = schedule.begin()
        samples, repeats, positions = schedule.batches_from(cursor)
        draws, threads = Draws(self._pipeline.seed, cursor.epoch, samples, repeats), self._threads()
        jobs = self._jobs(draws, self._destination.for_epoch(), threads)
        job_count, positions_left = math.ceil(len(samples) / self._job_size), iter(positions)
        with contextlib.closing(prefetched(jobs, job_count, threads, self._prefetch)) as made:

            def next_batches() -> list[Batch]:
                """Return a job's batches, with the first one last."""
                if self._job_size == self._batch_size:
                    return [next(made)()]
                return cut_into_batches(next(made)(), self._batch_size)[::-1]

            for _ in range(job_count):
                batches = in_plain_modes(next_batches)
                while batches:
                    cursor.position = next(positions_left)
                    # No variable holds it, so its buffer is free once the user drops it.
                    yield batches.pop()
        cursor.position = len(schedule.order)

    def state_dict(self) -> dict[str, Any]:
        """Return how far the latest iteration has come: plain data, the same on every rank."""
        cursor = self._schedule.cursor
        return {
            "version": STATE_VERSION,
            "epoch": cursor.epoch,
            "position": cursor.position,
            "settings": self._all_settings(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from a saved state, at any worker count or world size."""
        check_state(state, self._all_settings())
        self._schedule.restore(state["epoch"], state["position"])

    def _all_settings(self) -> dict[str, Any]:
        return {**self._settings, **copy.deepcopy(self._data_settings)}

    @functools.cached_property
    def _data_settings(self) -> dict[str, Any]:
        return data_settings(self._pipeline)

    @property
    def _largest_job(self) -> int:
        return min(self._job_size, len(self._schedule.order))

    def _batches_together(self, dtype: torch.dtype) -> int:
        """Return how many batches to make as one, so that small ones share Python's time.

        It is 1 where making a batch can fail, since an error must come at its own batch.
        """
        stacks, steps = self._pipeline.samples.stacks, self._steps
        can_fail = steps.later_steps or steps.program.rounds or stacks.array.memory is None
        if can_fail or dtype != torch.float32:
            return 1
        channels = max(stacks.shape[1], len(self._pipeline.layout))
        label_values = math.prod(self._pipeline.samples.labels.shape)
        values = self._batch_size * (channels * math.prod(stacks.shape[2:]) + label_values)
        # A short epoch has nothing to gain.
        batches = len(self._schedule.order) // self._batch_size
        return max(1, min(_WORTH_THREADS // values, batches // _MOST_TOGETHER, _MOST_TOGETHER))

    def _threads(self) -> int:
        if self._num_workers is not None:
            return self._num_workers
        values = min(self._batch_size, self._largest_job) * math.prod(
            self._pipeline.samples.stacks.shape[1:]
        )
        return thread_share() if values >= _WORTH_THREADS else 0

    def _jobs(self, draws: Draws, destination: Host, threads: int) -> Iterator[BatchJob[Handover]]:
        """Yield an epoch's jobs."""
        samples, size = self._pipeline.samples, self._job_size
        together = size * max(1, _PLANNED_PLANES // (size * samples.stacks.shape[1]))

        def deliver(job: BatchJob[Handover]) -> Handover:
            return destination.complete(lambda: self._batch(job))

        for first in range(0, len(draws.samples), together):
            some = draws.subset(slice(first, first + together))
            planned = PlannedBatches(samples, self._steps, some, destination, threads)
            count = len(some.samples)
            for start in range(0, count, size):
                yield BatchJob(planned, slice(start, min(start + size, count)), deliver)

    def _batch(self, job: BatchJob[Handover]) -> Batch:
        batch = Batch(*job.tensors())
        for name, values in self._extras.items():
            batch.extras[name] = as_extra(values[job.planned.draws.samples[job.span]])
        return batch


def rehearsal(loader: Loader) -> Iterator[Batch]:
    """Yield a loader's coming epoch from its start, and leave the loader where it is."""
    return loader._epoch(loader._schedule.at_coming_epoch())  # noqa: SLF001


def _classes_to_balance(samples: Samples, balanced: bool) -> Array | None:
    if balanced and samples.classes is None:
        raise ValueError(f"balanced=True needs class labels, and these are {samples.labels.kind}")
    return samples.classes if balanced else None


def _extra(samples: Samples, name: str, fill_missing: float | None) -> Array:
    if name == "index":
        return np.arange(len(samples))
    values = column_values(samples.columns, name, samples.rows)
    if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
        if fill_missing is None:
            raise ValueError(
                f"Column {name!r} has {np.count_nonzero(missing)} missing numbers, the first for "
                f"sample {np.nonzero(missing)[0][0]}. Pass fill_missing= with a value for them."
            )
        values[missing] = fill_missing
    return values
