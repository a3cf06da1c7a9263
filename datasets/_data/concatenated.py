"""Several sources as one array."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from multiled.datasets._engine.source import Source
from multiled.datasets._formats.stored_array import Index, StoredArray
from multiled.transforms._base.arrays import Array


class Concatenated(StoredArray):
    """The rounded values of some rows of each of several sources, read lazily."""

    def __init__(self, parts: Sequence[tuple[Source, Array]]) -> None:
        self._sources = [source for source, _ in parts]
        first = self._sources[0]
        super().__init__(first.name)
        if len({source.shape[1:] for source in self._sources}) > 1:
            shapes = ", ".join(f"{source.name} {source.shape}" for source in self._sources)
            raise ValueError(f"These must have samples of one shape: {shapes}")
        self._part = np.repeat(np.arange(len(parts)), [len(rows) for _, rows in parts])
        self._row = np.concatenate([rows for _, rows in parts])
        self.shape, self.chunks = (len(self._row), *first.shape[1:]), first.array.chunks
        self.dtype = np.result_type(*(source.dtype for source in self._sources))

    def _read(self, index: Index) -> Array:
        samples = zip(self._part[index[0]].tolist(), self._row[index[0]].tolist(), strict=True)
        values = [
            self._sources[part].read(slice(row, row + 1), *index[1:]) for part, row in samples
        ]
        return (values[0] if len(values) == 1 else np.concatenate(values)).astype(
            self.dtype, copy=False
        )
