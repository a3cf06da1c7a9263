"""Writes pictures as OME-TIFF or OME-Zarr, which Fiji and napari show to scale."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement
from xml.sax.saxutils import quoteattr

import numpy as np

from multiled.datasets._runtime.output_files import (
    already_exists,
    atomic_file,
    atomic_folder,
    check_output,
)
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError

CREATOR = "multiled"

# The types that OME has no name for, and what they are written as.
_WIDENED = {"bool": np.uint8, "float16": np.float32, "int64": np.int32, "uint64": np.uint32}
_OME_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_CHUNK_SIDE = 1024
_ZARR_AXES = {"T": ("time", "second"), "C": ("channel", "")}
_MICROMETRES_IN_A_CM = 10_000


class Axis(NamedTuple):
    length: int = 1
    step: float | None = None  # in seconds or micrometres


class Image(NamedTuple):
    name: str
    shape: tuple[int, ...]  # (C, H, W)
    dtype: np.dtype[Any]
    stacks: Iterator[Array]  # of that shape, for each time and within that for each depth
    plane_names: Sequence[str]
    pixel_size: float | None  # in micrometres
    time: Axis = Axis()
    depth: Axis = Axis()

    def lengths(self, order: str) -> dict[str, int]:
        """Return its axes' lengths in some order, less a time or a depth that does not vary."""
        known = {"T": self.time.length, "Z": self.depth.length}
        known |= dict(zip("CYX", self.shape, strict=True))
        return {axis: known[axis] for axis in order if axis in "CYX" or known[axis] > 1}

    def ome_steps(self) -> dict[str, float]:
        """Return those that are known. OME's units are ours."""
        steps = {f"PhysicalSize{axis}": self.pixel_size for axis in "XY"}
        steps |= {"PhysicalSizeZ": self.depth.step, "TimeIncrement": self.time.step}
        return {name: step for name, step in steps.items() if step}


def write_images(
    path: Path, images: Iterator[Image], count: int, force: bool, inputs: Sequence[Path]
) -> None:
    """Write `count` images into one file. None is asked for until the path has been checked."""
    if path.suffix.lower() in (".tif", ".tiff"):
        check_output(path, force, inputs)
        _write_tiff(path, images, count, force)
    elif path.suffix.lower() == ".zarr":
        _check_zarr_output(path, force, inputs)
        _write_zarr(path, images, count, force)
    else:
        raise InputError(
            f"The name of the output must end in .ome.tif or .ome.zarr, got {path.name}"
        )


def in_ome_type(planes: Array) -> Array:
    if (dtype := _WIDENED.get(planes.dtype.name)) is None:
        return planes
    widened = planes.astype(dtype)
    is_spoilt = planes.dtype.kind in "iu" and (widened != planes).any()
    return planes.astype(np.float64) if is_spoilt else widened


def _write_tiff(path: Path, images: Iterator[Image], count: int, force: bool) -> None:
    import tifffile

    with atomic_file(path, force) as file:
        # BigTIFF, since the size is not known before the last image is made.
        with tifffile.TiffWriter(file, bigtiff=True, ome=True) as tiff:
            for _ in range(count):
                _add_to_tiff(tiff, next(images))
        file.seek(0)
        with tifffile.TiffFile(file) as written:
            xml: Any = written.pages.first.tags["ImageDescription"]
            xml.overwrite(re.sub(r' Name="(\w*)"', _decoded_name, xml.value).encode())


def _add_to_tiff(tiff: Any, image: Image) -> None:
    names = {"Name": _encoded(image.name), "Channel": {"Name": [*map(_encoded, image.plane_names)]}}
    tags, lengths = {}, image.lengths("TZCYX")
    if (size := image.pixel_size) is not None:
        # For the programs that read a TIFF, and not its OME-XML.
        tags = {"resolution": (_MICROMETRES_IN_A_CM / size,) * 2, "resolutionunit": "CENTIMETER"}
    tiff.write(
        itertools.chain.from_iterable(image.stacks),
        shape=tuple(lengths.values()),
        dtype=image.dtype,
        photometric="minisblack",
        metadata={"axes": "".join(lengths), "Creator": CREATOR, **names, **image.ome_steps()},
        **tags,
    )


