"""torch's Subset and ConcatDataset of our data sets, as one pipeline that reads whole batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from multiled.datasets._data.dataset import check_not_overridden, pipeline_of
from multiled.datasets._data.pipeline import Pipeline
from multiled.datasets._data.samples import joined
from multiled.transforms._base.errors import InputError
from multiled.transforms._program.binding import describe
from multiled.transforms._program.transform import Transform


def unwrapped(dataset: Any) -> Pipeline:
    """Return the pipeline of a `LedDataset`, or of any nesting of those wrappers around some."""
    if isinstance(dataset, Subset):
        check_not_overridden(dataset, Subset)
        whole, indices = unwrapped(dataset.dataset), np.asarray(dataset.indices)
        if indices.ndim != 1 or indices.dtype.kind not in "iu" or not len(indices):
            raise InputError("A Subset's indices must choose at least one sample, by number")
        return whole.over(whole.samples.subset(indices))
    if isinstance(dataset, ConcatDataset):
        check_not_overridden(dataset, ConcatDataset)
        parts = [unwrapped(one) for one in dataset.datasets]
        samples = joined([part.samples for part in parts])
        _check_same_transforms(parts)
        return parts[0].over(samples)
    return pipeline_of(dataset)


def _check_same_transforms(parts: Sequence[Pipeline]) -> None:
    def identities(part: Pipeline) -> list[object]:
        # Two functions of one name, such as lambdas, need not do the same.
        return [repr(one) if isinstance(one, Transform) else one for one in part.transforms]

    first = parts[0]
    for part in parts[1:]:
        if identities(part) != identities(first) or part.layout != first.layout:
            ours, theirs = (list(map(describe, one.transforms)) for one in (first, part))
            raise InputError(
                f"The parts of a ConcatDataset must have the very same transforms, with the same "
                f"LEDs left, but one has {ours} and another {theirs}. To take turns among loaders "
                "that differ, use roundrobin."
            )
