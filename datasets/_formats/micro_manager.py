"""Micro-Manager's folders of single frames, whose names give each frame's coordinates."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from multiled.datasets._formats.file_array import FileArray, UnusableFileError, reading
from multiled.datasets._formats.file_names import natural_order
from multiled.datasets._formats.frames import Coordinates, indexed_frames
from multiled.datasets._formats.tiff import tiff_arrays

_VERSION_2 = re.compile(
    r"img_channel(?P<channel>\d+)_position(?P<position>\d+)_time(?P<time>\d+)_z(?P<z>\d+)\.tif"
)
_VERSION_1 = re.compile(r"img_(?P<time>\d{9})_(?P<channel>.*)_(?P<z>\d{3})\.tif")
# The summary comes first in metadata.txt. The rest can be huge, and is cut off by an abort.
_SUMMARY_CHARACTERS = 2**23


def micro_manager_files(folder: Path) -> list[Path]:
    """Return the frames in a folder, or else in the folders of its positions."""
    for pattern in ("img_*.tif", "*/img_*.tif"):
        if files := [path for path in folder.glob(pattern) if _coordinates(path)]:
            return natural_order(files)
    return []


def micro_manager_arrays(folder: Path, files: Sequence[Path]) -> list[FileArray]:
    """Return an array for each position."""
    from natsort import natsorted

    summary = _summary(files[0].parent / "metadata.txt")
    channel_names = [str(name) for name in summary.get("ChNames", ())]
    places = [_coordinates(path) for path in files]
    has_subfolders = len({path.parent for path in files}) > 1
    frames: dict[Coordinates, FileArray] = {}
    for path, place in zip(files, places, strict=True):
        if has_subfolders:
            place["position"] = path.parent.name
        if isinstance(number := place["channel"], int) and number < len(channel_names):
            place["channel"] = channel_names[number]
        coordinates = tuple(place.get(axis, 0) for axis in ("position", "time", "z", "channel"))
        if coordinates in frames:
            raise UnusableFileError(f"{path} and {frames[coordinates]} are the same frame")
        frames[coordinates] = tiff_arrays(path)[0]

    positions, times, depths, channels = (set(values) for values in zip(*frames, strict=True))
    unlisted = natsorted(channels - set(channel_names))
    values: dict[str, Sequence[int | str]] = {
        "position": natsorted(positions),
        "time": _counted(times),
        "z": _counted(depths),
        "channel": _counted(channels)
        if all(isinstance(one, int) for one in channels)
        else [*channel_names, *unlisted],
    }
    if len(positions) == 1:
        del values["position"]
        frames = {coordinates[1:]: frame for coordinates, frame in frames.items()}
    return indexed_frames(folder, values, frames, has_file_per_frame=True)


def _coordinates(path: Path) -> dict[str, int | str]:
    if match := _VERSION_2.fullmatch(path.name):
        return {axis: int(text) for axis, text in match.groupdict().items()}
    if match := _VERSION_1.fullmatch(path.name):
        return {"time": int(match["time"]), "z": int(match["z"]), "channel": match["channel"]}
    return {}


def _counted(numbers: set[Any]) -> range:
    return range(min(numbers), max(numbers) + 1)


def _summary(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    with reading(path), path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(_SUMMARY_CHARACTERS)
        start = re.search(r'"Summary"\s*:\s*', text)
        return dict(json.JSONDecoder().raw_decode(text, start.end())[0]) if start else {}
