"""The exposure times and the steps in space and time that OME, Micro-Manager and ImageJ record."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from multiled.datasets._formats.file_array import CameraMetadata, check_frame_count, if_any_known

# OME-XML has a unit's symbol, and OME-Zarr its name. Any other, such as pixel, measures nothing.
_MICROMETRES = {
    **dict.fromkeys(("pm", "picometer"), 1e-6),
    **dict.fromkeys(("\N{LATIN CAPITAL LETTER A WITH RING ABOVE}", "angstrom"), 1e-4),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "um"), 1.0),
    **dict.fromkeys(("micrometer", "micrometre", "micron"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("in", "inch"), 25_400.0),
    **dict.fromkeys(("m", "meter"), 1e6),
}
_SECONDS = {
    **{"h": 3600, "min": 60, "s": 1, "ds": 0.1, "cs": 0.01, "ms": 1e-3, "ns": 1e-9, "ps": 1e-12},
    **dict.fromkeys(("\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s", "us"), 1e-6),
    **{"hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3, "microsecond": 1e-6},
    **{"d": 86_400, "day": 86_400, "hr": 3600, "sec": 1, "msec": 1e-3},
}
# Micro-Manager's own key, an older spelling, and that of the engine which writes NDTiff. All in ms.
_EXPOSURE_KEYS = ("Exposure-ms", "ExposureMs", "Exposure")
_PIXEL_KEYS = ("PixelSizeUm", "PixelSize_um")


def _positive(value: Any) -> float:
    """Return NaN for all but a number above 0. Writers put 0 for what they do not know."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if 1e-30 < number < 1e30 else math.nan


def pixel_sizes(sides: Sequence[tuple[Any, Any]], is_exported: bool = False) -> frozenset[float]:
    """Convert a pixel's sides, each with its unit. Other writers than ours put 1 by default."""
    if not is_exported and not any(abs(_positive(side) - 1) > 0 for side, _ in sides):
        return frozenset()
    sizes = (_positive(side) * _MICROMETRES.get(str(unit), math.nan) for side, unit in sides)
    return frozenset(float(f"{size:.12g}") for size in sizes if size > 0)


def spacing(interval: tuple[Any, Any], depth_step: tuple[Any, Any]) -> CameraMetadata:
    """Convert the steps in time and in depth, each with its unit."""
    seconds, micrometres = (
        float(f"{_positive(step) * units.get(str(unit), math.nan):.12g}")
        for (step, unit), units in ((interval, _SECONDS), (depth_step, _MICROMETRES))
    )
    return CameraMetadata(
        interval=seconds if seconds > 0 else None,
        depth_step=micrometres if micrometres > 0 else None,
    )


def from_imagej(entries: Mapping[str, Any]) -> CameraMetadata:
    """ImageJ leaves out a spacing of 1 and the unit sec, and spells out the micro sign."""
    unit = str(entries.get("zunit", entries.get("unit"))).replace("\\u00B5", "u")
    interval = entries.get("finterval"), entries.get("tunit", "sec")
    return spacing(interval, (entries.get("spacing", 1), unit))


def from_ome(
    pixels: Element, axes: str, shape: Sequence[int], is_exported: bool = False
) -> CameraMetadata:
    """Read an image's element Pixels, for an array with some of the axes C, Z and T."""
    sides = [
        (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "YX"
    ]
    interval, depth_step = (
        (pixels.get(name), pixels.get(f"{name}Unit", unit))
        for name, unit in (("TimeIncrement", "s"), ("PhysicalSizeZ", "um"))
    )
    found = spacing(interval, depth_step)._replace(pixel_sizes=pixel_sizes(sides, is_exported))
    if is_exported or not (planes := pixels.findall("{*}Plane[@ExposureTime]")):
        return found
    lengths = [size if axis in "CZT" else 1 for axis, size in zip(axes, shape, strict=True)]
    check_frame_count("The OME description", math.prod(lengths))
    times = np.full(lengths, math.nan)
    for plane in planes:
        place = tuple(int(plane.get(f"The{axis}", 0)) for axis in axes)
        if all(0 <= at < length for at, length in zip(place, lengths, strict=True)):
            unit = _SECONDS.get(plane.get("ExposureTimeUnit", "s"), math.nan)
            times[place] = _positive(plane.get("ExposureTime")) * unit
    return found._replace(exposures=if_any_known(times))


def from_micro_manager(tags: object) -> CameraMetadata:
    """Read the tags of one frame, or a summary. They may still be JSON."""
    if isinstance(tags, str | bytes):
        try:
            tags = json.loads(tags)
        except (ValueError, RecursionError):  # as when an acquisition was cut off
            return CameraMetadata()
    if not isinstance(tags, Mapping):
        return CameraMetadata()
    time, size = (
        next((tags[key] for key in keys if key in tags), None)
        for keys in (_EXPOSURE_KEYS, _PIXEL_KEYS)
    )
    return CameraMetadata(
        if_any_known(np.array(_positive(time) / 1000)), pixel_sizes([(size, "um")])
    )


def from_summary(summary: object) -> CameraMetadata:
    """Read Micro-Manager's summary, which speaks for no frame's exposure."""
    keys = summary if isinstance(summary, Mapping) else {}
    interval = None if keys.get("CustomIntervals_ms") else keys.get("Interval_ms")
    steps = spacing((interval, "ms"), (str(keys.get("z-step_um")).lstrip("-"), "um"))
    return steps.completed(from_micro_manager(summary)._replace(exposures=None))
