"""Threads that share a job with the thread that asks for it."""

from __future__ import annotations

import collections
from typing import Any

from multiled.datasets._runtime.forks import fork_count
from multiled.datasets._runtime.threads import Job, R, Workers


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
        drain = _Draining(job, parts)
        count = min(self.threads, len(parts)) - 1
        running = [self._started().start(drain) for _ in range(count)]
        try:
            drain.finish()
        finally:
            parts.clear()
            for one in running:
                one.result()
        return job.finish()

    def _started(self) -> Workers:
        if fork_count() not in self._workers:
            self._workers[fork_count()] = Workers(self.threads - 1).__enter__()
        return self._workers[fork_count()]


class _Draining(Job[None]):
    def __init__(self, job: Job[Any], parts: collections.deque[Any]) -> None:
        self._job, self._parts = job, parts

    def finish(self) -> None:
        while True:
            try:
                part = self._parts.popleft()
            except IndexError:
                return
            self._job.run_part(part)
