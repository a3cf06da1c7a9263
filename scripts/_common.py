"""What the sub-commands share."""

import sys
from typing import Annotated

import typer

Root = Annotated[
    str | None,
    typer.Option(
        "--root", metavar="DIR", help="The data's folder; else $MULTILED_DATA, else ./data."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
TaskOrFile = Annotated[str, typer.Argument(metavar="TASK|FILE", help="A task's name, or a store.")]


def say(line: str, error: bool = False) -> None:
    """Print one line. Text from a user's files stays text, whatever the terminal can show."""
    from multiled.transforms._base.messages import printable

    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)
