"""``multiled prepare``."""

from typing import Annotated

import typer

from multiled.scripts._common import Force, Root, tell
from multiled.scripts._options import Target


def command(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's name.")],
    root: Root = None,
    target: Target = None,
    force: Force = False,
) -> None:
    """Turn a task's own files into a store with identical batches."""
    from multiled.datasets import prepare

    tell(f"Wrote {prepare(task, root, target=target, force=force)}")
