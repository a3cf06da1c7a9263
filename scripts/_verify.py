"""``multiled verify``."""

from typing import Annotated

import typer

from multiled.scripts._common import say, tell


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A store, or its address.")],
) -> None:
    """Check a store against its checksums; exit 1 if it is damaged."""
    from multiled.datasets import verify
    from multiled.datasets._runtime.addresses import without_secrets

    if result := verify(file):
        tell(f"{without_secrets(file)} is intact")
        return
    say(f"{without_secrets(file)} is damaged, in: {', '.join(result.damaged_parts)}")
    if result.damaged_samples:
        say(f"Damaged samples: {', '.join(map(str, result.damaged_samples))}")
    raise typer.Exit(1)
