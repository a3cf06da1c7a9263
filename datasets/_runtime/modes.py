"""Work in the caller's thread, done as a worker thread would do it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import torch

from multiled.datasets._runtime.forks import fork_count

T = TypeVar("T")


def in_plain_modes(work: Callable[[], T]) -> T:
    """Call `work` outside the caller's inference mode and autocast."""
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
