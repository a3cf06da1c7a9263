"""The sub-commands that tell of a store: info and verify."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from multiled.scripts._common import Root, Target, TaskOrFile, say, tell

# Results of a step that have a line of their own, or that only repeat its inputs at length.
_NOT_PRINTED = ("sources", "source_files", "rounding_error", "target_rounding_error", "left_out")


def info_command(
    task: TaskOrFile,
    root: Root = None,
    target: Target = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a task or a store."""
    from multiled.datasets import info

    facts = info(task, root, target=target)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for name, text in _lines(facts):
        say(f"{name:<9} {text}")


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from multiled.datasets._fields.findings import summary_lines
    from multiled.datasets._store.about import about_lines

    def pairs(values: dict[str, Any]) -> str:
        return ", ".join(f"{name} {value}" for name, value in values.items())

    for about in facts["about"]:
        yield from (
            ("about" if name == "description" else name, text) for name, text in about_lines(about)
        )
    yield "path", facts["path"]
    yield (
        "origin",
        "simulated data, not measurements" if facts["simulated"] else facts["origin"]["kind"],
    )
    yield "samples", f"{facts['samples']}: {pairs(facts['splits'])}"
    if poor := facts["poor_labels"]:
        yield "left out", f"{pairs(poor)}, for their labels' low scores; min_quality=0 keeps them"
    at_level = f" at level {facts['level']}" if facts["level"] else ""
    for split, fingerprint in facts["fingerprints"].items():
        if fingerprint:
            yield split, f"fingerprint {fingerprint}{at_level}"
        elif facts["splits"][split] > poor.get(split, 0):
            yield (
                split,
                "no fingerprint: its transform is random, or it needs multiled prepare first",
            )
    if facts["fields"]:
        sizes = (f"{group['count']} of {tuple(group['size'])}" for group in facts["fields"])
        yield "fields", ", ".join(sizes)
    if facts["group"]:
        yield "split by", facts["group"]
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
    for line in summary_lines(facts["findings"]):
        yield "frames", line
    shape = f" {tuple(facts['label_shape'])}" if facts["label_shape"] else ""
    yield "labels", f"{facts['label_kind'] or 'none'}{shape}"
    if left_out := facts["origin"].get("left_out"):
        yield "left out", pairs(left_out)
    if made := facts["origin"].get("reconstruction"):
        yield "", f"reconstructed, not measured: {pairs(made)}"
    if facts["class_counts"]:
        names = dict(enumerate(facts["class_names"] or ()))
        counts = facts["class_counts"].items()
        yield (
            "classes",
            ", ".join(f"{names.get(int(number), number)}: {count}" for number, count in counts),
        )
    for name in ("levels", "columns"):
        if facts[name]:
            yield name, ", ".join(map(str, facts[name]))
    for number, step in enumerate(facts["history"], 1):
        yield "history" if number == 1 else "", f"{number}. {_step_text(step)}"


def _step_text(step: dict[str, Any]) -> str:
    def listed(values: dict[str, Any]) -> str:
        said = {
            name: value
            for name, value in values.items()
            if value not in (None, []) and value is not False
        }
        return ", ".join(f"{name} {_short(value)}" for name, value in said.items())

    text = " ".join(filter(None, [step["step"], _short(step["inputs"], " ")]))
    if step["output"]:
        text += f" to {step['output']}"
    if step["step"] == "reconstruct":
        text += f", by version {step['method_version']} of the solver"
    if settings := listed(step["settings"]):
        text += f", with {settings}"
    found = listed(
        {name: value for name, value in step["results"].items() if name not in _NOT_PRINTED}
    )
    return f"{text}; found {found}" if found else text


def _short(value: Any, separator: str = ",") -> str:
    from multiled.transforms._base.messages import first_few

    if isinstance(value, list):
        return first_few([_short(item) for item in value], 6, separator)
    return f"{value:g}" if isinstance(value, float) else str(value)


def verify_command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A store, or its address.")],
) -> None:
    """Check a store against its checksums; exit 1 if it is damaged."""
    from multiled.datasets import verify
    from multiled.datasets._runtime.paths import without_secrets

    if result := verify(file):
        tell(f"{without_secrets(file)} is intact")
        return
    say(f"{without_secrets(file)} is damaged, in: {', '.join(result.damaged_parts)}")
    if result.damaged_samples:
        say(f"Damaged samples: {', '.join(map(str, result.damaged_samples))}")
    raise typer.Exit(1)
