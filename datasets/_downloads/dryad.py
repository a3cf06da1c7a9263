"""The files of a data set on Dryad."""

from __future__ import annotations

import hashlib
import json
import re
import urllib.parse
from pathlib import Path
from typing import Any

from multiled.datasets._downloads import transfer
from multiled.datasets._downloads.transfer import DownloadError, RemoteFile
from multiled.transforms._base.errors import InputError

HOST, TOKEN = "https://datadryad.org", "DRYAD_TOKEN"
_MOST_PAGES, _MOST_PAGE_BYTES = 200, 10**7


def files_of(version: int, names: re.Pattern[str]) -> list[RemoteFile]:
    """Return the files with such names. A mirror that is a folder has no hashes for them."""
    if isinstance(folder := transfer.mirror(), Path):
        paths = [one for one in folder.rglob("*") if names.fullmatch(one.name)]
        files = [RemoteFile(HOST, "", one.name, one.stat().st_size) for one in paths]
    else:
        try:
            entries = [entry for entry in _entries(version) if names.fullmatch(entry["path"])]
            files = [_remote_file(entry) for entry in entries]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DownloadError(
                f"The list of files is not as Dryad gives it ({type(error).__name__}); it may be "
                "a proxy's or a login's page."
            ) from None
    return sorted({file.name: file for file in files}.values(), key=lambda file: file.name)


def _entries(version: int) -> list[Any]:
    entries: list[Any] = []
    link = f"/api/v2/versions/{version}/files"
    for _ in range(_MOST_PAGES):
        page = _page(RemoteFile(HOST, _on_own_host(link), "the list of files"))
        entries += page["_embedded"]["stash:files"]
        if not (link := (page.get("_links", {}).get("next") or {}).get("href", "")):
            return entries
    raise InputError("endless pages")


def _page(listing: RemoteFile) -> Any:
    def read() -> bytes:
        with transfer.request(listing) as response:
            return bytes(response.read(_MOST_PAGE_BYTES))

    return json.loads(transfer.retried(listing, read))


def _remote_file(entry: Any) -> RemoteFile:
    algorithm = hashlib.new(entry["digestType"].lower().replace("-", "")).name
    path = _on_own_host(entry["_links"]["stash:download"]["href"])
    return RemoteFile(
        HOST, path, entry["path"], int(entry["size"]), (algorithm, entry["digest"]), TOKEN
    )


def _on_own_host(link: str) -> str:
    """Return a link's path and query. Whatever host it names, the token goes to Dryad alone."""
    parts = urllib.parse.urlsplit(link)
    return parts.path.lstrip("/") + f"?{parts.query}" * bool(parts.query)
