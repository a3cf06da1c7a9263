"""Progress bars, and sizes as people read them."""

from __future__ import annotations

from typing import Any

from multiled.transforms._base.messages import printable


def size_text(size: float) -> str:
    """Return a count of bytes as people read it."""
    from tqdm import tqdm

    return str(tqdm.format_sizeof(size, "B"))


def progress_bar(total_bytes: int, title: str, shown: bool) -> Any:
    """Return a progress bar that counts bytes."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # tqdm's monitor is a thread that never ends

    return Bar(
        total=total_bytes, desc=printable(title), unit="B", unit_scale=True, disable=not shown
    )
