"""Copies a whole store from its address to this machine."""

from __future__ import annotations

import contextlib
import email.message
import email.utils
import glob
import re
import urllib.parse
from pathlib import Path

from multiled.datasets._arrays.checked import DamagedStoreError, mismatch
from multiled.datasets._remote.client import Client
from multiled.datasets._remote.transfer import only_one_at_a_time, stream
from multiled.datasets._runtime.output_files import check_room, publish
from multiled.datasets._runtime.paths import Address
from multiled.datasets._store.reader import open_store
from multiled.datasets._store.remote_store import (
    content_name,
    downloaded_copy,
    open_remote_store,
    remember_copy,
)
from multiled.datasets._store.verify import verify_open_file
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.option_names import option

_SUFFIXES = (".h5", ".hdf5")
# A name may have 255 bytes, and the partial file's is 50 longer.
_LONGEST_NAME_BYTES = 190


def download_store(
    address: Address, root: Path, renew: bool, progress: bool, trusts_copy: bool = False
) -> Path:
    """Return the store's file in a folder. It gets its name once all its checksums match.

    With `trusts_copy`, an earlier download is not read again, since a loader checks what it uses.
    """
    client = Client(address)
    with open_remote_store(client) as opened:
        name = content_name(opened)
    path = root / _file_name(client)
    with only_one_at_a_time(root, path.stem):
        is_ours = (known := downloaded_copy(name)) is not None and known.path == path
        if is_ours and trusts_copy:
            return path
        if not _is_intact_copy(path, name, progress):
            if path.exists() and not (renew or is_ours):
                raise FileExistsError(
                    f"{path} already exists, and differs from {address}. To replace it, download "
                    f"it with {option('renew', True)}. To keep it, name another folder as the root."
                )
            publish(_checked_copy(client, path, name, progress), path, force=renew or is_ours)
        remember_copy(name, path)
    return path


def _file_name(client: Client) -> str:
    """Return the first name of a store's kind: the address's own, or one that the server gives."""
    parts = client.address.path.strip("/").split("/")[::-1]
    if client.address.scheme != "s3":
        parts = list(map(urllib.parse.unquote, parts))
    header = email.message.Message()
    # Python reads a header as Latin-1, and servers write UTF-8.
    header["Content-Disposition"] = client.disposition.encode("latin-1").decode(errors="replace")
    offered = [
        value for key, value in header.get_params([], "Content-Disposition") if key == "filename"
    ]
    redirected = urllib.parse.unquote(urllib.parse.urlsplit(client.link.target or "").path)
    # The form that can hold any letter comes after the plain one.
    names = [parts[0], *map(email.utils.collapse_rfc2231_value, offered[::-1]), *parts, redirected]
    name = next((own for own in names if own.lower().endswith(_SUFFIXES)), f"{parts[0]}.h5")
    stem, _, suffix = re.split(r"[/\\]", name)[-1].rpartition(".")
    stem = "".join(char if char.isprintable() and char not in '<>:"|?*' else "_" for char in stem)
    stem = stem.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore").strip(". ")
    return f"{stem or 'store'}.{suffix}"


def _is_intact_copy(path: Path, name: str, progress: bool) -> bool:
    with contextlib.suppress(InputError, FileNotFoundError), open_store(path) as opened:
        return content_name(opened) == name and bool(verify_open_file(opened, path.name, progress))
    return False


def _checked_copy(client: Client, path: Path, name: str, progress: bool) -> Path:
    """Return a hidden file with the whole store. It goes on from an earlier one of that content."""
    partial = path.with_name(f".{path.name}.{name}.partial")
    for other in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * len(name)}.partial"):
        if other != partial:  # of a version that the server no longer has
            other.unlink()
    for _ in range(2):  # what an earlier run left may be what is wrong, or the way here
        check_room(path, client.size - (partial.stat().st_size if partial.exists() else 0))
        stream(client.link, partial, client.size, path.name, progress)
        if (error := _fault(client, partial, name, progress)) is None:
            return partial
        partial.unlink()
    raise error or client.changed_error()


def _fault(client: Client, copy: Path, name: str, progress: bool) -> Exception | None:
    with contextlib.suppress(InputError), open_store(copy) as opened:
        if content_name(opened) == name and copy.stat().st_size == client.size:
            if found := verify_open_file(opened, "checksums", progress):
                return None
            cause = mismatch(found.damaged_parts, found.damaged_samples)
            return DamagedStoreError(client.address, cause)
    return client.changed_error()  # since it could be opened a moment ago
