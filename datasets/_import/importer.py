"""The import: check all that headers can tell, scan the values, then write them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Unpack

from multiled.datasets._arrays.conversions import check_scale
from multiled.datasets._fields.grid import Raster, Tiling
from multiled.datasets._fields.table import FieldTable
from multiled.datasets._formats.file_array import MAX_SAMPLES, FileArray
from multiled.datasets._formats.lookup import split_key
from multiled.datasets._formats.tables import heading
from multiled.datasets._import.cells import Cells, Views, find_cells, tile_side, with_cell_columns
from multiled.datasets._import.corrections import (
    CorrectionOptions,
    Corrections,
    exposure_file,
    read_exposures,
)
from multiled.datasets._import.cutting import scanned_tiles
from multiled.datasets._import.exposures import Exposures
from multiled.datasets._import.fields import FieldBlock, Fields, check_sizes
from multiled.datasets._import.frame_checks import FrameChecks
from multiled.datasets._import.gamma import Gamma, checked_gamma
from multiled.datasets._import.geometry import Geometry, GeometryOptions, KnownGeometry
from multiled.datasets._import.labels import FieldLabels, read_labels
from multiled.datasets._import.like import OlderStore
from multiled.datasets._import.orientation_check import checked_board
from multiled.datasets._import.patterns import RecordedPatterns, settings_for_patterns
from multiled.datasets._import.pixel_size import PixelSize
from multiled.datasets._import.report import ImportReport, report
from multiled.datasets._import.scratch import Scratch
from multiled.datasets._import.settings import (
    TileOptions,
    given_options,
    settings_of,
    with_defaults,
)
from multiled.datasets._import.sources import SourceOptions, SourceReader, is_export
from multiled.datasets._import.splitting import (
    ImportSplits,
    SplitOptions,
    held_out_fractions,
)
from multiled.datasets._import.stacks import PLANES, Stack
from multiled.datasets._import.targets import LabelOptions, Targets, WantedLabels
from multiled.datasets._import.twins import Twins
from multiled.datasets._import.values import ValueOptions, ValueRange, checked_value_options
from multiled.datasets._runtime.output_files import check_output, check_room
from multiled.datasets._runtime.paths import PathLike, as_path, distinct_paths, matching_files
from multiled.datasets._runtime.progress import progress_bar
from multiled.datasets._store.about import GivenAbout, read_about
from multiled.datasets._store.deriving import Block
from multiled.datasets._store.history import new_step
from multiled.datasets._store.verify import refuse_damaged_stores
from multiled.datasets._store.writer import StoreContents, write_store
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import naming_inherited, option
from multiled.transforms._base.public_names import listing_options
from multiled.transforms._geometry.half_circles import halves_of
from multiled.transforms._geometry.layout import MAX_CHANNELS
from multiled.transforms._program.spec import NO_LABEL


class ImportOptions(
    SourceOptions,
    GeometryOptions,
    CorrectionOptions,
    ValueOptions,
    LabelOptions,
    TileOptions,
    SplitOptions,
    total=False,
):
    """All those of `import_data`."""

    like: PathLike | None
    patterns: PathLike | None
    trust_geometry: bool
    about: GivenAbout


@listing_options(ImportOptions)
def import_data(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    force: bool = False,
    progress: bool = True,
    **options: Unpack[ImportOptions],
) -> ImportReport:
    """Write a lab's own files to a store, in bounded memory.

    An option that is left out, or None, has the value of the store that `like` names, or else its
    default.

    Parameters
    ----------
    sources : path or list of paths
        Each a field of view, or an array of many: a file or a folder, in one of the formats that
        the manual lists.
    output : path
        The store to write.
    like : path, optional
        A store whose geometry, settings, classes and groups' sides to take.
    patterns : path, optional
        Which LEDs lit each picture: a CSV or XLSX table of pattern, led and value, and perhaps
        color, row and col. `grid`, `positions` or `like` gives the board. It may also be the JSON
        file of ``LearnedIllumination.export(path, format="illuminate")``. If `like` then names the
        store that the layer was trained on, the pictures are added up to the layer's channels.
    colors : int
        Each so many sources in a row are one field's colours; 1 by default.
    key : str, optional
        Which array or position, if a file has several.
    axes : str, optional
        A letter for each axis, such as ``"YXC"`` or ``"TZCYX"``; C has the LEDs.
    plane : {"red", "green", "blue", "all"}, optional
        What to take of colour frames.
    bayer : {"RGGB", "GRBG", "GBRG", "BGGR"}, optional
        The frames are a colour camera's raw mosaic, whose first 2 x 2 pixels have these colours.
        One pixel of each 2 x 2 is taken for each `plane`, and the pixel size is doubled.
    crop : (int, int, int, int) or str, optional
        The top, left, height and width of the part of each frame to import. Dark and flat frames
        and targets are given whole, and are cropped alike.
    grid : str or tuple of int, optional
        The LED grid, such as ``"15x15"``.
    order : str, optional
        The order in which it was lit, as in `LedLayout.grid`. With all the optics given, the
        pictures can tell it.
    name_pattern : str, optional
        A regular expression that finds the groups row and col, or led, in file names.
    positions : path, optional
        The LEDs' positions: CSV, XLSX, JSON or ``FILE:KEY``.
    units : {"mm", "m", "cm", "um"}, optional
        Of those positions; mm by default.
    z_offset : float, optional
        Added to each LED's z, in mm.
    na, pitch, height, wavelength, pixel_size, orientation, center, rotation : optional
        As in `LedLayout`: pitch and height in mm, wavelength in nm, pixel size in micrometres.
        The pixel size is by default the one that OME or Micro-Manager metadata has.
    trust_geometry : bool
        Keep the order, the orientation and the channels as given, whatever the sources show.
    dpc : bool
        The frames are of four half circles.
    dpc_order : str or list of str, optional
        Their order; else that of the words in their names, or else top, bottom, left, right.
    inner_na : float, optional
        They are half rings, which begin at this NA.
    illumination_na : float, optional
        The NA at which their light ends; the objective's by default.
    tile, stride : int, optional
        Cut fields into squares of `tile` pixels, `stride` apart.
    cover : bool
        Add the tiles that reach the margins.
    dark : path, optional
        A dark frame, or one for each LED, to subtract down to 0: a file or a folder.
    flat : path, optional
        A blank slide's frame, or one for each LED, to divide by: a file or a folder.
        If the store that `like` names had a dark or a flat frame, ``"none"`` does without it.
    exposure : path, float or list of float, optional
        A number for each LED, or one for all, to divide by. By default it is the ratio of each
        frame's exposure time to the shortest, if OME or Micro-Manager metadata has them.
    gamma : float or "srgb", optional
        The camera's curve, which is undone first: values are raised to this power, such as 2.2.
        PNG frames that declare a curve need it, with 1 if their values are linear.
    fill_nan : float, optional
        Replaces NaN, which is otherwise an error.
    labels : path, optional
        A CSV or XLSX table of source and label, or an array with an entry for each field. A table
        with no source has a row for each field of one array.
    targets : path or list of paths, optional
        Image labels: a folder or a name with wildcards, whose files are paired with the sources by
        name; an (N, H, W) array; or a file for each field, in their order.
    cells : path or list of paths, optional
        Make a sample of `tile` pixels round each cell. It is a CSV or XLSX table of source, x, y
        and perhaps label, or masks of numbered cells, which are paired as `targets` are.
    label_kind : {"class", "value", "image", "mask"}, optional
        The first two for `labels` or `cells`, and the others for `targets`.
    level : int or list of int, optional
        Quantise the targets to so many values.
    group : str, optional
        A column whose groups stay in one split.
    val_fraction, test_fraction : float
        The shares that are held out; 0.2 and 0 by default.
    split_seed : int
        Fixes which fields those are; 0 by default.
    dtype : {"float16", "float32"}
        How values that are no whole numbers are stored; by default float16, unless that would
        spoil the contrast of any frame or target.
    scale : float, optional
        A factor to record, which loaders multiply by.
    about : path or dict, optional
        Whose the data is: a JSON file with any of title, description, authors, licence and doi.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars.

    Returns
    -------
    report
        It stands for the store's path, and prints as a summary. It has ``path``, ``shape`` as (N,
        C, H, W), ``dtype``, ``splits`` (their sizes), ``label_kind``, ``rounding_error`` and
        ``target_rounding_error``.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import import_data
    >>> np.save("fields.npy", np.random.default_rng(0).integers(1, 4096, (5, 9, 16, 16)))
    >>> report = import_data("fields.npy", "study.h5", grid="3x3", order="raster", tile=8)
    >>> report.shape, report.splits
    ((20, 9, 8, 8), {'train': 16, 'val': 4})
    """
    paths, output = distinct_paths(sources), as_path(output)
    if not paths:
        raise InputError("There is no source to import")
    given = given_options(ImportOptions, options)
    older = OlderStore(as_path(given["like"])) if "like" in given else None
    is_exported = older is not None and is_export(paths[0])
    inherited = older.settings(settings_of(ImportOptions), given, is_exported) if older else {}
    for name in ("dark", "flat"):
        if isinstance(given.get(name), str) and given[name] == "none":
            del given[name]
    if older and "patterns" in given:
        inherited = settings_for_patterns(inherited, given, older)
    options = with_defaults(ImportOptions, inherited | given)
    not_given = {name: value for name, value in inherited.items() if name not in given}
    with (
        Scratch(output) as scratch,
        naming_inherited(not_given, older.path.name if older else None),
    ):
        return _import(paths, output, options, older, scratch, given, force, progress)


def _import(
    paths: list[Path],
    output: Path,
    options: ImportOptions,
    older: OlderStore | None,
    scratch: Scratch,
    given: Collection[str],
    force: bool,
    progress: bool,
) -> ImportReport:
    # First what is wrong whatever the files hold.
    wanted, of_values = WantedLabels.of(options), checked_value_options(options)
    options["group"] = options["group"] and heading(options["group"])
    held_out_fractions(options)
    if wanted.cells:
        tile_side(options["tile"], options["stride"], options["cover"])
    curve, about = checked_gamma(options["gamma"]), read_about(options["about"])
    files = _named_files(options, wanted)
    others = {split_key(spec)[0] for specs in files.values() for spec in specs}
    reader = SourceReader(options, others, scratch)
    geometry = _geometry(options, reader, older)
    check_output(output, force, [*paths, *others])

    patterns = geometry if isinstance(geometry, RecordedPatterns) else None
    if patterns:
        acquisitions = patterns.acquisitions(reader, paths)
    else:
        acquisitions = reader.acquisitions(paths, geometry.channels)
    check_sizes(acquisitions)
    stacks = [stack for acquisition in acquisitions for stack in acquisition]
    gamma = Gamma(curve, stacks[0].array.dtype)
    for stack in stacks:
        gamma.check_declared(stack.array)
    listed = None if options["exposure"] is None else read_exposures(options["exposure"])
    to_match = None if older is None or older.is_for_export else older
    exposures = Exposures(listed, "exposure" in given, acquisitions, to_match)
    pixel_size = PixelSize(stacks, "pixel_size" in given, older, bool(options["trust_geometry"]))
    corrections = Corrections(
        options, gamma, exposures.divisors, acquisitions[0], reader.axes, reader.name_pattern
    )
    weights = patterns.weights if patterns else None
    exported_scale = 1.0
    if older and older.is_for_export and "scale" not in given:
        exported_scale = of_values["scale"] = older.factor  # so that the stores can be merged
    fields = Fields(acquisitions, corrections, of_values["fill_nan"], weights, exported_scale)
    raster = Raster(fields.shape[2:], options["tile"], options["stride"], options["cover"])
    _check_limits(fields, 1 if wanted.cells else len(raster))
    layout = geometry.layout(acquisitions, fields.probe, pixel_size.from_files)
    tiling, known, cells = _samples(
        wanted, options["group"], fields, layout.pixel_size, raster, older, given
    )
    shape = (len(tiling), fields.shape[1], *tiling.size)
    check_room(output, math.prod(shape))
    span = older.level_range if older else None
    images = Targets(wanted, fields, of_values, span, given) if wanted.targets else None
    if older and older.is_for_export:
        older.find_copies(fields, tiling)
    splits = ImportSplits(
        fields, tiling, known, options, older, "cells" if wanted.cells else "labels"
    )
    if older and any(
        stack.array.description.is_exported != older.is_for_export for stack in stacks
    ):
        raise InputError(
            "Some of these sources were exported by multiled, and must not get the scale and the "
            f"corrections of {older.path} again. Import those apart, as files of their own."
        )
    arrays = [*(stack.array for stack in stacks), *(images.arrays if images else ())]
    check_output(output, force, _files_of(arrays))
    # Of an older store no sample is read, which may be far larger than this import.
    read = (split_key(spec)[0] for name in files if name != "like" for spec in files[name])
    refuse_damaged_stores([*paths, *read], progress)

    checks = FrameChecks(fields, layout)
    values = ValueRange(of_values["dtype"], widens="dtype" not in given)
    tiles = scanned_tiles(scan(fields, values, splits, checks, progress), fields, tiling, scratch)
    gamma.check_range()
    if values.stored_type().name == "float32":
        of_values["dtype"] = "float32"
    check_scale("scale", scale := of_values["scale"] or 1, values.largest)
    labels = images or known
    divided = {} if options["dark"] or weights is not None else exposures.columns()
    table = fields.table(tiling.fields, labels.kind != NO_LABEL, checks.columns() | divided)
    checks.warn(table)
    if older and older.is_for_export:
        table = _placed_as(table, older.fields)
    as_taken: dict[str, Any] = {
        **options,
        **{name: [Path(spec).name for spec in specs] for name, specs in files.items()},
        **corrections.record,
        **of_values,
        "about": None,
        "exposure": listed,
        "gamma": curve,
        "bayer": reader.bayer,
        "crop": reader.crop,
        "name_pattern": reader.name_pattern and reader.name_pattern.pattern,
        "label_kind": labels.kind,
        "level": wanted.levels,
    }
    step = new_step("import", paths, output, as_taken, about)
    step["results"]["sources"] = list(map(_source_record, stacks))
    step["results"] |= exposures.results | pixel_size.results | (cells.results if cells else {})
    halves = halves_of(layout)
    layout, table, notes = checked_board(
        layout, table, fields.probe, older, bool(options["trust_geometry"])
    )
    inherits_no_sign = older and older.has_open_sign and "orientation" not in given
    # The pictures show the halves' order only up to half a turn, whatever orientation was given.
    if inherits_no_sign or halves_of(layout) != halves:
        step["results"]["open_sign"] = True
    contents = StoreContents(
        shape,
        values.stored_type(),
        layout,
        [step],
        splits=splits.splits,
        columns=splits.columns,
        group=splits.group,
        other_groups=splits.other_groups,
        scale=scale,
        fields=table,
        value_range=[values.low, values.high],
        has_positions=splits.has_positions,
        splits_cover_classes=True,
    )
    write(output, contents, tiles, tiling, values, labels, force, progress)
    notes = [*notes, *pixel_size.notes, *gamma.notes(), *exposures.notes]
    if "divided_by_times" in exposures.results and not options["dark"]:
        notes.append(
            f"Any offset of the camera is divided too. {option('dark')} takes it off first."
        )
    margin, notes = (
        (0, 0) if wanted.cells else raster.margin,
        [*notes, *([cells.summary] if cells else ()), *splits.notes],
    )
    return report(output, contents, fields, margin, values, images, notes)


def _placed_as(exported: FieldTable, older: FieldTable) -> FieldTable:
    """Give exported fields back the crop that they show, since the board's place depends on it."""
    names = ("size", "corner", "camera_frame")
    crops = {name: np.unique(older.column(name), axis=0) for name in names if name in older.columns}
    if (
        any(len(crop) > 1 for crop in crops.values())
        or (crops["size"] != exported.column("size")).any()
    ):
        return exported
    return exported.with_columns(
        {name: crop.repeat(exported.num_fields, 0) for name, crop in crops.items()}
    )


