"""Puts the sub-commands together, and turns a user's mistake into one message."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import inspect
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, get_args

import typer
import typer.core

from multiled.scripts import _import, _info, _results, _steps, _tasks, _view
from multiled.scripts._common import IS_QUIET, say


class _Commands(typer.core.TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Keep an address's password and query out of typer's complaints, which quote it."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            if "://" in (message := getattr(error, "message", "")):
                from multiled.datasets._runtime.paths import without_secrets

                # A password may hold any character, so an address ends only where the next begins.
                address = r"(?s)\w+://(?:(?!\w+://).)*"
                hidden = re.sub(address, lambda found: without_secrets(found[0]), message)
                vars(error).update(message=hidden)
            raise


app = typer.Typer(
    cls=_Commands,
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
    IS_QUIET.set(quiet)


def _add_command(name: str, command: Callable[..., None]) -> None:
    """Add a sub-command, which also takes ``--quiet``."""

    @functools.wraps(command)
    def run(quiet: bool, **arguments: Any) -> None:
        from multiled.transforms._base.errors import InputError
        from multiled.transforms._base.option_names import naming_flags

        IS_QUIET.set(quiet or IS_QUIET.get())
        bars = _hidden_bars() if IS_QUIET.get() else contextlib.nullcontext()
        try:
            with bars, naming_flags(with_flags):
                command(**arguments)
        except BrokenPipeError:  # as after `| head`, which typer ends quietly
            raise
        except (InputError, OSError, MemoryError) as error:  # any other is our bug
            say(f"Error: {error}", error=True)
            raise typer.Exit(1) from None

    with_flags = [
        name
        for name, parameter in inspect.signature(command).parameters.items()
        if isinstance(get_args(parameter.annotation)[1], typer.models.OptionInfo)
    ]
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        *inspect.signature(command).parameters.values(),
        keyword("quiet", default=False, annotation=Quiet),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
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


for _command in (
    _view.demo_command,
    _tasks.download_command,
    _import.import_command,
    _steps.calibrate_command,
    _steps.reconstruct_command,
    _steps.merge_command,
    _tasks.prepare_command,
    _tasks.simulate_command,
    _tasks.tasks_command,
    _info.info_command,
    _view.show_command,
    _view.explore_command,
    _results.evaluate_command,
    _results.compare_command,
    _results.export_command,
    _info.verify_command,
):
    _add_command(_command.__name__.removesuffix("_command"), _command)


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

    def show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
        say(f"Warning: {message}", error=True)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.simplefilter("ignore", DeprecationWarning)  # pyparsing's are UserWarnings too
            warnings.showwarning = show_warning
            # The commands expand wildcards themselves, and only in the names of inputs.
            app(arguments, prog_name="multiled", windows_expand_args=False)
    finally:
        signal.signal(signal.SIGTERM, before)
