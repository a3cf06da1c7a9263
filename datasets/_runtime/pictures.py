"""Saves figures."""

from __future__ import annotations

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from multiled.datasets._runtime.output_files import atomic_file, check_output
from multiled.transforms._base.checks import one_of
from multiled.transforms._base.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGEST_PICTURE = 2**26  # in bytes


def picture_format(path: Path) -> str:
    return one_of(f"The format of {path.name}", path.suffix[1:], ("png", "jpg", "svg", "pdf"))


def save_figure(figure: Figure, path: Path, signature: str | None = None) -> None:
    """Write a picture. With a `signature`, `is_signed` knows it again until it is edited."""
    picture = io.BytesIO()
    figure.savefig(picture, format=picture_format(path), dpi=110)
    content = picture.getvalue()
    with atomic_file(path, force=True) as file:
        file.write(content if signature is None else content + _last_line(content, signature))


def check_picture(
    path: Path, signature: str, force: bool, inputs: Iterable[Path], store: Path | None
) -> None:
    """Refuse a plot that would destroy something other than an earlier one of its kind."""
    picture_format(path)
    check_output(path, force or is_signed(path, signature), inputs)
    if store is not None and path.resolve() == store.resolve():
        raise InputError(f"{path} cannot be both the store and the plot. Name another for one.")


def is_signed(path: Path, signature: str) -> bool:
    """Whether a file is a picture just as `save_figure` wrote it with this signature."""
    if not path.is_file() or path.stat().st_size > _LARGEST_PICTURE:
        return False
    content = path.read_bytes()
    picture = content[: -len(_last_line(b"", signature))]
    return content == picture + _last_line(picture, signature)


def _last_line(picture: bytes, signature: str) -> bytes:
    """Return what is a comment in SVG, and what readers of the other formats never get to."""
    return f"\n<!-- {signature} {xxhash.xxh3_64_hexdigest(picture)} -->\n".encode()
