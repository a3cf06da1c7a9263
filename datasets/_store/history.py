"""The steps that made a store. This is the one record of its past, and all else is worked out."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._store.schema import About, Step

# The steps that begin a store, and what such a store is then called.
FIRST_STEPS = {"import": "imported", "prepare": "prepared", "simulate": "simulated"}
_TILE_SETTINGS = ("tile", "stride", "cover", "cells")
SPLIT_SETTINGS = ("val_fraction", "test_fraction", "split_seed")


def new_step(
    name: str,
    inputs: Iterable[Path],
    output: Path | None,
    settings: Mapping[str, Any],
    about: About | None,
    method_version: int = 1,
) -> Step:
    """Describe a step that is being taken. Files go by their names alone, as stores are shared."""
    step = Step(
        step=name,
        inputs=[path.name for path in inputs],
        output=None if output is None else output.name,
        settings={key: as_plain(value) for key, value in settings.items() if value is not None},
        results={},
        method_version=method_version,
        multiled_version=_installed_version(),
    )
    if about:
        step["about"] = about
    return step


def first_steps(history: Sequence[Step]) -> list[int]:
    """Return for each step the number of the first step that went into its store.

    A merged store has its parts' steps in turn, so a step need not follow from all before it.
    """
    firsts, unmerged = [], [0]
    for number, step in enumerate(history):
        if step["step"] == "merge":
            del unmerged[max(1, len(unmerged) - len(step["inputs"]) + 1) :]
        elif step["step"] in FIRST_STEPS:
            unmerged.append(number)
        firsts.append(unmerged[-1])
    return firsts


def lineage(history: Sequence[Step]) -> list[Step]:
    """Return the steps that a store's first field has been through."""
    return [step for step, first in zip(history, first_steps(history), strict=True) if not first]


def last_step(history: Sequence[Step], name: str) -> Step | None:
    """Return the last step of a kind that a store's first field has been through."""
    return next((step for step in reversed(lineage(history)) if step["step"] == name), None)


def correcting_imports(history: Sequence[Step]) -> list[Step]:
    """Return the imports, but for those of exports, whose frames were corrected before."""
    return [
        step
        for step in history
        if step["step"] == "import"
        and not any("exported" in source for source in step["results"].get("sources") or ())
    ]


def kind_of(history: Sequence[Step]) -> str:
    """Say whether a store was imported, prepared, simulated or merged."""
    kind = FIRST_STEPS.get(history[0]["step"], history[0]["step"])
    return "merged" if kind != "simulated" and last_step(history, "merge") else kind


def later_settings(history: Sequence[Step]) -> dict[str, Any]:
    """Return the settings of an import that reconstructions have replaced since."""
    replaced: dict[str, Any] = {}
    for step in lineage(history):
        if step["step"] == "reconstruct":
            settings = step["settings"]
            replaced |= {"label_kind": "image", "level": None}
            replaced |= {name: settings[name] for name in SPLIT_SETTINGS if name in settings}
            if crop := settings.get("crop"):
                top, left, *_ = (history[0]["settings"] | replaced).get("crop") or (0, 0)
                replaced["crop"] = [top + crop[0], left + crop[1], *crop[2:]]
            if crop or "tile" in settings:
                replaced |= {name: settings.get(name) for name in _TILE_SETTINGS}
    return replaced


def sign_settled_by(history: Sequence[Step]) -> str | None:
    """Say what has settled the sign of a store's phases; None if it is only a convention so far."""
    parts: list[str | None] = []  # for each store that is not yet merged
    for step in history:
        kind, settings, results = step["step"], step["settings"], step["results"]
        if kind == "merge":
            count = max(1, len(step["inputs"]))
            parts[-count:] = [next(filter(None, parts[-count:]), None)]
        elif kind == "reconstruct":
            parts[-1:] = ["earlier labels"]
        elif kind == "calibrate":
            if settings.get("half_turn"):
                parts[-1:] = ["calibration"]
            elif results.get("open_sign") or "orientation" in results.get("replaced", ()):
                parts[-1:] = [None]
            elif "half_turn" not in settings:  # versions 1 and 2 do not say
                parts[-1:] = ["older store"]
        elif results.get("open_sign"):
            parts.append(None)
        elif kind != "import" or settings.get("orientation"):
            parts.append("declared")
        else:
            # Nor do they say whether an import was given an orientation.
            is_inherited = settings.get("like") or step["output"] is None
            parts.append("older store" if is_inherited else None)
    return parts[-1]


def summary(history: Sequence[Step]) -> dict[str, Any]:
    """Return what a user most wants to know of a store's past, as plain data."""
    found: dict[str, Any] = {"kind": kind_of(history)}
    if not last_step(history, "merge"):
        first = history[0]["settings"] | history[0]["results"]
        found |= {name: first[name] for name in ("task", "target", "left_out") if name in first}
        if step := last_step(history, "calibrate"):
            found["calibration"] = {"confidence": step["results"].get("confidence")}
    for name in ("rounding_error", "target_rounding_error"):
        if errors := [step["results"][name] for step in history if name in step["results"]]:
            found[name] = max(errors)
    if step := last_step(history, "reconstruct"):
        found.pop("target_rounding_error", None)
        others = ("group", "half_turn", "crop", *_TILE_SETTINGS, *SPLIT_SETTINGS)
        solver = {name: value for name, value in step["settings"].items() if name not in others}
        found["reconstruction"] = {**solver, "version": step["method_version"], **step["results"]}
    return found


def as_plain(value: Any) -> Any:
    """Return an option's value as JSON holds it."""
    return np.asarray(value).tolist()


@functools.cache
def _installed_version() -> str | None:
    try:
        return importlib.metadata.version("multiled")
    except importlib.metadata.PackageNotFoundError:  # as for a copy of the source folders
        return None
