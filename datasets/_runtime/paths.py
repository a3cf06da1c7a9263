"""Paths as users give them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from multiled.datasets._runtime.addresses import refuse_address
from multiled.transforms._base.errors import InputError, InputTypeError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputTypeError(f"This takes one path, and got a {type(path).__name__}")
    refuse_address(path)
    # Path.expanduser raises for a name such as ~out.h5, which is no user's home.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def existing_file(path: PathLike) -> Path:
    path = as_path(path)
    if not path.is_file():
        found = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise FileNotFoundError(f"{path} {found}. Check the path.")
    return path


def distinct_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return one path or several as a list, and refuse any that is there twice."""
    paths = [as_path(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]
    seen: set[Path] = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice. Leave one out.")
        seen.add(path.resolve())
    return paths
