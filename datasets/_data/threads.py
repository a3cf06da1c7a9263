"""Worker threads that leave torch's own threading as they found it."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

# Two pools starting at once could each take the other's 1 for the default to restore.
_STARTING = threading.Lock()


@dataclasses.dataclass
class Job(Generic[R]):
    """Parts that can run in any order or at once, and what makes the result when they have."""

    parts: Sequence[Callable[[], None]]
    finish: Callable[[], R]

    def run(self) -> R:
        for part in self.parts:
            part()
        return self.finish()


class Workers:
    """A pool whose threads each compute on one core. A context manager."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="multiled")
        self._threads: set[threading.Thread] = set()

    def __enter__(self) -> Workers:
        everyone = threading.Barrier(self._count + 1)
        with _STARTING:
            own = torch.get_num_threads()
            try:
                for _ in range(self._count):
                    self._pool.submit(self._use_one_core, everyone)
                everyone.wait()
            except BaseException:
                everyone.abort()
                self.close()
                raise
            finally:
                # A worker's setting also became the default for threads that start later.
                torch.set_num_threads(own)
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _use_one_core(self, everyone: threading.Barrier) -> None:
        self._threads.add(threading.current_thread())
        torch.get_num_threads()  # or torch's lazy start-up would undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    def submit(self, work: Callable[..., R], *arguments: Any) -> Future[R]:
        return self._pool.submit(work, *arguments)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield results in order, with few items in hand at a time."""
        running: list[Future[R]] = []
        for item in items:
            running.append(self.submit(work, item))
            if len(running) > 2 * self._count:
                yield running.pop(0).result()
        for future in running:
            yield future.result()

    def close(self) -> None:
        """Drop the work that has not begun, and wait for the rest."""
        # The garbage collector may close an abandoned iterator from one of its own workers.
        self._pool.shutdown(threading.current_thread() not in self._threads, cancel_futures=True)
