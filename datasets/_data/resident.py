"""Copies of stacks and labels that stay on a device. Making one waits until it is there."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from multiled.datasets._data.planned_batches import Recipe
from multiled.datasets._data.storage import blocks
from multiled.datasets._engine.conversions import as_movable_tensor, movable
from multiled.datasets._engine.source import Source
from multiled.datasets._runtime.progress import size_text
from multiled.transforms._program.constants import in_type_for
from multiled.transforms._program.plan import Plan

_LABEL_BLOCK_VALUES = 2**22


def device_copy(source: Source, device: torch.device, transfer_type: torch.dtype) -> Tensor:
    """Return a source's rounded values on a device, copying them there on first use."""
    if (device, transfer_type) not in source.device_copies:
        like = movable(torch.empty(0, dtype=transfer_type, device="cpu"))
        copy = _empty_on(device, source.shape, like.dtype, source.name)
        for index in blocks(source):
            copy[index] = as_movable_tensor(source.read(*index), transfer_type)
        source.device_copies[device, transfer_type] = copy
    return source.device_copies[device, transfer_type]


def _empty_on(device: torch.device, shape: Sequence[int], dtype: torch.dtype, name: str) -> Tensor:
    """Return room on a device for all of something that is to stay there."""
    try:
        return torch.empty(shape, dtype=dtype, device=device)
    except torch.cuda.OutOfMemoryError:
        size = size_text(math.prod(shape) * dtype.itemsize)
        raise MemoryError(
            f'{name} takes {size}, which {device} does not have free. Use storage="auto".'
        ) from None


def labels_on(device: torch.device, recipe: Recipe) -> Tensor:
    """Return each sample's label, ready for a batch but for following its stack's moves."""
    samples = recipe.samples

    def read(first: int, count: int) -> Tensor:
        plan = Plan.unchanged(samples.rows[first : first + count], samples.stacks.shape)
        return in_type_for(device, recipe.labels(plan))

    one = read(0, 1)
    shape, name = (len(samples), *one.shape[1:]), samples.labels.source.name
    labels = _empty_on(device, shape, one.dtype, name)
    step = max(1, _LABEL_BLOCK_VALUES // max(1, one.numel()))
    for first in range(0, len(samples), step):
        labels[first : first + step] = read(first, step)
    return labels


def largest_value(copy: Tensor, transfer_type: torch.dtype) -> float:
    """Return a bound on the size of the values in a `device_copy`. It is NaN if one of them is."""
    low, high = (float(one) for one in torch.aminmax(copy))
    # The upper half of uint16 shows as negative.
    return 2**16 - 1 if transfer_type == torch.uint16 and low < 0 else max(abs(low), abs(high))
