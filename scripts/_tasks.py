"""``multiled tasks``."""

from multiled.scripts._common import Root, say


def command(root: Root = None) -> None:
    """List the tasks: whether each is here, its size and licence, and how to get it."""
    from multiled.datasets import list_tasks
    from multiled.datasets._reports.tasks import described

    for name in list_tasks():
        say(f"{name:<19} {described(name, root)}")
