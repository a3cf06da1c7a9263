"""The memory that batches are read into."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from multiled.datasets._runtime.buffers import BufferPool, shared_pool


class Destination:
    """Where batches are built. This one is ordinary host memory."""

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Return contiguous host memory to read into."""
        return torch.empty(shape, dtype=dtype, device="cpu")


class RecycledMemory(Destination):
    """Host memory for up to `most_samples` at a time, which is used again once it is dropped."""

    def __init__(self, most_samples: int, most_idle: int) -> None:
        self.most_samples, self._most_idle = most_samples, most_idle
        self._pool: BufferPool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None}

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if self._pool is None:
            # Sized for a full batch, so that a short last one uses the same buffers.
            size = self.most_samples * math.prod(shape[1:]) * dtype.itemsize
            self._pool = shared_pool(size, self._most_idle)
        return self._pool.lend(shape, dtype)
