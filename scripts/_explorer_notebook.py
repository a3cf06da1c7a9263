"""The notebook that ``multiled explore`` serves. A cell runs again when its inputs change.

``examples/explore_batch.py`` is a link to it, for ``marimo run``.

A control writes to `place`, which marimo does not watch. Signals stand in for it: a cell that
reads one runs again when a control of another cell sends it.
"""

import marimo

__generated_with = "0.20.1"  # without it, marimo warns that the notebook has errors
app = marimo.App(width="full", app_title="multiled")

with app.setup:
    from typing import Any


@app.cell
def _() -> Any:
    from multiled.scripts import _explorer_page as page

    place = page.starting_place()
    disk_changed, send_disk_changed = page.signal()
    jumped, send_jumped = page.signal()
    clicked, send_clicked = page.signal()
    timer, wide, wide_label, shift, mode = page.lasting_controls()
    sample, frame = page.boxes(place, send_jumped, send_clicked)
    return (
        clicked,
        disk_changed,
        frame,
        jumped,
        mode,
        page,
        place,
        sample,
        send_disk_changed,
        send_jumped,
        shift,
        timer,
        wide,
        wide_label,
    )


@app.cell
def _(page: Any, timer: Any) -> None:
    page.hidden(timer)


@app.cell
def _(place: Any, send_disk_changed: Any, timer: Any) -> None:
    if timer.value and place.is_behind():
        send_disk_changed()


@app.cell
def _(disk_changed: Any, page: Any, place: Any) -> Any:
    disk_changed()
    data = page.data_control(place)
    return (data,)


@app.cell
def _(data: Any, page: Any, place: Any, send_jumped: Any) -> Any:
    opened = place.open(data.value)
    choices = page.split_and_order_controls(place, send_jumped)
    pattern = page.pattern_control(place)
    return choices, opened, pattern


@app.cell
def _(choices: Any, data: Any, opened: Any, page: Any, place: Any, sample: Any) -> None:
    page.head(place, opened, data, choices, sample)


@app.cell
def _(jumped: Any, opened: Any, page: Any, place: Any, sample: Any) -> Any:
    jumped()
    news = page.news(place, opened, sample)
    news  # noqa: B018 (a cell shows its last expression)
    return (news,)


@app.cell
def _(news: Any, opened: Any, page: Any, place: Any) -> Any:
    drawn = page.draw_sample(place, opened, news)
    return (drawn,)


@app.cell
def _(drawn: Any, page: Any, place: Any) -> None:
    page.sample_head(place, drawn)


@app.cell
def _(drawn: Any, page: Any, place: Any, wide_label: Any) -> None:
    page.label(place, drawn, wide_label, is_above=True)


@app.cell
def _(frame: Any, opened: Any, page: Any, wide: Any) -> None:
    page.frame_controls(opened, frame, wide)


@app.cell
def _(clicked: Any, drawn: Any, frame: Any, page: Any, place: Any, wide: Any) -> None:
    clicked()
    page.frames(place, drawn, frame, wide)


@app.cell
def _(drawn: Any, page: Any, place: Any, wide_label: Any) -> None:
    page.label(place, drawn, wide_label, is_above=False)


@app.cell
def _(drawn: Any, page: Any) -> None:
    page.sample_foot(drawn)


@app.cell
def _(opened: Any, page: Any) -> None:
    page.board_facts(opened)


@app.cell
def _(drawn: Any, mode: Any, page: Any, pattern: Any, shift: Any) -> None:
    page.pattern_controls(drawn, pattern, shift, mode)


@app.cell
def _(drawn: Any, mode: Any, opened: Any, page: Any, pattern: Any, shift: Any) -> None:
    page.pattern_pictures(opened, drawn, shift.value, mode.value, pattern.value)


if __name__ == "__main__":
    app.run()
