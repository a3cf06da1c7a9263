"""``multiled import``."""

from typing import Annotated, Any

import typer

from multiled.scripts._common import Force, say


def _option(flag: str, metavar: str, text: str) -> Any:
    # The flag is spelt out, as some versions of typer take a metavar such as NA for its name.
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Each a field of view, or an array of many: a folder of images, a TIFF "
            "(also OME, ImageJ, Micro-Manager and NDTiff), MAT, HDF5, .npy or .npz.",
        ),
    ],
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT.h5", help="The store.")],
    colors: Annotated[
        int, _option("--colors", "N", "Each N sources in a row are one field's colours.")
    ] = 1,
    key: Annotated[
        str | None, _option("--key", "NAME", "Which array, if a file has several.")
    ] = None,
    axes: Annotated[
        str | None,
        _option("--axes", "AXES", "A letter for each axis, such as YXC or TZCYX; C has the LEDs."),
    ] = None,
    plane: Annotated[
        str | None, _option("--plane", "NAME", "Of colour frames: red, green, blue or all.")
    ] = None,
    grid: Annotated[str | None, _option("--grid", "RxC", "The LED grid, such as 15x15.")] = None,
    order: Annotated[
        str | None,
        _option("--order", "NAME", "raster, column, snake, or such as spiral-right-down."),
    ] = None,
    name_pattern: Annotated[
        str | None,
        _option("--name-pattern", "REGEX", "Finds the groups row and col, or led, in file names."),
    ] = None,
    positions: Annotated[
        str | None, _option("--positions", "FILE", "LED positions: CSV, JSON or FILE:KEY.")
    ] = None,
    units: Annotated[
        str | None, _option("--units", "UNIT", "Of the positions: mm (default), m, cm or um.")
    ] = None,
    na: Annotated[
        float | None, _option("--na", "NA", "The objective's numerical aperture.")
    ] = None,
    pitch: Annotated[float | None, _option("--pitch", "MM", "Between neighbouring LEDs.")] = None,
    height: Annotated[
        float | None, _option("--height", "MM", "From the board to the sample.")
    ] = None,
    wavelength: Annotated[
        list[str] | None, _option("--wavelength", "NM", "One for each colour, such as 630,532,475.")
    ] = None,
    pixel_size: Annotated[
        float | None, _option("--pixel-size", "UM", "A pixel's side at the sample.")
    ] = None,
    orientation: Annotated[
        str | None,
        _option(
            "--orientation",
            "NAME",
            "Where growing column and row point in the image, such as right-down.",
        ),
    ] = None,
    tile: Annotated[
        int | None, _option("--tile", "N", "Cut fields into tiles of N x N pixels.")
    ] = None,
    stride: Annotated[
        int | None, _option("--stride", "N", "The step between tiles; else the tile.")
    ] = None,
    dark: Annotated[
        str | None, _option("--dark", "FILE", "A dark frame to subtract, down to 0.")
    ] = None,
    fill_nan: Annotated[float | None, _option("--fill-nan", "V", "Replace NaN with V.")] = None,
    labels: Annotated[
        str | None, _option("--labels", "FILE", "A CSV of source and label, or an array.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        _option("--targets", "PATH", "Image labels: a folder, an array, or once for each field."),
    ] = None,
    label_kind: Annotated[
        str | None,
        _option(
            "--label-kind", "KIND", "class or value for --labels; image or mask for --targets."
        ),
    ] = None,
    level: Annotated[
        list[int] | None, _option("--level", "N", "Quantise the targets to N values; may repeat.")
    ] = None,
    group: Annotated[
        str | None,
        _option("--group", "COLUMN", "A column of --labels whose groups stay in one split."),
    ] = None,
    val_fraction: Annotated[
        float | None, _option("--val-fraction", "F", "The share for val; else 0.2.")
    ] = None,
    test_fraction: Annotated[
        float, _option("--test-fraction", "F", "The share for test; else none.")
    ] = 0.0,
    split_seed: Annotated[
        int, _option("--split-seed", "S", "Fixes which fields are held out.")
    ] = 0,
    dtype: Annotated[
        str, _option("--dtype", "TYPE", "For floats: float16 (default) or float32.")
    ] = "float16",
    scale: Annotated[
        float | None, _option("--scale", "S", "Record a factor that loaders multiply by.")
    ] = None,
    force: Force = False,
) -> None:
    """Turn your own acquisition into a store."""
    options = {**locals(), "wavelength": _wavelengths(wavelength)}
    from multiled.datasets import import_data

    for line in import_data(**options).lines:
        say(line)


def _wavelengths(texts: list[str] | None) -> list[float] | None:
    try:
        return [float(one) for one in " ".join(texts).replace(",", " ").split()] if texts else None
    except ValueError:
        raise ValueError(
            f"--wavelength takes numbers in nm, such as 630,532,475; got {texts}"
        ) from None
