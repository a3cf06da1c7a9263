"""Writes a store whose labels are reconstructed from its stacks."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from multiled.datasets._core.labels import plane_names
from multiled.datasets._core.sample_fields import Field, by_alignment, tiled_fields, whole_pictures
from multiled.datasets._core.samples import Samples
from multiled.datasets._fields.grid import Tiling
from multiled.datasets._fields.table import FieldTable
from multiled.datasets._formats.lookup import one_array, split_key
from multiled.datasets._formats.tables import heading
from multiled.datasets._import.cells import tile_side
from multiled.datasets._import.stacks import Crop
from multiled.datasets._import.targets import listed
from multiled.datasets._loading.destinations import checked_device
from multiled.datasets._runtime.output_files import (
    check_output,
    check_picture,
    remove_unfinished,
    save_figure,
)
from multiled.datasets._runtime.paths import PathLike, as_path, matching_files
from multiled.datasets._runtime.progress import progress_bar, remark
from multiled.datasets._runtime.ranks import Ranks, cooperating_ranks
from multiled.datasets._steps import sign
from multiled.datasets._steps.calibrate import with_shown_halves
from multiled.datasets._steps.cropping import CroppedStore
from multiled.datasets._steps.resuming import SolvedPatches
from multiled.datasets._steps.retiling import Retiling, cut_into_tiles, split_anew_if_asked
from multiled.datasets._steps.scores import Scores, label_of, offset_in_field, solver_job
from multiled.datasets._steps.stored_cells import cells_in_store
from multiled.datasets._store import format as store_format
from multiled.datasets._store.about import GivenAbout, read_about
from multiled.datasets._store.deriving import InputStore, write_derived
from multiled.datasets._store.history import as_plain, new_step, sign_settled_by
from multiled.datasets._store.reconstructed_labels import RECIPE_COLUMN, label_recipes
from multiled.datasets._store.schema import About
from multiled.datasets._store.verify import require_intact
from multiled.datasets._store.writer import ArrayWriter, StoreContents
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.choices import Method
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import print_line, warn
from multiled.transforms._base.option_names import in_python, option
from multiled.transforms._geometry.alignment import seen_from
from multiled.transforms._geometry.half_circles import halves_of
from multiled.transforms._geometry.layout import LedLayout
from multiled.transforms._program.spec import NO_LABEL, PICTURE_KINDS
from multiled.transforms.optics._fit.method import SOLVER_VERSION, Options
from multiled.transforms.optics._solver.patches import SolvedField
from multiled.transforms.optics._solver.solver import Solver

_PLOT_SIGNATURE = "multiled reconstruction"


def reconstruct_store(
    source: PathLike,
    output: PathLike,
    *,
    method: Method | None = None,
    upsample: int | None = None,
    iterations: int | None = None,
    fast: bool = False,
    defocus: float | Sequence[float] | None = None,
    pupil: Any = None,
    regularization: Sequence[float] | None = None,
    half_turn: bool = False,
    plot: PathLike | None = None,
    crop: str | Sequence[int] | None = None,
    cells: PathLike | Sequence[PathLike] | None = None,
    tile: int | None = None,
    stride: int | None = None,
    cover: bool = False,
    group: str | None = None,
    val_fraction: float | None = None,
    test_fraction: float | None = None,
    split_seed: int | None = None,
    device: torch.device | str = "cpu",
    about: GivenAbout = None,
    force: bool = False,
    progress: bool = True,
) -> Path:
    """Write a store's stacks with reconstructed labels.

    A label is (2 x colours, uH, uW): each colour's amplitude, and then each one's phase in radians.
    Each sample's score is its column ``label_quality``, and fields that score low are warned of.
    Under ``torchrun`` every rank calls this, and they share the fields. A job that was stopped goes
    on where it was, when it is run again with the same source, output and options.

    Parameters
    ----------
    source, output : path
        A store with all its optics, and the store to write.
    method, upsample, iterations, fast, defocus, pupil, regularization
        As in `multiled.transforms.optics.reconstruct`. `pupil` may also be a file.
    half_turn : bool
        Take the board half a turn round, which gives each phase the other sign. Without it, a store
        that has no declared orientation, no labels and no older store to follow gets the sign
        that makes its specimen thicker than its surroundings, if that is clear.
    plot : path, optional
        A picture to write, of the labels that scored worst, beside their scores.
    crop : (int, int, int, int) or str, optional
        Solve and keep only this part of each field: top, left, height and width, in pixels of the
        store's fields. Each field then gives one sample, unless `tile` is given.
    cells, tile, stride, cover
        As in `import_data`. Each field with a cell is solved whole, and a cell's label in the table
        becomes its column ``label``.
    group, val_fraction, test_fraction, split_seed
        As in `import_data`. Without them, recorded splits are kept. A recorded test split is
        always kept, unless `test_fraction` is given.
    device : torch.device or str
        Where to do the work.
    about : path or dict, optional
        Whose the data is: a JSON file with any of title, description, authors, licence and doi.
    force : bool
        Replace the output or the plot if it exists. An earlier plot of ours is always replaced.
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
    whole, output = InputStore(as_path(source)), as_path(output)
    plot, inputs = None if plot is None else as_path(plot), [whole.path]
    if isinstance(pupil, str | os.PathLike):
        inputs.append(split_key(pupil)[0])
        pupil = one_array(pupil, is_real=False).load()
    if cell_specs := listed(cells):
        tile = tile_side(tile, stride, cover)
    cell_files = [*cell_specs, *(file for spec in cell_specs for file in matching_files(spec))]
    inputs += [split_key(spec)[0] for spec in cell_files]
    check_output(output, force, inputs)
    told = read_about(about)
    if plot is not None:
        check_picture(plot, _PLOT_SIGNATURE, force, inputs, output)
    crop = None if crop is None else Crop.parse(crop)
    stored, whole.samples = whole.samples.layout, with_shown_halves(whole.samples)
    # The pictures show the halves' order only up to half a turn, whatever orientation was given.
    is_reordered = halves_of(whole.samples.layout) != halves_of(stored)
    settled_by = None if is_reordered else sign_settled_by(whole.history)
    joins_tiles = bool(cell_specs) and _is_tiled(whole.samples)
    store = CroppedStore(whole, crop) if crop or joins_tiles else whole
    samples, device = store.samples, _own_device(device)

    options = Options(method, upsample, iterations, fast, defocus, pupil, regularization)
    days = by_alignment(samples, whole_pictures(samples))
    # All labels have one size, which must hold the detail of every field's own board.
    upsample = max(Solver(layout, options).method.upsample for layout, _ in days)
    solver = Solver(days[0][0], options._replace(upsample=upsample))
    names = [Path(spec).name for spec in cell_files] or None
    tiles = {"cells": names, "tile": tile, "stride": stride, "cover": cover}
    splits = {
        "group": group,
        "val_fraction": val_fraction,
        "test_fraction": test_fraction,
        "split_seed": split_seed,
    }
    found_cells = None
    if cell_specs and tile:
        found_cells = cells_in_store(store, cell_specs, tile, group and heading(group))
        retiling = Retiling.of_cells(found_cells)
    else:
        retiling = Retiling.of_raster(store, tile, stride, cover)
    contents = _contents(store, output, solver, retiling, tiles, splits, told)
    step, tiling = contents.history[-1], retiling.tiling
    step["settings"] |= {"half_turn": bool(half_turn)} | ({"crop": [*crop]} if crop else {})
    step["results"] |= found_cells.results if found_cells else {}
    # Now, and not only as the stacks are copied, which comes after all the solving.
    if isinstance(store, CroppedStore):
        whole.samples.stacks.array.verify(store.rows_read)
    else:
        require_intact(store.path, progress=False)

    solved = SolvedPatches(output, room_to_leave=_size_in_bytes(contents, samples))
    checksums = store.store.checksums[store_format.STACKS].read()
    with cooperating_ranks() as ranks:
        layout, settled_by = _signed_layout(
            whole.samples, sign.HALF_TURN if half_turn else settled_by, options, device, ranks
        )
        table = (
            store.fields_under(layout) if isinstance(store, CroppedStore) else store.store.fields
        )
        samples = samples.replace(layout=layout, fields=table)
        step["results"] |= {
            "sign": settled_by,
            "orientation": layout.orientation,
            "widest_cell": round(solver.method.widest_cell, 1),
        }
        jobs, scores = _pictures(samples), Scores(samples, table, contents.shape[0])
        if found_cells:
            jobs = [job for job in jobs if len(tiling.tiles_of(job[1].members))]
        _describe_geometry(contents, samples, table, solver)
        if ranks.rank == 0 and solved.folder.is_dir():
            remove_unfinished(output)
            remark(
                f"Going on from the patches that were solved before, in {solved.folder}", progress
            )
        ranks.wait()  # or another rank's first patch would pass for an earlier job's
        is_shown, own_share = progress and ranks.rank == 0, len(jobs) / ranks.world_size
        with progress_bar(own_share, "reconstructing", is_shown, unit=" fields") as shown:
            fields = (solver_job(solver, samples, *job, device, solved, checksums) for job in jobs)
            results = solver.solve(
                fields, device, lambda share: shown.update(min(share, own_share - shown.n)), ranks
            )

            def write_labels(writer: ArrayWriter) -> None:
                for (_, picture), found in zip(jobs, results, strict=True):
                    label, size = label_of(found, solver.method), samples.stacks.shape[2:]
                    _write_tiles(picture, found, label, size, tiling, writer, scores)
                scores.record_in(contents)

            cut = tiling.cut if tile is not None else None
            if ranks.rank == 0:
                write_derived(output, contents, [store], force, False, cut, write_labels)
            else:
                list(results)
        ranks.wait()
        solved.delete()
        if ranks.rank == 0:
            if plot is not None:
                save_figure(scores.figure(), plot, _PLOT_SIGNATURE)
            if found_cells:
                remark(found_cells.summary, progress)
            line = in_python(sign.sign_line(step["results"]))  # the command has it in its summary
            if line and settled_by in (sign.THICKER, sign.CONVENTION):
                print_line(line, sys.stderr)
            scores.tell_the_user(sign.way_to_other_sign(step["results"]), solver.method.is_linear)
    return output


