"""Worker threads that leave torch's own threading as they found it, and work that they share.

concurrent.futures would do, but its locking takes longer than half of an MNIST batch.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import functools
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch

from multiled.datasets._runtime.forks import fork_count, lock_held_over_forks

T = TypeVar("T")
R = TypeVar("R")

# Two pools starting at once could each take the other's 1 for the default to restore.
_STARTING = lock_held_over_forks()
_SECONDS_TO_FINISH_CLOSING = 0.05


class Job(Generic[R]):
    """A beginning, parts that can then run in any order or at once, and what makes the result."""

    parts: Sequence[Any] = ()

    def begin(self) -> None:
        pass

    def run_part(self, part: Any) -> None:
        raise NotImplementedError

    def finish(self) -> R:
        raise NotImplementedError

    def run(self) -> R:
        """Do it all in this thread."""
        self.begin()
        for part in self.parts:
            self.run_part(part)
        return self.finish()


class _Call(Job[R]):
    def __init__(self, work: Callable[[T], R], item: T) -> None:
        self._call = functools.partial(work, item)

    def finish(self) -> R:
        return self._call()


class Running(Generic[R]):
    """A job that threads have been given. The first begins it, and the last finishes it."""

    def __init__(self, job: Job[R]) -> None:
        self._job, self._waiting_parts = job, collections.deque(job.parts)
        self.turns = self._turns_left = max(1, len(job.parts))
        self._has_begun, self._forks = False, fork_count()
        self._lock, self._done = threading.Lock(), threading.Lock()
        self._done.acquire()
        self._error: BaseException | None = None

    def run_next_part(self) -> None:
        """Run one part. Threads call this `turns` times in all."""
        with self._lock:
            if not self._has_begun:
                self._has_begun = True
                self._attempt(self._job.begin)
        if self._job.parts:
            self._attempt(self._job.run_part, self._waiting_parts.popleft())
        with self._lock:
            self._turns_left -= 1
            if self._turns_left:
                return
        self._result = self._attempt(self._job.finish)
        # A worker holds this object a moment longer, and must not hold the job's buffer with it.
        del self._job
        self._done.release()

    def _attempt(self, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return work(*arguments) if self._error is None else None
        except BaseException as error:  # raised again in the thread that waits
            self._error = error

    def result(self) -> R:
        """Wait for the result, which can be taken once."""
        _refuse_if_forked(self._forks)
        self._done.acquire()
        if self._error is not None:
            raise self._error
        result: R = vars(self).pop("_result")
        return result


def _refuse_if_forked(forks_at_start: int) -> None:
    if fork_count() != forks_at_start:
        raise RuntimeError(
            "This iteration began before the process was forked, and its threads stayed in the "
            "parent. Iterate over the loader anew."
        )


class _WorkerThread(threading.Thread):
    is_dismissed = False


class _Dismissed(BaseException):
    """Ends work that nobody waits for. It is no failure, so no shared work may keep it as one."""


def leave_if_dismissed() -> None:
    """A worker that may wait for long calls this now and then, or Ctrl-C would wait as long."""
    if isinstance(thread := threading.current_thread(), _WorkerThread) and thread.is_dismissed:
        raise _Dismissed


def in_worker() -> bool:
    """Whether this thread belongs to some `Workers`, and not to the user."""
    return isinstance(threading.current_thread(), _WorkerThread)


class Workers:
    """A pool whose threads each compute on one core. A context manager."""

    def __init__(self, count: int) -> None:
        self._count, self._forks = count, fork_count()
        self._waiting: queue.SimpleQueue[Running[Any] | None] = queue.SimpleQueue()
        self._threads: list[_WorkerThread] = []
        # Also called at exit, since a thread that is inside torch then would abort the process.
        self._close = weakref.finalize(self, _shut_down, self._waiting, self._threads)

    def __enter__(self) -> Workers:
        ready = threading.Semaphore(0)
        with _STARTING:
            own = torch.get_num_threads()
            try:
                for _ in range(self._count):
                    thread = _WorkerThread(
                        target=_worker_loop,
                        args=(self._waiting, ready),
                        name="multiled",
                        daemon=True,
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

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        try:
            self._close()
        except KeyboardInterrupt:
            if kind is not GeneratorExit:
                raise
            # Python ignores what a dropped generator raises, so Ctrl-C comes again just after.
            threading.Timer(_SECONDS_TO_FINISH_CLOSING, _thread.interrupt_main).start()

    def start(self, job: Job[R]) -> Running[R]:
        _refuse_if_forked(self._forks)
        running = Running(job)
        for _ in range(running.turns):
            self._waiting.put(running)
        return running

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield results in order, with few items in hand at a time."""
        running: collections.deque[Running[R]] = collections.deque()
        for item in items:
            running.append(self.start(_Call(work, item)))
            if len(running) > 2 * self._count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _worker_loop(
    waiting: queue.SimpleQueue[Running[Any] | None], ready: threading.Semaphore
) -> None:
    torch.get_num_threads()  # or torch's lazy start-up would undo the next line
    torch.set_num_threads(1)
    ready.release()
    while (running := waiting.get()) is not None:
        running.run_next_part()


def _shut_down(
    waiting: queue.SimpleQueue[Running[Any] | None], threads: list[_WorkerThread]
) -> None:
    """Drop the work that has not begun, and wait for the rest."""
    with contextlib.suppress(queue.Empty):
        while True:
            waiting.get_nowait()
    for thread in threads:
        thread.is_dismissed = True
        waiting.put(None)
    for thread in threads:
        # The garbage collector may close an abandoned iterator from one of its own workers.
        if thread.is_alive() and thread is not threading.current_thread():
            thread.join()


class Helpers:
    """Threads that help a caller with one job at a time, so that `threads` work on it in all.

    They start when they are first needed, and wait for the next job until this is dropped.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._workers: dict[int, Workers] = {}  # by fork count: a child has none of its parent's

    def run(self, job: Job[R]) -> R:
        job.begin()
        parts = collections.deque(job.parts)
        drain = _DrainParts(job, parts)
        count = min(self.threads, len(parts)) - 1
        running = [self._started().start(drain) for _ in range(count)]
        try:
            drain.finish()
        finally:
            parts.clear()
            for helper in running:
                helper.result()
        return job.finish()

    def _started(self) -> Workers:
        if fork_count() not in self._workers:
            self._workers[fork_count()] = Workers(self.threads - 1).__enter__()
        return self._workers[fork_count()]


class _DrainParts(Job[None]):
    def __init__(self, job: Job[Any], parts: collections.deque[Any]) -> None:
        self._job, self._parts = job, parts

    def finish(self) -> None:
        while True:
            try:
                part = self._parts.popleft()
            except IndexError:
                return
            self._job.run_part(part)


def in_plain_modes(work: Callable[[], T]) -> T:
    """Call `work` as a worker would: outside the caller's inference mode and autocast."""
    if fork_count() and (threads := torch.get_num_threads()) > 1:
        # A forked child would wait for ever for the OpenMP threads that torch had in its parent.
        torch.set_num_threads(1)
        try:
            return in_plain_modes(work)
        finally:
            torch.set_num_threads(threads)
    if not (torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu")):
        return work()
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        return work()
