"""``multiled simulate``."""

from typing import Annotated

import typer

from multiled.scripts._common import Force, Root, say


def command(
    task: Annotated[str, typer.Argument(metavar="TASK", help="malaria, mnist, hela or pan.")],
    root: Root = None,
    samples: Annotated[
        int | None, typer.Option("--samples", metavar="N", help="How many samples.")
    ] = None,
    size: Annotated[
        int | None, typer.Option("--size", metavar="PX", help="The frames' side.")
    ] = None,
    seed: Annotated[
        int, typer.Option("--seed", metavar="S", help="Fixes specimens and noise.")
    ] = 0,
    source: Annotated[
        str | None,
        typer.Option("--source", metavar="FILE", help="Real digits for mnist, as IDX or CSV."),
    ] = None,
    force: Force = False,
) -> None:
    """Write simulated data for a task, from an optical model."""
    from multiled.datasets import simulate

    path = simulate(task, root, samples=samples, size=size, seed=seed, source=source, force=force)
    say(f"Wrote simulated data to {path}")
