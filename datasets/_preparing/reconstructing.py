"""Writes a store whose labels are reconstructed from its stacks."""

from __future__ import annotations

import collections
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from multiled.datasets._data.samples import Samples
from multiled.datasets._data.tiled_fields import Field, FieldStacks, by_alignment, whole_pictures
from multiled.datasets._loading.devices import checked_device
from multiled.datasets._preparing.deriving import write_derived
from multiled.datasets._preparing.field_labels import as_label, plane_names
from multiled.datasets._preparing.importing.like import present_settings
from multiled.datasets._preparing.importing.settings import with_defaults
from multiled.datasets._preparing.importing.tiles import TileOptions, Tiling
from multiled.datasets._preparing.retiling import cut_into_tiles, split_anew_if_asked
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path
from multiled.datasets._runtime.progress import progress_bar
from multiled.datasets._runtime.ranks import cooperating_ranks
from multiled.datasets._store.history import as_plain, new_step
from multiled.datasets._store.input_store import InputStore
from multiled.datasets._store.verify import require_intact
from multiled.datasets._store.writer import ArrayWriter, StoreContents
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.choices import Method
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import option
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._program.spec import NO_LABEL, PICTURE_KINDS
from multiled.transforms.optics._reconstruct import Solver
from multiled.transforms.optics._stacks import Stacks

# A store records this. It goes up whenever a method comes to give other labels.
_SOLVER_VERSIONS = {"fpm": 1, "dpc": 1}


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
        As in `import_data`. Without them, recorded splits are kept. A recorded test split is
        always kept, unless `test_fraction` is given.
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
    store, output = InputStore(as_path(source)), as_path(output)
    check_output(output, force, [store.path])
    samples, device = store.samples, _own_device(device)
    days = by_alignment(samples, whole_pictures(samples))
    # All labels have one size, which must hold the detail of every field's own board.
    upsample = max(Solver(layout, method, upsample, iterations).upsample for layout, _ in days)
    solvers = [(Solver(layout, method, upsample, iterations), layout, own) for layout, own in days]
    tiles = {"tile": tile, "stride": stride, "cover": cover}
    splits = {
        "group": group,
        "val_fraction": val_fraction,
        "test_fraction": test_fraction,
        "split_seed": split_seed,
    }
    tiling = Tiling(samples.stacks.shape[2:], with_defaults(TileOptions, tiles))
    contents = _contents(store, output, solvers[0][0], tiling, tiles, splits)
    # Now, and not only as the stacks are copied, which comes after all the solving.
    require_intact(store.path, progress=False)

    with cooperating_ranks() as ranks:
        batches = [
            _Batch(solver, layout, pictures)
            for solver, layout, own in solvers
            for pictures in _batched(own, solver, device, ranks.world_size)
        ]
        own_bytes = sum(one.size_in(samples) for one in batches[ranks.rank :: ranks.world_size])
        with progress_bar(own_bytes, "reconstructing", progress and ranks.rank == 0) as shown:

            def solve(batch: _Batch) -> tuple[Array, float]:
                stacks = Stacks(FieldStacks(samples, batch.pictures), batch.layout, device)
                size = batch.size_in(samples)
                found = batch.solver.run(stacks, lambda done: shown.update(int(done * size)))
                return as_label(found.field), found.residual

            def write_labels(writer: ArrayWriter) -> None:
                residual = _write_labels(results, samples, tiling, writer)
                contents.origin["reconstruction"]["residual"] = residual
                contents.history[-1]["results"]["residual"] = residual

            results = ranks.map(solve, batches)
            if ranks.rank == 0:
                write_derived(output, contents, [store], force, False, tiling, write_labels)
            else:
                list(results)
        ranks.wait()
    return output


class _Batch(NamedTuple):
    """Pictures of one size, taken with the board lying one way, which are solved together."""

    solver: Solver
    layout: LedLayout
    pictures: Sequence[Field]

    def size_in(self, samples: Samples) -> int:
        values = len(self.pictures) * len(self.layout) * math.prod(self.pictures[0].size)
        return values * samples.stacks.dtype.itemsize


