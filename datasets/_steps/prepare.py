"""Turns a task's own files into a store that gives identical batches."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._arrays.concatenated import Concatenated
from multiled.datasets._arrays.source import Source
from multiled.datasets._core.sample_fields import evident_fields
from multiled.datasets._core.samples import Samples, joined
from multiled.datasets._core.splits import SPLITS
from multiled.datasets._fields.table import STEP_COLUMNS, FieldTable
from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike
from multiled.datasets._store.about import GivenAbout, read_about
from multiled.datasets._store.deriving import blocks_of, contents_of
from multiled.datasets._store.history import new_step
from multiled.datasets._store.provenance import source_file_record
from multiled.datasets._store.schema import About
from multiled.datasets._store.verify import refuse_damaged_stores
from multiled.datasets._store.writer import ArrayWriter, write_store
from multiled.datasets._tasks.registry import require_task
from multiled.datasets._tasks.task import Task, TaskContents, data_root, store_path
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.errors import InputError, OptionError
from multiled.transforms._base.messages import warn
from multiled.transforms._base.option_names import subject
from multiled.transforms._program.spec import NO_LABEL


def prepare(
    task: str,
    root: PathLike | None = None,
    *,
    target: str | None = None,
    about: GivenAbout = None,
    force: bool = False,
    progress: bool = True,
) -> Path:
    """Write a task's own files to a store, with every split and level.

    It then serves the task: the same batches, from a file that opens at once and needs no memory.

    Parameters
    ----------
    task : str
        A task's name.
    root : path, optional
        The data's folder; else ``$MULTILED_DATA``, else ``./data``.
    target : str, optional
        Which labels, of a public set that has several. Any but the default get
        ``<task>-<target>.h5``.
    about : path or dict, optional
        Whose the data is: a JSON file with any of title, description, authors, licence and doi.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars.

    Returns
    -------
    pathlib.Path
        ``<root>/<task>.h5``.

    Examples
    --------
    >>> import numpy as np
    >>> from multiled.datasets import prepare
    >>> np.save("malaria_norm.npy", np.zeros((2, 28, 28, 96)))
    >>> np.save("malaria_labels.npy", [0, 1])
    >>> prepare("malaria", ".").name
    'malaria.h5'
    """
    found, options = require_task(task), {} if target is None else {"target": target}
    if options and not (found.takes("target") and found.offer):
        raise OptionError(
            f"The option {subject('target')} does not apply to {found}. Leave it out."
        )
    return prepare_task(found, data_root(root), options, force, progress, read_about(about))


def prepare_task(
    task: Task,
    root: Path,
    options: Mapping[str, Any],
    force: bool,
    progress: bool,
    about: About | None = None,
) -> Path:
    output = store_path(task.store_name(**options), root)
    check_output(output, force)
    with contextlib.ExitStack() as files:
        opened: dict[int | None, TaskContents] = {
            level: files.enter_context(task.opened_to_prepare(root, progress, level=level))
            for level in task.levels(root)
        }
        opened = opened or {
            None: files.enter_context(task.opened_to_prepare(root, progress, **options))
        }
        _write(task, root, opened, output, about, force, progress)
    return output


def _write(
    found: Task,
    root: Path,
    opened: Mapping[int | None, TaskContents],
    output: Path,
    about: About | None,
    force: bool,
    progress: bool,
) -> None:
    label_parts = {level: _parts(contents) for level, contents in opened.items()}
    parts = next(iter(label_parts.values()))
    _check_same_stacks(found, label_parts)
    all_samples = joined(list(parts.values()))
    if all_samples.own_transforms:
        raise InputError(
            f"The task {found.name!r} has transforms of its own, which a store cannot hold. "
            "Register it without them, and pass them as transform=."
        )
    if all_samples.labels.kind == NO_LABEL:
        label_parts = {}

    used = [part.stacks for part in parts.values()]
    used += [part.labels.source for level in label_parts.values() for part in level.values()]
    inputs = dict.fromkeys(view.stamp.path for source in used for view in source.array.files)
    if left_out := [path for path in found.source_files(root) if path not in inputs]:
        names = ", ".join(path.name for path in left_out)
        warn(f"Left out, since not every split has them: {names}")
    inputs |= dict.fromkeys(left_out)
    check_output(output, force, inputs)
    refuse_damaged_stores(inputs, progress)

    labels = {
        level: [_label_rows(part) for part in pieces.values()]
        for level, pieces in label_parts.items()
    }
    starts = np.cumsum([0, *map(len, parts.values())])
    splits = {
        split: np.arange(start, start + len(part))
        for start, (split, part) in zip(starts, parts.items(), strict=False)
        if split in SPLITS
    }
    first = next(iter(opened.values()))
    settings = {"task": found.name, "target": first.target}
    own, told = found.about, about or {}
    about = own | told
    if "authors" in own:  # public data keeps its credit
        about["authors"] = [*dict.fromkeys([*own["authors"], *told.get("authors", ())])]
    step = new_step("prepare", inputs, output, settings, about)
    step["results"]["source_files"] = [source_file_record(path, root) for path in inputs]
    if first.left_out is not None:
        step["results"]["left_out"] = dict(first.left_out)
    contents = contents_of(all_samples, [step], splits)
    contents.default_level = found.default_level if label_parts else None
    contents.fields = _fields(all_samples)
    for level, pieces in labels.items():
        together = Concatenated(pieces)
        contents.labels[level] = together.shape[1:], together.dtype
    with write_store(output, contents, force, progress) as (stack_writer, label_writers):
        _copy_rows([(part.stacks, part.rows) for part in parts.values()], stack_writer)
        for level, pieces in labels.items():
            _copy_rows(pieces, label_writers[level])


def _fields(samples: Samples) -> FieldTable:
    if samples.fields is None:
        return evident_fields(samples.columns, samples.rows, samples.stacks.shape[2:])
    # The task serves a store, whose history is not this one's.
    of_sample, columns = samples.fields.for_samples(samples.rows)
    return FieldTable(
        of_sample, {name: columns[name] for name in columns if name not in STEP_COLUMNS}
    )


def _copy_rows(pieces: Sequence[tuple[Source, Array]], writer: ArrayWriter) -> None:
    """Write some rows of each of several sources, one after the other."""
    first_row = 0
    for source, rows in pieces:
        if not np.array_equal(rows, np.arange(len(source))):
            source = Source(Concatenated([(source, rows)]), source.name)
        for (row, *within), values in blocks_of(source):
            writer.put([first_row + row, *within], values)
        first_row += len(rows)


def _parts(opened: TaskContents) -> dict[str, Samples]:
    if opened.all_samples is not None:
        return {"all": opened.all_samples}
    return {split: opened.splits[split] for split in SPLITS if split in opened.splits}


def _check_same_stacks(task: Task, by_level: Mapping[int | None, Mapping[str, Samples]]) -> None:
    """Refuse levels that change more than the labels, since a store has one set of stacks."""

    def stacks(parts: Mapping[str, Samples]) -> dict[str, tuple[bytes, bytes]]:
        return {
            split: (part.rows.tobytes(), part.probe().tobytes()) for split, part in parts.items()
        }

    first, *others = by_level
    for level in others:
        if stacks(by_level[level]) != stacks(by_level[first]):
            raise InputError(
                f"The task {task.name!r} has other stacks or splits at level {level} than at "
                f"{first}, which a store cannot hold. Register it without levels."
            )


def _label_rows(part: Samples) -> tuple[Source, Array]:
    return part.labels.as_returned, part.rows
