"""What users are told: the one way to warn, and text that is safe to print."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Sequence
from typing import TextIO


def printable(text: str) -> str:
    """Spell out control characters, so that text from a user's file cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_line(line: str, stream: TextIO | None = None) -> None:
    """Print text as text, also where the stream's encoding lacks some of its characters."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def first_few(texts: Sequence[str], most: int, separator: str = ", ") -> str:
    """Join at most so many texts, with dots for any others."""
    return separator.join([*texts[:most], "..."] if len(texts) > most else texts)


def counted(count: int, noun: str) -> str:
    """Return "1 sample" or "2 samples"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the line of the user's code that led here."""
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("multiled."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
