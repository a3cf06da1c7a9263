"""Who does the solver's work: this process's threads, and the other processes of a team."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits

T = TypeVar("T")
Map = Callable[..., Iterator[Any]]
_SHARE_OF_MEMORY = 0.6


class Team(Protocol):
    """Processes that all run the solver on the same fields."""

    @property
    def rank(self) -> int: ...

    @property
    def world_size(self) -> int: ...

    def gather(self, own: T, to_all: bool) -> list[T]:
        """Return what each process has, to the first of them or to all. The others get nothing."""


class Workers(contextlib.ExitStack):
    """This process's threads, and its part in a team.

    Patches side by side, each on one core, are much quicker than cores that share each patch.
    """

    def __init__(self, device: torch.device, team: Team | None) -> None:
        super().__init__()
        self.device, self._team, cores = device, team, torch.get_num_threads()
        self.threads = cores if device.type == "cpu" else 1
        # It must be the same in every process, whatever threads each has.
        self.count = 2 * team.world_size if team and team.world_size > 1 else max(2, self.threads)
        # Where the cores are busy, numpy's threads spin for each other, and take 100 times as long.
        self.enter_context(threadpool_limits(1, "blas"))
        # A thread's own setting also becomes the default for threads that start later.
        self.callback(torch.set_num_threads, cores)
        pool = ThreadPoolExecutor(cores, "multiled", _use_one_core)
        self.callback(pool.shutdown, cancel_futures=True)
        # The cores take whole batches, or else the host's share within each of a GPU's.
        self.on_cores: Map = pool.map
        self.on_device: Map = pool.map if device.type == "cpu" else map
        self.within_batch: Map = map if device.type == "cpu" else pool.map

    def free_bytes(self) -> int:
        """Return how much memory a batch may take."""
        if self.device.type == "cuda":
            cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(
                self.device
            )
            return int(_SHARE_OF_MEMORY * (torch.cuda.mem_get_info(self.device)[0] + cached))
        import psutil

        return int(_SHARE_OF_MEMORY * psutil.virtual_memory().available / self.threads)

    def own(self, items: Sequence[T]) -> Sequence[T]:
        return items[self._team.rank :: self._team.world_size] if self._team else items

    def gather(self, own: T, to_all: bool) -> list[T]:
        return self._team.gather(own, to_all) if self._team else [own]


def _use_one_core() -> None:
    torch.get_num_threads()  # or torch's lazy start-up would undo the next line
    torch.set_num_threads(1)
    # Once glibc has freed a block this large, it keeps smaller ones at hand. It would otherwise
    # give each wave's memory back to the system, and take a page fault for each 4 kB of the next.
    np.empty(31 * 2**20, np.uint8)
