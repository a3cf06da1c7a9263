"""What the sub-commands share."""

import contextvars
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


IS_QUIET = contextvars.ContextVar("is_quiet", default=False)


def say(line: str, error: bool = False) -> None:
    """Print one line. Text from a user's files stays text, whatever the terminal can show."""
    from multiled.transforms._base.messages import print_line

    print_line(line, sys.stderr if error else sys.stdout)


def tell(line: str) -> None:
    """Say what was done, unless the user has asked for quiet."""
    if not IS_QUIET.get():
        say(line)
