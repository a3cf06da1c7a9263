"""Saves figures."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

from multiled.datasets._runtime.output_files import atomic_file
from multiled.transforms._base.checks import one_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def picture_format(path: Path) -> str:
    return one_of(f"The format of {path.name}", path.suffix[1:], ("png", "jpg", "svg", "pdf"))


def save_figure(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format=picture_format(path), dpi=110)
    with atomic_file(path, force=True) as file:
        file.write(picture.getvalue())
