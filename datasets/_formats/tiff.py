"""TIFF files and sets of them, as tifffile's series describe them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from multiled.datasets._formats import ndtiff
from multiled.datasets._formats.camera_metadata import (
    from_imagej,
    from_micro_manager,
    from_ome,
    from_summary,
)
from multiled.datasets._formats.file_array import (
    AXIS_NAMES,
    CameraMetadata,
    Description,
    FileArray,
    UnusableFileError,
    check_frame_count,
    check_frame_size,
    check_size_to_load,
    reading,
)
from multiled.datasets._formats.frames import check_complete, stacked_frames
from multiled.datasets._formats.ome_writing import CREATOR
from multiled.datasets._formats.tiff_file import SeriesNames, open_tiff, series_names
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.messages import first_few

PALETTE_PASSED_OVER = "has a palette. The numbers in its pixels are taken, not their colours."
_MIN_IS_WHITE, _RGB, _PALETTE = 0, 2, 3
_MICRO_MANAGER_TAG = 51123
_JPEG_COMPRESSIONS = (6, 7, 34892)
_AXIS_WORDS = {**AXIS_NAMES, "C": "channel", "Q": "frame"}


class _Series(NamedTuple):
    """Pages that make one array, in C order."""

    pages: Sequence[Any]
    leading: tuple[int, ...]
    description: Description
    # ImageJ gives a stack of over 4 GB one page, and the other frames follow that page's.
    has_one_page: bool = False
    # The numbers of the OME description's images that it is made of.
    images: Sequence[int] = ()


def tiff_arrays(path: Path) -> list[FileArray]:
    """Return a file's array, or one for each stage position of its acquisition."""
    return _arrays(path, source=None)


def companion_arrays(path: Path) -> list[FileArray]:
    """Return the arrays of the TIFF files that a ``.companion.ome`` file describes."""
    return _arrays(path, source=path)


def companion_folder(folder: Path, others: set[Path]) -> list[FileArray]:
    companions = sorted(
        path
        for path in folder.iterdir()
        if path.name.lower().endswith(".companion.ome")
        and not path.name.startswith(".")
        and path not in others
    )
    if len(companions) > 1:
        names = first_few([file.name for file in companions], 5)
        raise UnusableFileError(
            f"{folder} holds several acquisitions: {names}. Pass those files as the sources."
        )
    return _arrays(companions[0], source=folder) if companions else []


def _arrays(path: Path, source: Path | None) -> list[FileArray]:
    """`source` is what the user named, if that is not one of the TIFF files."""
    with open_tiff(path) as (tiff, companion):
        if (tiff.micromanager_metadata or {}).get("MajorVersion", 0) >= 2:
            if (index := ndtiff.index_of(path.parent)) is None:
                raise UnusableFileError(
                    f"{path} is NDTiff, whose frames are placed by {ndtiff.INDEX}, and that is "
                    "missing. Put it beside this file."
                )
            return ndtiff.ndtiff_arrays(path, index)
        found = _all_series(tiff, path)
        if companion and tiff.series[0].kind != "ome":
            raise UnusableFileError(
                f"{companion} does not fit the TIFF files that it describes. Check that they "
                "belong together."
            )
        is_exported = _is_exported(tiff)
        return [
            _array(path, series, len(found) > 1, source, companion).described(
                camera=camera, is_exported=is_exported
            )
            for series, camera in zip(found, _camera_metadata(tiff, found), strict=True)
        ]


def _is_exported(tiff: Any) -> bool:
    return f'Creator="{CREATOR}"' in (tiff.ome_metadata or "")


def _camera_metadata(tiff: Any, found: Sequence[_Series]) -> Iterator[CameraMetadata]:
    if not found[0].images:
        summary = from_summary((tiff.micromanager_metadata or {}).get("Summary"))
        for series in found:
            if _MICRO_MANAGER_TAG in tiff.pages.first.tags and not series.has_one_page:
                yield CameraMetadata.joined([*_of_pages(series)], series.leading).completed(summary)
            else:  # Micro-Manager has ImageJ save its single pages
                entries = tiff.imagej_metadata or {}
                yield (
                    from_imagej(entries)
                    if series.leading
                    else from_micro_manager(entries.get("Info"))
                )
        return
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
    is_exported = _is_exported(tiff)
    for series in found:
        parts = []
        for pixels in (images[number] for number in series.images):
            sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "ZT"}
            # SizeC would count a page's colour planes too.
            sizes["C"] = len(series.pages) // len(series.images) // math.prod(sizes.values())
            axes = "".join(axis for axis in pixels.attrib["DimensionOrder"][::-1] if axis in sizes)
            parts.append(from_ome(pixels, axes, [sizes[axis] for axis in axes], is_exported))
        if len(parts) > 1:
            yield CameraMetadata.joined(parts, series.leading)
        else:
            times = parts[0].exposures
            yield parts[0]._replace(
                exposures=None if times is None else times.reshape(series.leading)
            )


