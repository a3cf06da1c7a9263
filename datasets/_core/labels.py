"""Labels of each kind, and the names of a complex field's planes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiled.datasets._arrays.conversions import convert_into, working_type
from multiled.datasets._arrays.source import Source
from multiled.datasets._arrays.stored_array import Index
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._program.image_labels import as_mask
from multiled.transforms._program.spec import NO_LABEL, UNDECLARED
from multiled.transforms._program.transform import as_tensor

# It holds the score of each sample's reconstructed label.
QUALITY_COLUMN = "label_quality"
# How reconstruct and simulate name the planes of a complex field.
_PART_OF_FIELD = re.compile(r"(?:reconstructed|simulated) (amplitude|phase)\b")


class Labels:
    """A label for each sample, of one kind."""

    def __init__(self, source: Source, kind: str = UNDECLARED) -> None:
        source.require_numbers()
        if not source.shape:
            raise InputError(f"{source.name} must have a label for each sample, got one number")
        if kind == UNDECLARED and len(source.shape) == 1 and source.dtype.kind in "biu":
            kind = "class"
        self.source, self.kind = source, kind
        self.classes = _classes(source) if kind == "class" else None

    @classmethod
    def none(cls, count: int) -> Labels:
        return cls(Source(np.empty((count, 0), np.float32), "y"), NO_LABEL)

    @property
    def public_kind(self) -> str | None:
        """The kind as users know it: undeclared labels are values, and None is no labels."""
        return {NO_LABEL: None, UNDECLARED: "value"}.get(self.kind, self.kind)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one label."""
        return () if self.classes is not None else self.source.shape[1:]

    @property
    def as_returned(self) -> Source:
        """The labels in the shape that batches have them: classes as numbers, not one-hot."""
        return self.source if self.classes is None else Source(self.classes, self.source.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.source, self.kind)

    def read(self, rows: Array, wanted: torch.dtype, windows: Sequence[Index] = ()) -> Tensor:
        """Return some labels, or a window of each. Images come in the working type for `wanted`."""
        if self.classes is not None:
            return torch.from_numpy(self.classes[rows])
        if windows:
            places = zip(rows.tolist(), windows, strict=True)
            values = np.concatenate([self.source.read(slice(n, n + 1), *at) for n, at in places])
        else:
            values = self.source.take(rows)
        if self.kind == "mask":
            return as_mask(as_tensor(values), self.source.name)
        if self.kind != "image":
            return as_tensor(values)
        images = torch.empty(values.shape, dtype=working_type(values.dtype, wanted), device="cpu")
        try:
            with np.errstate(over="raise"):
                convert_into(values, images.numpy())
        except FloatingPointError:
            raise InputError(f"{self.source.name} overflows {images.dtype}. Rescale it.") from None
        return images


def _classes(source: Source) -> Array:
    values = source.array.read()
    if values.size == len(values):
        values = values.reshape(-1)
        with np.errstate(invalid="ignore"):
            classes = values.astype(np.int64)
        bad, problem = classes != values, "a whole number"
    elif values.ndim == 2 and values.shape[1]:
        classes = values.argmax(axis=1).astype(np.int64)
        bad, problem = (values.max(axis=1) != 1) | ((values != 0).sum(axis=1) != 1), "one-hot"
    else:
        raise InputError(
            f"Class labels must be (N,), (N, 1) or one-hot (N, K), but {source.name} has shape "
            f"{values.shape}. For other labels, pass label_kind='image' or 'value'."
        )
    if bad.any():
        sample = int(bad.argmax())
        raise InputError(
            f"The class label of sample {sample} in {source.name} is not {problem}: "
            f"{values[sample]}. Correct it, or pass label_kind='value' if these are not classes."
        )
    return classes


def plane_names(layout: LedLayout, how_made: str) -> list[str]:
    wavelengths = np.take(layout.wavelength or (), np.unique(layout.color))
    return [
        f"{how_made} {part}, {nm:g} nm" for part in ("amplitude", "phase") for nm in wavelengths
    ]


def part_of_field(name: str) -> str:
    """Return "amplitude" or "phase" for a plane of a complex field, and "" for any other."""
    return found[1] if (found := _PART_OF_FIELD.match(name)) else ""
