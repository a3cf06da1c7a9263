"""What it takes for a forked child never to hang."""

from __future__ import annotations

import os
import threading

_forks = 0


def fork_count() -> int:
    """Return how many forks lie between this process and the one that imported multiled."""
    return _forks


def lock_held_over_forks() -> threading.Lock:
    """Return a lock for a module to keep. A fork waits for it, so no child inherits it locked."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)
