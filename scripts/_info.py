"""``multiled info``."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, cast

import typer

from multiled.scripts._common import Root, TaskOrFile, say
from multiled.scripts._options import Target


def command(
    task: TaskOrFile,
    root: Root = None,
    target: Target = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a task or a store."""
    from multiled.datasets import info

    facts = info(task, root, target=cast(Any, target))
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for name, text in _lines(facts):
        say(f"{name:<9} {text}")


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def pairs(values: dict[str, Any]) -> str:
        return ", ".join(f"{name} {value}" for name, value in values.items())

    yield "path", facts["path"]
    yield (
        "origin",
        "simulated data, not measurements" if facts["simulated"] else facts["origin"]["kind"],
    )
    yield "samples", f"{facts['samples']}: {pairs(facts['splits'])}"
    yield "stack", f"{tuple(facts['shape'])}, {facts['dtype']}"
    yield (
        "LEDs",
        pairs({"channels": facts["num_leds"], **{k: v for k, v in facts["layout"].items() if v}}),
    )
    low, high = facts["range"]
    yield (
        "range",
        f"{low:g} to {high:g}" + ("" if facts["range_is_exact"] else ", in a few samples"),
    )
    if facts["scale"] != 1:
        yield "scale", f"{facts['scale']:g}, which loaders apply"
    elif facts["suggested_scale"] != 1:
        yield (
            "scale",
            f"none; values this large stall training, so use scale={facts['suggested_scale']:g}",
        )
    if error := facts["origin"].get("rounding_error"):
        yield "rounding", f"error at most {error:.3g}"
    if error := facts["origin"].get("target_rounding_error"):
        yield "rounding", f"error of the targets at most {error:.3g}"
    shape = f" {tuple(facts['label_shape'])}" if facts["label_shape"] else ""
    yield "labels", f"{facts['label_kind'] or 'none'}{shape}"
    if left_out := facts["origin"].get("left_out"):
        yield "left out", pairs(left_out)
    if made := facts["origin"].get("reconstruction"):
        yield "", f"reconstructed, not measured: {pairs(made)}"
    if facts["class_counts"]:
        names = dict(enumerate(facts["class_names"] or ()))
        counts = facts["class_counts"].items()
        yield "classes", ", ".join(f"{names.get(int(one), one)}: {count}" for one, count in counts)
    for name in ("levels", "columns"):
        if facts[name]:
            yield name, ", ".join(map(str, facts[name]))
