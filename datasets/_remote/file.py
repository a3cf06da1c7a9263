"""A file on a server, as the Python file that h5py reads."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
from collections.abc import Iterable, Iterator
from typing import Any

from multiled.datasets._remote.client import REQUEST_BYTES, Client
from multiled.datasets._remote.fetches import in_order

# The headers of a store's stacks and labels lie in its first four pages, and a page for each level.
_HEAD, _FURTHER_HEAD = 2**14, 2**15
# How far a read runs ahead among the samples, and in a rest that is too long to fetch at once.
_SAMPLES_AHEAD, _METADATA_AHEAD = 2**25, 2**19
_MAX_KEPT_BYTES = 2**27


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """h5py holds its lock as it reads. A thread that collected an h5py object would wait for that.

    If it were a thread that we wait for, neither would ever go on.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class RemoteFile(io.RawIOBase):
    """Once it is told where the samples lie, it fetches all that follows them in one request.

    h5py can turn an error into another, or pass over it, so the first is kept as `failure`.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._position = client, 0
        self._samples: list[range] | None = None
        self._kept = {0: client.read(0, _HEAD)}  # by where each piece starts, the oldest first
        self.failure: Exception | None = None

    def set_samples(self, extents: Iterable[range]) -> None:
        """Say which bytes are samples, so that reading the rest never fetches them."""
        self._samples = list(extents)

    def check_unchanged(self, always: bool) -> None:
        """Fetch the metadata once more, if it could be a mixture of two files."""
        kept = {at: piece for at, piece in self._kept.items() if not self._is_sample(at)}
        # The head only says where things lie, and whatever it points to has a checksum.
        if not always and (len(kept) <= 2 or self._client.is_surely_unchanged):
            return
        again = in_order(
            functools.partial(self._client.read, at, at + len(piece)) for at, piece in kept.items()
        )
        if any(now != then for now, then in zip(again, kept.values(), strict=True)):
            raise self._client.changed_error()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._client.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        out, start = memoryview(buffer).cast("B"), self._position
        stop = min(start + len(out), self._client.size)
        while self._position < stop:
            piece = self._piece_from(self._position, stop)[: stop - self._position]
            out[self._position - start :][: len(piece)] = piece
            self._position += len(piece)
        return self._position - start

    def _piece_from(self, position: int, stop: int) -> memoryview:
        while self.failure is None:
            for at, piece in reversed(self._kept.items()):
                if at <= position < at + len(piece):
                    return memoryview(piece)[position - at :]
            try:
                with _without_collections():
                    self._fetch(position, min(stop, position + _SAMPLES_AHEAD))
            except Exception as error:
                self.failure = error
        raise self.failure

    def _is_sample(self, position: int) -> bool:
        return any(position in extent for extent in self._samples or ())

    def _fetch(self, start: int, stop: int) -> None:
        borders = [end for extent in self._samples or () for end in (extent.start, extent.stop)]
        borders += [end for at, piece in self._kept.items() for end in (at, at + len(piece))]
        low = max((border for border in borders if border <= start), default=0)
        high = min([self._client.size, *(border for border in borders if border > start)])
        if self._samples is None:
            ahead = _FURTHER_HEAD
            start = low if start - low < ahead else start
        elif self._is_sample(start):
            ahead = _SAMPLES_AHEAD
        elif high - low <= _SAMPLES_AHEAD:
            start, ahead = low, high - low
        else:
            ahead = _METADATA_AHEAD
        stop = min(high, max(stop, start + ahead))
        starts = range(start, stop, REQUEST_BYTES)
        pieces = in_order(
            functools.partial(self._client.read, at, min(at + REQUEST_BYTES, stop)) for at in starts
        )
        self._kept.update(zip(starts, pieces, strict=True))
        while sum(map(len, self._kept.values())) > _MAX_KEPT_BYTES:
            del self._kept[next(filter(self._is_sample, self._kept), next(iter(self._kept)))]
