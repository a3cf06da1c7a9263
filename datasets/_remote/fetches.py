"""Work that waits on the network, many pieces at a time."""

from __future__ import annotations

import collections
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from multiled.datasets._runtime.threads import leave_if_dismissed

T = TypeVar("T")

# Requests in flight in one process. Each waits on the network, so this is far above the cores.
CONCURRENT_REQUESTS = 32
_IDLE_SECONDS = 2
# How often a waiting worker looks whether its loader has been left.
PATIENCE_SECONDS = 0.25


class Fetch(Generic[T]):
    """Work that is done once: in the background, or by whoever needs its result sooner.

    It is never started if nobody holds it any more, so dropping it is the way to cancel it.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._lock = threading.Lock()
        self._results: list[T] = []
        self.error: Exception | None = None

    def start(self) -> Fetch[T]:
        _threads.add(self)
        return self

    def run(self, waits: bool) -> None:
        while not self._lock.acquire(timeout=PATIENCE_SECONDS if waits else 0):
            if not waits:
                return
            leave_if_dismissed()
        try:
            if self._work is not None:
                self._results.append(self._work())
                self._work = None
        except Exception as error:
            self.error, self._work = error, None
        finally:
            self._lock.release()

    def result(self) -> T:
        self.run(waits=True)
        if self.error is not None:
            raise self.error
        return self._results[0]


def in_order(work: Iterable[Callable[[], T]], ahead: int = CONCURRENT_REQUESTS) -> Iterator[T]:
    """Yield the results of some work, of which so many pieces are under way at a time."""
    started: collections.deque[Fetch[T]] = collections.deque()
    for piece in work:
        started.append(Fetch(piece).start())
        if len(started) >= ahead:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


class _Threads:
    """They are daemons, unlike a ThreadPoolExecutor's, so a dead server cannot delay an exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._waiting: queue.SimpleQueue[weakref.ref[Fetch[Any]]] = queue.SimpleQueue()
        self._places = threading.Semaphore(CONCURRENT_REQUESTS)

    def add(self, fetch: Fetch[Any]) -> None:
        self._waiting.put(weakref.ref(fetch))
        if self._places.acquire(blocking=False):
            threading.Thread(target=self._work, name="multiled-fetch", daemon=True).start()

    def _work(self) -> None:
        try:
            while True:
                if (fetch := self._waiting.get(timeout=_IDLE_SECONDS)()) is not None:
                    fetch.run(waits=False)
                del fetch
        except queue.Empty:
            self._places.release()


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.reset)
