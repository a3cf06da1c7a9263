import os

import pytest

from multiled.datasets._runtime import machine


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/job/step", "", "memory.max", "anon"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_containers_limit_counts_and_its_page_cache_does_not(tmp_path, line, folder, limit, used):
    files = {
        "proc/self/cgroup": f"9:cpu:/other\n{line}\n",
        f"sys/fs/cgroup/{folder}/job/{limit}": "1000\n",
        f"sys/fs/cgroup/{folder}/job/memory.stat": f"file 600\n{used} 300\n",
        f"sys/fs/cgroup/{folder}/job/step/{limit}": "max\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cgroup_headroom(tmp_path) == [700]


def test_ranks_divide_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert machine.thread_share() == 3
