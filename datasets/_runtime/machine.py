"""What this process may use of the machine, and its place among distributed ranks."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path

import torch.distributed

from multiled.datasets._runtime import cgroups

# Memory is saturated by then.
_MOST_THREADS = 16
_ROOT = Path("/")


def process_group() -> tuple[int, int]:
    """Return this process's rank and the world size, as they are now."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def ranks_on_host() -> int:
    """Return how many ranks share this host. Without a launcher's word, assume that all do."""
    if local := os.environ.get("LOCAL_WORLD_SIZE"):
        return max(1, int(local))
    world_size = process_group()[1]
    if os.environ.get("SLURM_STEP_NUM_TASKS") == str(world_size):
        return math.ceil(world_size / int(os.environ.get("SLURM_STEP_NUM_NODES", 1)))
    return world_size


def thread_share() -> int:
    """Return this rank's share of the cores, and of the time that a container may use them."""
    own, (in_cgroup, quota) = _cores_of(0), _processor_limits(_ROOT)
    # A rank may be bound to its own part of what all of them have, which is not divided again.
    of_all_ranks = max(len(own), in_cgroup or os.cpu_count() or 1)
    if "TORCHELASTIC_RUN_ID" in os.environ and own == _cores_of(os.getppid()):
        of_all_ranks = len(own)  # it is torchrun that was bound, with all its ranks
    share = int(min(of_all_ranks, quota) // ranks_on_host())
    return max(1, min(share, len(own), _MOST_THREADS))


def _cores_of(process: int) -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return set(os.sched_getaffinity(process))
    return set(range(os.cpu_count() or 1))


@functools.cache
def _processor_limits(root: Path) -> tuple[int | None, float]:
    return cgroups.cpuset_size(root), min(cgroups.cpu_quotas(root), default=math.inf)


def free_memory() -> int:
    """Return the bytes that can still be taken, counting a container's or a job's limit."""
    import psutil

    return min([int(psutil.virtual_memory().available), *cgroups.memory_headroom(_ROOT)])
