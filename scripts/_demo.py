"""``multiled demo``."""

from typing import Annotated

import typer


def command(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the picture.")
    ] = "multiled-demo",
) -> None:
    """Simulate, load and shift all four tasks, and save a picture."""
    from multiled.datasets import demo

    demo(output)
