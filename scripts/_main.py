"""Puts the sub-commands together, and turns a user's mistake into one message."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import inspect
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import typer

from multiled.scripts import (
    _calibrate,
    _demo,
    _download,
    _explore,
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
from multiled.scripts._common import CURRENT_RUN, Run, say, with_flags
from multiled.scripts._flags import naming_flags

app = typer.Typer(
    help="Data sets for multi-LED microscopy.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Quiet = Annotated[
    bool,
    typer.Option("--quiet", "-q", help="Print only what was asked for, warnings and errors."),
]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"multiled {importlib.metadata.version('multiled')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
    quiet: Quiet = False,
) -> None:
    CURRENT_RUN.get().is_quiet = quiet


def _add_command(name: str, command: Callable[..., None]) -> None:
    """Add a sub-command, which also takes ``--quiet``."""

    @functools.wraps(command)
    def run(context: typer.Context, quiet: bool, **arguments: Any) -> None:
        this_run = CURRENT_RUN.get()
        this_run.flags = {
            str(one.name): one.opts[0] for one in context.command.params if one.opts[0][:2] == "--"
        }
        this_run.is_quiet |= quiet
        with _hidden_bars() if this_run.is_quiet else contextlib.nullcontext():
            command(**arguments)

    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        *inspect.signature(command).parameters.values(),
        keyword("quiet", default=False, annotation=Quiet),
        keyword("context", annotation=typer.Context),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    app.command(name)(run)


@contextlib.contextmanager
def _hidden_bars() -> Iterator[None]:
    before = os.environ.get("TQDM_DISABLE")
    os.environ["TQDM_DISABLE"] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ["TQDM_DISABLE"]
        else:
            os.environ["TQDM_DISABLE"] = before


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
    _explore,
    _verify,
):
    _add_command(_module.__name__.rpartition("._")[2], _module.command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, and exit.

    Parameters
    ----------
    arguments : list of str, optional
        What follows ``multiled``; by default this process's own arguments.

    Examples
    --------
    >>> import contextlib
    >>> from multiled.scripts import main
    >>> with contextlib.suppress(SystemExit):
    ...     main(["--version"])  # doctest: +ELLIPSIS
    multiled 0...
    """
    # A scheduler's SIGTERM then removes a partial file, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    CURRENT_RUN.set(run := Run())

    def show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
        # It may come from a worker's thread, which does not see the context variable.
        say(f"Warning: {naming_flags(str(message), run.flags)}", error=True)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.simplefilter("ignore", DeprecationWarning)  # pyparsing's are UserWarnings too
            warnings.showwarning = show_warning
            app(arguments, prog_name="multiled")
    except (ValueError, TypeError, IndexError, OSError, MemoryError) as error:
        say(f"Error: {with_flags(error)}", error=True)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, before)
