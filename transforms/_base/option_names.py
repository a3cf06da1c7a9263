"""How a message names an option: as an argument in Python, and as a flag in the command.

A message marks each option by calling one of these functions as it is put together. Nothing
rewrites a finished message, so a user's own names in it stay as they are.
"""

from __future__ import annotations

import contextlib
import contextvars
import re
from collections.abc import Collection, Iterator, Mapping

# The arguments of the command that is running; None in Python. It is no context variable, since
# a worker's thread would not see that.
_arguments_with_flags: Collection[str] | None = None
# The options that were not given, and whose values come from a store; and that store's name.
_inherited: contextvars.ContextVar[tuple[Mapping[str, object], str | None]] = (
    contextvars.ContextVar("inherited options", default=({}, None))
)


@contextlib.contextmanager
def naming_flags(arguments: Collection[str]) -> Iterator[None]:
    """Have messages name these arguments by their flags, while a command runs."""
    global _arguments_with_flags
    before, _arguments_with_flags = _arguments_with_flags, arguments
    try:
        yield
    finally:
        _arguments_with_flags = before


@contextlib.contextmanager
def naming_inherited(values: Mapping[str, object], store: str | None) -> Iterator[None]:
    """Have messages say that these options have their values from a store."""
    token = _inherited.set((values, store))
    try:
        yield
    finally:
        _inherited.reset(token)


def in_python(advice: str, in_command: str = "") -> str:
    """Return advice that only a program can follow, or else what the command says in its place."""
    return advice if _arguments_with_flags is None else in_command


def option(name: str, value: object = None) -> str:
    """Name an option, as ``tile=`` or ``--tile``; with a value, as ``tile=32`` or ``--tile 32``."""
    named = flag(name, value) if _has_flag(name) else _as_argument(name, value)
    return named + _origin(name, value)


def option_of_another_command(name: str, value: object = None) -> str:
    """Name an option that the running command may lack, as in advice to import again."""
    return _as_argument(name, value) if _arguments_with_flags is None else flag(name, value)


def subject(name: str) -> str:
    """Name the option that a sentence is about, as ``val_fraction`` or ``--val-fraction``."""
    return (flag(name, None) if _has_flag(name) else name) + _origin(name, None)


def _origin(name: str, value: object) -> str:
    values, store = _inherited.get()
    if (inherited := values.get(name)) is None:
        return ""
    if value is None:
        return f" (now as in {store})"
    # Any other value is advice.
    as_typed = ",".join(map(str, inherited)) if isinstance(inherited, list) else inherited
    return f" (from {store})" if value in (inherited, as_typed) else ""


def _has_flag(name: str) -> bool:
    return name in (_arguments_with_flags or ())


def _as_argument(name: str, value: object) -> str:
    if not isinstance(value, str):
        return f"{name}={'' if value is None else value}"
    return f"{name}=r'{value}'" if "\\" in value else f"{name}={value!r}"


def flag(name: str, value: object) -> str:
    """Name an option as a flag also in Python, as within a command to run."""
    named = f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return named
    # Double quotes are the only ones that cmd knows.
    return f"{named} {value}" if re.fullmatch(r"[\w.,-]+", str(value)) else f'{named} "{value}"'
