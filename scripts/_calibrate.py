"""``multiled calibrate``."""

from pathlib import Path
from typing import Annotated

import typer

from multiled.scripts._common import Force, say, tell
from multiled.scripts._options import (
    Height,
    InputStore,
    Na,
    Pitch,
    PixelSize,
    Wavelength,
    option,
    wavelengths,
)


def command(
    source: InputStore,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="OUT.h5", help="A copy with what was found."),
    ] = None,
    plot: Annotated[
        str | None, option("--plot", "PICTURE", "The fitted discs; else OUT_calibration.png.")
    ] = None,
    half_turn: Annotated[
        bool, typer.Option("--half-turn", help="Turn the board round, for a phase's other sign.")
    ] = False,
    na: Na = None,
    pitch: Pitch = None,
    height: Height = None,
    wavelength: Wavelength = None,
    pixel_size: PixelSize = None,
    force: Force = False,
) -> None:
    """Find the board's order, orientation, centre, rotation and scale from the pictures."""
    plot = plot or f"{Path(output or Path(source).name).with_suffix('')}_calibration.png"
    options = {**locals(), "wavelength": wavelengths(wavelength)}
    from multiled.datasets import calibrate_store

    for line in str(calibrate_store(**options)).splitlines():
        say(line)
    tell(f"Wrote {plot}" + (f" and {output}" if output else "; pass -o to keep this in a store"))
