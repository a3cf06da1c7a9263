"""``multiled import``."""

from typing import Annotated

import typer

from multiled.scripts._common import (
    About,
    Cells,
    Cover,
    Force,
    Group,
    Height,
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
    tell,
    wavelengths,
)


def import_command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Each a field of view, or an array of many: a file, or a folder of images.",
        ),
    ],
    output: Output,
    like: Annotated[
        str | None,
        option(
            "--like", "OLD.h5", "Take this store's geometry, settings, classes and groups' sides."
        ),
    ] = None,
    patterns: Annotated[
        str | None,
        option("--patterns", "FILE", "Which LEDs lit each picture: a table, or exported JSON."),
    ] = None,
    colors: Annotated[
        int | None, option("--colors", "N", "Each N sources in a row are one field's colours.")
    ] = None,
    key: Annotated[
        str | None, option("--key", "NAME", "Which array, if a file has several.")
    ] = None,
    axes: Annotated[
        str | None,
        option("--axes", "AXES", "A letter for each axis, such as YXC or TZCYX; C has the LEDs."),
    ] = None,
    plane: Annotated[
        str | None, option("--plane", "NAME", "Of colour frames: red, green, blue or all.")
    ] = None,
    bayer: Annotated[
        str | None,
        option("--bayer", "PATTERN", "Frames are a raw mosaic, such as RGGB; goes with --plane."),
    ] = None,
    crop: Annotated[
        str | None,
        option("--crop", "TOP,LEFT,HEIGHT,WIDTH", "Read only this part of each frame, in pixels."),
    ] = None,
    grid: Annotated[str | None, option("--grid", "RxC", "The LED grid, such as 15x15.")] = None,
    order: Annotated[
        str | None,
        option("--order", "NAME", "raster, column, snake, or such as spiral-right-down."),
    ] = None,
    name_pattern: Annotated[
        str | None,
        option("--name-pattern", "REGEX", "Finds the groups row and col, or led, in file names."),
    ] = None,
    positions: Annotated[
        str | None, option("--positions", "FILE", "LED positions: CSV, XLSX, JSON or FILE:KEY.")
    ] = None,
    units: Annotated[
        str | None, option("--units", "UNIT", "Of the positions: mm (default), m, cm or um.")
    ] = None,
    na: Na = None,
    pitch: Pitch = None,
    height: Height = None,
    wavelength: Wavelength = None,
    pixel_size: PixelSize = None,
    orientation: Annotated[
        str | None,
        option(
            "--orientation",
            "NAME",
            "Where growing column and row point in the image, such as right-down.",
        ),
    ] = None,
    center: Annotated[
        list[str] | None,
        option(
            "--center", "ROW,COL", "The optical axis on the grid, from 0; with no grid, X,Y in mm."
        ),
    ] = None,
    rotation: Annotated[
        float | None,
        option("--rotation", "DEGREES", "The board's, counter-clockwise in the image."),
    ] = None,
    z_offset: Annotated[float | None, option("--z-offset", "MM", "Added to each LED's z.")] = None,
    trust_geometry: Annotated[
        bool,
        typer.Option(
            "--trust-geometry", help="Keep the given geometry, whatever the sources show."
        ),
    ] = False,
    dpc: Annotated[
        bool, typer.Option("--dpc", help="The frames are of four half circles.")
    ] = False,
    dpc_order: Annotated[
        str | None, option("--dpc-order", "HALVES", "Their order; else top,bottom,left,right.")
    ] = None,
    inner_na: Annotated[
        float | None, option("--inner-na", "NA", "They are half rings, from this NA outwards.")
    ] = None,
    illumination_na: Annotated[
        float | None,
        option("--illumination-na", "NA", "Their light ends at this NA; else at the objective's."),
    ] = None,
    cells: Cells = None,
    tile: Tile = None,
    stride: Stride = None,
    cover: Cover = None,
    dark: Annotated[
        str | None, option("--dark", "PATH", "A dark frame, or one for each LED, to subtract.")
    ] = None,
    flat: Annotated[
        str | None,
        option("--flat", "PATH", "A blank slide's frame, or one for each LED, to divide by."),
    ] = None,
    exposure: Annotated[
        str | None,
        option(
            "--exposure", "FILE|LIST", "A number for each LED, to divide by; else the files' times."
        ),
    ] = None,
    gamma: Annotated[
        str | None,
        option("--gamma", "G", "Undo the camera's curve: such as 2.2, srgb, or 1 for linear."),
    ] = None,
    fill_nan: Annotated[float | None, option("--fill-nan", "V", "Replace NaN with V.")] = None,
    labels: Annotated[
        str | None, option("--labels", "FILE", "A CSV or XLSX of source and label, or an array.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        option("--targets", "PATH", "Image labels: a folder, an array, or once for each field."),
    ] = None,
    label_kind: Annotated[
        str | None,
        option("--label-kind", "KIND", "class or value for --labels; image or mask for --targets."),
    ] = None,
    level: Annotated[
        list[int] | None, option("--level", "N", "Quantise the targets to N values; may repeat.")
    ] = None,
    group: Group = None,
    val_fraction: ValFraction = None,
    test_fraction: TestFraction = None,
    split_seed: SplitSeed = None,
    dtype: Annotated[
        str | None, option("--dtype", "TYPE", "float16 or float32; else whichever the values need.")
    ] = None,
    scale: Annotated[
        float | None, option("--scale", "S", "Record a factor that loaders multiply by.")
    ] = None,
    about: About = None,
    force: Force = False,
) -> None:
    """Turn your own acquisition into a store."""
    options = {
        **locals(),
        "sources": expanded(sources),
        "wavelength": wavelengths(wavelength),
        "center": numbers("--center", center, "such as 7,7.2"),
    }
    from multiled.datasets import import_data

    for line in import_data(**options).lines:
        tell(line)
