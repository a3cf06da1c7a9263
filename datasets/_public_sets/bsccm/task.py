"""The six variants as tasks."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._arrays.source import Source
from multiled.datasets._core.labels import Labels
from multiled.datasets._core.samples import Samples
from multiled.datasets._formats.file_array import UnusableFileError, reading
from multiled.datasets._public_sets.bsccm import dome, tables
from multiled.datasets._public_sets.bsccm.files import (
    INDEX,
    MARKERS,
    METADATA,
    Archive,
    CellFiles,
    FolderCells,
    part_names,
)
from multiled.datasets._public_sets.bsccm.images import CellImages
from multiled.datasets._remote import dryad, transfer
from multiled.datasets._remote.link import DownloadError
from multiled.datasets._steps.prepare import prepare_task
from multiled.datasets._tasks.task import Offer, Task, TaskContents, how_to_download, store_path
from multiled.transforms._base.arrays import Array
from multiled.transforms._base.checks import one_of
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import print_line
from multiled.transforms._base.option_names import option

TARGETS = ("class", "class10", "markers", "fluorescence", "phase")  # the first is the default
_LED_IMAGES, _TARGET_IMAGES = "led_array", {"fluorescence": "fluor", "phase": "dpc"}
_DRYAD_VERSION = 362939
_PIXEL_SIZE = 0.166

# From contrasts, and some cells' keys and data paths, to each contrast's files.
_OpenCells = Callable[[Sequence[str], Array, Array], Mapping[str, CellFiles]]


class Bsccm(Task):
    """`variant` is the authors' name for it, and its folder's."""

    options: frozenset[str] | None = frozenset(["target"])
    store_options = frozenset(["target"])

    def __init__(self, variant: str, summary: str, size: str) -> None:
        self.name, self._variant, self.summary = variant.lower(), variant, summary
        self.offer = Offer(size, "CC0", "Pinkard et al.", "10.5061/dryad.sxksn038s")

    def store_name(self, **options: Any) -> str:
        target = _target(options)
        return self.name if target == TARGETS[0] else f"{self.name}-{target}"

    def has_all_files(self, root: Path) -> bool:
        return (root / self._variant / INDEX).is_file()

    may_have_data = has_all_files

    def open(self, root: Path, **options: Any) -> TaskContents:
        if not self.has_all_files(root):
            store = store_path(self.store_name(**options), root)
            remedy = how_to_download(self.name, root)
            if self._archive(root):
                flags = f"--root {root} --target {_target(options)}"
                remedy = (
                    f"To pack the parts that are there, run: multiled prepare {self.name} {flags}"
                )
            raise FileNotFoundError(
                f"There is no {store}, and no {root / self._variant / INDEX}. {remedy}"
            )
        return self._from_folder(root, _target(options))

    @contextlib.contextmanager
    def opened_to_prepare(
        self, root: Path, progress: bool, **options: Any
    ) -> Iterator[TaskContents]:
        if self.has_all_files(root):
            yield self._from_folder(root, _target(options))
            return
        if (archive := self._archive(root)) is None:
            remedy = how_to_download(self.name, root)
            raise FileNotFoundError(f"{root} has neither {self._variant} nor its parts. {remedy}")
        with tempfile.TemporaryFile(dir=root) as spool:
            open_cells = functools.partial(archive.spooled, spool, progress)
            found = archive.tables(progress)
            yield self._contents(root, archive.name, found.get, open_cells, _target(options))

    def download(self, root: Path, progress: bool, **options: Any) -> None:
        folder = self._parts_folder(root)
        if not (parts := dryad.files_of(_DRYAD_VERSION, part_names(self._variant), folder)):
            raise DownloadError(f"There is no part of {self._variant} to fetch")
        transfer.fetch_all(parts, folder, progress)
        if dome.find_design(root) is None:
            transfer.fetch_all([dome.DESIGN], root, progress)
        if self._pack_unless_damaged(root, progress, options):
            return
        # The archive has one checksum for all its parts, so any without a hash may be the one.
        if doubtful := [part for part in parts if part.digest is None]:
            again = f"Fetching those without a hash again: {len(doubtful)} of {len(parts)}."
            print_line(f"A part of {self._variant} is damaged. {again}", sys.stderr)
            for part in doubtful:
                transfer.fetch(part, folder, progress)
            if self._pack_unless_damaged(root, progress, options):
                return
        raise DownloadError(
            f"The parts of {self._variant} in {folder} make no whole archive: one is damaged or "
            "truncated where it comes from, or the last are missing. If that is a mirror, mend it "
            "and run this again."
        )

    def _pack_unless_damaged(self, root: Path, progress: bool, options: Mapping[str, Any]) -> bool:
        try:
            prepare_task(self, root, options, True, progress)
        except InputError:
            # Damage can look like any fault of a table, long before the checksum is reached.
            archive = self._archive(root)
            if archive is None or archive.is_whole(progress):
                raise
            return False
        return True

    def _parts_folder(self, root: Path) -> Path:
        return root / f"{self._variant}-parts"

    def _archive(self, root: Path) -> Archive | None:
        return Archive.find(self._variant, [root, self._parts_folder(root)])

    def _from_folder(self, root: Path, target: str) -> TaskContents:
        folder = root / self._variant

        def read(name: str) -> bytes | None:
            return (folder / name).read_bytes() if (folder / name).is_file() else None

        def open_cells(
            contrasts: Sequence[str], cells: Array, paths: Array
        ) -> Mapping[str, CellFiles]:
            return {name: FolderCells(folder, name, cells, paths) for name in contrasts}

        return self._contents(root, str(folder), read, open_cells, target)

    def _contents(
        self,
        root: Path,
        where: str,
        read: Callable[[str], bytes | None],
        open_cells: _OpenCells,
        target: str,
    ) -> TaskContents:
        def content(name: str) -> tuple[str, bytes]:
            if (found := read(name)) is None:
                raise UnusableFileError(
                    f"{where} lacks {name}, which {option('target', target)} needs"
                )
            return f"{where}/{name}", found

        with reading(f"{where}/{METADATA}"):
            metadata = json.loads(content(METADATA)[1])
            names = _channel_names(metadata[_LED_IMAGES])
            has_names = target in _TARGET_IMAGES and "channel_names" in metadata.get(target, {})
            label_planes = _channel_names(metadata[target]) if has_names else None
        index = tables.read_index(*content(INDEX))
        keys, contrast = index[tables.KEY], _TARGET_IMAGES.get(target)
        if contrast is not None:
            found = tables.Labelled(np.arange(len(keys)), keys, [])
        elif target == "markers":
            found = tables.markers(*content(MARKERS), keys)
        else:
            found = tables.classes(*content(MARKERS), keys, all_ten=target == "class10")

        contrasts = [_LED_IMAGES, *filter(None, [contrast])]
        folders = tables.cell_folders(f"{where}/{INDEX}", index[tables.DATA_PATH][found.rows])
        files = open_cells(contrasts, keys[found.rows], folders)
        served = np.flatnonzero(files[contrast].has()) if contrast else np.arange(len(found.rows))
        if not len(served):
            raise InputError(f"No cell of {where} has the target {target!r}. Choose another.")
        rows = found.rows[served]
        stacks, *images = (
            CellImages(f"{where}:{name}", files[name], served, keys[rows]) for name in contrasts
        )
        for named, cells in zip((names, label_planes), (stacks, *images), strict=False):
            if named is not None and len(named) != cells.shape[1]:
                raise UnusableFileError(
                    f"{where}/{METADATA} names {len(named)} channels, and {cells} has "
                    f"{cells.shape[1]}. Unpack or download the set again."
                )
        columns = {name: values[rows] for name, values in index.items()}
        columns["field_of_view"] = _numbered([index[name] for name in tables.FIELD_OF_VIEW])[rows]
        known: dict[str, Any] = {"group": "field_of_view"}
        if images:
            labels = Labels(Source(images[0], images[0].name), "image")
            known["label_planes"] = label_planes
        elif target == "markers":
            labels, known["label_planes"] = Labels(Source(found.labels, "y"), "value"), found.names
            columns["marker_mask"] = np.isfinite(found.labels)
        else:
            labels, known["class_names"] = (
                Labels(Source(found.labels, "y"), "class"),
                tuple(found.names),
            )

        # BSCCMNIST is the middle 96 pixels, resized.
        zoom = 96 / stacks.shape[3] if "MNIST" in self._variant else 1
        layout = dome.layout_of(names, root, round(_PIXEL_SIZE * zoom, 6))
        sources = {name: Source(values, f"column {name!r}") for name, values in columns.items()}
        samples = Samples.of(Source(stacks, stacks.name), labels, layout, columns=sources, **known)
        left_out = {
            "without the target": len(keys) - len(rows) - found.in_two_classes,
            "in two classes": found.in_two_classes,
        }
        return TaskContents(samples, {}, target, left_out)


def _target(options: Mapping[str, Any]) -> str:
    return one_of("target", options.get("target", TARGETS[0]), TARGETS)


def _channel_names(contrast: Any) -> list[str]:
    names = contrast["channel_names"]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError("its channel_names must be a list of texts")
    return names


def _numbered(columns: Sequence[Array]) -> Array:
    """Number the different combinations of some columns' values, as they first appear."""
    numbers: dict[Any, int] = {}
    places = zip(*(np.nan_to_num(column).tolist() for column in columns), strict=True)
    return np.array([numbers.setdefault(place, len(numbers)) for place in places])


_VARIANTS = {
    "BSCCM": ("white blood cells; 23 patterns of 128 x 128", "197 GB", "0.5 GB"),
    "BSCCMNIST": ("white blood cells; 23 patterns of 28 x 28", "6.2 GB", "size not known"),
    "BSCCM-coherent": ("white blood cells; 566 LEDs of 128 x 128", "24 GB", "size not known"),
}
TASKS = [
    task
    for variant, (summary, size, tiny_size) in _VARIANTS.items()
    for task in (
        Bsccm(variant, summary, size),
        Bsccm(f"{variant}-tiny", f"a few of the cells of {variant.lower()}", tiny_size),
    )
]
