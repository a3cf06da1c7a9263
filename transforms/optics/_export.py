"""Writes illumination patterns as a board's controller takes them."""

from __future__ import annotations

import csv
import json
from pathlib import Path

import numpy as np

from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._geometry import coordinates
from multiled.transforms._geometry.lattice import NO_PLACE
from multiled.transforms._geometry.layout import LedLayout


def export_patterns(
    path: Path, layout: LedLayout, weights: Array, full_weight: float | None
) -> float:
    """Write (K, C) weights as 8-bit values, and return the weight that 255 stands for."""
    kind = one_of(f"The format of {path.name}", path.suffix[1:], ("csv", "json"))
    if not (weights >= 0).all():
        raise InputError(
            "An LED cannot give negative light, and some weights are below 0 or NaN. "
            "Train with nonnegative=True."
        )
    if layout.leds is not None and layout.patterns is not None:
        layout, weights = layout.leds, weights @ layout.patterns
    leds = (
        np.flatnonzero(layout.row != NO_PLACE) if layout.row is not None else np.arange(len(layout))
    )
    if np.delete(weights, leds, axis=1).any():
        warn(f"{path.name} leaves out {len(layout) - len(leds)} channels that are no LEDs")
    full_weight = max(full_weight or 0, float(weights[:, leds].max())) or 1.0

    addresses = coordinates.addresses(layout)
    leds = leds[np.lexsort((layout.color[leds], addresses[leds]))]
    known = {"led": addresses, "row": layout.row, "col": layout.col, "color": layout.color}
    records = [
        {
            "pattern": number,
            **{name: int(values[led]) for name, values in known.items() if values is not None},
            "value": round(255 * float(pattern[led]) / full_weight),
        }
        for number, pattern in enumerate(weights)
        for led in leds
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        if kind == "json":
            json.dump(records, file, indent=1)
        else:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
    return full_weight
