"""``multiled show``."""

from typing import Annotated

import typer

from multiled.scripts._common import Root, TaskOrFile, tell


def command(
    task: TaskOrFile,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT.png", help="The picture to write.")
    ],
    root: Root = None,
    index: Annotated[
        int, typer.Option("--index", metavar="I", help="Which sample of the split.")
    ] = 0,
    split: Annotated[
        str, typer.Option("--split", metavar="NAME", help="train, val, test or all.")
    ] = "all",
    led: Annotated[
        int | None,
        typer.Option("--led", metavar="N", help="Draw this frame large, with its histogram."),
    ] = None,
    shift: Annotated[
        str, typer.Option("--shift", metavar="CODE", help="Mark what this shift drops.")
    ] = "",
    shift_mode: Annotated[
        str, typer.Option("--shift-mode", metavar="MODE", help="That shift's mode: crop or fill.")
    ] = "crop",
    level: Annotated[
        int | None, typer.Option("--level", metavar="N", help="The label's level.")
    ] = None,
    led_order: Annotated[
        str | None, typer.Option("--led-order", metavar="NAME", help="Read the grid in this order.")
    ] = None,
) -> None:
    """Draw a sample's images where their LEDs sit on the board."""
    options = {**locals()}
    from multiled.datasets import show

    tell(f"Wrote {show(**options)}")
