"""The store's metadata, key by key. docs/store.md says what each means.

A reader keeps and passes over the keys that it does not know, at every depth. So a release may add
a key that an earlier one can do without. Any other change needs a new format version.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import Field, FiniteFloat
from typing_extensions import NotRequired, TypedDict

from multiled.transforms._base.choices import LabelKind, Split
from multiled.transforms._base.errors import InputError
from multiled.transforms._geometry.lattice import NO_PLACE
from multiled.transforms._geometry.layout import PER_CHANNEL, LedLayout
from multiled.transforms._program.spec import NO_LABEL

Int64 = Annotated[int, Field(gt=-(2**63), lt=2**63)]
_Positive = Annotated[FiniteFloat, Field(gt=0)]
_Range = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]


def conforms(value: Any, wanted: Any) -> bool:
    """Whether a value that was read from JSON has a type, with no conversion."""
    try:
        pydantic.TypeAdapter(wanted).validate_python(value, strict=True)
    except pydantic.ValidationError:
        return False
    return True


class PlainLayout(TypedDict):
    color: list[Int64]
    row: NotRequired[list[Int64]]
    col: NotRequired[list[Int64]]
    board: NotRequired[list[Int64]]
    addresses: NotRequired[list[Int64]]
    center: NotRequired[list[FiniteFloat]]
    wavelength: NotRequired[list[FiniteFloat]]
    patterns: NotRequired[list[list[FiniteFloat]]]
    color_offsets: NotRequired[list[list[FiniteFloat]]]
    positions: NotRequired[list[list[float]]]  # NaN for a channel that is no LED
    channel_names: NotRequired[list[str]]
    named: NotRequired[dict[str, list[Int64]]]
    leds: NotRequired[PlainLayout]
    order: NotRequired[str]
    orientation: NotRequired[str]
    rotation: NotRequired[FiniteFloat]
    board_scale: NotRequired[FiniteFloat]
    na: NotRequired[FiniteFloat]
    pitch: NotRequired[FiniteFloat]
    height: NotRequired[FiniteFloat]
    pixel_size: NotRequired[FiniteFloat]


_LAYOUT_KEYS = frozenset(PlainLayout.__annotations__)


class SourceFile(TypedDict):
    path: str
    bytes: Int64
    modified_ns: Int64
    xxh3: str
    xxh3_spots: str


class Results(TypedDict, total=False):
    """Those of a step's results that are read again. It may have any others."""

    sources: list[dict[str, Any]]
    source_files: list[SourceFile]
    rounding_error: FiniteFloat
    target_rounding_error: FiniteFloat
    left_out: dict[str, Int64]
    exposure_times: list[_Positive]
    divided_by_times: bool
    pixel_sizes: list[_Positive]
    confidence: FiniteFloat
    replaced: dict[str, Any]


class About(TypedDict, total=False):
    title: str
    description: str
    authors: list[str]
    licence: str
    doi: str


class Step(TypedDict):
    step: str
    inputs: list[str]
    output: str | None
    settings: dict[str, Any]
    results: Annotated[
        dict[str, Any], pydantic.GetPydanticSchema(lambda _, of: of.generate_schema(Results))
    ]
    method_version: Int64
    multiled_version: str | None
    about: NotRequired[About]


