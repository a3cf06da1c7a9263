"""What the sub-commands share: their flags, and how they print."""

import contextvars
import sys
from typing import Annotated, Any

import typer

Root = Annotated[
    str | None,
    typer.Option(
        "--root", metavar="DIR", help="The data's folder; else $MULTILED_DATA, else ./data."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
TaskOrFile = Annotated[str, typer.Argument(metavar="TASK|FILE", help="A task's name, or a store.")]


IS_QUIET = contextvars.ContextVar("is_quiet", default=False)


def say(line: str, error: bool = False) -> None:
    """Print one line. Text from a user's files stays text, whatever the terminal can show."""
    from multiled.transforms._base.messages import print_line

    print_line(line, sys.stderr if error else sys.stdout)


def tell(line: str) -> None:
    """Say what was done, unless the user has asked for quiet."""
    if not IS_QUIET.get():
        say(line)


def option(flag: str, metavar: str, text: str) -> Any:
    # The flag is spelt out, as some versions of typer take a metavar such as NA for its name.
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


def numbers(flag: str, texts: list[str] | None, example: str) -> list[float] | None:
    """Return the numbers of a flag that may repeat, or list them with commas."""
    from multiled.transforms import InputError

    try:
        return (
            [float(word) for word in " ".join(texts).replace(",", " ").split()] if texts else None
        )
    except ValueError:
        raise InputError(f"{flag} takes numbers {example}; got {texts}") from None


def expanded(names: list[str]) -> list[str]:
    """Expand ``*`` and ``?`` in the names of inputs, which the shells of Windows leave to us."""
    from multiled.datasets._runtime.paths import matching_files

    return [found for name in names for found in matching_files(name) or [name]]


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
Cells = Annotated[
    list[str] | None,
    option("--cells", "PATH", "Cut a tile round each cell: a table of source, x and y, or masks."),
]
About = Annotated[
    str | None,
    option("--about", "FILE.json", "Record a title, description, authors, licence and doi."),
]
Stride = Annotated[int | None, option("--stride", "N", "The step between tiles; else the tile.")]
Group = Annotated[
    str | None,
    option("--group", "COLUMN", "A column whose groups stay in one split."),
]
ValFraction = Annotated[float | None, option("--val-fraction", "F", "The share for val; else 0.2.")]
TestFraction = Annotated[float | None, option("--test-fraction", "F", "The share for test.")]
SplitSeed = Annotated[int | None, option("--split-seed", "S", "Fixes which fields are held out.")]
Cover = Annotated[
    bool | None,
    typer.Option(
        "--cover/--no-cover", help="Add the tiles that reach the margins.", show_default=False
    ),
]
InputStore = Annotated[str, typer.Argument(metavar="IN.h5", help="A store, as import writes it.")]
Target = Annotated[
    str | None,
    option("--target", "NAME", "Which labels, of a public set that has several."),
]
MinQuality = Annotated[
    float | None,
    option("--min-quality", "Q", "Leave out labels that scored lower; 0 keeps them all."),
]
