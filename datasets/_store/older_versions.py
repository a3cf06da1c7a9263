"""Makes up for what stores of format versions 1 to 3 lack, as they are opened. Their files stay.

- Version 3 has its findings as text, such as ``3 17`` or ``14,44 25,12``, and no ``field_lists`` or
  ``splits_cover_classes``. Its key ``origin`` has the first step's results, ``default_level``,
  ``has_positions``, ``range`` and ``quantised_range``.
- Version 2 also has no table of fields, ``history``, ``other_groups`` or ``board_scale``. Its key
  ``frame`` has the size of its largest field.
- Version 1 also lacks ``label_planes``, ``long_texts``, ``frame``, masks and some of the layout.

For versions 1 and 2 the fields and the history are worked out from the columns and the origin. Such
a history has only the last calibration and reconstruction, and a field ends where its tiles do.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from multiled.datasets._arrays.source import Source
from multiled.datasets._core.columns import column_values, distinct_texts
from multiled.datasets._core.sample_fields import evident_fields
from multiled.datasets._fields.table import NOT_KNOWN, FieldTable, list_column
from multiled.datasets._store.history import FIRST_STEPS, SPLIT_SETTINGS, last_step, later_settings
from multiled.datasets._store.schema import Metadata, Step

_ADDED_IN_VERSION_2: dict[str, Any] = {"label_planes": None, "long_texts": {}, "frame": None}
_ITEM_SHAPES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("saturated_leds", "white_leds", "dead_leds", "copied_leds"), ()),
    "stuck_pixels": (2,),
}
_STEP_OF_KIND = {kind: step for step, kind in FIRST_STEPS.items()}


def upgraded_metadata(old: Any, version: int) -> tuple[dict[str, Any], list[int] | None]:
    """Return the metadata with today's keys, and the size of its largest field if it has that."""
    values = {**_ADDED_IN_VERSION_2, **old} if version == 1 else dict(old)
    origin, frame = values.pop("origin"), values.pop("frame", None)
    if version < 3:
        values |= {"other_groups": [], "fields": {}, "history": list(_steps(origin))}
    _move_into_history(origin, values["history"])
    return values | {
        "default_level": origin.get("default_level"),
        "level_range": origin.get("quantised_range"),
        "value_range": origin.get("range"),
        "has_positions": bool(origin.get("has_positions")),
        "splits_cover_classes": False,
        "field_lists": [],
    }, frame and [operator.index(side) for side in frame]


def _move_into_history(origin: Mapping[str, Any], history: list[Step]) -> None:
    """Give the steps what only the key ``origin`` knew. A merged store's lists its parts'."""
    firsts = [step for step in history if step["step"] in FIRST_STEPS]
    for step, part in zip(firsts, origin.get("stores") or [origin], strict=False):
        kept = ("rounding_error", "target_rounding_error", "left_out")
        step["results"] |= {name: part[name] for name in kept if name in part}
        if "sources" in part:
            key = "source_files" if step["step"] == "prepare" else "sources"
            step["results"][key] = part["sources"]
        step["settings"] |= {name: part[name] for name in ("target", "digits") if part.get(name)}
    # A step had only the options that were given, and not the defaults that it drew splits with.
    if solve := last_step(history, "reconstruct"):
        replayed, present = (
            history[0]["settings"] | later_settings(history),
            origin.get("settings", {}),
        )
        for name in SPLIT_SETTINGS:
            if name in replayed and present.get(name, replayed[name]) != replayed[name]:
                solve["settings"][name] = present[name]


def _steps(origin: Mapping[str, Any]) -> Iterator[Step]:
    """Yield the steps that an origin tells of. It knows only the last of each kind."""

    def step(name: str, inputs: list[Any], settings: Mapping[str, Any], **results: Any) -> Step:
        return Step(
            step=name,
            inputs=[str(item) for item in inputs if item],
            output=None,
            settings={key: value for key, value in settings.items() if value is not None},
            results=results,
            method_version=1,
            multiled_version=None,
        )

    parts = origin.get("stores", ())
    for part in parts:
        yield from _steps(part)
    if parts:
        yield step("merge", [part.get("name") for part in parts], {})
    else:
        sources = [source.get("name") or source.get("path") for source in origin.get("sources", ())]
        keys = ("dark", "flat", "exposure", "fill_nan", "task", "seed")
        own = {key: origin.get(key) for key in keys}
        name = _STEP_OF_KIND.get(origin["kind"], origin["kind"])
        yield step(name, sources, {**origin.get("settings", {}), **own})
    if "calibration" in origin:
        yield step("calibrate", [], {}, confidence=origin["calibration"]["confidence"])
    made = origin.get("reconstruction")
    # A merged store has a copy of its first part's record.
    if made and not (parts and made == parts[0].get("reconstruction")):
        settings = {key: value for key, value in made.items() if key not in ("source", "residual")}
        yield step("reconstruct", [made.get("source")], settings, residual=made.get("residual"))


def upgraded_fields(
    metadata: Metadata, frame: list[int] | None, stacks: Source, columns: Mapping[str, Source]
) -> FieldTable:
    """Return the table of fields, as far as the samples' columns show it."""
    table, known = evident_fields(columns, np.arange(len(stacks)), stacks.shape[2:]), {}

    def steps_named(name: str) -> list[int]:
        return [number for number, step in enumerate(metadata.history) if step["step"] == name]

    if frame is not None:
        # It takes in the margin that no tile covers. A merged store has only the largest.
        sizes = table.column("size")
        is_known = sizes == sizes.max(axis=0) if steps_named("merge") else True
        known["size"] = np.where(is_known, np.maximum(frame, sizes), sizes)

    if imports := steps_named("import"):
        step = imports[0] if len(imports) == 1 else NOT_KNOWN
        known["imported_by"] = np.full(table.num_fields, step)
    if imports and "source" in columns:
        _, firsts = np.unique(table.of_sample.read(), return_index=True)
        known["source"] = column_values(columns, "source", firsts).astype(object)
    if solves := steps_named("reconstruct"):
        known["labelled_by"] = np.full(table.num_fields, solves[-1])
    return table.with_columns(known)


def findings_as_arrays(columns: Mapping[str, Source]) -> dict[str, Source]:
    """Return the findings that version 3 has as text, such as ``3 17`` or ``14,44 25,12``."""
    found = {}
    for name in columns.keys() & {*_ITEM_SHAPES, "mosaic"}:
        texts, of_field = distinct_texts(columns[name].read())
        if name == "mosaic":
            values = np.array([bool(text) for text in texts], np.int8)
        else:
            numbers = (np.array(text.replace(",", " ").split(), np.int64) for text in texts)
            values = list_column([items.reshape(-1, *_ITEM_SHAPES[name]) for items in numbers])
        found[name] = Source(values[of_field], columns[name].name)
    return found
