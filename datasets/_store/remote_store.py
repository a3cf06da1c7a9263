"""Opens a store by its address."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._arrays.checked import CheckedArray
from multiled.datasets._arrays.mapping import FileStamp
from multiled.datasets._arrays.python_arrays import MemoryArray
from multiled.datasets._arrays.stored_array import StoredArray
from multiled.datasets._formats.hdf5 import H5_ERRORS
from multiled.datasets._remote.array import RemoteArray, RemoteDataset
from multiled.datasets._remote.cache import cache_folder
from multiled.datasets._remote.client import Client
from multiled.datasets._remote.file import RemoteFile
from multiled.datasets._runtime.paths import Address
from multiled.datasets._store import format as store_format
from multiled.datasets._store.reader import (
    ArrayOpener,
    OpenFile,
    OpenStore,
    as_store,
    open_mapped_store,
)
from multiled.transforms._base.errors import InputError

# Labels with no more bytes for each sample, such as classes, are fetched at once, all together.
_SMALL_LABEL_BYTES = 256


@contextlib.contextmanager
def open_remote_store(client: Client) -> Iterator[OpenFile]:
    """Yield a store's open file, as `open_store` does. All that is read is of one version."""
    import h5py

    raw = RemoteFile(client)
    try:
        try:
            file = h5py.File(raw, "r")
        except H5_ERRORS as error:
            raise InputError(
                f"{client.address} is not a whole HDF5 file ({error}). If it is the address of "
                "a store, copy that there again."
            ) from None
        with file:
            raw.set_samples(_sample_extents(file))
            with as_store(file, client.address) as opened:
                yield opened
    except Exception:
        if raw.failure is not None:
            raise raw.failure from None
        raw.check_unchanged(always=True)  # or a mixture of two files would be reported as damage
        raise
    if raw.failure is not None:
        raise raw.failure
    raw.check_unchanged(always=False)


def _sample_extents(file: Any) -> list[range]:
    """Return where the stacks and any large labels lie. Any damage is for the reader to report."""
    extents = []
    with contextlib.suppress(*H5_ERRORS, AttributeError, TypeError, ValueError):
        keys = [store_format.STACKS, store_format.labels_path(None)]
        keys += map(store_format.labels_path, file.get("levels", ()))
        extents = [_extent(file[key]) for key in keys if key in file and not _is_small(file, key)]
    return [extent for extent in extents if extent is not None]


def _is_small(file: Any, key: str) -> bool:
    return key != store_format.STACKS and file[key].nbytes <= _SMALL_LABEL_BYTES * len(file[key])


def _extent(dataset: Any) -> range | None:
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    return range(offset, offset + dataset.nbytes)


def content_name(opened: OpenFile) -> str:
    """Return a name that two stores share only if they record the same checksums for all parts."""
    hasher = hashlib.sha256()
    for key in (store_format.METADATA, *opened.small_datasets):
        hasher.update(np.uint64(opened.file[key].attrs[store_format.CHECKSUM]).tobytes())
    for key in opened.large_datasets:
        hasher.update(str((opened.file[key].shape, opened.file[key].dtype.str)).encode())
        hasher.update(opened.file[store_format.checksums_path(key)][()].tobytes())
    return hasher.hexdigest()[:32]


def remember_copy(name: str, path: Path) -> None:
    """Let a file that was downloaded and checked serve the store of that `content_name`."""
    with contextlib.suppress(OSError):  # without the note, its address is read as before
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        note = [str(path), *FileStamp.of(path)[1:]]
        (cache_folder() / f"{name}.json").write_text(json.dumps(note))


def downloaded_copy(name: str) -> FileStamp | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        path, *rest = json.loads((cache_folder() / f"{name}.json").read_text())
        stamp = FileStamp(Path(path), *rest)
        stamp.check()
        return stamp
    return None


class RemoteStore(OpenStore):
    """All but its samples is fetched as it is opened."""

    def __init__(self, address: Address, cache_size: int | None, verify: bool) -> None:
        self._verify = verify
        self.place, self._client, self._cache_size = address, Client(address), cache_size
        with self._opened() as (opened, open_array):
            super().__init__(address, opened, open_array)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[OpenFile, ArrayOpener]]:
        with open_remote_store(self._client) as opened:
            if self._verify:
                opened.verify_small_datasets(self.place)
            copy = downloaded_copy(content_name(opened))
            if copy is None and all(_extent(opened.file[key]) for key in opened.large_datasets):
                yield opened, functools.partial(self._array, opened)
                return
        if copy is None:
            raise InputError(
                f"{self.place} was repacked with chunks or compression, so its samples cannot be "
                f"fetched one by one. First run: multiled download {self.place}"
            )
        with open_mapped_store(copy, self._verify) as local:
            yield local

    def _array(self, opened: OpenFile, key: str, name: str) -> StoredArray:
        dataset = opened.file[key]
        if key not in opened.large_datasets:
            return MemoryArray(dataset[...], name)
        shape, dtype, checksums = dataset.shape, dataset.dtype, opened.checksums(key)
        if 0 in shape or dtype.kind not in "biuf":
            raise InputError(f"{key} holds no numbers")
        if _is_small(opened.file, key):
            labels = MemoryArray(dataset[...], name)
            return CheckedArray(labels, checksums, str(self.place), key, self._verify)
        offsets = (
            dataset.id.get_offset(),
            opened.file[store_format.checksums_path(key)].id.get_offset(),
        )
        remote = RemoteDataset(self._client, key, *offsets, shape, dtype, checksums, self._verify)
        return RemoteArray(remote, name, cache_folder(), self._cache_size)
