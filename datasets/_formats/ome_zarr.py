"""OME-Zarr 0.4 and 0.5: images, plates, and the lists of images that bioformats2raw writes."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from multiled.datasets._arrays.stored_array import Index
from multiled.datasets._formats.camera_metadata import from_ome, pixel_sizes, spacing
from multiled.datasets._formats.file_array import (
    Description,
    FileArray,
    UnusableFileError,
    check_size_to_load,
    name_from_metadata,
    reading,
)
from multiled.datasets._formats.ome_writing import CREATOR
from multiled.datasets._formats.tables import read_text
from multiled.transforms._base.arrays import Array

# A group's attributes in Zarr 2 and 3.
_ATTRIBUTE_FILES = (".zattrs", "zarr.json")
_BY_TYPE = {"time": "T", "channel": "C"}
_BY_NAME = {"t": "T", "c": "C", "z": "Z", "y": "Y", "x": "X"}


def ome_zarr_folder(folder: Path, others: set[Path]) -> list[FileArray]:
    """Return an image at its full resolution, or each image of a plate or list as a position."""
    if not any((folder / name).is_file() for name in (*_ATTRIBUTE_FILES, ".zgroup", ".zarray")):
        return []
    with reading(folder):
        described = _ome_descriptions(folder)
        return [_image(folder, name, described.get(name)) for name in _image_names(folder, "")]


def _ome_descriptions(root: Path) -> dict[str, ElementTree.Element]:
    """Return each image's Pixels in the OME-XML beside it, which alone has exposure times."""
    if (file := root / "OME" / "METADATA.ome.xml").is_file():
        images = ElementTree.parse(file).findall("{*}Image/{*}Pixels")
        if "multiscales" in _attributes(root):
            return {"": images[0]} if len(images) == 1 else {}
        names = _attributes(file.parent).get("series") or map(str, range(len(images)))
        return dict(zip(names, images, strict=False))
    whole = root.resolve()  # the user may have named one image of a list
    if "bioformats2raw.layout" in _attributes(whole.parent) and whole.parent != whole:
        pixels = _ome_descriptions(whole.parent).get(whole.name)
        return {} if pixels is None else {"": pixels}
    return {}


def _attributes(folder: Path) -> dict[str, Any]:
    for file in (folder / name for name in _ATTRIBUTE_FILES):
        if file.is_file():
            document = json.loads(read_text(file))
            attributes = document.get("attributes", {}) if file.name == "zarr.json" else document
            return dict(attributes.get("ome", attributes))
    return {}


def _within(root: Path, *parts: str) -> Path:
    path = root.joinpath(*parts)
    if ".." in path.parts[len(root.parts) :] or not path.is_relative_to(root):
        raise UnusableFileError(f"{root} lists {parts[-1]!r}, which lies outside it")
    return path


def _image_names(root: Path, name: str) -> Iterator[str]:
    """Yield the paths of a group's images, from the root."""
    attributes = _attributes(folder := _within(root, name))
    if "multiscales" in attributes:
        yield name
        return
    listed = attributes.get("plate", {}).get("wells") or attributes.get("well", {}).get("images")
    children = [entry["path"] for entry in listed or ()]
    if not children and "bioformats2raw.layout" in attributes:
        numbered = sorted(
            (child.name for child in folder.iterdir() if child.name.isdecimal()), key=int
        )
        children = _attributes(folder / "OME").get("series") or numbered
    if not isinstance(children, list) or len(set(map(Path, children))) < len(children):
        raise UnusableFileError(f"{folder} must list each image once, and lists {children!r:.200}")
    if not children or not all(child.strip("./") for child in children):
        raise UnusableFileError(
            f"{root} is incomplete: it lists {name}, which is missing or holds no image."
            if name
            else f"{root} is Zarr, but no OME-Zarr image or plate. Pass the folder of one."
        )
    for child in children:
        yield from _image_names(root, f"{name}/{child}" if name else child)


