"""``multiled tasks``."""

from multiled.scripts._common import say


def command() -> None:
    """List the tasks."""
    from multiled.datasets import list_tasks
    from multiled.datasets._tasks.registry import require_task

    for name in list_tasks():
        say(f"{name:<9} {require_task(name).summary}")
