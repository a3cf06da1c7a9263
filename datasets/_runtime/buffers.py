"""Recycled memory for batches. Page faults on new memory cost ten times the copy into it.

A buffer is lent, and comes back only when the last tensor, view or array that uses it is gone.
So a batch that the user keeps is never written again.
"""

from __future__ import annotations

import collections
import weakref

import numpy as np
import torch
from torch import Tensor

from multiled.transforms._base.arrays import Array

_SAME_SIZE = {dtype.itemsize: dtype for dtype in map(np.dtype, ("u1", "f2", "f4", "f8"))}


class _Loan(weakref.ref[Array]):
    """A weak reference to the array that was lent, with the buffer behind that."""

    __slots__ = ("buffer",)
    __hash__ = object.__hash__  # arrays have none
    buffer: Array


# A weak reference calls back only while it is alive itself.
_open_loans: dict[_Loan, _Loan] = {}


class BufferPool:
    """Buffers of one size, of which at most `most_idle` are kept while nobody uses them."""

    def __init__(self, size: int, most_idle: int) -> None:
        self._size = size
        self._returned: collections.deque[_Loan] = collections.deque(maxlen=most_idle)

    def lend(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        try:
            buffer = self._returned.pop().buffer
        except IndexError:  # never wait: the user may be keeping every batch
            buffer = aligned_bytes(self._size)
        # Only the tensor's storage has this array, and every view of the batch has the storage.
        lent = np.ndarray(shape, _SAME_SIZE[dtype.itemsize], buffer)
        # The callbacks can run on any thread and inside any lock. Since they are no Python code,
        # they are also quick, and a Ctrl-C cannot be lost in them.
        loan = _Loan(lent, self._returned.append)
        loan.buffer = buffer
        _open_loans[_Loan(lent, _open_loans.pop)] = loan
        tensor = torch.from_numpy(lent)
        return tensor if tensor.dtype is dtype else tensor.view(dtype)


_pools: weakref.WeakValueDictionary[tuple[int, int], BufferPool] = weakref.WeakValueDictionary()


def shared_pool(size: int, most_idle: int) -> BufferPool:
    """Return the pool of this size, so that train and val use the same few buffers."""
    return _pools.setdefault((size, most_idle), BufferPool(size, most_idle))


def aligned_bytes(size: int) -> Array:
    """Return new memory that starts on a cache line, so that no vector store spans two."""
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]
