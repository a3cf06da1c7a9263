"""Runs batches ahead of the consumer, each spread over the threads."""

from __future__ import annotations

import collections
import itertools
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

        def keep_running(most: int) -> None:
            running.extend(map(workers.start, itertools.islice(jobs, most - len(running))))

        for left in reversed(range(count)):
            keep_running(max(ahead, 1))
            done = [running.popleft().result()]
            # Only now, as the user holds the batch before this one for as long as we wait.
            keep_running(ahead)
            if left:
                yield done.pop()
    # The threads end first, because a consumer that counts batches never asks for another.
    yield done.pop()
