"""Paths as users give them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def existing_file(path: PathLike) -> Path:
    path = as_path(path)
    if not path.is_file():
        found = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise FileNotFoundError(f"{path} {found}. Check the path.")
    return path
