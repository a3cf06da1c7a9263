"""Locks data in host memory, so that a GPU can copy from it with no help from a core."""

from __future__ import annotations

import contextlib
import weakref

import numpy as np
import torch

from multiled.datasets._formats.mapping import whole_array
from multiled.datasets._runtime import machine
from multiled.datasets._runtime.forks import fork_count, lock_held_over_forks
from multiled.transforms._base.arrays import Array

# cudaHostRegisterDefault and cudaHostRegisterReadOnly
_WRITABLE, _READ_ONLY = 0, 8
# Registering reads all of a file, which is not worth it for less of it than this.
_LEAST_SHARE = 0.1

_LOCK = lock_held_over_forks()


class Registration:
    """Memory that stays registered, and mapped, for as long as this is kept."""

    def __init__(self, memory: Array, device: torch.device) -> None:
        self.start, self.end = _bounds(memory)
        release = weakref.finalize(self, _unregister, memory, device, fork_count())
        release.atexit = False  # CUDA may be gone by then


_registrations: weakref.WeakSet[Registration] = weakref.WeakSet()


def registered(stacks: Array, used_bytes: int, device: torch.device) -> Registration | None:
    """Return the registration of the memory that some stacks lie in; None if there can be none."""
    # All of it, since CUDA refuses a copy, the user's own too, that is only partly registered.
    memory = whole_array(stacks)
    if not memory.flags.forc:
        return None
    start, end = _bounds(memory)
    with _LOCK:
        others = list(_registrations)
        for other in others:
            if start < other.end and other.start < end:
                return other if other.start <= start and end <= other.end else None
        locked = memory.nbytes + sum(other.end - other.start for other in others)
        # As much again must be left over. A file's pages count as free, and an array's do not.
        needed = 2 * locked if isinstance(memory, np.memmap) else locked
        if used_bytes < _LEAST_SHARE * memory.nbytes or needed > machine.free_memory():
            return None
        flags = _WRITABLE if memory.flags.writeable else _READ_ONLY
        if not _succeeds("cudaHostRegister", device, start, memory.nbytes, flags):
            return None
        _registrations.add(registration := Registration(memory, device))
        return registration


def _unregister(memory: Array, device: torch.device, forks: int) -> None:
    if forks == fork_count():  # a forked child must not touch its parent's CUDA
        torch.cuda.synchronize(device)  # after an interrupt, a copy may still be under way
        _succeeds("cudaHostUnregister", device, memory.ctypes.data)


def _succeeds(function: str, device: torch.device, *arguments: int) -> bool:
    """Call a function of CUDA's runtime."""
    with torch.cuda.device(device):
        if int(getattr(torch.cuda.cudart(), function)(*arguments)) == 0:  # type: ignore[no-untyped-call]
            return True
        # CUDA keeps the error for this thread's next kernel to raise, and torch cannot clear it.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=device)
    return False


def _bounds(memory: Array) -> tuple[int, int]:
    return memory.ctypes.data, memory.ctypes.data + memory.nbytes