class Metadata(pydantic.BaseModel, extra="allow", strict=True, defer_build=True):
    layout: PlainLayout
    label_kind: Literal[LabelKind, "undeclared", "none"]
    label_planes: list[str] | None
    levels: list[Int64]
    default_level: Int64 | None
    level_range: _Range | None
    class_names: list[str] | None
    splits: list[Split]
    splits_cover_classes: bool
    columns: list[str]
    long_texts: dict[str, list[str]]
    group: str | None
    other_groups: list[str]
    has_positions: bool
    fields: dict[str, list[str] | None]
    field_lists: list[str]
    divisor: _Positive
    scale: _Positive
    value_range: _Range | None
    history: Annotated[list[Step], Field(min_length=1)]

    @classmethod
    def checked(cls, values: Any) -> Metadata:
        """Take today's metadata as JSON gives it. An InputError says what breaks the schema."""
        try:
            metadata = cls.model_validate(values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, ("metadata", *first["loc"])))
            raise InputError(f"its {place:.80} is not as in any store: {first['msg']}") from None
        _require(metadata.long_texts.keys() <= set(metadata.columns), "the name of a column")
        return metadata

    @property
    def label_levels(self) -> list[int | None]:
        """The level of each set of labels; None for one that has no level."""
        return [] if self.label_kind == NO_LABEL else [*self.levels] or [None]

    def led_layout(self) -> LedLayout:
        return _checked_layout(self.layout)

    def unknown_keys(self) -> dict[str, Any]:
        """Return the keys of a later release, nested as they lie. Steps keep theirs as they are."""
        return {**(self.model_extra or {}), "layout": _unknown_in_layout(self.layout)}


def with_unknown_keys(known: Mapping[str, Any], unknown: Mapping[str, Any]) -> dict[str, Any]:
    """Return plain metadata with some `unknown_keys` put back. Its own keys win."""
    nested = known.keys() & unknown.keys() & {"layout", "leds"}
    inner = {name: with_unknown_keys(known[name], unknown[name]) for name in nested}
    return {**known, **{name: unknown[name] for name in unknown if name not in known}, **inner}


def _unknown_in_layout(plain: Mapping[str, Any]) -> dict[str, Any]:
    unknown = {name: value for name, value in plain.items() if name not in _LAYOUT_KEYS}
    of_leds = _unknown_in_layout(plain["leds"]) if "leds" in plain else {}
    return unknown | ({"leds": of_leds} if of_leds else {})


def _checked_layout(plain: Mapping[str, Any]) -> LedLayout:
    """Return a layout whose parts fit together, which `LedLayout` leaves to its constructors."""
    leds = _checked_layout(plain["leds"]) if "leds" in plain else None
    count, has_grid = len(plain["color"]), "row" in plain
    is_whole = (
        count
        and 0 <= min(plain["color"]) <= max(plain["color"]) < 2**16
        and all(len(plain[name]) == count for name in PER_CHANNEL if name in plain)
        and all(
            0 <= channel < count for named in plain.get("named", {}).values() for channel in named
        )
        and ("col" in plain) == has_grid
        and ("board" in plain if has_grid else _is_no_grid_or_a_whole_one(plain))
        and ("center" in plain if has_grid else "order" not in plain)
        and ("patterns" in plain) == (leds is not None)
    )
    _require(is_whole, "its layout")
    known: dict[str, Any] = {name: plain[name] for name in plain.keys() & _LAYOUT_KEYS}
    known["leds"] = leds
    layout = LedLayout(**known)
    if has_grid:
        cells = np.array([plain["row"], plain["col"]]).T
        is_on_board = len(plain["board"]) == 2 and (cells < plain["board"]).all()
        _require(
            is_on_board and cells.min() >= NO_PLACE and max(plain["board"]) <= 2**16, "its grid"
        )
    _require(layout.positions is None or layout.positions.shape[1:] in ((2,), (3,)), "a position")
    _require(leds is None or np.shape(plain["patterns"]) == (count, len(leds)), "a pattern")
    return layout


def _is_no_grid_or_a_whole_one(plain: Any) -> bool:
    """A board with no rows is a full grid, whose order is not known."""
    if (board := plain.get("board")) is None:
        return True
    colors = max(plain["color"]) + 1
    is_whole = len(board) == 2 and board[0] * board[1] * colors == len(plain["color"])
    return is_whole and min(board) > 0 and "center" in plain and "positions" not in plain


def _require(holds: object, what: str) -> None:
    if not holds:
        raise InputError(f"{what} is not as in any store")
