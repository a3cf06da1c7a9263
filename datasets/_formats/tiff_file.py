"""Opens TIFF files so that tifffile passes over no damage."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from multiled.datasets._formats.file_array import UnusableFileError, reading

# Some versions of tifffile log these as errors. `tiff.py` refuses such a file later, when it can
# list the frames that are missing.
_MISSING_FRAMES = ("Missing data are filled", "OME series failed to read")


class _RaiseErrors(logging.Handler):
    def __init__(self, also: str) -> None:
        super().__init__()
        self._also = also

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if any(words in message for words in _MISSING_FRAMES):
            return
        if record.levelno >= logging.ERROR or self._also in message:
            raise OSError(message)


@contextlib.contextmanager
def raising_tiff_errors(also: str) -> Iterator[None]:
    """Raise the errors that tifffile only logs, and any warning that holds the words `also`."""
    logger, handler = logging.getLogger("tifffile"), _RaiseErrors(also)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def open_tiff(path: Path) -> Iterator[Any]:
    """Open a file, or the one that describes the set which it is a part of."""
    import tifffile

    # After a broken chain of pages, tifffile would carry on with those before the break.
    with reading(path), raising_tiff_errors("page offset"), contextlib.ExitStack() as opened:
        tiff = opened.enter_context(tifffile.TiffFile(path))
        if not tiff.is_mmstack and (master := _ome_master(tiff, path)):
            tiff = opened.enter_context(
                tifffile.TiffFile(path, omexml=master.read_text("utf-8"))
                if master.suffix.lower() in (".ome", ".xml")
                else tifffile.TiffFile(master)
            )
        yield tiff


def _ome_master(tiff: Any, path: Path) -> Path | None:
    """Return the file that has the OME description, if this one only points to it."""
    if not tiff.is_ome or "BinaryOnly" not in tiff.ome_metadata:
        return None
    pointer = ElementTree.fromstring(tiff.ome_metadata).find("{*}BinaryOnly")
    if pointer is None:
        return None
    master = path.with_name(Path(pointer.attrib["MetadataFile"]).name)
    if not master.is_file():
        raise UnusableFileError(
            f"{path} is part of a set that {master.name} describes, and that file is missing. "
            "Put it beside this one."
        )
    return master
