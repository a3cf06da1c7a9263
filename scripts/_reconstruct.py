"""``multiled reconstruct``."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from multiled.scripts._common import Force, tell
from multiled.scripts._options import (
    Cover,
    Group,
    InputStore,
    Output,
    SplitSeed,
    Stride,
    TestFraction,
    Tile,
    ValFraction,
    numbers,
    option,
)


def command(
    source: InputStore,
    output: Output,
    method: Annotated[
        str | None, option("--method", "NAME", "fpm or dpc; else fpm, or dpc for patterns.")
    ] = None,
    upsample: Annotated[
        int | None, option("--upsample", "U", "Label pixels to a camera pixel; else as needed.")
    ] = None,
    iterations: Annotated[
        int | None, option("--iterations", "N", "Passes of fpm over the LEDs; else as needed.")
    ] = None,
    fast: Annotated[
        bool, typer.Option("--fast", help="Stop fpm after a rough fit, which is more noisy.")
    ] = False,
    defocus: Annotated[
        list[str] | None,
        option("--defocus", "UM", "For fpm, if known; one, or one for each colour."),
    ] = None,
    pupil: Annotated[
        str | None, option("--pupil", "FILE", "For fpm, a known pupil, as a complex array.")
    ] = None,
    regularization: Annotated[
        list[str] | None,
        option("--regularization", "A,P", "For dpc, of absorption and phase; else 0.1,0.005."),
    ] = None,
    half_turn: Annotated[
        bool, typer.Option("--half-turn", help="Turn the board round, for a phase's other sign.")
    ] = False,
    plot: Annotated[
        str | None, option("--plot", "PICTURE", "Draw the worst labels beside their scores.")
    ] = None,
    tile: Tile = None,
    stride: Stride = None,
    cover: Cover = None,
    group: Group = None,
    val_fraction: ValFraction = None,
    test_fraction: TestFraction = None,
    split_seed: SplitSeed = None,
    device: Annotated[str, option("--device", "NAME", "Such as cuda; else the CPU.")] = "cpu",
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
    from multiled.datasets._preparing.scores import quality_lines
    from multiled.transforms._base.messages import counted

    made, splits = facts["origin"]["reconstruction"], facts["splits"].items()
    yield f"Labels: reconstructed by {made['method']}, with a residual of {made['residual']:.3f}"
    yield from quality_lines(Path(facts["path"]))
    yield f"Splits: {', '.join(f'{name} {size}' for name, size in splits if size)}"
    if not facts["splits"].get("val"):
        yield (
            "There is no val split. With --tile, such as --tile 32, a lone field is cut into "
            "tiles, and a region of it is held out."
        )
    yield (
        f"Wrote {facts['path']}: {counted(facts['samples'], 'sample')} of "
        f"{tuple(facts['shape'])}, with labels of {tuple(facts['label_shape'])}"
    )