def _of_pages(series: _Series) -> Iterator[CameraMetadata]:
    for handle, pages in itertools.groupby(series.pages, lambda page: page.parent.filehandle):
        with contextlib.ExitStack() as open_file:
            if handle.closed:
                handle.open()
                open_file.callback(handle.close)
            for page in pages:
                yield from_micro_manager(page.aspage().tags.valueof(_MICRO_MANAGER_TAG))


def _array(
    path: Path, series: _Series, keeps_pages: bool, source: Path | None, companion: Path | None
) -> FileArray:
    """Positions share one parse. A folder's many files would fill the memory with their pages."""
    keyframes = list({id(page.keyframe): page.keyframe for page in series.pages}.values())
    first = keyframes[0]
    check_frame_size(path, (first.imagelength, first.imagewidth))
    check_size_to_load(f"A page of {path}", first.nbytes)
    for number, page in enumerate(series.pages, 1):
        if page.shape != first.shape:
            raise UnusableFileError(
                f"{path} has frames of mixed size: page {number} is {page.shape}, and page 1 "
                f"is {first.shape}. Every page must be a frame of one size."
            )
    files = tuple(dict.fromkeys(Path(keyframe.parent.filehandle.path) for keyframe in keyframes))
    caveats = [
        *series.description.caveats,
        *(caveat for key in keyframes for caveat in _caveats(key)),
    ]
    description = dataclasses.replace(
        series.description,
        files=(*files, companion) if companion else files,
        other_names=(files[0], companion) if companion else (),
        caveats=tuple(dict.fromkeys(caveats)),
    )
    return stacked_frames(
        source or (files[0] if description.position else path),
        None,
        series.leading,
        first.shape,
        np.result_type(*{keyframe.dtype for keyframe in keyframes}),
        functools.partial(_open_pages, path, series if keeps_pages else None),
        description,
    )


def _caveats(page: Any) -> Iterator[str]:
    if page.photometric == _MIN_IS_WHITE and page.bitspersample != 1:
        yield (
            "is min-is-white, so viewers show it inverted. The numbers in its pixels are taken "
            "as they are: check that they grow with the light."
        )
    if page.photometric == _PALETTE:
        yield PALETTE_PASSED_OVER
    if page.compression in _JPEG_COMPRESSIONS:
        yield "has JPEG compression, which is lossy: its values are not exactly the camera's."


@contextlib.contextmanager
def _open_pages(path: Path, series: _Series | None) -> Iterator[Callable[[int], Array]]:
    if series is None:
        with open_tiff(path) as (tiff, _):
            series = _all_series(tiff, path)[0]
    with contextlib.ExitStack() as open_file:

        def read(number: int) -> Array:
            page = series.pages[0 if series.has_one_page else number]
            handle = page.parent.filehandle
            with reading(f"Page {number + 1} of {handle.path}"):
                if handle.closed:
                    open_file.close()  # one at a time, since a set may have thousands
                    handle.open()
                    open_file.callback(handle.close)
                if not series.has_one_page:
                    return np.asarray(page.asarray()).reshape(page.shape)
                handle.seek(page.dataoffsets[0] + number * page.nbytes)
                values = handle.read_array(page.parent.byteorder + page.dtype.char, page.size)
                return np.asarray(values).reshape(page.shape)

        yield read


def _all_series(tiff: Any, path: Path) -> list[_Series]:
    if not tiff.series:
        raise UnusableFileError(f"{path} has no image")
    names = series_names(tiff, path)
    found = [series for series in tiff.series if not series.keyframe.is_reduced]
    all_single_frames = len(found) > 1 and all(
        series.size == series.keyframe.size for series in found
    )
    # In our own files, each image is known to be a field.
    all_single_frames = all_single_frames and not _is_exported(tiff)
    if all_single_frames and found[0].kind == "ome":
        # Written a frame at a time. The file does not say whether they are LEDs or positions.
        pages = [series[0] for series in found]
        description = Description(axes=("P" + pages[0].axes,))
        images = [number for number, series in enumerate(tiff.series) if series in found]
        return [_Series(pages, (len(pages),), description, images=images)]
    is_described = not all_single_frames and all(
        series.kind not in ("generic", "uniform") and _leading_shape(series) is not None
        for series in found
    )
    if is_described and (len(found) == 1 or all("Q" not in series.axes for series in found)):
        return [
            position._replace(images=[number] if series.kind == "ome" else ())
            for number, (series, its_names) in enumerate(zip(tiff.series, names, strict=True))
            if series in found
            for position in _positions(series, its_names, len(found) > 1, path)
        ]
    pages = [page for page in (frame.aspage() for frame in tiff.pages) if not page.is_reduced]
    leading = (len(pages),) if len(pages) > 1 else ()
    caveats = [f"holds {len(found)} arrays, whose pages are taken as one stack."] * is_described
    caveats += ["has an OME description that does not fit it, so its pages are taken in order."] * (
        tiff.is_ome and found[0].kind != "ome"
    )
    axes = _possible_axes("Q" * len(leading) + pages[0].axes, pages[0], is_numpy_array=not leading)
    if caveats and leading:  # then nothing says that the pages are LEDs
        axes = ("Q" + pages[0].axes,)
    return [_Series(pages, leading, Description(axes=axes, caveats=tuple(caveats)))]


