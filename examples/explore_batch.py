"""A marimo notebook: `marimo run examples/explore_batch.py`."""

import marimo

app = marimo.App(width="medium", app_title="Explore a batch")


@app.cell
def _():
    import functools
    import io
    import tempfile
    import warnings

    import marimo as mo
    from matplotlib.figure import Figure

    from multiled.datasets import (
        Loader,
        SimulatedDataWarning,
        get_dataset,
        info,
        list_tasks,
        simulate,
    )
    from multiled.transforms import Illuminate

    warnings.simplefilter("ignore", SimulatedDataWarning)  # the page says so
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    @functools.cache
    def root_of(task):
        """Use the task's data under $MULTILED_DATA or ./data, or else simulate a little."""
        try:
            info(task)
        except FileNotFoundError:
            simulate(task, scratch.name, samples=12, progress=False)
            return scratch.name
        return None

    def picture(figure, alt):
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=80)
        return mo.image(png, alt=alt)

    return Figure, Illuminate, Loader, get_dataset, info, list_tasks, mo, picture, root_of


@app.cell
def _(info, list_tasks, mo):
    def _can_show(name):
        try:
            info(name)
        except (FileNotFoundError, ValueError):
            return name in ("hela", "malaria", "mnist", "pan")  # those that can be simulated
        return True

    task = mo.ui.dropdown(list(filter(_can_show, list_tasks())), value="mnist", label="Task")
    shift = mo.ui.text(placeholder="such as N2 or S1E1", label="Shift")
    mode = mo.ui.dropdown(["crop", "fill"], value="crop", label="Mode")
    patterns = ["center", "all", "brightfield", "darkfield", "dpc", "off_axis", "random"]
    pattern = mo.ui.dropdown(patterns, value="dpc", label="Pattern")
    return mode, pattern, shift, task


@app.cell
def _(info, mo, root_of, task):
    facts = info(task.value, root_of(task.value))
    sample = mo.ui.slider(0, facts["samples"] - 1, label="Sample", show_value=True, debounce=True)
    return facts, sample


@app.cell
def _(mo, mode, pattern, sample, shift, task):
    mo.vstack(
        [mo.md("# Explore a batch"), mo.hstack([task, sample, shift, mode, pattern], wrap=True)]
    )
    return


@app.cell
def _(Illuminate, Loader, facts, get_dataset, mo, mode, pattern, root_of, sample, shift, task):
    _options = {"split": "all", "storage": "mmap", "level": max(facts["levels"], default=None)}
    _root, _problem = root_of(task.value), None
    stored = get_dataset(task.value, _root, **_options)
    try:
        _options |= {"shift": shift.value, "shift_mode": mode.value}
        _shifted = get_dataset(task.value, _root, **_options)
        _lit = get_dataset(task.value, _root, transform=Illuminate(pattern.value), **_options)
    except ValueError as error:
        _problem = mo.callout(mo.plain_text(str(error)), kind="warn")
    mo.stop(_problem is not None, _problem)

    chosen = list(range(sample.value, min(sample.value + 6, len(stored))))
    batch = next(iter(Loader(_lit.subset(chosen), len(chosen))))
    mo.md(
        f"**{'Simulated ' * stored.simulated}{task.value}**: {_shifted.num_leds} of "
        f"{stored.num_leds} channels, summed under `{pattern.value}` to a batch of "
        f"`{tuple(batch.x.shape)}`."
    )
    return batch, chosen, stored


@app.cell
def _(Figure, batch, chosen, picture):
    _figure = Figure(figsize=(2.2 * len(chosen), 2.4), layout="constrained")
    _panels = _figure.subplots(1, len(chosen), squeeze=False)[0]
    for _axes, _index, _x, _y in zip(_panels, chosen, batch.x, batch.y, strict=True):
        _axes.imshow(_x[0], cmap="gray")
        _axes.set(
            title=f"sample {_index}" + ("" if _y.ndim else f", class {_y}"), xticks=[], yticks=[]
        )
    picture(_figure, "The batch under the pattern")
    return


@app.cell
def _(chosen, picture, shift, stored):
    picture(stored.plot(chosen[0], shift=shift.value), "The first sample, laid out on the board")
    return


if __name__ == "__main__":
    app.run()
