"""``multiled import``."""

from typing import Annotated, Any

import typer

from multiled.scripts._common import Force, say


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Each a field of view, or an array of many: a folder of TIFF or PNG files, "
            "a multi-page TIFF, MAT, HDF5, .npy or .npz.",
        ),
    ],
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT.h5", help="The store.")],
    colors: Annotated[int, _option("N", "Each N sources in a row are one field's colours.")] = 1,
    key: Annotated[str | None, _option("NAME", "Which array, if a file has several.")] = None,
    axes: Annotated[str | None, _option("AXES", "Such as YXC or NCYX, if ambiguous.")] = None,
    grid: Annotated[str | None, _option("RxC", "The LED grid, such as 15x15.")] = None,
    order: Annotated[
        str | None, _option("NAME", "raster, column, snake, or such as spiral-right-down.")
    ] = None,
    name_pattern: Annotated[
        str | None, _option("REGEX", "Finds the groups row and col in file names.")
    ] = None,
    positions: Annotated[
        str | None, _option("FILE", "LED positions: CSV, JSON or FILE:KEY.")
    ] = None,
    units: Annotated[
        str | None, _option("UNIT", "Of the positions: mm (default), m, cm or um.")
    ] = None,
    na: Annotated[float | None, _option("NA", "The objective's numerical aperture.")] = None,
    pitch: Annotated[float | None, _option("MM", "Between neighbouring LEDs.")] = None,
    height: Annotated[float | None, _option("MM", "From the board to the sample.")] = None,
    wavelength: Annotated[
        list[str] | None, _option("NM", "One for each colour, such as 630,532,475.")
    ] = None,
    pixel_size: Annotated[float | None, _option("UM", "A pixel's side at the sample.")] = None,
    orientation: Annotated[
        str | None,
        _option("NAME", "Where growing column and row point in the image, such as right-down."),
    ] = None,
    tile: Annotated[int | None, _option("N", "Cut fields into tiles of N x N pixels.")] = None,
    stride: Annotated[int | None, _option("N", "The step between tiles; else the tile.")] = None,
    dark: Annotated[str | None, _option("FILE", "A dark frame to subtract, down to 0.")] = None,
    fill_nan: Annotated[float | None, _option("V", "Replace NaN with V.")] = None,
    labels: Annotated[
        str | None, _option("FILE", "A CSV of source and label, or an array.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        _option("PATH", "Image labels: a folder, an array, or once for each field."),
    ] = None,
    level: Annotated[
        list[int] | None, _option("N", "Quantise the targets to N values; may repeat.")
    ] = None,
    group: Annotated[
        str | None, _option("COLUMN", "A column of --labels whose groups stay in one split.")
    ] = None,
    val_fraction: Annotated[float | None, _option("F", "The share for val; else 0.2.")] = None,
    test_fraction: Annotated[float, _option("F", "The share for test; else none.")] = 0.0,
    split_seed: Annotated[int, _option("S", "Fixes which fields are held out.")] = 0,
    dtype: Annotated[str, _option("TYPE", "For floats: float16 (default) or float32.")] = "float16",
    scale: Annotated[
        float | None, _option("S", "Record a factor that loaders multiply by.")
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
