"""``multiled download``."""

from typing import Annotated

import typer

from multiled.scripts._common import Root, tell
from multiled.scripts._options import Target


def command(
    task: Annotated[
        str, typer.Argument(metavar="TASK|ADDRESS", help="A public task, or a store on a server.")
    ],
    root: Root = None,
    target: Target = None,
    renew: Annotated[
        bool, typer.Option("--renew", help="Replace its store if that is out of date.")
    ] = False,
) -> None:
    """Fetch a public task or a whole store, and make it ready to load."""
    from multiled.datasets import download
    from multiled.datasets._runtime.addresses import without_secrets

    tell(f"{without_secrets(task)} is ready in {download(task, root, target=target, renew=renew)}")
