"""Gets one public file whole, or not at all.

It is not built on pooch, which cannot continue a broken download, and BSCCM's parts are 4 GB each.
"""

from __future__ import annotations

import contextlib
import filecmp
import functools
import glob
import hashlib
import os
import shutil
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from multiled.datasets._remote.connection import Fault, is_web_page
from multiled.datasets._remote.link import (
    DownloadError,
    FileNotOfferedError,
    Link,
    Service,
    range_of,
)
from multiled.datasets._runtime.output_files import check_room
from multiled.datasets._runtime.paths import as_path
from multiled.datasets._runtime.progress import progress_bar
from multiled.transforms._base.messages import first_few

T = TypeVar("T")

MIRROR = "MULTILED_MIRROR"
_CHUNK = 2**20


class Token(NamedTuple):
    """A secret that a host asks for."""

    variable: str  # the environment's name for it
    advice: str  # how to get one, and how long it lasts


class RemoteFile(NamedTuple):
    host: str  # such as https://example.org
    path: str  # there, and on a mirror
    name: str
    size: int | None = None
    digest: tuple[str, str] | None = None  # hashlib's name, and the hexadecimal digits
    token: Token | None = None


def on_github(repository: str, commit: str, path: str, size: int, sha256: str) -> RemoteFile:
    host, name = "https://raw.githubusercontent.com", path.rpartition("/")[2]
    return RemoteFile(host, f"{repository}/{commit}/{path}", name, size, ("sha256", sha256))


def mirror() -> str | Path | None:
    """Return the base address or the folder that stands in for every host, if there is one."""
    value = os.environ.get(MIRROR, "").strip()
    if not value or value.lower().startswith(("http://", "https://")):
        return value.rstrip("/") or None
    if not (folder := as_path(value)).is_dir():
        raise DownloadError(f"${MIRROR} is {folder}, which is no folder and no http(s) address")
    return folder


@contextlib.contextmanager
def only_one_at_a_time(root: Path, name: str) -> Iterator[None]:
    """Let ranks and other processes wait for the first, and then find its work done."""
    from filelock import FileLock

    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / f".{name}.lock"):
        yield


def fetch_all(files: Sequence[RemoteFile], folder: Path, progress: bool) -> list[Path]:
    """Return the files in a folder, fetching those that are not there whole."""
    wanted = [file for file in files if not _is_complete(folder / file.name, file)]
    begun = sum(_size(_partial(folder, file)) for file in wanted)
    if wanted:
        check_room(folder / wanted[0].name, sum(file.size or 0 for file in wanted) - begun)
    for file in wanted:
        fetch(file, folder, progress)
    return [folder / file.name for file in files]


