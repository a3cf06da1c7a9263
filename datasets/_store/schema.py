"""The store's metadata, key by key, and how each older version's becomes today's."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.layout import LedLayout, as_plain_data, from_plain_data
from multiled.transforms._program.spec import LABEL_KINDS, NO_LABEL, UNDECLARED

_NUMBER, _NULL = (int, float), type(None)
# A key that is added, removed or changed here needs a new format version.
_TYPES: dict[str, Any] = {
    "layout": dict,
    "label_kind": str,
    "label_planes": (list, _NULL),
    "levels": list,
    "class_names": (list, _NULL),
    "splits": list,
    "columns": list,
    "long_texts": dict,
    "group": (str, _NULL),
    "frame": (list, _NULL),
    "divisor": _NUMBER,
    "scale": _NUMBER,
    "origin": dict,
}
# Each may be left out, but for the colour.
LAYOUT_TYPES: dict[str, Any] = {
    **dict.fromkeys(("color", "row", "col", "board", "center", "positions"), list),
    **dict.fromkeys(
        ("channel_names", "addresses", "patterns", "color_offsets", "wavelength"), list
    ),
    **dict.fromkeys(("named", "leds"), dict),
    **dict.fromkeys(("order", "orientation"), str),
    **dict.fromkeys(("rotation", "na", "pitch", "height", "pixel_size"), _NUMBER),
}
_ADDED_IN_VERSION_2: dict[str, Any] = {"label_planes": None, "long_texts": {}, "frame": None}


class Metadata(NamedTuple):
    """docs/store.md says what each part means."""

    layout: LedLayout
    label_kind: str
    label_planes: list[str] | None
    levels: list[int]
    class_names: list[str] | None
    splits: list[str]
    columns: list[str]
    long_texts: dict[str, list[str]]
    group: str | None
    frame: list[int] | None
    divisor: float
    scale: float
    origin: dict[str, Any]

    @property
    def label_levels(self) -> list[int | None]:
        """The level of each set of labels; None for one that has no level."""
        return [] if self.label_kind == NO_LABEL else [*self.levels] or [None]

    def as_json(self) -> bytes:
        return json.dumps({**self._asdict(), "layout": as_plain_data(self.layout)}).encode()

    @classmethod
    def from_json(cls, text: bytes, version: int) -> Metadata:
        """Read any version's metadata. A ValueError says what breaks the schema."""
        values = json.loads(text)
        if version == 1:
            values = {**_ADDED_IN_VERSION_2, **values}
        _check("its metadata", values, _TYPES, required=set(_TYPES))
        for layout in filter(None, (values["layout"], values["layout"].get("leds"))):
            _check("its layout", layout, LAYOUT_TYPES, required={"color"})
        if values["label_kind"] not in (*LABEL_KINDS, UNDECLARED, NO_LABEL):
            raise InputError(f"its label_kind is {values['label_kind']!r}")
        return cls(**{**values, "layout": from_plain_data(values["layout"])})


def _check(name: str, values: dict[str, Any], types: dict[str, Any], required: set[str]) -> None:
    if lacking := sorted(required - set(values)):
        raise InputError(f"{name} lacks {', '.join(lacking)}")
    for key, value in values.items():
        if not isinstance(value, types.get(key, ())):
            raise InputError(f"{name} has {key} as {type(value).__name__}, which no store has")