def _named_files(options: ImportOptions, wanted: WantedLabels) -> dict[str, list[PathLike]]:
    """Return the inputs besides the sources, by the option that names them."""
    named: Mapping[str, PathLike | None] = {
        "like": options["like"],
        "patterns": options["patterns"],
        "positions": options["positions"],
        "dark": options["dark"],
        "flat": options["flat"],
        "exposure": exposure_file(options["exposure"]),
        "labels": wanted.table,
    }
    files = {name: [spec] for name, spec in named.items() if spec}
    for name, specs in (("targets", wanted.targets), ("cells", wanted.cells)):
        if specs:
            files[name] = [*specs, *(file for spec in specs for file in matching_files(spec))]
    return files


def _geometry(
    options: ImportOptions, reader: SourceReader, older: OlderStore | None
) -> Geometry | KnownGeometry | RecordedPatterns:
    is_trusted = bool(options["trust_geometry"])
    for name, value in options.items():
        is_given = value is not None and value is not False
        if older and is_given and name in GeometryOptions.__annotations__:
            raise InputError(
                f"{option('like')} takes the whole geometry of {older.path}. Leave {option(name)} "
                "out."
            )
    known = older or Geometry(options, reader.name_pattern, is_trusted)
    if options["patterns"] is not None:
        return RecordedPatterns(options["patterns"], known, reader, is_trusted)
    if isinstance(known, Geometry):
        return known
    colors = reader.colors * (3 if reader.plane == "all" else 1)
    return KnownGeometry(known.layout, colors, is_trusted)


