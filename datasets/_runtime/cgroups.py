"""The limits that a container or a batch job puts on this process, in cgroup v1 and v2."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path


def memory_headroom(root: Path) -> list[int]:
    """Return what is left under each memory limit on this process's cgroup and its parents."""
    headroom = []
    for folder, is_v2 in _folders(root, "memory"):
        # The limit, and the line of memory.stat that cannot be reclaimed.
        limit, used = ("memory.max", "anon") if is_v2 else ("memory.limit_in_bytes", "total_rss")
        with _unless_unlimited():
            stat = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
            headroom.append(max(0, int((folder / limit).read_text()) - int(stat.get(used, 0))))
    return headroom


def cpu_quotas(root: Path) -> list[float]:
    """Return each quota of processor time, in cores."""
    quotas = []
    for folder, is_v2 in _folders(root, "cpu"):
        names = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with _unless_unlimited():
            quota, period = map(
                int, " ".join((folder / name).read_text() for name in names).split()
            )
            if quota > 0:
                quotas.append(quota / period)
    return quotas


def cpuset_size(root: Path) -> int | None:
    """Return how many cores this process's cgroup has, whichever of them it is bound to."""
    for folder, is_v2 in _folders(root, "cpuset"):
        with _unless_unlimited():
            listed = (folder / ("cpuset.cpus.effective" if is_v2 else "cpuset.cpus")).read_text()
            ranges = [part.split("-") for part in listed.split(",")]
            return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges)
    return None


def _unless_unlimited() -> contextlib.suppress:
    """Pass over a limit that says "max", or is not visible from this container."""
    return contextlib.suppress(OSError, ValueError)


def _folders(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """Yield the folder of this process's cgroup, then its parents', and whether each is of v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controllers / folder, not controllers
