"""Where a loader builds its batches: in recycled or pinned host memory, or on a device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from multiled.datasets._data.batches import Destination
from multiled.datasets._loading.batch import Batch, map_tensors
from multiled.datasets._runtime.buffers import BufferPool, shared_pool

# Hands over a finished batch. It is called in the consumer's thread.
Handover = Callable[[], Batch]


class Host(Destination):
    """Recycled host memory."""

    def __init__(
        self, dtype: torch.dtype, batch_size: int, most_idle: int, device: torch.device | None
    ) -> None:
        super().__init__(dtype)
        self.device = device
        self._batch_size, self._most_idle = batch_size, most_idle
        self._pool: BufferPool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None}

    def for_epoch(self) -> Host:
        """Return the destination of an epoch that this thread is about to consume."""
        return self

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if self._pool is None:
            # Sized for a full batch, so that a short last one uses the same buffers.
            size = self._batch_size * math.prod(shape[1:]) * dtype.itemsize
            self._pool = shared_pool(size, self._most_idle)
        return self._pool.lend(shape, dtype)

    def complete(self, make: Callable[[], Batch]) -> Handover:
        """Finish a batch, in whichever thread read its last part."""
        batch = make()
        return lambda: batch


class PinnedHost(Host):
    """Pinned memory, always from torch: only its allocator knows of copies still in flight."""

    # Pinning in a thread that has not chosen a GPU would make a context on the first one.
    workers_take_buffers = False

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def complete(self, make: Callable[[], Batch]) -> Handover:
        return super().complete(lambda: make().pin_memory())


class PlainDevice(Host):
    """A device that is reached by an ordinary blocking copy."""

    device: torch.device

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device)

    def complete(self, make: Callable[[], Batch]) -> Handover:
        # Left to the consumer's thread: MPS cannot be used from two at once.
        return lambda: make().to(self.device)


class CudaDevice(PinnedHost):
    """A GPU, fed from pinned memory on a side stream while the user's step runs."""

    device: torch.device

    def for_epoch(self) -> Host:
        # Plain "cuda" means the consumer's current device, which workers would not know.
        index = torch.cuda.current_device() if self.device.index is None else self.device.index
        return CudaDevice(
            self.dtype, self._batch_size, self._most_idle, torch.device("cuda", index)
        )

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def complete(self, make: Callable[[], Batch]) -> Handover:
        side = _side_stream(self.device)
        with torch.cuda.stream(side), torch.autocast("cuda", enabled=False):
            batch = map_tensors(make(), lambda one: one if one.is_cuda else self.send(one))
            ready = side.record_event()

        def hand_over() -> Batch:
            consumer = torch.cuda.current_stream(self.device)
            consumer.wait_event(ready)

            def lend(tensor: Tensor) -> Tensor:
                # Or the side stream would reuse the memory while the step still reads it.
                tensor.record_stream(consumer)
                return tensor

            return map_tensors(batch, lend)

        return hand_over


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """Return one stream for each GPU, since torch caches freed memory by stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def checked_device(device: torch.device | str | int) -> torch.device:
    """Return the device, if this machine has it."""
    chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise RuntimeError(
            f"device={str(chosen)!r} needs CUDA, and torch {torch.__version__} finds "
            f"{torch.cuda.device_count()} CUDA devices here. Leave device out for batches on the "
            "CPU, or install a CUDA build of torch on a machine with a GPU."
        )
    if chosen.type == "mps" and not torch.backends.mps.is_available():
        raise RuntimeError("device='mps' is not available here. Leave device out for the CPU.")
    return chosen


def choose(
    device: torch.device | str | int | None, pin_memory: bool, data_on_device: bool
) -> tuple[type[Host], torch.device | None]:
    """Return the kind of destination for a loader's options, and its device."""
    if device is None:
        device = "cuda" if data_on_device else "cpu"
    target = checked_device(device)
    if target.type == "cuda":
        return CudaDevice, target
    if target.type != "cpu" or data_on_device:
        return PlainDevice, target
    return PinnedHost if pin_memory and torch.cuda.is_available() else Host, None
