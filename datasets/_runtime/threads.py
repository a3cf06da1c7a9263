"""Worker threads that leave torch's own threading as they found it.

concurrent.futures would do, but its locking takes longer than half of an MNIST batch.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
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


class Running(Generic[R]):
    """A job that threads have been given. Whichever ends the last part also finishes it."""

    def __init__(self, job: Job[R]) -> None:
        self._parts, self._finish = collections.deque(job.parts or [lambda: None]), job.finish
        self.left = len(self._parts)
        self._counting, self._done = threading.Lock(), threading.Lock()
        self._done.acquire()
        self._error: BaseException | None = None

    def run_a_part(self) -> None:
        self._attempt(self._parts.popleft())
        with self._counting:
            self.left -= 1
            if self.left:
                return
        self._result = self._attempt(self._finish)
        # A worker holds this object a moment longer, and must not hold the job's buffer with it.
        del self._finish
        self._done.release()

    def _attempt(self, work: Callable[[], Any]) -> Any:
        try:
            return work() if self._error is None else None
        except BaseException as error:  # raised again in the thread that waits
            self._error = error

    def result(self) -> R:
        """Wait for the result, which can be taken once."""
        self._done.acquire()
        if self._error is not None:
            raise self._error
        result: R = vars(self).pop("_result")
        return result


class Workers:
    """A pool whose threads each compute on one core. A context manager."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._waiting: queue.SimpleQueue[Running[Any] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        # Also called at exit, since a thread that is inside torch then would abort the process.
        self._close = weakref.finalize(self, _stop, self._waiting, self._threads)

    def __enter__(self) -> Workers:
        ready = threading.Semaphore(0)
        with _STARTING:
            own = torch.get_num_threads()
            try:
                for _ in range(self._count):
                    thread = threading.Thread(
                        target=_serve, args=(self._waiting, ready), name="multiled", daemon=True
                    )
                    self._threads.append(thread)
                    thread.start()
                for _ in range(self._count):
                    ready.acquire()
            except BaseException:
                self._close()
                raise
            finally:
                # A worker's setting also became the default for threads that start later.
                torch.set_num_threads(own)
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    def start(self, job: Job[R]) -> Running[R]:
        running = Running(job)
        for _ in range(running.left):
            self._waiting.put(running)
        return running

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield results in order, with few items in hand at a time."""
        running: collections.deque[Running[R]] = collections.deque()
        for item in items:
            running.append(self.start(Job([], functools.partial(work, item))))
            if len(running) > 2 * self._count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _serve(waiting: queue.SimpleQueue[Running[Any] | None], ready: threading.Semaphore) -> None:
    torch.get_num_threads()  # or torch's lazy start-up would undo the next line
    torch.set_num_threads(1)
    ready.release()
    while (running := waiting.get()) is not None:
        running.run_a_part()


def _stop(waiting: queue.SimpleQueue[Running[Any] | None], threads: list[threading.Thread]) -> None:
    """Drop the work that has not begun, and wait for the rest."""
    with contextlib.suppress(queue.Empty):
        while True:
            waiting.get_nowait()
    for _ in threads:
        waiting.put(None)
    for thread in threads:
        # The garbage collector may close an abandoned iterator from one of its own workers.
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join()


def in_plain_modes(work: Callable[..., T], *arguments: Any) -> T:
    """Call `work` outside the caller's inference mode and autocast, as a worker thread is."""
    if not (torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu")):
        return work(*arguments)
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        return work(*arguments)
