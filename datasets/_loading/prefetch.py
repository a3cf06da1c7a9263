"""Runs batches ahead of the consumer, each spread over the threads."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from multiled.datasets._data.pipeline import in_plain_modes
from multiled.datasets._data.threads import Job, Workers

T = TypeVar("T")
R = TypeVar("R")


class _Running(Generic[R]):
    """A job that threads have been given. Whichever ends the last part also finishes it."""

    def __init__(self, workers: Workers, job: Job[R]) -> None:
        self._finish = job.finish
        parts = job.parts or [lambda: None]
        self._left, self._lock = len(parts), threading.Lock()
        self._futures: list[Future[list[R]]] = [workers.submit(self._run, part) for part in parts]

    def _run(self, part: Callable[[], None]) -> list[R]:
        part()
        with self._lock:
            self._left -= 1
            if self._left:
                return []
        return [self._finish()]

    def result(self) -> R:
        # From the end, so that this thread is woken once and not for every part.
        results = [one for future in reversed(self._futures) for one in future.result()]
        # A worker may hold this object a moment longer, and must not hold the buffer with it.
        del self._finish, self._futures
        return results[0]


def prefetched(
    items: Sequence[T], plan: Callable[[T], Job[R]], threads: int, ahead: int
) -> Generator[R, None, None]:
    """Yield the result of each item's job, with up to `ahead` more under way."""
    if not threads or not items:
        for item in items:
            yield in_plain_modes(Job.run, plan(item))
        return
    running: collections.deque[_Running[R]] = collections.deque()
    with Workers(threads) as workers:
        for item in items:
            running.append(_Running(workers, plan(item)))
            if len(running) > ahead and (len(running) > 1 or item is not items[-1]):
                yield running.popleft().result()
        while len(running) > 1:
            yield running.popleft().result()
        last = [running.pop().result()]
    # The threads end first, because a consumer that counts batches never asks for another.
    yield last.pop()