def _image(root: Path, name: str, pixels: ElementTree.Element | None) -> FileArray:
    attributes = _attributes(root / name)
    multiscale = attributes["multiscales"][0]
    folder = _within(root, name, multiscale["datasets"][0]["path"])
    stored = _open(folder)
    shape, dtype = tuple(stored.shape), np.dtype(stored.dtype.numpy_dtype)
    letters = _letters(multiscale.get("axes", "tczyx"[-len(shape) :]))
    if len(letters) != len(shape) or letters.count("Y") != 1 or letters.count("X") != 1:
        raise UnusableFileError(
            f"{folder} has the shape {shape}, and the axes {''.join(letters)}. Its metadata must "
            "list each axis, and give two or three of them the type space."
        )
    chunk = stored.chunk_layout.read_chunk.shape
    check_size_to_load(f"A chunk of {folder}", math.prod(chunk) * dtype.itemsize)
    # Axes of one place say nothing, and TIFF's series leave them out too.
    kept = [axis for axis, size in enumerate(shape) if size > 1 or letters[axis] in "YX"]
    axes = "".join(letters[axis] for axis in kept)

    def read(index: Index) -> Array:
        spans = {
            axis: slice(*span.indices(shape[axis])) for axis, span in zip(kept, index, strict=True)
        }
        with reading(folder):
            part = stored[tuple(spans.get(axis, 0) for axis in range(len(shape)))]
            return np.asarray(part.read().result())

    labels = [channel.get("label") for channel in attributes.get("omero", {}).get("channels", ())]
    is_named = "C" in axes and all(labels) and len(labels) == shape[letters.index("C")]
    sizes, chunks = ([lengths[axis] for axis in kept] for lengths in (shape, chunk))
    is_exported = attributes.get("_creator") == {"name": CREATOR}
    steps = _steps(multiscale, letters)
    camera = spacing(steps.get("T", (0, "")), steps.get("Z", (0, "")))._replace(
        pixel_sizes=pixel_sizes([steps[axis] for axis in "YX" if axis in steps], is_exported)
    )
    if pixels is not None:
        camera = camera.completed(from_ome(pixels, axes, sizes, is_exported))
    description = Description(
        axes=(axes,),
        axis_values={axes.index("C"): list(map(name_from_metadata, labels))} if is_named else {},
        position=name or None,
        is_exported=is_exported,
        camera=camera,
    )
    return FileArray(
        root,
        None,
        tuple(sizes),
        dtype,
        lambda: contextlib.nullcontext(read),
        description,
        tuple(chunks),
    )


def _steps(multiscale: dict[str, Any], letters: list[str]) -> dict[str, tuple[float, str]]:
    """Return each axis's step, if it has a unit. The level's scale and the image's both apply."""
    scales = [
        step["scale"]
        for holder in (multiscale["datasets"][0], multiscale)
        for step in holder.get("coordinateTransformations") or ()
        if "scale" in step
    ]
    return {
        letters[number]: (math.prod(float(scale[number]) for scale in scales), axis["unit"])
        for number, axis in enumerate(multiscale.get("axes", ()))
        if scales and letters[number] in "TZYX" and isinstance(axis, dict) and "unit" in axis
    }


def _letters(listed: Sequence[str | dict[str, str]]) -> list[str]:
    """Return each axis's letter. Its type tells, and its name only where the type does not."""
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in listed]
    letters = [
        _BY_TYPE.get(axis.get("type", "")) or _BY_NAME.get(axis["name"].lower(), "Q")
        for axis in axes
    ]
    space = [
        number
        for number, axis in enumerate(axes)
        if axis.get("type") == "space" or letters[number] in "ZYX"
    ]
    # Space axes with other names are depth, rows and columns, in that order.
    unnamed = [number for number in space if letters[number] not in "ZYX"]
    unused = [letter for letter in "XYZ" if letter not in letters]
    for number in reversed(unnamed):
        letters[number] = unused.pop(0) if unused else "Q"
    return letters


def _open(folder: Path) -> Any:
    try:
        import tensorstore
    except ImportError:
        raise UnusableFileError(
            f"{folder} is OME-Zarr, which needs the extra named zarr: pip install tensorstore"
        ) from None
    driver = "zarr3" if (folder / "zarr.json").is_file() else "zarr"
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": f"{folder}/"}}
    return tensorstore.open(spec, read=True).result()
