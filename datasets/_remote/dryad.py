"""The files of a data set on Dryad."""

from __future__ import annotations

import json
import re
import urllib.parse
from pathlib import Path
from typing import Any

from multiled.datasets._remote import transfer
from multiled.datasets._remote.link import DownloadError, Link
from multiled.datasets._remote.transfer import RemoteFile, Token

HOST = "https://datadryad.org"
TOKEN = Token("DRYAD_TOKEN", "A token lasts ten hours; get a new one at datadryad.org/account")
_FILES_IN_A_PAGE = 100  # the most that Dryad gives, where its default is 20
_MAX_PAGES, _MAX_PAGE_BYTES = 200, 10**7
# Dryad has other kinds of digest too, such as crc-32, which count as none.
_HASHES = ("md5", "sha1", "sha256", "sha384", "sha512")


def files_of(version: int, names: re.Pattern[str], destination: Path) -> list[RemoteFile]:
    """Return the files with such names. Not all have a hash, and those of a mirror folder none."""
    if isinstance(folder := transfer.mirror(), Path):
        found = {path.name for path in folder.rglob("*") if names.fullmatch(path.name)}
        files = [_mirrored_file(folder, name, destination) for name in found]
    else:
        try:
            entries = [entry for entry in _entries(version) if names.fullmatch(entry["path"])]
            files = [_remote_file(entry) for entry in entries]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DownloadError(
                f"The list of files is not as Dryad gives it ({type(error).__name__}); it may be "
                "a proxy's or a login's page."
            ) from None
    return sorted({file.name: file for file in files}.values(), key=lambda file: file.name)


def _mirrored_file(folder: Path, name: str, destination: Path) -> RemoteFile:
    path = transfer.find_in_folder(folder, RemoteFile(HOST, "", name), destination)
    within = urllib.parse.quote(path.relative_to(folder).as_posix())
    return RemoteFile(HOST, within, name, path.stat().st_size)


def _entries(version: int) -> list[Any]:
    entries: list[Any] = []
    link = f"/api/v2/versions/{version}/files?per_page={_FILES_IN_A_PAGE}"
    for _ in range(_MAX_PAGES):
        page = _page(RemoteFile(HOST, _on_own_host(link), "the list of files"))
        entries += page["_embedded"]["stash:files"]
        if not (link := (page.get("_links", {}).get("next") or {}).get("href", "")):
            return entries
    raise DownloadError(f"Dryad's list of files does not end after {_MAX_PAGES} pages")


def _page(listing: RemoteFile) -> Any:
    def read(link: Link) -> Any:
        # The second read raises if the first broke off.
        return link.get(
            lambda response: response.read(_MAX_PAGE_BYTES) + response.read(1),
            lambda: {"Accept": "application/json"},
        )

    return json.loads(transfer.from_host(listing, read))


def _remote_file(entry: Any) -> RemoteFile:
    size = int(str(entry["size"]))  # by way of text, which refuses a fraction and an infinity
    if not 0 < size < 2**63:
        raise ValueError("no file has this size")
    algorithm = (entry.get("digestType") or "").lower().replace("-", "")
    digits = (entry.get("digest") or "").strip()
    digest = (algorithm, digits) if digits and algorithm in _HASHES else None
    path = _on_own_host(entry["_links"]["stash:download"]["href"])
    return RemoteFile(HOST, path, entry["path"], size, digest, TOKEN)


def _on_own_host(link: str) -> str:
    """Return a link's path and query. Whatever host it names, the token goes to Dryad alone."""
    parts = urllib.parse.urlsplit(link)
    return parts.path.lstrip("/") + f"?{parts.query}" * bool(parts.query)
