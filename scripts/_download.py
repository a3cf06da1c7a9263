"""``multiled download``."""

from typing import Annotated

import typer

from multiled.scripts._common import Root, tell
from multiled.scripts._options import Target


def command(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A public task's name.")],
    root: Root = None,
    target: Target = None,
    renew: Annotated[
        bool, typer.Option("--renew", help="Replace its store if an older solver made the labels.")
    ] = False,
) -> None:
    """Fetch a public task, and make it ready to load."""
    from multiled.datasets import download

    tell(f"{task} is ready in {download(task, root, target=target, renew=renew)}")
