"""Runs batches ahead of the consumer, each spread over the threads."""

from __future__ import annotations

import collections
from collections.abc import Generator, Iterator
from typing import TypeVar

from multiled.datasets._runtime.threads import Job, Running, Workers

R = TypeVar("R")


def prefetched(
    jobs: Iterator[Job[R]], count: int, threads: int, ahead: int
) -> Generator[R, None, None]:
    """Yield the results of `count` jobs, with up to `ahead` more under way.

    No variable holds a job or a result meanwhile, so a buffer is free once the user drops it.
    """
    if not threads or not count:
        yield from map(Job.run, jobs)
        return
    running: collections.deque[Running[R]] = collections.deque()
    with Workers(threads) as workers:
        for started in range(1, count + 1):
            running.append(workers.start(next(jobs)))
            if len(running) > ahead and (len(running) > 1 or started < count):
                yield running.popleft().result()
        while len(running) > 1:
            yield running.popleft().result()
        last = [running.pop().result()]
    # The threads end first, because a consumer that counts batches never asks for another.
    yield last.pop()
