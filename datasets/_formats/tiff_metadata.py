"""What OME and Micro-Manager say about a TIFF's series, and tifffile does not pass on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from multiled.datasets._formats.file_array import missing_frames_error
from multiled.datasets._formats.frames import check_complete, listed_channels, position_name

# The summary's counts, in the order of the columns of Micro-Manager's index map.
STACK_AXES = {"channel": "Channels", "depth": "Slices", "time": "Frames", "position": "Positions"}


class SeriesNames(NamedTuple):
    positions: Sequence[str]
    channels: Sequence[str] = ()


def series_names(tiff: Any, path: Path) -> list[SeriesNames]:
    """Return the names in each series. Refuse a file whose series leave frames out."""
    kind = tiff.series[0].kind
    if kind == "mmstack":
        return [_micro_manager_names(tiff, path)]
    if kind == "ome":
        return _ome_names(tiff, path)
    names = _distinct([series.name for series in tiff.series])
    return [SeriesNames([name]) for name in names]


def _distinct(names: Sequence[str | None]) -> list[str]:
    """Return positions' names if they tell them apart, and else their numbers."""
    usable = all(names) and len(set(names)) == len(names)
    return [position_name(str(name) if usable else number) for number, name in enumerate(names)]


def _ome_names(tiff: Any, path: Path) -> list[SeriesNames]:
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
    positions = _distinct([image.get("Name") for image in images])
    if (count := len(images) - len(tiff.series)) > 0:
        # tifffile leaves out an image of which it finds no frame at all.
        found = {series.name for series in tiff.series}
        absent = [
            f"all of {position}"
            for position, image in zip(positions, images, strict=True)
            if image.get("Name") not in found or not _has_its_files(image, path.parent)
        ]
        raise missing_frames_error(path, absent or [f"all of {count} images"], len(absent))
    names = []
    for position, image in zip(positions, images, strict=True):
        channels = [one.get("Name", "") for one in image.findall("{*}Pixels/{*}Channel")]
        names.append(SeriesNames([position], channels if all(channels) else ()))
    return names


def _has_its_files(image: ElementTree.Element, folder: Path) -> bool:
    files = image.findall("{*}Pixels/{*}TiffData/{*}UUID")
    return all((folder / file.get("FileName", "")).exists() for file in files)


def _micro_manager_names(tiff: Any, path: Path) -> SeriesNames:
    summary, series = tiff.micromanager_metadata["Summary"], tiff.series[0]
    if not series.is_multifile:
        # Without the other files of a set, tifffile shrinks the series to what this one has.
        places = {tuple(row) for row in tiff.micromanager_metadata["IndexMap"][:, :4].tolist()}
        planned = {
            axis: range(max(int(summary.get(key, 1)), 1 + max(one[column] for one in places)))
            for column, (axis, key) in enumerate(STACK_AXES.items())
        }
        check_complete(path, planned, places.__contains__, len(places))
    count = dict(zip(series.axes, series.shape, strict=True)).get("R", 1)
    listed = summary.get("StagePositions") or summary.get("InitialPositionList") or []
    labels = [one.get("Label") for one in listed] if len(listed) == count else [None] * count
    return SeriesNames(_distinct(labels), listed_channels(path, summary))
