"""Writes a store whose labels are reconstructed from its stacks."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiled.datasets._data.samples import Samples
from multiled.datasets._data.tiled_fields import Field, FieldStacks, whole_pictures
from multiled.datasets._loading.devices import checked_device
from multiled.datasets._preparing.copying import contents_of
from multiled.datasets._preparing.field_labels import as_label, plane_names
from multiled.datasets._preparing.importing.tiles import Tiling
from multiled.datasets._preparing.retiling import NewSplits, copy_tiles, tiled_contents
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.progress import progress_bar
from multiled.datasets._runtime.ranks import cooperating_ranks
from multiled.datasets._store.reader import Store
from multiled.datasets._store.writer import ArrayWriter, StoreContents, write_store
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.choices import Method
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option
from multiled.transforms._program.spec import NO_LABEL
from multiled.transforms.optics._reconstruct import Solver
from multiled.transforms.optics._stacks import Stacks


def reconstruct_store(
    source: PathLike,
    output: PathLike,
    *,
    method: Method = "fpm",
    upsample: int | None = None,
    iterations: int | None = None,
    tile: int | None = None,
    stride: int | None = None,
    cover: bool = False,
    group: str | None = None,
    val_fraction: float | None = None,
    test_fraction: float | None = None,
    split_seed: int | None = None,
    device: torch.device | str = "cpu",
    force: bool = False,
    progress: bool = True,
) -> Path:
    """Write a store's stacks with reconstructed labels.

    A label is (2 x colours, uH, uW): each colour's amplitude, and then each one's phase in radians.
    Under ``torchrun`` every rank calls this, and they share the fields.

    Parameters
    ----------
    source, output : path
        A store with all its optics, and the store to write.
    method, upsample, iterations
        As in `multiled.transforms.optics.reconstruct`.
    tile, stride, cover
        As in `import_data`.
    group, val_fraction, test_fraction, split_seed
        As in `import_data`. Without them, recorded splits are kept.
    device : torch.device or str
        Where to do the work.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars.

    Returns
    -------
    pathlib.Path
        The new store.

    Examples
    --------
    >>> from multiled.datasets import info, reconstruct_store, simulate
    >>> source = simulate("mnist", "data", samples=2)
    >>> info(reconstruct_store(source, "labelled.h5", upsample=2))["label_shape"]
    [2, 56, 56]
    """
    store, output = Store(as_path(source)), as_path(output)
    check_output(output, force, [store.path])
    samples = store.samples_of_any_level()
    solver, device = Solver(samples.layout, method, upsample, iterations), _own_device(device)
    tiling = Tiling(samples.stacks.shape[2:], tile, stride, cover)
    record = {"method": solver.method, "upsample": solver.upsample, "source": store.path.name}
    record |= (
        {"iterations": solver.iterations}
        if solver.method == "fpm"
        else {"regularization": solver.regularization}
    )
    contents = contents_of(samples, _origin(store, record), store.splits)
    _replace_labels(contents, samples, solver, tiling)
    options = NewSplits(group, val_fraction, test_fraction, split_seed)
    contents = tiled_contents(contents, samples, tiling, options)

    fields = whole_pictures(samples)
    with cooperating_ranks() as ranks:
        share = math.ceil(len(fields) / ranks.world_size)
        together = min(solver.batch_size(fields[0].size, device), share)
        batches = [fields[at : at + together] for at in range(0, len(fields), together)]
        field_bytes = (
            math.prod((len(samples.layout), *fields[0].size)) * samples.stacks.dtype.itemsize
        )
        own_count = sum(map(len, batches[ranks.rank :: ranks.world_size]))
        is_shown = progress and ranks.rank == 0
        with progress_bar(own_count * field_bytes, "reconstructing", is_shown) as shown:

            def solve(batch: Sequence[Field]) -> tuple[Array, float]:
                stacks = Stacks(FieldStacks(samples, batch), samples.layout, device)
                found = solver.run(
                    stacks, lambda done: shown.update(int(done * len(batch) * field_bytes))
                )
                return as_label(found.field), found.residual

            results = ranks.map(solve, batches)
            if ranks.rank == 0:
                with write_store(output, contents, force, False) as (stack_writer, label_writers):
                    record["residual"] = _write_labels(
                        results, samples, tiling, label_writers[None]
                    )
                    copy_tiles(samples.stacks, tiling, stack_writer)
            else:
                list(results)
        ranks.wait()
    return output


def _own_device(device: torch.device | str) -> torch.device:
    """Return the device, where plain ``cuda`` under torchrun is this rank's own GPU."""
    if str(device) == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return checked_device(device)
    except RuntimeError as error:  # torch's kind for a name that it does not know
        raise InputError(f"{option('device', str(device))} cannot be used: {error}") from None


def _origin(store: Store, record: dict[str, Any]) -> dict[str, Any]:
    about_old_labels = ("quantised_range", "target_rounding_error", "default_level")
    kept = {name: value for name, value in store.origin.items() if name not in about_old_labels}
    return {**kept, "reconstruction": record}


def _replace_labels(
    contents: StoreContents, samples: Samples, solver: Solver, tiling: Tiling
) -> None:
    """Make room for the reconstruction. A class or a number stays, as the column ``label``."""
    labels = samples.labels
    if labels.shape == () and "label" not in contents.columns:
        values = labels.as_returned.read()
        names = samples.class_names
        kept = values if names is None else np.array(names, object)[values]
        contents.columns = {**contents.columns, "label": kept}
    elif labels.kind != NO_LABEL:
        warn(f"The new store has reconstructed labels in place of those in {labels.source.name}")
    shape = (2 * len(solver.colors), *(side * solver.upsample for side in tiling.size))
    contents.label_kind, contents.labels = "image", {None: (shape, np.dtype(np.float32))}
    contents.label_planes = plane_names(samples.layout, "reconstructed")
    contents.class_names = None


def _write_labels(
    results: Iterable[tuple[Sequence[Field], tuple[Array, float]]],
    samples: Samples,
    tiling: Tiling,
    writer: ArrayWriter,
) -> float:
    """Cut each field's label as its stack is cut, and return the mean residual."""
    height, width = samples.stacks.shape[2:]
    residuals = []
    for batch, (labels, residual) in results:
        residuals += [residual] * len(batch)
        for field, label in zip(batch, labels, strict=True):
            zoom = label.shape[-1] // field.size[1]
            for row, (top, left) in zip(field.members.tolist(), field.corners * zoom, strict=True):
                own = label[None, :, top : top + height * zoom, left : left + width * zoom]
                for sample, tiles in tiling.cut(row, own, zoom):
                    writer.put([sample], tiles)
    return round(float(np.mean(residuals)), 5)
