"""Runs batches ahead of the consumer, each spread over the threads."""

from __future__ import annotations

import collections
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from multiled.datasets._runtime.threads import Job, Running, Workers, in_plain_modes

T = TypeVar("T")
R = TypeVar("R")


def prefetched(
    items: Sequence[T], plan: Callable[[T], Job[R]], threads: int, ahead: int
) -> Generator[R, None, None]:
    """Yield the result of each item's job, with up to `ahead` more under way."""
    if not threads or not items:
        for item in items:
            yield in_plain_modes(Job.run, plan(item))
        return
    running: collections.deque[Running[R]] = collections.deque()
    with Workers(threads) as workers:
        for item in items:
            running.append(workers.start(plan(item)))
            if len(running) > ahead and (len(running) > 1 or item is not items[-1]):
                yield running.popleft().result()
        while len(running) > 1:
            yield running.popleft().result()
        last = [running.pop().result()]
    # The threads end first, because a consumer that counts batches never asks for another.
    yield last.pop()
