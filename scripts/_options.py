"""The flags that several sub-commands have."""

from typing import Annotated, Any

import typer


def option(flag: str, metavar: str, text: str) -> Any:
    # The flag is spelt out, as some versions of typer take a metavar such as NA for its name.
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


def numbers(flag: str, texts: list[str] | None, example: str) -> list[float] | None:
    """Return the numbers of a flag that may repeat, or list them with commas."""
    try:
        return [float(one) for one in " ".join(texts).replace(",", " ").split()] if texts else None
    except ValueError:
        raise ValueError(f"{flag} takes numbers {example}; got {texts}") from None


def wavelengths(texts: list[str] | None) -> list[float] | None:
    return numbers("--wavelength", texts, "in nm, such as 630,532,475")


Output = Annotated[str, typer.Option("--output", "-o", metavar="OUT.h5", help="The store.")]
Na = Annotated[float | None, option("--na", "NA", "The objective's numerical aperture.")]
Pitch = Annotated[float | None, option("--pitch", "MM", "Between neighbouring LEDs.")]
Height = Annotated[float | None, option("--height", "MM", "From the board to the sample.")]
Wavelength = Annotated[
    list[str] | None, option("--wavelength", "NM", "One for each colour, such as 630,532,475.")
]
PixelSize = Annotated[float | None, option("--pixel-size", "UM", "A pixel's side at the sample.")]
Tile = Annotated[int | None, option("--tile", "N", "Cut fields into tiles of N x N pixels.")]
Stride = Annotated[int | None, option("--stride", "N", "The step between tiles; else the tile.")]
Group = Annotated[
    str | None,
    option("--group", "COLUMN", "A column whose groups stay in one split."),
]
ValFraction = Annotated[float | None, option("--val-fraction", "F", "The share for val; else 0.2.")]
Cover = Annotated[bool, typer.Option("--cover", help="Add the tiles that reach the margins.")]
InputStore = Annotated[str, typer.Argument(metavar="IN.h5", help="A store, as import writes it.")]
Target = Annotated[
    str | None,
    option("--target", "NAME", "BSCCM's: class, class10, markers, fluorescence or phase."),
]
