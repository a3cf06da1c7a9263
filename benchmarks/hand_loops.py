"""Loops of plain torch for a device, each written for one case. None is a usable loader."""

from __future__ import annotations

import warnings

import numpy as np
import torch
from workloads import Workload

from multiled.datasets._loading.registration import registered


class Resident:
    """The train split on the device, as float16. Each method gives a shuffled epoch."""

    def __init__(self, work: Workload, device: torch.device) -> None:
        rows = work.train_rows
        self._x = torch.from_numpy(np.ascontiguousarray(work.stacks()[rows], np.float16)).to(device)
        self._y = torch.from_numpy(work.labels()[rows]).to(device)
        self._size, channels = work.batch_size, self._x.shape[1]
        self._divisor = None if work.divisor == 1 else torch.tensor(float(work.divisor)).to(device)
        self._weights, self._mean, self._std = (
            torch.full((channels, 1, 1), value, device=device) for value in (1.0, 0.5, 0.3)
        )
        # Any order of the channels costs what a turn's does.
        self._channels = torch.randperm(channels).to(device)

    def indexed(self, batches_to_a_call: int = 1):
        order = torch.randperm(len(self._x), device=self._x.device)
        for index in order.split(self._size * batches_to_a_call):
            x, y = self._x[index].float(), self._y[index]
            if self._divisor is not None:
                x.div_(self._divisor)
            if batches_to_a_call == 1:
                yield x, y
            else:
                yield from zip(x.split(self._size), y.split(self._size), strict=True)

    def copied(self):
        for samples, out, y in self._batches(self._x.shape[1]):
            for place, sample in enumerate(samples):
                out[place].copy_(self._x[sample])
            yield out, y

    def turned(self):
        for samples, out, y in self._batches(self._x.shape[1]):
            for place, sample in enumerate(samples):
                turn, stack = np.random.randint(8), self._x[sample].index_select(0, self._channels)
                stack = stack.transpose(1, 2) if turn & 1 else stack
                flips = [axis for axis in (1, 2) if turn & 2**axis]
                torch.sub(stack.flip(flips) if flips else stack, self._mean, out=out[place])
            yield out.div_(self._std), y

    def summed(self):
        for samples, out, y in self._batches(1):
            for place, sample in enumerate(samples):
                out[place] = (self._x[sample] * self._weights).sum(0)
            yield out, y

    def _batches(self, channels: int):
        for samples in _shuffled_batches(len(self._x), self._size):
            out = self._weights.new_empty(len(samples), channels, *self._x.shape[2:])
            yield samples, out, torch.stack([self._y[sample] for sample in samples])


def from_registered_file(work: Workload, device: torch.device):
    """Return a function for an epoch that is copied from the mapped file, on a side stream.

    It is None where a loader would not register the file, or the driver refuses to.
    """
    mapped, on_gpu = work.stacks(), device.type == "cuda"
    registration = registered(mapped, mapped.nbytes, device, None) if on_gpu else None
    if on_gpu and registration is None:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the map is read-only
        x = torch.from_numpy(mapped)
    side = torch.cuda.Stream() if on_gpu else None

    def epoch():
        for samples in _shuffled_batches(len(x), work.batch_size):
            with torch.cuda.stream(side):
                sent = torch.empty(len(samples), *x.shape[1:], dtype=x.dtype, device=device)
                for place, sample in enumerate(samples):
                    sent[place].copy_(x[sample], non_blocking=True)
            if on_gpu:
                torch.cuda.current_stream().wait_stream(side)
                sent.record_stream(torch.cuda.current_stream())
            yield sent.float(), None

    epoch.registration = registration  # the file stays registered while the function is kept
    return epoch


def pinned_copy(work: Workload, device: torch.device):
    """Return a function for an epoch that only sends the same float16 batch, again and again."""
    shape = (work.batch_size, *work.stacks().shape[1:])
    batch = torch.zeros(shape, dtype=torch.float16, pin_memory=device.type == "cuda")
    steps = range(0, len(work.train_rows), work.batch_size)
    return lambda: ((batch.to(device, non_blocking=True, copy=True), None) for _ in steps)


def _shuffled_batches(count: int, size: int) -> list[list[int]]:
    return [batch.tolist() for batch in torch.randperm(count).split(size)]
