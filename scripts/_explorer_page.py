"""The parts of the explorer's page. Importing this needs marimo."""

from __future__ import annotations

import base64
import html
import io
import json
import os
from typing import Any

import marimo

from multiled.datasets._reports.explorer.catalog import Catalog, Opened
from multiled.datasets._reports.explorer.views import Section, opening_pattern, view
from multiled.scripts._explore import SETTINGS_VARIABLE
from multiled.transforms._ops.illuminate import PATTERNS

_SHIFTS = (
    "A shift such as N2 or S1E1 moves each picture that many LEDs north (up), south (down), east "
    "(right) or west (left). Crop keeps just the LEDs whose pictures stay on the board; fill keeps "
    "every channel, with blanks where no picture arrives."
)
_WARNING_STYLE = "padding: 0.6em 1em; border: 1px solid #b45309; border-radius: 6px;"


def open_catalog() -> Catalog:
    return Catalog(**json.loads(os.environ.get(SETTINGS_VARIABLE, "{}")))


def lasting_controls(catalog: Catalog) -> tuple[Any, Any, Any]:
    """Return the controls for the data, the shift and its mode."""
    return (
        _dropdown("Data", catalog.labels, catalog.labels[0]),
        marimo.ui.text(placeholder="such as N2", label="Shift"),
        _dropdown("Mode", ["crop", "fill"], "crop"),
    )


def controls_for(opened: Opened) -> tuple[Any, Any]:
    """Return the controls for the sample and the pattern, which start anew with other data."""
    last = 0 if opened.dataset is None else len(opened.dataset) - 1
    return (
        marimo.ui.slider(0, last, label="Sample", show_value=True, debounce=True),
        _dropdown("Pattern", list(PATTERNS), opening_pattern(opened)),
    )


def head(catalog: Catalog, opened: Opened, *controls: Any) -> Any:
    return marimo.vstack(
        [
            marimo.md("# Explore your data"),
            _text(catalog.where_it_looked),
            marimo.hstack(controls, justify="start", gap=1.5, wrap=True),
            _text(_SHIFTS),
            _text(opened.description, "font-weight: 600;"),
        ]
    )


def body(opened: Opened, *settings: Any) -> Any:
    remarks, sections = view(opened, *settings)
    warnings = [_text(remark, _WARNING_STYLE, role="alert") for remark in remarks]
    return marimo.vstack([*warnings, *map(_section, sections)], gap=1.5)


def _dropdown(label: str, options: list[str], value: str) -> Any:
    return marimo.ui.dropdown(options, value=value, label=label, allow_select_none=False)


def _section(section: Section) -> Any:
    picture = io.BytesIO()
    section.figure.savefig(picture, format="png", dpi=92)
    # Within the page: marimo drops a served file once a control moves, even while it is fetched.
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    image = f'<img src="{source}" alt="{html.escape(section.title)}" style="max-width: 100%">'
    return marimo.vstack(
        [
            _text(section.title, "font-size: 1.3em; font-weight: 600;"),
            *map(_text, section.lines),
            marimo.Html(image),
        ],
        align="start",
        gap=0.25,
    )


def _text(text: str, style: str = "", role: str = "paragraph") -> Any:
    """Return text that wraps. It may be a user's, so it is neither Markdown nor HTML."""
    return marimo.Html(
        f'<p role="{role}" style="overflow-wrap: anywhere; {style}">{html.escape(text)}</p>'
    )
