"""The page of `multiled explore`, as a notebook: `marimo run examples/explore_batch.py`."""

import marimo

app = marimo.App(width="full", app_title="multiled")


@app.cell
def _():
    from multiled.scripts._explorer_notebook import app as shared

    explorer = shared.clone()  # so that each browser tab has controls of its own
    return (explorer,)


@app.cell
async def _(explorer):
    (await explorer.embed()).output
    return


if __name__ == "__main__":
    app.run()
