"""Tells when it is safe to give a stock DataLoader a whole batch at once.

torch asks a data set for ``__getitems__``, and then passes over its ``__getitem__``. A user's
wrapper that forwards attributes would hand ours on, and lose its own ``__getitem__``. So we offer
it only to torch's own code, when that holds our data set itself. To any other caller, and under a
torch that asks in another way, it is not there, and samples come one by one with the same values.
"""

from __future__ import annotations

import functools
from sys import _getframe
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

# Those of a DataLoader's fetcher and of Subset. Each keeps its data set as ``self.dataset``.
_ASKING_MODULES = ("torch.utils.data._utils.fetch", "torch.utils.data.dataset")


def is_asked_directly(dataset: object, caller: FrameType) -> bool:
    """Whether the caller is torch, about to fetch from this very data set."""
    if caller.f_globals.get("__name__") not in _ASKING_MODULES:
        return False
    return getattr(caller.f_locals.get("self"), "dataset", None) is dataset


class _Probe(Dataset[int]):
    was_asked_directly = False

    def __getitem__(self, index: int) -> int:
        return index

    def __getattr__(self, name: str) -> Any:
        self.was_asked_directly |= name == "__getitems__" and is_asked_directly(self, _getframe(1))
        raise AttributeError(name)


@functools.cache
def torch_asks_as_expected() -> bool:
    """Whether `is_asked_directly` recognises the DataLoader of this torch."""
    with torch.device("cpu"):
        # With a generator of its own, it draws none of the user's random numbers.
        list(DataLoader(probe := _Probe(), sampler=[0], generator=torch.Generator()))
    return probe.was_asked_directly
