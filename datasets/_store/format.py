"""The names and conventions that the store's writer, reader and checker share."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

import numpy as np
import xxhash

from multiled.transforms._base.arrays import Array

FORMAT = "multiled"
VERSION = 2

STACKS = "x"
METADATA = "metadata"
# The attribute of a small dataset that holds its checksum.
CHECKSUM = "xxh3"


def labels_path(level: int | None) -> str:
    return "y" if level is None else f"levels/{level}"


def split_path(split: str) -> str:
    return f"splits/{split}"


def column_path(name: str) -> str:
    """Return the dataset of a column, whose name may hold anything that a user can type."""
    return "columns/" + quote(name, safe=" ").replace(".", "%2E")


def checksums_path(path: str) -> str:
    """Return where the per-sample checksums of the stacks, or of labels, are."""
    return f"checksums/{path}"


def stored_bytes(values: Array) -> memoryview:
    """Return what a checksum is taken of: the values in C order, little-endian."""
    little = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return little.reshape(-1).view(np.uint8).data


def checksum(values: Array) -> int:
    return xxhash.xxh3_64_intdigest(stored_bytes(values))


def is_intact(dataset: Any) -> bool:
    """Whether a small dataset matches the checksum in its attribute."""
    return bool(checksum(dataset[...]) == dataset.attrs[CHECKSUM])