def _for_xml(name: str) -> str:
    """Return a name without the characters that no XML file can hold."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "\N{REPLACEMENT CHARACTER}", name)


def _encoded(name: str) -> str:
    """Return a name in hexadecimal.

    Older versions of tifffile do not escape quotes, and would write XML that nothing can read.
    So tifffile gets the names in this form, and they are put right once it has finished.
    """
    return _for_xml(name).encode().hex()


def _decoded_name(attribute: re.Match[str]) -> str:
    return f" Name={quoteattr(bytes.fromhex(attribute[1]).decode())}"


def _check_zarr_output(path: Path, force: bool, inputs: Sequence[Path]) -> None:
    if not path.exists():
        return
    if any(source.resolve().is_relative_to(path.resolve()) for source in inputs):
        raise InputError(f"{path} holds an input, and is never overwritten. Name another output.")
    if not any((path / name).is_file() for name in (".zgroup", "zarr.json")):
        raise FileExistsError(f"{path} is no Zarr folder, and is never replaced. Name another.")
    if not force:
        raise already_exists(path)


def _write_zarr(path: Path, images: Iterator[Image], count: int, force: bool) -> None:
    """Write OME-Zarr 0.4, which more viewers read than 0.5."""
    try:
        import tensorstore
    except ImportError:
        raise InputError(
            "Writing OME-Zarr needs the extra named zarr: pip install tensorstore"
        ) from None

    with atomic_folder(path, force) as root:
        if count == 1:
            _add_to_zarr(tensorstore, root, next(images))
            return
        _write_group(root, {"bioformats2raw.layout": 3})
        _write_group(root / "OME", {"series": [str(number) for number in range(count)]})
        # napari finds the images by this file alone.
        xml = Element("OME", xmlns=_OME_SCHEMA, Creator=CREATOR)
        for number in range(count):
            image = next(images)
            _add_to_zarr(tensorstore, root / str(number), image)
            _add_to_xml(xml, number, image)
            del image  # before the next is made
        ElementTree(xml).write(root / "OME" / "METADATA.ome.xml", "UTF-8", xml_declaration=True)


def _add_to_xml(xml: Element, number: int, image: Image) -> None:
    dtype = image.dtype.name
    facts = {
        "ID": f"Pixels:{number}",
        "DimensionOrder": "XYZCT",
        "Type": {"float32": "float", "float64": "double"}.get(dtype, dtype),
        **{"SizeZ": 1, "SizeT": 1},
        **{f"Size{axis}": length for axis, length in image.lengths("TZCYX").items()},
        **image.ome_steps(),
    }
    entry = SubElement(xml, "Image", ID=f"Image:{number}", Name=_for_xml(image.name))
    pixels = SubElement(entry, "Pixels", {key: str(value) for key, value in facts.items()})
    for plane, name in enumerate(image.plane_names):
        SubElement(pixels, "Channel", ID=f"Channel:{number}:{plane}", Name=_for_xml(name))
    SubElement(pixels, "MetadataOnly")


def _add_to_zarr(tensorstore: Any, folder: Path, image: Image) -> None:
    lengths = image.lengths("TCZYX")
    metadata = {
        "shape": list(lengths.values()),
        "dtype": image.dtype.str,
        "chunks": [min(size, _CHUNK_SIDE) if axis in "YX" else 1 for axis, size in lengths.items()],
        "dimension_separator": "/",
        "fill_value": 0,
    }
    store = {"driver": "file", "path": f"{folder / '0'}/"}
    spec = {"driver": "zarr", "kvstore": store, "metadata": metadata}
    array = tensorstore.open(spec, create=True).result()
    ranges = np.tile([math.inf, -math.inf], (image.shape[0], 1))
    for time, depth in np.ndindex(image.time.length, image.depth.length):
        planes = next(image.stacks)
        place = tuple({"T": time, "Z": depth}.get(axis, slice(None)) for axis in lengths)
        array[place].write(planes).result()
        for span, plane in zip(ranges, planes, strict=True):
            if (finite := plane[np.isfinite(plane)]).size:
                span[:] = min(span[0], finite.min()), max(span[1], finite.max())

    steps = {"T": image.time.step, "C": None, "Z": image.depth.step}
    steps |= dict.fromkeys("YX", image.pixel_size)
    axes = []
    for axis in lengths:
        kind, unit = _ZARR_AXES.get(axis, ("space", "micrometer"))
        axes.append({"name": axis.lower(), "type": kind} | ({"unit": unit} if steps[axis] else {}))
    scale = {"type": "scale", "scale": [steps[axis] or 1.0 for axis in lengths]}
    multiscale = {
        "version": "0.4",
        "name": image.name,
        "axes": axes,
        "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
    }
    channels = [
        {"label": name, "color": "FFFFFF", "active": number == 0, "window": _window(*span)}
        for number, (name, span) in enumerate(zip(image.plane_names, ranges.tolist(), strict=True))
    ]
    _write_group(
        folder,
        {
            "multiscales": [multiscale],
            "omero": {"channels": channels},
            "_creator": {"name": CREATOR},
        },
    )


def _window(low: float, high: float) -> dict[str, float]:
    """Return the range of values that a viewer shows at first."""
    low = low if math.isfinite(low) else 0.0
    high = high if high > low else low + 1
    return {"min": low, "max": high, "start": low, "end": high}


def _write_group(folder: Path, attributes: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    (folder / ".zgroup").write_text(json.dumps({"zarr_format": 2}), encoding="utf-8")
    (folder / ".zattrs").write_text(json.dumps(attributes, indent=1), encoding="utf-8")
