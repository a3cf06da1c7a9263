"""Recycled memory for batches. Page faults on new memory cost ten times the copy into it.

A buffer is lent, and comes back only when the last tensor, view or array that uses it is gone.
So a batch that the user keeps is never written again.
"""

from __future__ import annotations

import collections
import math
import weakref

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array

_SAME_SIZE = {1: np.uint8, 2: np.float16, 4: np.float32, 8: np.float64}


class BufferPool:
    """Buffers of one size, of which at most `most_idle` are kept while nobody uses them."""

    def __init__(self, size: int, most_idle: int) -> None:
        self._size = size
        self._idle: collections.deque[Array] = collections.deque(maxlen=most_idle)

    def lend(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        try:
            raw = self._idle.pop()
        except IndexError:  # never wait: the user may be keeping every batch
            raw = aligned_bytes(self._size)
        # Views of `lent` keep it alive only because its base is no ndarray.
        lent = np.frombuffer(raw.data, _SAME_SIZE[dtype.itemsize], math.prod(shape))
        # This can run on any thread and inside any lock, so it does nothing but append.
        weakref.finalize(lent, self._idle.append, raw).atexit = False
        tensor = torch.from_numpy(lent.reshape(shape))
        return tensor if tensor.dtype == dtype else tensor.view(dtype)


_pools: weakref.WeakValueDictionary[tuple[int, int], BufferPool] = weakref.WeakValueDictionary()


def shared_pool(size: int, most_idle: int) -> BufferPool:
    """Return the pool of this size, so that train and val use the same few buffers."""
    return _pools.setdefault((size, most_idle), BufferPool(size, most_idle))


def aligned_bytes(size: int) -> Array:
    """Return new memory that starts on a cache line, so that no vector store spans two."""
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]
