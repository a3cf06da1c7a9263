"""``multiled verify``."""

from typing import Annotated

import typer

from multiled.scripts._common import say, tell


def command(file: Annotated[str, typer.Argument(metavar="FILE", help="A store.")]) -> None:
    """Check a store against its checksums; exit 1 if it is damaged."""
    from multiled.datasets import verify

    if result := verify(file):
        tell(f"{file} is intact")
        return
    say(f"{file} is damaged, in: {', '.join(result.damaged_parts)}")
    if result.damaged_samples:
        say(f"Damaged samples: {', '.join(map(str, result.damaged_samples))}")
    raise typer.Exit(1)
