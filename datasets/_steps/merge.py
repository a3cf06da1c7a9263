"""Joins stores into one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from multiled.datasets._runtime.output_files import check_output
from multiled.datasets._runtime.paths import PathLike, as_path, distinct_paths
from multiled.datasets._store.about import GivenAbout, read_about
from multiled.datasets._store.deriving import InputStore, write_derived
from multiled.datasets._store.joining.contents import joined_contents
from multiled.datasets._store.writer import ArrayWriter
from multiled.transforms._base.errors import InputError


def merge(
    stores: Sequence[PathLike],
    output: PathLike,
    *,
    about: GivenAbout = None,
    force: bool = False,
    progress: bool = True,
) -> Path:
    """Write the samples of several stores to one.

    Each sample keeps its split, label and columns. Classes are joined by name: the first store's
    keep their numbers, and new ones follow. ``field`` and ``position`` count on through all.

    The stores' boards may have drifted: their centres, rotations, colour offsets and scales may
    differ. Each field then keeps its own, and the new store has the first one's layout.

    To load them together without a copy, pass the list to `make_loaders` or `get_dataset`.

    Parameters
    ----------
    stores : list of paths
        Two or more, of one layout, scale and kind of label.
    output : path
        The store to write.
    about : path or dict, optional
        Whose the data is: a JSON file with any of title, description, authors, licence and doi.
    force : bool
        Replace the output if it exists.
    progress : bool
        Show progress bars, and how far apart the boards lay.

    Returns
    -------
    pathlib.Path
        The new store.

    Raises
    ------
    DamagedStoreError
        If anything in one of the stores does not match its checksum.

    Examples
    --------
    >>> from multiled.datasets import info, merge, simulate
    >>> stores = [simulate("mnist", f"week{seed}", samples=5, seed=seed) for seed in (1, 2)]
    >>> info(merge(stores, "all.h5"))["samples"]
    10
    """
    paths, output = distinct_paths(stores), as_path(output)
    if len(paths) < 2:
        raise InputError(f"merge needs at least two stores, got {len(paths)}")
    check_output(output, force, paths)
    parts = [InputStore(path) for path in paths]
    contents, classes = joined_contents(parts, output, progress, read_about(about))
    write_classes = None
    if classes is not None:
        write_classes = functools.partial(ArrayWriter.put, start=[0], block=classes)
    write_derived(output, contents, parts, force, progress, write_new_labels=write_classes)
    return output
