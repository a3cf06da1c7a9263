"""The sub-commands that list tasks and get their data: tasks, download, prepare and simulate."""

from typing import Annotated

import typer

from multiled.scripts._common import About, Force, Root, Target, option, say, tell


def tasks_command(root: Root = None) -> None:
    """List the tasks: whether each is here, its size and licence, and how to get it."""
    from multiled.datasets import list_tasks
    from multiled.datasets._view.info import described

    for name in list_tasks():
        say(f"{name:<19} {described(name, root)}")


def download_command(
    task: Annotated[
        str, typer.Argument(metavar="TASK|ADDRESS", help="A public task, or a store on a server.")
    ],
    root: Root = None,
    target: Target = None,
    renew: Annotated[
        bool, typer.Option("--renew", help="Replace its store if that is out of date.")
    ] = False,
) -> None:
    """Fetch a public task or a whole store, and make it ready to load."""
    from multiled.datasets import download
    from multiled.datasets._runtime.paths import without_secrets

    tell(f"{without_secrets(task)} is ready in {download(task, root, target=target, renew=renew)}")


def prepare_command(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's name.")],
    root: Root = None,
    target: Target = None,
    about: About = None,
    force: Force = False,
) -> None:
    """Turn a task's own files into a store with identical batches."""
    from multiled.datasets import prepare

    tell(f"Wrote {prepare(task, root, target=target, about=about, force=force)}")


def simulate_command(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK", help="malaria, mnist, hela or pan; with --specimens, any name."
        ),
    ],
    root: Root = None,
    samples: Annotated[
        int | None, typer.Option("--samples", metavar="N", help="How many samples.")
    ] = None,
    size: Annotated[
        int | None, typer.Option("--size", metavar="PX", help="The frames' side.")
    ] = None,
    seed: Annotated[
        int, typer.Option("--seed", metavar="S", help="Fixes specimens and noise.")
    ] = 0,
    source: Annotated[
        str | None,
        typer.Option("--source", metavar="FILE", help="Real digits for mnist, as IDX or CSV."),
    ] = None,
    layout: Annotated[
        str | None, option("--layout", "STORE", "Take the microscope of this store.")
    ] = None,
    specimens: Annotated[
        str | None, option("--specimens", "FILE", "Your own complex transmissions, as an array.")
    ] = None,
    labels: Annotated[
        str | None, option("--labels", "FILE", "An array with a label for each of those.")
    ] = None,
    about: About = None,
    force: Force = False,
) -> None:
    """Write simulated data for a task, from an optical model."""
    options = {**locals()}
    from multiled.datasets import simulate

    path = simulate(**options)
    tell(f"Wrote simulated data to {path}")
