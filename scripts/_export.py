"""``multiled export``."""

from typing import Annotated

import typer

from multiled.scripts._common import Force, Root, TaskOrFile, tell
from multiled.scripts._options import option


def command(
    data: TaskOrFile,
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="OUT", help="An .ome.tif or .ome.zarr to write."),
    ],
    what: Annotated[str | None, option("--what", "NAME", "stacks (default) or labels.")] = None,
    root: Root = None,
    split: Annotated[
        str | None, option("--split", "NAME", "Only the fields of train, val or test.")
    ] = None,
    level: Annotated[int | None, option("--level", "N", "The label's level.")] = None,
    force: Force = False,
) -> None:
    """Write whole fields for Fiji or napari, as OME-TIFF or OME-Zarr."""
    options = {**locals()}
    from multiled.datasets import export

    tell(f"Wrote {export(**options)}")
