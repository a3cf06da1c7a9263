"""Ranges of a store on a server."""

from __future__ import annotations

import functools
from typing import Any

from multiled.datasets._remote.connection import Fault, is_web_page
from multiled.datasets._remote.link import DownloadError, Link, range_of
from multiled.datasets._remote.services import service_of
from multiled.datasets._runtime.paths import Address

# A request that fails is made again in full, so a large range is cut into several.
REQUEST_BYTES = 2**23


class Client:
    """It holds every reply to the size of the first. Any thread may use it."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.link = Link(
            functools.partial(service_of, address),
            f"{address} cannot be read",
            if_limited="multiled download needs only a few for the whole store.",
        )
        # These are known once some of the file has been read.
        self.size, self.disposition = 0, ""
        self._first_tag: str | None = None
        # Equal copies may have different tags, so other tags only leave a doubt.
        self.is_surely_unchanged = True

    def read(self, start: int, stop: int) -> bytes:
        """Return a range, or as much of it as the file has."""
        return b"".join(
            self._request(first, min(first + REQUEST_BYTES, stop))
            for first in range(start, stop, REQUEST_BYTES)
        )

    def changed_error(self) -> DownloadError:
        return DownloadError(
            f"{self.address} has changed on the server since it was opened. Open it again."
        )

    def _request(self, start: int, stop: int) -> bytes:
        def body(response: Any) -> bytes:
            first, size = range_of(response)
            # One byte more, which leads to the end of a reply in chunks.
            data: bytes = response.read(stop - start + 1)
            if first == 0 and is_web_page(data):
                raise Fault("web page")
            if response.status == 200 and not data:
                raise Fault(416)
            if first != start or size is None or (response.status == 200 and size > stop):
                raise Fault("no ranges")
            self._take_note(size, response.headers)
            if len(data) != min(stop, size) - start:
                raise Fault("connection")
            return data

        return self.link.get(body, lambda: {"Range": f"bytes={start}-{stop - 1}"})

    def _take_note(self, size: int, headers: Any) -> None:
        tag = headers.get("ETag")
        if not self.size:
            self.size, self._first_tag = size, tag
            self.disposition = headers.get("Content-Disposition", "")
        if size != self.size:
            raise self.changed_error()
        if tag is None or tag != self._first_tag:
            self.is_surely_unchanged = False
