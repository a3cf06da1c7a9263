"""The sub-commands that make a store from stores: merge, calibrate and reconstruct."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from multiled.scripts._common import (
    About,
    Cells,
    Cover,
    Force,
    Group,
    Height,
    InputStore,
    Na,
    Output,
    Pitch,
    PixelSize,
    SplitSeed,
    Stride,
    TestFraction,
    Tile,
    ValFraction,
    Wavelength,
    expanded,
    numbers,
    option,
    say,
    tell,
    wavelengths,
)


def merge_command(
    stores: Annotated[list[str], typer.Argument(metavar="STORE...", help="Two or more stores.")],
    output: Output,
    about: About = None,
    force: Force = False,
) -> None:
    """Join stores, keeping each sample's split, label and columns."""
    from multiled.datasets import info, merge
    from multiled.transforms._base.messages import counted

    facts = info(merge(expanded(stores), output, about=about, force=force))
    if facts["class_names"]:
        tell(
            f"Classes: {', '.join(f'{n} = {name}' for n, name in enumerate(facts['class_names']))}"
        )
    tell(f"Splits: {', '.join(f'{name} {size}' for name, size in facts['splits'].items())}")
    samples = counted(facts["samples"], "sample")
    tell(f"Wrote {facts['path']}: {samples} of {tuple(facts['shape'])}")


def calibrate_command(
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
    about: About = None,
    force: Force = False,
) -> None:
    """Find the board's order, orientation, centre, rotation and scale from the pictures."""
    plot = plot or f"{Path(output or Path(source).name).with_suffix('')}_calibration.png"
    options = {**locals(), "wavelength": wavelengths(wavelength)}
    from multiled.datasets import calibrate_store

    for line in str(calibrate_store(**options)).splitlines():
        say(line)
    tell(f"Wrote {plot}" + (f" and {output}" if output else "; pass -o to keep this in a store"))


def reconstruct_command(
    source: InputStore,
    output: Output,
    method: Annotated[
        str | None, option("--method", "NAME", "fpm for all frames, or dpc for the bright field.")
    ] = None,
    upsample: Annotated[
        int | None, option("--upsample", "U", "Label pixels to a camera pixel; else as needed.")
    ] = None,
    iterations: Annotated[
        int | None, option("--iterations", "N", "Passes over the frames; else as needed.")
    ] = None,
    fast: Annotated[
        bool, typer.Option("--fast", help="Stop at a rough fit, or dpc's linear inverse.")
    ] = False,
    defocus: Annotated[
        list[str] | None,
        option(
            "--defocus",
            "UM",
            "If known; above 0 towards the objective. One, or one for each colour.",
        ),
    ] = None,
    pupil: Annotated[
        str | None, option("--pupil", "FILE", "A known pupil, as a complex array.")
    ] = None,
    regularization: Annotated[
        list[str] | None,
        option("--regularization", "A,P", "Stop at dpc's linear inverse, with these weights."),
    ] = None,
    half_turn: Annotated[
        bool, typer.Option("--half-turn", help="Turn the board round, for a phase's other sign.")
    ] = False,
    plot: Annotated[
        str | None, option("--plot", "PICTURE", "Draw the worst labels beside their scores.")
    ] = None,
    crop: Annotated[
        str | None,
        option("--crop", "TOP,LEFT,HEIGHT,WIDTH", "Solve only this part of each field, in pixels."),
    ] = None,
    cells: Cells = None,
    tile: Tile = None,
    stride: Stride = None,
    cover: Cover = None,
    group: Group = None,
    val_fraction: ValFraction = None,
    test_fraction: TestFraction = None,
    split_seed: SplitSeed = None,
    device: Annotated[str, option("--device", "NAME", "Such as cuda; else the CPU.")] = "cpu",
    about: About = None,
    force: Force = False,
) -> None:
    """Write a store whose labels are the reconstructed amplitude and phase."""
    options = {
        **locals(),
        "cover": bool(cover),
        "defocus": numbers("--defocus", defocus, "in micrometres, such as -55"),
        "regularization": numbers("--regularization", regularization, "such as 0.1,0.005"),
    }
    from multiled.datasets import info, reconstruct_store

    path = reconstruct_store(**options)
    if os.environ.get("RANK", "0") == "0":
        for line in _summary(info(path)):
            tell(line)
        if plot is not None:
            tell(f"Wrote {plot}")


def _summary(facts: dict[str, Any]) -> Iterator[str]:
    from multiled.datasets._steps.scores import flaw_lines, quality_lines
    from multiled.datasets._steps.sign import sign_line
    from multiled.transforms._base.messages import counted

    made, splits = facts["origin"]["reconstruction"], facts["splits"].items()
    yield f"Labels: reconstructed by {made['method']}, with a residual of {made['residual']:.3f}"
    yield from quality_lines(Path(facts["path"]))
    yield from flaw_lines(Path(facts["path"]))
    yield sign_line(made)
    yield (
        f"Widest cell: these LEDs show the whole phase of cells up to {made['widest_cell']:.0f} "
        "micrometres across"
    )
    yield f"Splits: {', '.join(f'{name} {size}' for name, size in splits if size)}"
    if poor := ", ".join(f"{count} of {name}" for name, count in facts["poor_labels"].items()):
        yield f"Left out for their low scores, unless you load with min_quality=0: {poor}"
    if not facts["splits"].get("val"):
        yield (
            "There is no val split. With --tile, such as --tile 32, a lone field is cut into "
            "tiles, and a region of it is held out."
        )
    yield (
        f"Wrote {facts['path']}: {counted(facts['samples'], 'sample')} of "
        f"{tuple(facts['shape'])}, with labels of {tuple(facts['label_shape'])}"
    )
