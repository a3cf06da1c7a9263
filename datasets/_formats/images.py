"""TIFF and PNG files."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._formats.file_array import (
    FileArray,
    Read,
    UnusableFileError,
    check_frame_size,
    check_size_to_load,
    reading,
)
from multiled.datasets._formats.stored_array import Index
from multiled.transforms._base.arrays import Array


def png_arrays(path: Path) -> list[FileArray]:
    import imageio.v3 as iio

    with reading(path):
        header = iio.improps(path, plugin="pillow", index=0)
    check_frame_size(path, header.shape[:2])

    def read(index: Index) -> Array:
        with reading(path):
            image = iio.imread(path, plugin="pillow", index=0)
        return (_grey(image, path) if image.ndim == 3 else image)[index]

    shape = header.shape[:2]
    return [FileArray(path, None, shape, header.dtype, lambda: contextlib.nullcontext(read))]


def tiff_arrays(path: Path) -> list[FileArray]:
    with _open_tiff(path) as stack:
        axes = "CYX" if len(stack.shape) == 3 else None

    @contextlib.contextmanager
    def open_array() -> Iterator[Read]:
        with _open_tiff(path) as opened:
            yield opened.read

    return [FileArray(path, None, stack.shape, stack.dtype, open_array, axes)]


class _TiffStack:
    """A TIFF's pages as one array."""

    def __init__(self, tiff: Any, path: Path) -> None:
        self._path = path
        self._pages = [page for page in tiff.pages if not page.is_reduced]
        first, series = self._pages[0], tiff.series[0]
        check_frame_size(path, (first.imagelength, first.imagewidth))
        check_size_to_load(f"A page of {path}", first.nbytes)
        for number, page in enumerate(self._pages, 1):
            if page.shape != first.shape:
                raise UnusableFileError(
                    f"{path} has frames of mixed size: page {number} is {page.shape}, and page 1 "
                    f"is {first.shape}. Every page must be a frame of one size."
                )
        pages = len(self._pages)
        leading = series.shape[: len(series.shape) - first.ndim]
        if math.prod(leading) > pages:
            raise UnusableFileError(
                f"{path} claims {math.prod(leading)} frames, and has {pages} pages. It is cut "
                "short, or an ImageJ stack of over 4 GB: save that as a folder of images."
            )
        if math.prod(leading) < pages:  # written a page at a time
            leading = (pages,)
        self._numbers = np.arange(pages).reshape(leading)
        self._is_color = first.axes == "YXS" and first.shape[-1] <= 4
        self.shape: tuple[int, ...] = (*leading, *first.shape[: 2 if self._is_color else None])
        self.dtype = np.result_type(*{page.dtype for page in self._pages})

    def read(self, index: Index) -> Array:
        numbers = np.asarray(self._numbers[index[: self._numbers.ndim]])
        frames = []
        for number in numbers.flat:
            with reading(f"Page {number + 1} of {self._path}"):
                frame = self._pages[number].asarray()
            frame = _grey(frame, self._path) if self._is_color else frame
            frames.append(frame[index[self._numbers.ndim :]])
        return np.stack(frames).reshape(*numbers.shape, *frames[0].shape)


class _RaiseErrors(logging.Handler):
    """tifffile only logs a broken chain of pages, and carries on with those before the break."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR or "page offset" in record.getMessage():
            raise OSError(record.getMessage())


@contextlib.contextmanager
def _open_tiff(path: Path) -> Iterator[_TiffStack]:
    import tifffile

    with contextlib.ExitStack() as opened:
        logger, handler = logging.getLogger("tifffile"), _RaiseErrors()
        logger.addHandler(handler)
        try:
            with reading(path):
                stack = _TiffStack(opened.enter_context(tifffile.TiffFile(path)), path)
        finally:
            logger.removeHandler(handler)
        yield stack


def _grey(image: Array, path: Path) -> Array:
    """Return the one plane of a grey image that was saved with colour or alpha planes."""
    colors = image[..., : 3 if image.shape[-1] >= 3 else 1]
    if (colors != colors[..., :1]).any():
        raise UnusableFileError(
            f"{path} is a colour image, and a frame must be grey. Save each colour as a source "
            "of its own, and pass --colors."
        )
    return image[..., 0]