def fetch(
    file: RemoteFile, folder: Path, progress: bool, check: Callable[[Path], object] | None = None
) -> None:
    """Fetch a file. It gets its name once it matches its hash, and `check` has not raised."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = _partial(folder, file)
    for _ in range(1 + partial.exists()):  # what an earlier run left may be what is wrong
        if isinstance(local := mirror(), Path):
            shutil.copyfile(find_in_folder(local, file, folder), partial)
        else:
            from_host(file, lambda link: stream(link, partial, file.size, file.name, progress))
        if (fault := _fault(partial, file, check)) is None:
            partial.replace(folder / file.name)
            return
        partial.unlink()
    raise DownloadError(f"{file.name} arrived from {_origin(file)}, but {fault}. It was not kept.")


def from_host(file: RemoteFile, work: Callable[[Link], T]) -> T:
    """Do some work with the link to a file. A mirror may also have the file by its bare name."""

    def link(url: str, authorization: str | None = None, if_refused: str = "") -> Link:
        return Link(
            functools.partial(Service, url, authorization, if_refused),
            f"{file.name} cannot be fetched from {_origin(file)}",
            f"Running this again goes on where it stopped. Without internet, set ${MIRROR}.",
        )

    if (base := mirror()) is not None:
        advice = f"${file.token.variable} is never sent to a mirror." if file.token else ""
        with contextlib.suppress(FileNotOfferedError):
            return work(link(f"{base}/{file.path}", None, advice))
        return work(link(f"{base}/{urllib.parse.quote(file.name)}", None, advice))
    if file.token is None:
        return work(link(f"{file.host}/{file.path}"))
    advice = f"${file.token.variable} may have expired. {file.token.advice}."
    return work(link(f"{file.host}/{file.path}", f"Bearer {_secret(file.token)}", advice))


def _secret(token: Token) -> str:
    value = os.environ.get(token.variable, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        raise DownloadError(
            f"This download needs your account's token in ${token.variable}, on one line. "
            f"{token.advice}."
        )
    return value


def stream(link: Link, partial: Path, size: int | None, title: str, progress: bool) -> None:
    """Add the rest of a file to its beginning, in one request for as long as the connection holds.

    A file whose size is not known could be another by now, so that starts again each time.
    """

    def begun() -> int:
        return _size(partial) if size else 0

    def write(response: Any) -> None:
        start, total = range_of(response)
        if start not in (0, begun()):
            raise Fault("no ranges")
        chunk = response.read1(_CHUNK)
        if start == 0 and is_web_page(chunk):  # which must not take the place of what has arrived
            raise Fault("web page")
        if begun() and (total not in (None, size) or not chunk):
            raise Fault("other size")
        if size is None:
            check_room(partial, total or 0)
        with (
            partial.open("ab" if start else "wb") as out,
            progress_bar(size or total or 0, title, progress) as shown,
        ):
            shown.update(start)
            while chunk and (size is None or out.tell() <= size):
                shown.update(out.write(chunk))
                chunk = response.read1(_CHUNK)
            out.flush()
            os.fsync(out.fileno())
        if _size(partial) < min(total or size or 0, size or total or 0):
            raise Fault("connection")

    if size is None or begun() < size:
        link.get(
            write,
            lambda: {"Range": f"bytes={begun()}-"} if begun() else {},
            lambda: _size(partial),
        )


def _fault(path: Path, file: RemoteFile, check: Callable[[Path], object] | None) -> str | None:
    with path.open("rb") as opened:
        if is_web_page(opened.read(200)):
            return "it is a web page, such as a proxy's or a login's"
    if file.size not in (None, _size(path)):
        return f"it has {_size(path)} bytes, not {file.size}"
    if not _matches_hash(path, file):
        return "its hash is not the published one"
    try:
        if check is not None:
            check(path)
    except ValueError as error:
        return f"it is not what it should be ({error})"
    return None


def _matches_hash(path: Path, file: RemoteFile) -> bool:
    if file.digest is None:
        return True
    hasher = hashlib.new(file.digest[0])
    with path.open("rb") as opened:
        while chunk := opened.read(_CHUNK):
            hasher.update(chunk)
    return hasher.hexdigest() == file.digest[1].lower()


def _is_complete(path: Path, file: RemoteFile) -> bool:
    return path.is_file() and _fault(path, file, None) is None


def find_in_folder(folder: Path, file: RemoteFile, destination: Path) -> Path:
    """Return the one copy of a file that a folder or its sub-folders hold.

    A published hash chooses among copies. Without one, the file's own path on its host does.
    """
    own = folder / urllib.parse.unquote(file.path)
    if own.is_file() and (file.digest is None or _matches_hash(own, file)):
        return own
    if file.digest is None and file.path and own.parent.is_dir():
        folder = own.parent  # the set has a folder, so a namesake elsewhere is another set's
    found = sorted(path for path in folder.rglob(glob.escape(file.name)) if path.is_file())
    # The destination may lie within the folder, and hold the damaged copy that is to be replaced.
    found = [path for path in found if path.parent.resolve() != destination.resolve()] or found
    if not found:
        raise FileNotOfferedError(
            f"There is no {file.name} in {folder} or its sub-folders. Put it there, or change "
            f"${MIRROR}."
        )
    if file.digest is not None:
        return next((path for path in found if _matches_hash(path, file)), found[0])
    found = [path for path in found if file.path and path.match(glob.escape(file.path))] or found
    if not all(filecmp.cmp(found[0], other, shallow=False) for other in found[1:]):
        remedy = f"Put the right one at {own}" if file.path else "Keep only the right one"
        raise DownloadError(
            f"{folder} has different files named {file.name}, and no hash is published to choose "
            f"by: {first_few(list(map(str, found)), 5)}. {remedy}."
        )
    return found[0]


def _origin(file: RemoteFile) -> str:
    return file.host if mirror() is None else f"${MIRROR}"


def _partial(folder: Path, file: RemoteFile) -> Path:
    return folder / f".{file.name}.partial"


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
