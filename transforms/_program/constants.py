"""Puts numbers on a device without waiting for it, which ``torch.tensor(device=...)`` does."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a host tensor on a device, where work on the current stream can use it at once."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return in_type_for(device, tensor).to(device)


def in_type_for(device: torch.device, tensor: Tensor) -> Tensor:
    """Return a tensor in a type that a device has. MPS has no float64."""
    return tensor.float() if device.type == "mps" and tensor.dtype == torch.float64 else tensor


def table_on(device: torch.device, values: Array, dtype: torch.dtype | None = None) -> Tensor:
    """Return a copy of an array on a device."""
    table = torch.from_numpy(np.array(values, order="C"))
    return to_device(table if dtype is None else table.to(dtype), device)


def scalar(value: float, like: Tensor) -> Tensor:
    """Return a number as a tensor beside `like`. It is filled in there, so nothing is sent.

    Dividing by this is exact on CUDA, which multiplies by the reciprocal of a Python number.
    """
    return like.new_full((), value)


class Constant:
    """An array that is sent to each device once."""

    def __init__(self, values: Array) -> None:
        self._values = values
        self._copies: dict[tuple[torch.device, torch.dtype, object], Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self._values,)

    def on(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        # A copy that is under way is ordered only with the work on its own stream.
        stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        if (key := (device, dtype, stream)) not in self._copies:
            self._copies[key] = table_on(device, self._values, dtype)
        return self._copies[key]

    def beside(self, like: Tensor) -> Tensor:
        return self.on(like.device, like.dtype)


def without_autocast(device: torch.device) -> torch.autocast:
    # Older versions of torch know no autocast on MPS, where there is then none to turn off.
    kind = device.type if torch.amp.is_autocast_available(device.type) else "cpu"
    return torch.autocast(kind, enabled=False)