def _pictures(samples: Samples) -> list[tuple[LedLayout, Field]]:
    """Return what is solved in one piece, each with the board as it lay for that."""
    days = by_alignment(samples, whole_pictures(samples))
    return [
        (seen_from(layout, offset_in_field(samples, picture)), picture)
        for layout, pictures in days
        for picture in pictures
    ]


def _is_tiled(samples: Samples) -> bool:
    return any(
        len(field.members) > 1 or field.corners.any() for field in tiled_fields(samples) or ()
    )


def _signed_layout(
    samples: Samples, settled_by: str | None, options: Options, device: torch.device, ranks: Ranks
) -> tuple[LedLayout, str]:
    """Return the layout that gives the phases their sign, and what has settled that."""
    layout = samples.layout
    if settled_by:
        return sign.turned(layout) if settled_by == sign.HALF_TURN else layout, settled_by
    # From whole fields, so that every crop gets the same, and by one rank, so that all ranks do.
    found = 0
    if ranks.rank == 0:
        found = sign.sign_of_specimen(samples, _pictures(samples), options, device)
    found = ranks.gather(found, to_all=True)[0]
    return sign.turned(layout) if found < 0 else layout, sign.THICKER if found else sign.CONVENTION


def _size_in_bytes(contents: StoreContents, samples: Samples) -> int:
    label_shape, label_type = contents.labels[None]
    labels = contents.shape[0] * math.prod(label_shape) * label_type.itemsize
    return math.prod(contents.shape) * samples.stacks.dtype.itemsize + labels


