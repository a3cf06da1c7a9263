"""What this process may use of the machine, and its place among distributed ranks."""

from __future__ import annotations

import os
from pathlib import Path

import torch.distributed

# The limit's file, and the line of memory.stat that cannot be reclaimed, in cgroup v2 and v1.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
# Memory is saturated by then.
_MOST_THREADS = 16


def process_group() -> tuple[int, int]:
    """Return this process's rank and the world size, as they are now."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def ranks_on_host() -> int:
    """Return how many ranks share this host. Without torchrun's word, assume that all do."""
    return max(1, int(os.environ.get("LOCAL_WORLD_SIZE") or process_group()[1]))


def thread_share() -> int:
    """Return this rank's share of the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min((cores or 1) // ranks_on_host(), _MOST_THREADS))


def free_memory() -> int:
    """Return the bytes that can still be taken, counting a container's or a job's limit."""
    import psutil

    return min([int(psutil.virtual_memory().available), *cgroup_headroom(Path("/"))])


def cgroup_headroom(root: Path) -> list[int]:
    """Return what is left under each memory limit on this process's cgroup and its parents."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return []
    headroom = []
    for line in membership.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_name, used_name = _CGROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controller / one for one in (own, *own.parents)):
            try:
                limit = int((folder / limit_name).read_text())
                stat = dict(
                    row.split() for row in (folder / "memory.stat").read_text().splitlines()
                )
            except (OSError, ValueError):  # not visible from this container, or "max"
                continue
            headroom.append(max(0, limit - int(stat.get(used_name, 0))))
    return headroom