def _leading_shape(series: Any) -> tuple[int, ...] | None:
    """Return the axes of a series that run over pages, if its other axes are a page's."""
    shape, page = tuple(series.shape), series.keyframe.shape
    while shape[-len(page) :] != page and shape[-1:] == (1,):
        shape = shape[:-1]
    return shape[: -len(page)] if shape[-len(page) :] == page else None


def _positions(series: Any, names: SeriesNames, has_others: bool, path: Path) -> Iterator[_Series]:
    leading, page = _leading_shape(series) or (), series.keyframe
    letters = series.axes[: len(leading) + page.ndim].replace("P", "Q").replace("R", "P")
    if series.kind == "imagej" and len(leading) == 1 and letters[0] != "T":
        letters = "Q" + letters[1:]  # ImageJ calls the frames of any plain stack slices
    letters = "".join(letter if letter in AXIS_NAMES else "Q" for letter in letters)
    position = names.positions[0] if has_others else None
    check_frame_count(path, math.prod(leading))
    pages = [page] if series.is_truncated else list(series)
    if not series.is_truncated:
        _check_pages(f"{path}:{position}" if position else path, pages, letters, leading)

    def part(some_pages: Sequence[Any], kept: list[int], name: str | None) -> _Series:
        axes = "".join(letters[axis] for axis in kept) + letters[len(leading) :]
        shape = tuple(leading[axis] for axis in kept)
        channel = axes.find("C")
        is_named = 0 <= channel < len(shape) and len(names.channels) == shape[channel]
        description = Description(
            axes=_possible_axes(axes, page, is_numpy_array=series.kind == "shaped"),
            axis_values={channel: names.channels} if is_named else {},
            position=name,
        )
        return _Series(some_pages, shape, description, series.is_truncated)

    others = [axis for axis in range(len(leading)) if letters[axis] != "P"]
    if series.kind != "mmstack" or len(others) == len(leading):
        yield part(pages, list(range(len(leading))), position)
        return
    numbers = np.moveaxis(np.arange(len(pages)).reshape(leading), letters.index("P"), 0)
    for name, of_position in zip(names.positions, numbers, strict=True):
        yield part([pages[number] for number in of_position.flat], others, name)


def _check_pages(name: object, pages: list[Any], letters: str, leading: tuple[int, ...]) -> None:
    """Refuse the frames that tifffile would fill with zeros."""
    written = {
        number
        for number, page in enumerate(pages[: math.prod(leading)])
        if page is not None and any(page.databytecounts) and any(page.dataoffsets)
    }
    axes: dict[str, range] = {}
    for letter, size in zip(letters, leading or (1,), strict=False):
        word = _AXIS_WORDS[letter] if leading else "frame"
        axes[word + "'" * sum(name.startswith(word) for name in axes)] = range(size)

    def is_there(place: Any) -> bool:
        return int(np.ravel_multi_index(place, leading or (1,))) in written

    check_complete(name, axes, is_there, len(written))


def _possible_axes(axes: str, page: Any, is_numpy_array: bool) -> tuple[str, ...]:
    """Return what the axes can be, where Q stands for one that the file does not name.

    tifffile saves a numpy array as colour planes if an axis happens to have 3 or 4 places.
    """
    planes = page.samplesperpixel
    is_color = "S" in axes and planes <= 4 and (axes[-1] == "S" or page.photometric == _RGB)
    if "S" in axes and not is_color:
        axes = axes.replace("S", "Q")
    unnamed = axes.count("Q")
    if set(axes) - set("QYXS"):
        return (axes,)
    if unnamed > (2 if is_color else 1):
        return ()
    named = axes.replace("Q", "N", unnamed - 1 if unnamed else 0).replace("Q", "C")
    if is_color and is_numpy_array and axes[-1] != "S" and unnamed < 2:
        return axes.replace("Q", "N").replace("S", "C"), named
    return (named,)