def _own_device(device: torch.device | str) -> torch.device:
    """Return the device, where plain ``cuda`` under torchrun is this rank's own GPU."""
    if str(device) == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.device_count():
        device = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return checked_device(device)
    except RuntimeError as error:  # torch's kind for a name that it does not know
        raise InputError(f"{option('device', str(device))} cannot be used: {error}") from None


def _describe_geometry(
    contents: StoreContents, samples: Samples, table: FieldTable, solver: Solver
) -> None:
    """Record the board that the labels are solved with, and their recipes, which rest on it."""
    *earlier, _ = contents.history
    solved_as = {name: as_plain(value) for name, value in solver.method.settings.items()}
    about_labels = {
        "labelled_by": np.full(table.num_fields, len(earlier)),
        RECIPE_COLUMN: label_recipes(samples, table, earlier, [solved_as, SOLVER_VERSION]),
    }
    contents.layout = samples.layout
    contents.fields = (contents.fields or table).with_columns(about_labels)


def _contents(
    store: InputStore,
    output: Path,
    solver: Solver,
    tiling: Retiling,
    tiles: Mapping[str, Any],
    splits: Mapping[str, Any],
    about: About | None,
) -> StoreContents:
    """Describe the new store, but for its geometry and what the solving finds."""
    contents, solved, version = store.contents(), solver.method.settings, SOLVER_VERSION
    _replace_labels(contents, store, solver, tiling)
    cut_into_tiles(contents, store.samples, tiling)
    if isinstance(store, CroppedStore):
        contents.splits = store.splits_of(tiling)
    # With the defaults that splits were drawn with, which an import like this store takes over.
    options = {**solved, **tiles, **splits, **split_anew_if_asked(contents, store, tiling, splits)}
    contents.history.append(new_step("reconstruct", [store.path], output, options, about, version))
    return contents


def _replace_labels(
    contents: StoreContents, store: InputStore, solver: Solver, tiles: Retiling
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
    shape = (
        2 * len(solver.method.colors),
        *(side * solver.method.upsample for side in tiles.tiling.size),
    )
    contents.label_kind, contents.labels = "image", {None: (shape, np.dtype(np.float32))}
    contents.label_planes = plane_names(store.samples.layout, "reconstructed")
    contents.class_names = contents.default_level = contents.level_range = None


def _write_tiles(
    picture: Field,
    found: SolvedField,
    label: Array,
    sample_size: Sequence[int],
    tiling: Tiling,
    writer: ArrayWriter,
    scores: Scores,
) -> None:
    """Cut a picture's label, and its map of quality, as its stack is cut."""
    scores.add(picture, found, label)
    zoom = label.shape[-1] // picture.size[1]
    for row, (top, left) in zip(picture.members.tolist(), picture.corners.tolist(), strict=True):
        window = Crop(top, left, *sample_size).window
        for sample, tiles in tiling.cut(row, label[(None, slice(None), *window(zoom))], zoom):
            writer.put([sample], tiles)
        for sample, tiles in tiling.cut(row, found.quality_map[(None, *window())]):
            scores.of_samples[sample : sample + len(tiles)] = tiles.mean(axis=(1, 2))