def _batched(
    pictures: Sequence[Field], solver: Solver, device: torch.device, world_size: int
) -> Iterator[Sequence[Field]]:
    by_size = collections.defaultdict(list)
    for picture in pictures:
        by_size[picture.size].append(picture)
    for size, alike in by_size.items():
        together = min(solver.batch_size(size, device), math.ceil(len(alike) / world_size))
        yield from (alike[at : at + together] for at in range(0, len(alike), together))


def _own_device(device: torch.device | str) -> torch.device:
    """Return the device, where plain ``cuda`` under torchrun is this rank's own GPU."""
    if str(device) == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.device_count():
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return checked_device(device)
    except RuntimeError as error:  # torch's kind for a name that it does not know
        raise InputError(f"{option('device', str(device))} cannot be used: {error}") from None


def _contents(
    store: InputStore,
    output: Path,
    solver: Solver,
    tiling: Tiling,
    tiles: Mapping[str, Any],
    splits: Mapping[str, Any],
) -> StoreContents:
    """Describe the new store, but for what the solving finds."""
    contents, samples = store.contents(), store.samples
    solved = {"method": solver.method, "upsample": solver.upsample} | (
        {"iterations": solver.iterations}
        if solver.method == "fpm"
        else {"regularization": solver.regularization}
    )
    step_number = np.full(store.store.fields.num_fields, len(contents.history))
    contents.fields = store.store.fields.with_columns({"labelled_by": step_number})
    options = {**solved, **tiles, **splits}
    version = _SOLVER_VERSIONS[solver.method]
    contents.history.append(new_step("reconstruct", [store.path], output, options, version))

    _replace_labels(contents, store, solver, tiling)
    cut_into_tiles(contents, samples, tiling)
    changed = {**(tiles if tiling.is_tiled else {}), "label_kind": "image", "level": None}
    changed |= split_anew_if_asked(contents, samples, tiling, splits)
    for about_old_labels in ("quantised_range", "target_rounding_error", "default_level"):
        contents.origin.pop(about_old_labels, None)
    contents.origin["reconstruction"] = {**solved, "source": store.path.name}
    contents.origin["settings"] = present_settings(store) | {
        name: as_plain(value) for name, value in (changed | {"group": contents.group}).items()
    }
    return contents


def _replace_labels(
    contents: StoreContents, store: InputStore, solver: Solver, tiling: Tiling
) -> None:
    """Make room for the reconstruction. A class or some numbers stay, as the column ``label``."""
    labels, names = store.samples.labels, store.samples.class_names
    is_small = labels.kind not in (NO_LABEL, *PICTURE_KINDS) and len(labels.shape) <= 1
    if is_small and "label" not in contents.columns:
        values = store.checked_labels()
        kept = values if names is None else np.array(names, object)[values]
        contents.columns = {**contents.columns, "label": kept}
    elif labels.kind != NO_LABEL:
        warn(f"The new store has reconstructed labels in place of those in {labels.source.name}")
    shape = (2 * len(solver.colors), *(side * solver.upsample for side in tiling.size))
    contents.label_kind, contents.labels = "image", {None: (shape, np.dtype(np.float32))}
    contents.label_planes = plane_names(store.samples.layout, "reconstructed")
    contents.class_names = None


def _write_labels(
    results: Iterable[tuple[_Batch, tuple[Array, float]]],
    samples: Samples,
    tiling: Tiling,
    writer: ArrayWriter,
) -> float:
    """Cut each field's label as its stack is cut, and return the mean residual."""
    height, width = samples.stacks.shape[2:]
    residuals = []
    for batch, (labels, residual) in results:
        residuals += [residual] * len(batch.pictures)
        for field, label in zip(batch.pictures, labels, strict=True):
            zoom = label.shape[-1] // field.size[1]
            for row, (top, left) in zip(field.members.tolist(), field.corners * zoom, strict=True):
                own = label[None, :, top : top + height * zoom, left : left + width * zoom]
                for sample, tiles in tiling.cut(row, own, zoom):
                    writer.put([sample], tiles)
    return round(float(np.mean(residuals)), 5)
