"""Where a loader builds its batches, and how they reach the consumer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from multiled.datasets._data.batch import Batch
from multiled.datasets._data.destination import RecycledMemory

# Makes the batches of one job.
Make = Callable[[], list[Batch]]
# Gives those batches one by one. It is called in the consumer's thread.
Handover = Callable[[], Iterator[Batch]]


class Host(RecycledMemory):
    """Recycled host memory."""

    def __init__(self, most_samples: int, most_idle: int, device: torch.device | None) -> None:
        super().__init__(most_samples, most_idle)
        # Where the read program's arithmetic and the later steps happen; None is on the host.
        self.device = device

    def complete(self, make: Make) -> Handover:
        """Finish a job, in whichever thread read its last part."""
        return functools.partial(one_by_one, make())

    def borrow(self, resident: Tensor) -> None:
        """Say that this epoch's work reads a tensor that was made before it."""

    def wait_for_copies(self) -> None:
        """Wait until the device has taken what this thread has sent."""


class PlainDevice(Host):
    """A device that is reached by an ordinary blocking copy."""

    def complete(self, make: Make) -> Handover:
        # Left to the consumer's thread: MPS cannot be used from two at once.
        return lambda: one_by_one(make())


def one_by_one(batches: list[Batch]) -> Iterator[Batch]:
    """Empty the list, so that a buffer is free once the user drops its batch."""
    batches.reverse()
    while batches:
        yield batches.pop()
