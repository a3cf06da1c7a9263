"""``multiled simulate``."""

from typing import Annotated

import typer

from multiled.scripts._common import Force, Root, tell
from multiled.scripts._options import option


def command(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK", help="malaria, mnist, hela or pan; with --specimens, any name."
        ),
    ],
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
    layout: Annotated[
        str | None, option("--layout", "STORE", "Take the microscope of this store.")
    ] = None,
    specimens: Annotated[
        str | None, option("--specimens", "FILE", "Your own complex transmissions, as an array.")
    ] = None,
    labels: Annotated[
        str | None, option("--labels", "FILE", "An array with a label for each of those.")
    ] = None,
    force: Force = False,
) -> None:
    """Write simulated data for a task, from an optical model."""
    options = {**locals()}
    from multiled.datasets import simulate

    path = simulate(**options)
    tell(f"Wrote simulated data to {path}")
