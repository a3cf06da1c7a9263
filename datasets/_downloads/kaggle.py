"""The ``.npy`` files of a data set on Kaggle, for which no hashes are published."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from multiled.datasets._downloads import transfer
from multiled.datasets._downloads.transfer import DownloadError, RemoteFile
from multiled.datasets._formats.numpy_files import npy_header
from multiled.datasets._runtime.output_files import atomic_file, check_room


def fetch_arrays(
    handle: str, required: Sequence[str], optional: Sequence[str], folder: Path, progress: bool
) -> None:
    """Put a set's arrays in a folder. The first required one comes last, as it marks them all."""
    names = [name for name in (*optional, *required[::-1]) if not (folder / name).is_file()]
    if transfer.mirror() is not None:
        for name in names:
            try:
                transfer.fetch(RemoteFile("", f"{handle}/{name}", name), folder, progress, _check)
            except DownloadError:
                if name in required:
                    raise
        return
    cache = _downloaded(handle)
    found = {path.name: path for path in sorted(cache.rglob("*")) if path.is_file()}
    if missing := [name for name in required if name not in found]:
        raise DownloadError(
            f"The Kaggle set {handle} lacks {', '.join(missing)}. What arrived, in {cache}, is: "
            f"{', '.join(list(found)[:50]) or 'nothing'}. Copy the right files to {folder}."
        )
    arrived = [found[name] for name in names if name in found]
    check_room(folder / required[0], sum(path.stat().st_size for path in arrived))
    for path in arrived:
        _check(path)
        with path.open("rb") as source, atomic_file(folder / path.name, force=True) as copy:
            shutil.copyfileobj(source, copy)


def _downloaded(handle: str) -> Path:
    try:
        import kagglehub
    except ImportError:
        raise DownloadError(
            f"{handle} is on Kaggle, which needs the extra named kaggle: pip install kagglehub"
        ) from None
    try:
        return Path(kagglehub.dataset_download(handle))
    except Exception as error:  # of many kinds, whose text can quote a signed address
        raise DownloadError(
            f"kagglehub cannot fetch {handle} ({type(error).__name__}). Check the connection and "
            f"any Kaggle login, or set ${transfer.MIRROR}."
        ) from None


def _check(path: Path) -> None:
    with path.open("rb") as file:
        npy_header(file, path.stat().st_size, path.name)
