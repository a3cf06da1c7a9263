"""The sub-commands for a model's results: evaluate, compare and export."""

import json
from typing import Annotated, Any

import typer

from multiled.scripts._common import Force, MinQuality, Root, Target, TaskOrFile, option, say, tell

_PLOT_SIGNATURE = "multiled scores"
_FORMS = "A row for each sample of the split, or whole fields."
Split = Annotated[str, typer.Option("--split", metavar="NAME", help="train, val, test or all.")]
Level = Annotated[int | None, option("--level", "N", "The labels' level.")]
Per = Annotated[str | None, option("--per", "COLUMN", "Score each of this column's groups once.")]
Planes = Annotated[
    str | None, option("--planes", "N,N", "The label's planes that were predicted; else all.")
]
Phase = Annotated[
    str | None, option("--phase", "N,N", "The label's planes that are phases in radians.")
]
Resampled = Annotated[
    str | None, option("--group", "COLUMN", "Resample this column's groups for the intervals.")
]
AreFields = Annotated[
    bool | None,
    typer.Option(
        "--whole-fields/--no-whole-fields",
        help="Whether the predictions are whole fields; else their size tells.",
        show_default=False,
    ),
]
Seed = Annotated[int, option("--seed", "S", "Fixes the resampling.")]
Plot = Annotated[str | None, option("--plot", "PICTURE", "Draw the result.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def evaluate_command(
    task: TaskOrFile,
    predictions: Annotated[str, typer.Argument(metavar="PREDICTIONS.npy", help=_FORMS)],
    root: Root = None,
    split: Split = "val",
    level: Level = None,
    target: Target = None,
    min_quality: MinQuality = None,
    per: Per = None,
    planes: Planes = None,
    phase: Phase = None,
    group: Resampled = None,
    whole_fields: AreFields = None,
    seed: Seed = 0,
    plot: Plot = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Score a model's predictions against a split's labels."""
    options = dict(locals())
    _score([options.pop("predictions")], **options)


def compare_command(
    task: TaskOrFile,
    a: Annotated[str, typer.Argument(metavar="A.npy", help=_FORMS)],
    b: Annotated[str, typer.Argument(metavar="B.npy", help="The same, of another model.")],
    root: Root = None,
    split: Split = "val",
    level: Level = None,
    target: Target = None,
    min_quality: MinQuality = None,
    per: Per = None,
    planes: Planes = None,
    phase: Phase = None,
    group: Resampled = None,
    whole_fields: AreFields = None,
    seed: Seed = 0,
    plot: Plot = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Give each score of A less that of B, with an interval from the same draws."""
    options = dict(locals())
    _score([options.pop("a"), options.pop("b")], **options)


def _score(files: list[str], task: str, plot: str | None, as_json: bool, **options: Any) -> None:
    from multiled.datasets import compare, evaluate, get_dataset
    from multiled.datasets._formats.numpy_files import map_npy
    from multiled.datasets._runtime.output_files import check_picture, save_figure
    from multiled.datasets._runtime.paths import as_path

    force, paths = options.pop("force"), list(map(as_path, files))
    if plot is not None:
        check_picture(as_path(plot), _PLOT_SIGNATURE, force, [*paths, as_path(task)], None)
    for name in ("planes", "phase"):
        if options[name] is not None:
            options[name] = options[name].replace(",", " ").split()
    a, *b = map(map_npy, paths)
    of_data = {
        name: options.pop(name) for name in ("root", "split", "level", "target", "min_quality")
    }
    dataset = get_dataset(task, storage="mmap", **of_data)
    scores = compare(a, b[0], dataset, **options) if b else evaluate(a, dataset, **options)
    if as_json:
        print(json.dumps(scores.as_dict(), indent=2))
    for line in [] if as_json else str(scores).splitlines():
        say(line)
    if plot is not None:
        save_figure(scores.plot(), as_path(plot), _PLOT_SIGNATURE)


def export_command(
    data: TaskOrFile,
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="OUT", help="An .ome.tif or .ome.zarr to write."),
    ],
    what: Annotated[str | None, option("--what", "NAME", "stacks (default) or labels.")] = None,
    root: Root = None,
    split: Annotated[
        str | None, option("--split", "NAME", "Only the fields of train, val or test.")
    ] = None,
    level: Annotated[int | None, option("--level", "N", "The label's level.")] = None,
    min_quality: MinQuality = None,
    force: Force = False,
) -> None:
    """Write whole fields for Fiji or napari, as OME-TIFF or OME-Zarr."""
    options = {**locals()}
    from multiled.datasets import export

    tell(f"Wrote {export(**options)}")
