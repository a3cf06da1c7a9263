"""``multiled tasks``."""

from multiled.scripts._common import say


def command() -> None:
    """List the tasks."""
    from multiled.datasets import list_tasks
    from multiled.datasets._tasks.registry import require_task

    for name in list_tasks():
        try:
            summary = require_task(name).summary
        except ValueError as error:  # one broken package must not hide the other tasks
            summary = str(error)
        say(f"{name:<9} {summary}")
