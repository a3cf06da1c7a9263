"""Puts the sub-commands together, and turns a user's mistake into one message."""

from __future__ import annotations

import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from multiled.scripts import (
    _calibrate,
    _demo,
    _download,
    _import,
    _info,
    _merge,
    _prepare,
    _reconstruct,
    _show,
    _simulate,
    _tasks,
    _verify,
)
from multiled.scripts._common import say

app = typer.Typer(
    help="Data sets for multi-LED microscopy.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (
    _demo,
    _download,
    _import,
    _calibrate,
    _reconstruct,
    _merge,
    _prepare,
    _simulate,
    _tasks,
    _info,
    _show,
    _verify,
):
    app.command(_module.__name__.rpartition("._")[2])(_module.command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, and exit."""
    # A scheduler's SIGTERM then removes a partial file, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            app(arguments, prog_name="multiled")
    except (ValueError, TypeError, IndexError, OSError, MemoryError) as error:
        say(f"Error: {error}", error=True)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, before)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    say(f"Warning: {message}", error=True)