def _samples(
    wanted: WantedLabels,
    group: str | None,
    fields: Fields,
    pixel_size: float | None,
    raster: Raster,
    older: OlderStore | None,
    given: Collection[str],
) -> tuple[Tiling, FieldLabels, Cells | None]:
    """Return where the samples lie, what the tables say of each, and any cells."""
    groups, classes = ([group, *older.groups], older.class_names or ()) if older else ([group], ())
    is_labelled, own, cells = bool(wanted.targets), FieldLabels(), None
    if wanted.cells:
        count, step = fields.shape[0], fields.acquisitions[0][0].pixel_step
        corners, frames = (np.tile(at, (count, 1)) for at in (fields.crop[:2], fields.camera_frame))
        views = Views(
            fields.sources,
            fields.shape[2:],
            corners,
            frames,
            np.full(count, step),
            pixel_size,
            fields.columns(),
        )
        cells = find_cells(
            wanted.cells, views, raster.size[0], groups, wanted.kind, classes, is_labelled
        )
        tiling, own = cells.tiling, cells.labels
    else:
        tiling = raster.of_fields(fields.shape[0])
    if wanted.table is not None:
        is_labelled = is_labelled or own.values is not None
        shared = read_labels(
            wanted.table, fields.sources, groups, is_labelled, wanted.kind, classes
        )
        shared = shared.take(tiling.fields)
        if own.values is not None and "label" in shared.columns and "label" not in groups:
            raise InputError(
                f"Both {option('cells')} and {option('labels')} have a label. Rename the column "
                "that is to be kept beside the other."
            )
        columns = with_cell_columns(shared.columns, own.columns, wanted.table)
        own = dataclasses.replace(shared if own.values is None else own, columns=columns)
    if "label_kind" in given and not wanted.targets and own.values is None:
        raise InputError(
            f"{option('label_kind')} describes the labels, and {wanted.table or wanted.cells[0]} "
            "has none"
        )
    return tiling, own, cells


