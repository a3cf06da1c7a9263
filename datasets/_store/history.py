"""The steps that made a store."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np


class Step(TypedDict):
    """docs/store.md says what each part means."""

    step: str
    inputs: list[str]
    output: str | None
    settings: dict[str, Any]
    results: dict[str, Any]
    method_version: int
    multiled_version: str | None


def new_step(
    name: str,
    inputs: Iterable[Path],
    output: Path | None,
    settings: Mapping[str, Any],
    method_version: int = 1,
) -> Step:
    """Describe a step that is being taken. Files go by their names alone, as stores are shared."""
    return Step(
        step=name,
        inputs=[path.name for path in inputs],
        output=None if output is None else output.name,
        settings={key: as_plain(value) for key, value in settings.items() if value is not None},
        results={},
        method_version=method_version,
        multiled_version=_installed_version(),
    )


def first_steps(history: Sequence[Step]) -> list[int]:
    """Return for each step the number of the first step that went into its store.

    A merged store has its parts' steps in turn, so a step need not follow from all before it.
    """
    firsts, unmerged = [], [0]
    for number, step in enumerate(history):
        if step["step"] == "merge":
            del unmerged[max(1, len(unmerged) - len(step["inputs"]) + 1) :]
        elif step["step"] not in ("calibrate", "reconstruct"):
            unmerged.append(number)
        firsts.append(unmerged[-1])
    return firsts


def as_plain(value: Any) -> Any:
    """Return an option's value as JSON holds it."""
    return np.asarray(value).tolist()


@functools.cache
def _installed_version() -> str | None:
    try:
        return importlib.metadata.version("multiled")
    except importlib.metadata.PackageNotFoundError:  # as for a copy of the source folders
        return None
