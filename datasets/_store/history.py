"""The steps that made a store."""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Iterable, Mapping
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
    output: Path,
    settings: Mapping[str, Any],
    method_version: int = 1,
) -> Step:
    """Describe a step that is being taken. Files go by their names alone, as stores are shared."""
    return Step(
        step=name,
        inputs=[path.name for path in inputs],
        output=output.name,
        settings={key: as_plain(value) for key, value in settings.items() if value is not None},
        results={},
        method_version=method_version,
        multiled_version=_installed_version(),
    )


def as_plain(value: Any) -> Any:
    """Return an option's value as JSON holds it."""
    return np.asarray(value).tolist()


@functools.cache
def _installed_version() -> str | None:
    try:
        return importlib.metadata.version("multiled")
    except importlib.metadata.PackageNotFoundError:  # as for a copy of the source folders
        return None
