"""Samples with transforms bound to them."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._arrays.stored_array import Announcer
from multiled.datasets._core.planned_batches import BatchJob, PlannedBatches, Recipe
from multiled.datasets._core.samples import Samples
from multiled.datasets._engine.kernel.loading import kernel
from multiled.datasets._engine.program import compile_steps
from multiled.datasets._runtime.buffers import Destination
from multiled.datasets._runtime.threads import in_plain_modes
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import whole_number
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.brightness import Brightness
from multiled.transforms._program.binding import Function, bind
from multiled.transforms._program.draws import Draws
from multiled.transforms._program.spec import BatchSpec
from multiled.transforms._program.steps import Step

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


class Pipeline:
    """All that makes a data set's values. `seed` fixes the draws of its random transforms."""

    def __init__(
        self, samples: Samples, transforms: Sequence[Function], brightness: Brightness, seed: int
    ) -> None:
        self.samples, self.seed = samples, whole_number("seed", seed, None)
        self.transforms = (*samples.own_transforms, *transforms)
        # Those that a val split gets if these samples are split again.
        self.transforms_for_val = self.transforms
        _, _, height, width = samples.stacks.shape
        labels = samples.labels
        stored = BatchSpec(samples.layout, (height, width), labels.kind, labels.shape, brightness)
        stored = stored._replace(
            off_axis_fields=samples.off_axis_fields(), trust_geometry=samples.trust_geometry
        )
        self._steps, spec = bind(
            self.transforms, stored, lambda steps: self._sample(steps, 0, 0, 0)
        )
        self.layout, self.size = spec.layout, spec.size
        self.is_random = spec.random_stream > 0  # by a built-in transform
        # Now, or each worker that a DataLoader forks would load it again in every epoch.
        kernel()

    def over(self, samples: Samples) -> Pipeline:
        """Return the same steps over some of these samples, or over a copy of them."""
        other = copy.copy(self)
        other.samples = samples
        return other

    @property
    def steps(self) -> Sequence[Step]:
        return self._steps

    def with_steps(self, steps: Sequence[Step]) -> Pipeline:
        """Return a pipeline that makes samples by other steps. Its description stays this one's."""
        other = copy.copy(self)
        vars(other).update(_steps=list(steps))
        return other

    def recipe(
        self, dtype: torch.dtype, extras: str | Sequence[str], fill_missing: float | None
    ) -> Recipe:
        """Return how to make batches with these options of `Loader`."""
        samples, names = self.samples, (extras,) if isinstance(extras, str) else extras
        steps = compile_steps(self._steps, samples.stacks, samples.scale, _checked_dtype(dtype))
        return Recipe(
            samples, steps, dtype, {name: samples.extra(name, fill_missing) for name in names}
        )

    def announcer(self, order: Array | None = None, stacks: bool = True) -> Announcer:
        """Return what fetches ahead of work that takes the samples one by one."""
        samples, labels = self.samples, self.samples.labels
        arrays = [samples.stacks.array] * stacks + [labels.source.array] * (labels.classes is None)
        return Announcer(arrays, samples.rows if order is None else samples.rows[order])

    def sample(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        """Return a batch of one, made in this thread."""
        return self._sample(self._steps, self.seed, epoch, index)

    def _sample(
        self, steps: Sequence[Step], seed: int, epoch: int, index: int
    ) -> tuple[Tensor, Tensor]:
        samples, dtype = self.samples, torch.float32
        compiled = compile_steps(steps, samples.stacks, samples.scale, dtype)
        draws = Draws(seed, epoch, np.array([index]), np.zeros(1, np.int64))
        planned = PlannedBatches(
            Recipe(samples, compiled, dtype, {}), draws, Destination(), threads=0
        )
        return in_plain_modes(BatchJob(planned, slice(0, 1), BatchJob.batch).run)


def _checked_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype not in _DTYPES:
        raise InputError(f"dtype must be one of {', '.join(map(str, _DTYPES))}; got {dtype!r}")
    return dtype
