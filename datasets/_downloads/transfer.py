"""Gets one file whole, or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import os
import shutil
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from multiled.datasets._runtime.output_files import check_room
from multiled.datasets._runtime.progress import progress_bar

T = TypeVar("T")

MIRROR = "MULTILED_MIRROR"
# Seconds before each further try. A try that brings new bytes starts these again.
_WAITS = (1, 3, 9)
_LONGEST_WAIT, _TIMEOUT, _CHUNK = 60, 60, 2**20
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


class DownloadError(OSError):
    """A file could not be fetched. The message never holds a token or a signed address.

    Examples
    --------
    >>> from multiled.datasets import DownloadError
    >>> issubclass(DownloadError, OSError)
    True
    """


class RemoteFile(NamedTuple):
    host: str  # such as https://example.org
    path: str  # there, and on a mirror
    name: str
    size: int | None = None
    digest: tuple[str, str] | None = None  # hashlib's name, and the hexadecimal digits
    token_variable: str | None = None  # the environment's name for the host's token


def mirror() -> str | Path | None:
    """Return the base address or the folder that stands in for every host, if there is one."""
    value = os.environ.get(MIRROR, "").strip()
    if not value or value.lower().startswith(("http://", "https://")):
        return value.rstrip("/") or None
    if not (folder := Path(value).expanduser()).is_dir():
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
    wanted = [file for file in files if not _is_whole(folder / file.name, file)]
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
            shutil.copyfile(_in_folder(local, file), partial)
        else:
            retried(file, lambda: _continue(file, partial, progress), lambda: _size(partial))
        if (fault := _fault(partial, file, check)) is None:
            partial.replace(folder / file.name)
            return
        partial.unlink()
    raise DownloadError(f"{file.name} arrived from {_origin(file)}, but {fault}. It was not kept.")


def retried(file: RemoteFile, attempt: Callable[[], T], reached: Callable[[], int] = int) -> T:
    """Try again after what may pass by itself. `reached` says how far the work has come."""
    failures, furthest = 0, reached()
    while True:
        try:
            return attempt()
        except urllib.error.HTTPError as error:
            error.close()
            cause, asked = _meaning(error.code, file), error.headers.get("Retry-After", "")
            wait = int(asked) if asked.isdecimal() else 0
            is_final = error.code not in _WORTH_RETRYING or wait > _LONGEST_WAIT
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as error:
            # Only its kind, since its text can quote a signed address.
            cause = f"the connection failed ({type(getattr(error, 'reason', error)).__name__})"
            wait, is_final = 0, False
        if reached() > furthest:
            failures, furthest = 0, reached()
        if is_final or failures == len(_WAITS):
            raise DownloadError(
                f"{file.name} cannot be fetched from {_origin(file)}: {cause}. Running this again "
                f"goes on where it stopped. Without internet, set ${MIRROR}."
            )
        time.sleep(max(wait, _WAITS[failures]))
        failures += 1


def request(file: RemoteFile, start: int = 0) -> Any:
    """Return the response for a file from a byte on. A mirror may also have it by its bare name."""
    base = mirror()
    paths = [file.path] if base is None else [file.path, urllib.parse.quote(file.name)]
    for path in paths:
        asked = urllib.request.Request(
            f"{base or file.host}/{path}", headers={"User-Agent": "multiled"}
        )
        if start:
            asked.add_header("Range", f"bytes={start}-")
        if base is None and file.token_variable:
            # Such a header does not follow a redirect, which leads to another host.
            asked.add_unredirected_header("Authorization", f"Bearer {token(file.token_variable)}")
        try:
            return urllib.request.urlopen(asked, timeout=_TIMEOUT)
        except urllib.error.HTTPError as error:
            if error.code != 404 or path is paths[-1]:
                raise
            error.close()


def token(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        raise DownloadError(f"This download needs your account's token in ${variable}, on one line")
    return value


def _continue(file: RemoteFile, partial: Path, progress: bool) -> None:
    start = _size(partial) if file.size else 0
    if file.size is not None and start >= file.size:
        return
    with request(file, start) as response:
        continues = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
        promised = response.headers.get("Content-Length", "")
        start = start if response.status == 206 and continues else 0
        total = file.size or (int(promised) if promised.isdecimal() else 0)
        if file.size is None:
            check_room(partial, total)
        with (
            partial.open("ab" if start else "wb") as out,
            progress_bar(total, file.name, progress) as shown,
        ):
            shown.update(start)
            received = _copy(response, out, shown, None if file.size is None else file.size - start)
    if promised.isdecimal() and received < min(int(promised), total - start):
        raise ConnectionError


def _copy(response: Any, out: IO[bytes], shown: Any, most: int | None) -> int:
    received = 0
    while (most is None or received <= most) and (chunk := response.read1(_CHUNK)):
        received += out.write(chunk)
        shown.update(len(chunk))
    return received


def _fault(path: Path, file: RemoteFile, check: Callable[[Path], object] | None) -> str | None:
    with path.open("rb") as opened:
        if opened.read(200).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            return "it is a web page, such as a proxy's or a login's"
    if file.size not in (None, _size(path)):
        return f"it has {_size(path)} bytes, not {file.size}"
    if not _has_its_hash(path, file):
        return "its hash is not the published one"
    try:
        if check is not None:
            check(path)
    except ValueError as error:
        return f"it is not what it should be ({error})"
    return None


def _has_its_hash(path: Path, file: RemoteFile) -> bool:
    if file.digest is None:
        return True
    hasher = hashlib.new(file.digest[0])
    with path.open("rb") as opened:
        while chunk := opened.read(_CHUNK):
            hasher.update(chunk)
    return hasher.hexdigest() == file.digest[1].lower()


def _is_whole(path: Path, file: RemoteFile) -> bool:
    return path.is_file() and _fault(path, file, None) is None


def _in_folder(folder: Path, file: RemoteFile) -> Path:
    if (found := next((one for one in folder.rglob(file.name) if one.is_file()), None)) is None:
        raise DownloadError(f"${MIRROR}, which is {folder}, has no {file.name} in any sub-folder")
    return found


def _meaning(status: int, file: RemoteFile) -> str:
    advice = ""
    if status in (401, 403) and file.token_variable:
        advice = f"; ${file.token_variable} may have expired, and is never sent to a mirror"
    elif status == 429:
        advice = "; that is too many requests, so wait an hour"
    return f"the server answered {status}{advice}"


def _origin(file: RemoteFile) -> str:
    return file.host if mirror() is None else f"${MIRROR}"


def _partial(folder: Path, file: RemoteFile) -> Path:
    return folder / f".{file.name}.partial"


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
