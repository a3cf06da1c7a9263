"""What the sub-commands share."""

import contextvars
import dataclasses
import sys
from collections.abc import Mapping
from typing import Annotated

import typer

from multiled.scripts._flags import naming_flags

Root = Annotated[
    str | None,
    typer.Option(
        "--root", metavar="DIR", help="The data's folder; else $MULTILED_DATA, else ./data."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
TaskOrFile = Annotated[str, typer.Argument(metavar="TASK|FILE", help="A task's name, or a store.")]


@dataclasses.dataclass
class Run:
    """What the helpers below must know of the command that is running."""

    flags: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by argument
    is_quiet: bool = False


CURRENT_RUN: contextvars.ContextVar[Run] = contextvars.ContextVar("run")


def say(line: str, error: bool = False) -> None:
    """Print one line. Text from a user's files stays text, whatever the terminal can show."""
    from multiled.transforms._base.messages import printable

    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def with_flags(message: object) -> str:
    """Return the library's message in the words of the command."""
    return naming_flags(str(message), CURRENT_RUN.get().flags)


def tell(line: str) -> None:
    """Say what was done, unless the user has asked for quiet."""
    if not CURRENT_RUN.get().is_quiet:
        say(line)