def _check_limits(fields: Fields, tiles: int) -> None:
    count, channels = fields.shape[0] * tiles, fields.shape[1]
    if count > MAX_SAMPLES or channels > MAX_CHANNELS:
        raise InputError(
            f"{fields.acquisitions[0][0].array} and the other sources claim {count} samples of "
            f"{channels} channels, and the limits are {MAX_SAMPLES} and {MAX_CHANNELS}. Check "
            f"{option('axes')} and {option('stride')}."
        )


def _source_record(stack: Stack) -> dict[str, Any]:
    record = {"name": stack.path.name, "key": stack.array.key, "axes": stack.axes}
    known = {
        "position": stack.array.description.position,
        "plane": None if stack.plane is None else PLANES[stack.plane],
        "orientation": stack.orientation or None,
        "exported": stack.array.description.is_exported or None,
    }
    return record | {name: value for name, value in known.items() if value is not None}


def _files_of(arrays: Sequence[FileArray]) -> Iterator[Path]:
    return (file for array in arrays for file in (array.path, *array.description.files))


def scan(
    fields: Fields, values: ValueRange, splits: ImportSplits, checks: FrameChecks, progress: bool
) -> Iterator[FieldBlock]:
    """Yield every block, and show it to all that must see it before anything is written."""
    twins = Twins(fields.shape)
    itemsize = fields.acquisitions[0][0].array.dtype.itemsize
    with progress_bar(math.prod(fields.shape) * itemsize, "checking", progress) as shown:
        for block in fields.blocks(checks.add):
            values.add(block.values, block.stack.array)
            twins.add(block)
            shown.update(block.values.size * itemsize)
            yield block
    splits.keep_together(twins)


def write(
    output: Path,
    contents: StoreContents,
    tiles: Iterable[Block],
    tiling: Tiling,
    values: ValueRange,
    labels: FieldLabels | Targets,
    force: bool,
    progress: bool,
) -> None:
    """Write the store, and add the labels and the rounding errors to its `contents`."""
    contents.label_kind, results = labels.kind, contents.history[-1]["results"]
    if isinstance(labels, Targets):
        contents.labels = labels.contents(tiling)
        contents.level_range = None if None in contents.labels else labels.quantised_range
    elif labels.values is not None:
        contents.labels = {None: (labels.values.shape[1:], labels.values.dtype)}
        contents.class_names = labels.class_names

    with write_store(output, contents, force, progress) as (stack_writer, label_writers):
        for start, block in tiles:
            stack_writer.put(start, values.stored(block))
        results["rounding_error"] = values.rounding_error
        values.warn_if_too_small("Values")
        if isinstance(labels, Targets):
            labels.write(tiling, label_writers)
            results["target_rounding_error"] = labels.values.rounding_error
            if None in contents.labels:
                labels.values.warn_if_too_small("Targets")
        elif labels.values is not None:
            label_writers[None].put([0], labels.values)
