"""Output files and figures that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import gc
import glob
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import xxhash

from multiled.datasets._runtime.progress import size_text
from multiled.transforms._base.checks import one_of
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PICTURE_BYTES = 2**26  # in bytes


def check_output(path: Path, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that would destroy something."""
    existing_folder(path)
    # As it will be once its folders are made: new/../raw.npy is raw.npy, also while new is missing.
    real = Path(os.path.realpath(path))
    if real.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    if not real.exists():
        return
    if any(_is_part_of(real, source) for source in inputs):
        raise InputError(f"{path} is also an input, and is never overwritten. Name another output.")
    if not force:
        raise already_exists(path)


def already_exists(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} already exists. Pass {option('force', True)} to replace it.")


def _is_part_of(file: Path, given: Path) -> bool:
    """Whether a file is an input, or lies in an input's folder and is not named as stores are."""
    if not given.is_dir():
        return given.exists() and file.samefile(given)
    return file.suffix.lower() not in (".h5", ".hdf5") and any(map(given.samefile, file.parents))


def existing_folder(path: Path) -> Path:
    """Return the nearest folder above a path that is already there."""
    if (folder := next((parent for parent in path.parents if parent.exists()), None)) is None:
        raise FileNotFoundError(f"{path} cannot be written, since {path.anchor} does not exist")
    return folder


def free_room(path: Path) -> int:
    return shutil.disk_usage(existing_folder(path)).free


def check_room(path: Path, size: int) -> None:
    """Refuse a file that the disk has no room for, before any of it is made."""
    if size > (free := free_room(path)):
        raise OSError(
            f"{path} needs at least {size_text(size)}, and its disk has {size_text(free)} free. "
            "Make room, or write it elsewhere."
        )


@contextlib.contextmanager
def atomic_file(path: Path, force: bool) -> Iterator[BinaryIO]:
    """Yield a new hidden file that takes the name `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial_name(path)
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        publish(partial, path, force)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"{path} was not written: {os.strerror(error.errno)}. Make room, or write it elsewhere."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def publish(partial: Path, path: Path, force: bool) -> None:
    """Give a file that is complete and on disk its name."""
    (_replace if force else _name_if_free)(partial, path)
    partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path, force: bool) -> Iterator[Path]:
    """Yield a new hidden folder that takes the name `path` once it is complete."""
    partial = _partial_name(path)
    older = partial.with_suffix(".replaced")
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            if not force:
                raise already_exists(path)
            path.rename(older)  # no system replaces a folder that has files in one step
        try:
            partial.rename(path)
        except OSError:
            if older.exists():
                older.rename(path)
            raise
        if older.is_symlink():
            older.unlink()
        shutil.rmtree(older, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_unfinished(path: Path) -> None:
    """Delete what a writer that was killed has left of a file."""
    # This finds nothing for a name that `_partial_name` cuts short, which may be another file's.
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.partial"):
        with contextlib.suppress(OSError):
            partial.unlink()


def _partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:60]}.{secrets.token_hex(4)}.partial")


def _replace(partial: Path, path: Path) -> None:
    """Replace a file, also where one that is open or mapped cannot be replaced, as on Windows."""
    with contextlib.suppress(PermissionError):
        partial.replace(path)
        return
    gc.collect()  # a data set that was dropped may still hold the file
    try:
        partial.replace(path)
    except PermissionError:
        kept = partial.rename(path.with_stem(f"{path.stem}.new-{secrets.token_hex(2)}"))
        raise PermissionError(
            f"{path} cannot be replaced; a data set or another program may have it open. The "
            f"new file is complete, as {kept.name}. Close the old one, and rename that."
        ) from None


def _name_if_free(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)  # unlike a rename, it fails if a second writer came first
    except OSError:  # or the file system has no links
        if path.exists():
            raise already_exists(path) from None
        partial.rename(path)


def picture_format(path: Path) -> str:
    return one_of(f"The format of {path.name}", path.suffix[1:], ("png", "jpg", "svg", "pdf"))


def check_picture(
    path: Path, signature: str, force: bool, inputs: Iterable[Path], store: Path | None
) -> None:
    """Refuse a plot that would destroy something other than an earlier one of its kind."""
    picture_format(path)
    check_output(path, force or _is_signed(path, signature), inputs)
    if store is not None and path.resolve() == store.resolve():
        raise InputError(f"{path} cannot be both the store and the plot. Name another for one.")


def save_figure(figure: Figure, path: Path, signature: str | None = None) -> None:
    """Write a picture. With a `signature`, `_is_signed` knows it again until it is edited."""
    picture = io.BytesIO()
    figure.savefig(picture, format=picture_format(path), dpi=110)
    content = picture.getvalue()
    with atomic_file(path, force=True) as file:
        file.write(content if signature is None else content + _last_line(content, signature))


def _is_signed(path: Path, signature: str) -> bool:
    """Whether a file is a picture just as `save_figure` wrote it with this signature."""
    if not path.is_file() or path.stat().st_size > _MAX_PICTURE_BYTES:
        return False
    content = path.read_bytes()
    picture = content[: -len(_last_line(b"", signature))]
    return content == picture + _last_line(picture, signature)


def _last_line(picture: bytes, signature: str) -> bytes:
    """Return what is a comment in SVG, and what readers of the other formats never get to."""
    return f"\n<!-- {signature} {xxhash.xxh3_64_hexdigest(picture)} -->\n".encode()
