"""The notebook that ``multiled explore`` serves. A cell runs again when its inputs change.

``examples/explore_batch.py`` is a link to it, for ``marimo run``.
"""

import marimo

__generated_with = "0.14.0"  # without it, marimo warns that the notebook has errors
app = marimo.App(width="full", app_title="multiled")

with app.setup:
    from typing import Any


@app.cell
def _() -> Any:
    from multiled.scripts import _explorer_page as page

    catalog = page.open_catalog()
    data, shift, mode = page.lasting_controls(catalog)
    return catalog, data, mode, page, shift


@app.cell
def _(catalog: Any, data: Any, page: Any) -> Any:
    opened = catalog.open(data.value)
    sample, pattern = page.controls_for(opened)
    return opened, pattern, sample


@app.cell
def _(
    catalog: Any,
    data: Any,
    mode: Any,
    opened: Any,
    page: Any,
    pattern: Any,
    sample: Any,
    shift: Any,
) -> None:
    page.head(catalog, opened, data, sample, shift, mode, pattern)


@app.cell
def _(mode: Any, opened: Any, page: Any, pattern: Any, sample: Any, shift: Any) -> None:
    page.body(opened, sample.value, shift.value, mode.value, pattern.value)


if __name__ == "__main__":
    app.run()
