"""``multiled reconstruct``."""

import os
from typing import Annotated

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
    option,
)


def command(
    source: InputStore,
    output: Output,
    method: Annotated[
        str, option("--method", "NAME", "fpm (Fourier ptychography, the default) or dpc.")
    ] = "fpm",
    upsample: Annotated[
        int | None, option("--upsample", "U", "Label pixels to a camera pixel; else as needed.")
    ] = None,
    iterations: Annotated[
        int | None, option("--iterations", "N", "Passes of fpm over the LEDs; else 8.")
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
    options = {**locals(), "cover": bool(cover)}
    from multiled.datasets import info, reconstruct_store

    path = reconstruct_store(**options)
    if os.environ.get("RANK", "0") == "0":
        facts = info(path)
        made, splits = facts["origin"]["reconstruction"], facts["splits"].items()
        tell(
            f"Labels: reconstructed by {made['method']}, with a residual of {made['residual']:.3f}"
        )
        tell(f"Splits: {', '.join(f'{name} {size}' for name, size in splits)}")
        tell(
            f"Wrote {path}: {facts['samples']} samples of {tuple(facts['shape'])}, with labels of "
            f"{tuple(facts['label_shape'])}"
        )
