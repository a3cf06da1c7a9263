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
        batch = tuple.__new__(cls, (x, y))
        batch.extras = dict(extras) if extras else {}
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


def cut_into_batches(together: Batch, size: int) -> list[Batch]:
    """Cut host tensors into batches of `size`, without a copy.

    Each piece has a storage of its own. Plain views would each be saved with all the others, and
    editing one would spoil the others for autograd.
    """
    starts = range(0, together.batch_size, size)

    def pieces(values: Tensor | list[str]) -> list[Any]:
        if isinstance(values, list):
            return [values[start : start + size] for start in starts]
        array = values.numpy()
        return [torch.from_numpy(array[start : start + size]) for start in starts]

    batches = list(map(Batch, pieces(together.x), pieces(together.y)))
    for name, values in together.extras.items():
        for batch, piece in zip(batches, pieces(values), strict=True):
            batch.extras[name] = piece
    return batches


def map_tensors(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    extras = {
        name: change(values) if isinstance(values, Tensor) else values
        for name, values in batch.extras.items()
    }
    return Batch(change(batch.x), change(batch.y), extras)
