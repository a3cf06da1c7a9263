"""The sub-commands that draw: show, explore and demo."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from multiled.scripts._common import MinQuality, Root, TaskOrFile, say, tell

# How the notebook, which runs in a process of its own, learns what to open.
SETTINGS_VARIABLE = "MULTILED_EXPLORE"
_SECONDS_TO_STOP = 5


def show_command(
    task: TaskOrFile,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT.png", help="The picture to write.")
    ],
    root: Root = None,
    index: Annotated[
        int, typer.Option("--index", metavar="I", help="Which sample of the split.")
    ] = 0,
    split: Annotated[
        str, typer.Option("--split", metavar="NAME", help="train, val, test or all.")
    ] = "all",
    led: Annotated[
        int | None,
        typer.Option("--led", metavar="N", help="Draw this frame large, with its histogram."),
    ] = None,
    shift: Annotated[
        str, typer.Option("--shift", metavar="CODE", help="Mark what this shift drops.")
    ] = "",
    shift_mode: Annotated[
        str, typer.Option("--shift-mode", metavar="MODE", help="That shift's mode: crop or fill.")
    ] = "crop",
    level: Annotated[
        int | None, typer.Option("--level", metavar="N", help="The label's level.")
    ] = None,
    led_order: Annotated[
        str | None, typer.Option("--led-order", metavar="NAME", help="Read the grid in this order.")
    ] = None,
    min_quality: MinQuality = None,
) -> None:
    """Draw a sample's images where their LEDs sit on the board."""
    options = {**locals()}
    from multiled.datasets import show

    tell(f"Wrote {show(**options)}")


def explore_command(
    task: Annotated[
        str | None, typer.Argument(metavar="[TASK|FILE]", help="What to open first.")
    ] = None,
    root: Root = None,
    port: Annotated[
        int | None,
        typer.Option("--port", metavar="N", min=1, max=65535, help="Else a free one."),
    ] = None,
    headless: Annotated[
        bool, typer.Option("--headless", help="Print the address, and open no browser.")
    ] = False,
) -> None:
    """Look at your data in a browser, served to this machine alone."""
    if not all(map(importlib.util.find_spec, ("marimo", "anywidget"))):
        say("Error: explore needs the extra named notebook: pip install marimo anywidget", True)
        raise typer.Exit(1)
    if task is not None:
        from multiled.datasets._view.explorer.catalog import check_exists

        check_exists(task, root)
    notebook = Path(__file__).with_name("_explorer_notebook.py")
    serve = [sys.executable, "-m", "marimo", "run", str(notebook), "--host", "127.0.0.1"]
    serve += [*(["--port", str(port)] if port else []), *(["--headless"] if headless else [])]
    settings = {SETTINGS_VARIABLE: json.dumps({"first": task, "root": root})}
    # The server's temporary files go into a folder of ours, which is removed however it ends.
    with tempfile.TemporaryDirectory(prefix="multiled-", ignore_cleanup_errors=True) as scratch:
        server = subprocess.Popen(serve, env=os.environ | settings | {"TMPDIR": scratch})
        try:
            raise typer.Exit(server.wait())
        finally:
            _stop(server)


def _stop(server: "subprocess.Popen[bytes]") -> None:
    server.terminate()
    try:
        server.wait(_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


def demo_command(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the picture.")
    ] = "multiled-demo",
) -> None:
    """Simulate, load and shift all four tasks, and save a picture."""
    from multiled.datasets import demo

    demo(output)
