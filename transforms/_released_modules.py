"""Lets pickles from 0.1.0 find their classes, as in a checkpoint that holds a layout or a layer."""

from __future__ import annotations

import sys

from multiled.transforms._geometry import layout
from multiled.transforms._ops import (
    crop,
    illuminate,
    noise,
    normalize,
    quantize,
    select,
    shift,
    turn,
)
from multiled.transforms.optics import _learned_illumination

_MODULES = {
    "_crop": crop,
    "_illuminate": illuminate,
    "_layout": layout,
    "_learned": _learned_illumination,
    "_noise": noise,
    "_normalize": normalize,
    "_quantize": quantize,
    "_select": select,
    "_shift": shift,
    "_turn": turn,
}
sys.modules.update({f"multiled.transforms.{name}": module for name, module in _MODULES.items()})
