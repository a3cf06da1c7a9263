"""What a loader yields."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Pair(NamedTuple):
    x: Tensor
    y: Tensor


class Batch(_Pair):
    """The pair ``(x, y)``, which also carries `extras`. Its memory is yours to keep or change.

    `extras` maps each name that the loader was asked for to a tensor, or to a list for text.
    """

    extras: dict[str, Any]

    def __new__(cls, x: Tensor, y: Tensor, extras: Mapping[str, Any] | None = None) -> Batch:
        batch = super().__new__(cls, x, y)
        batch.extras = dict(extras or {})
        return batch

    def _replace(self, **changes: Any) -> Batch:
        return Batch(**{"x": self.x, "y": self.y, "extras": self.extras, **changes})

    @property
    def batch_size(self) -> int:
        """The number of samples in this batch."""
        return len(self.x)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Batch:
        """Return the batch, extras included, on a device."""
        target = torch.device(device)
        return map_tensors(self, lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        """Return the batch in pinned memory, or as it is where there is no CUDA."""
        return map_tensors(self, Tensor.pin_memory) if torch.cuda.is_available() else self


def map_tensors(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    extras = {
        name: change(values) if isinstance(values, Tensor) else values
        for name, values in batch.extras.items()
    }
    return Batch(change(batch.x), change(batch.y), extras)
