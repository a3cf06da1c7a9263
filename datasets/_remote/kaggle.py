"""The ``.npy`` files of a data set on Kaggle, for which no hashes are published."""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from multiled.datasets._formats.numpy_files import npy_header
from multiled.datasets._remote import transfer
from multiled.datasets._remote.link import DownloadError, FileNotOfferedError
from multiled.datasets._remote.transfer import RemoteFile
from multiled.datasets._runtime.output_files import atomic_file, check_room
from multiled.transforms._base.messages import first_few, print_line

_REFUSED = (
    "it refuses access. Log in with kagglehub.login(), and accept any terms on the set's page. The "
    "set may also have been made private"
)
_MEANING_OF_STATUS = {
    401: _REFUSED,
    403: _REFUSED,
    404: "it has no such set, which may have been renamed or removed",
}


def fetch_arrays(
    handle: str, required: Sequence[str], optional: Sequence[str], folder: Path, progress: bool
) -> None:
    """Put a set's arrays in a folder. The first required one comes last, as it marks them all."""
    names = [name for name in (*optional, *required[::-1]) if not (folder / name).is_file()]
    if transfer.mirror() is not None:
        for name in names:
            try:
                transfer.fetch(RemoteFile("", f"{handle}/{name}", name), folder, progress, _check)
            except FileNotOfferedError:
                if name in required:
                    raise
        return
    cache = _downloaded(handle)
    try:
        arrived = _whole_arrays(cache, names, folder)
    except ValueError:  # kagglehub would give the same damaged copy every time
        cache = _downloaded(handle, force_download=True)
        arrived = _whole_arrays(cache, names, folder)
    if missing := [name for name in required if name in names and name not in arrived]:
        listed = first_few([path.name for path in sorted(cache.rglob("*")) if path.is_file()], 50)
        raise DownloadError(
            f"The Kaggle set {handle} lacks {', '.join(missing)}. What arrived, in {cache}, is: "
            f"{listed or 'nothing'}. Copy the right files to {folder}."
        )
    check_room(folder / required[0], sum(path.stat().st_size for path in arrived.values()))
    for name, path in arrived.items():
        with path.open("rb") as source, atomic_file(folder / name, force=True) as copy:
            shutil.copyfileobj(source, copy)
    # It is not ours to delete, since the user's other programs may read it.
    print_line(
        f"kagglehub keeps a second copy in its cache, {cache}. multiled does not need it, so you "
        "may delete it.",
        sys.stderr,
    )


def _downloaded(handle: str, **options: bool) -> Path:
    try:
        import kagglehub
    except ImportError:
        raise DownloadError(
            f"{handle} is on Kaggle, which needs the extra named kaggle: pip install kagglehub"
        ) from None
    try:
        return Path(kagglehub.dataset_download(handle, **options))
    except Exception as error:  # of many kinds, whose text can quote a signed address
        status = getattr(getattr(error, "response", None), "status_code", 0)
        cause = f"{type(error).__name__}. Check the connection and any Kaggle login"
        if status:
            cause = f"Kaggle answered {status}; {_MEANING_OF_STATUS.get(status, 'try again later')}"
        raise DownloadError(
            f"kagglehub cannot fetch {handle}: {cause}. If you have a copy, set "
            f"${transfer.MIRROR} to its folder."
        ) from None


def _whole_arrays(cache: Path, names: Sequence[str], destination: Path) -> dict[str, Path]:
    """Return those of the named files that the cache has. A damaged one raises a ValueError."""
    found = {}
    for name in names:
        with contextlib.suppress(FileNotOfferedError):
            found[name] = transfer.find_in_folder(cache, RemoteFile("", name, name), destination)
            _check(found[name])
    return found


def _check(path: Path) -> None:
    with path.open("rb") as file:
        npy_header(file, path.stat().st_size, path.name)
