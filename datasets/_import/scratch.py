"""A copy, frame after frame, of a source that would be slow to read that way."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from multiled.datasets._arrays.stored_array import Index
from multiled.datasets._formats.file_array import FileArray, Read, check_size_to_load
from multiled.datasets._import.fields import fits_a_block
from multiled.datasets._import.stacks import FIELD_AXES, Stack
from multiled.datasets._runtime.output_files import check_room, existing_folder, free_room
from multiled.datasets._store.deriving import Block
from multiled.transforms._base.arrays import Array

_BLOCK_VALUES = 2**22
_SHARE_OF_DISK = 0.25


class Scratch(contextlib.ExitStack):
    """Temporary room beside the output. The import reads each source more than once.

    Copies are kept for the next pass while they take a modest share of the disk.
    """

    def __init__(self, output: Path) -> None:
        super().__init__()
        self._output, self._room = output, _SHARE_OF_DISK * free_room(output)
        self._shared_file: IO[bytes] | None = None

    def by_frames(self, stack: Stack, reads_all_planes: bool) -> Stack:
        """Return a stack that is quick to read in blocks of whole frames."""
        array = stack.array
        if not (reads_all_planes or _is_slow_by_frames(stack)):
            return stack
        size = math.prod(map(len, _wanted(stack))) * array.dtype.itemsize
        kept: list[_Copy] = []

        @contextlib.contextmanager
        def opener() -> Iterator[Read]:
            if not kept and size <= self._room:
                self._room -= size
                self._shared_file = self._shared_file or self.enter_context(self._new_file())
                kept.append(_Copy(stack, self._shared_file))
            if kept:
                yield kept[0].read
                return
            check_room(self._output, size)
            with self._new_file() as file:
                yield _Copy(stack, file).read

        copy = FileArray(array.path, array.key, array.shape, array.dtype, opener, array.description)
        return stack._replace(array=copy)

    def kept(self, blocks: Iterable[Block], size: int) -> Iterator[Block] | None:
        """Take all blocks now, to give them later; None, with none taken, if `size` is too much."""
        if size > self._room:
            return None
        file, starts = self.enter_context(self._new_file()), []
        for start, values in blocks:
            np.save(file, values)
            starts.append(start)
        file.seek(0)
        return ((start, np.load(file)) for start in starts)

    def _new_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=existing_folder(self._output))


def _wanted(stack: Stack) -> list[range]:
    """Return the part of each of the array's axes that is imported."""
    window = stack.stored_window()
    return [
        range(size)[window.get(axis, slice(None))] for axis, size in enumerate(stack.array.shape)
    ]


def _is_slow_by_frames(stack: Stack) -> bool:
    """Whether blocks of frames would unpack the file, or sweep through it, again and again."""
    array, axes = stack.array, stack.axes
    if array.description.is_compressed:
        return True
    cut = FIELD_AXES * (not fits_a_block(stack.shape))
    cut += "C" * (not fits_a_block(stack.shape[1:]))
    if array.chunks is not None:
        return any(axis in cut and size > 1 for axis, size in zip(axes, array.chunks, strict=True))
    stored = "".join(axis for axis, size in zip(axes, array.shape, strict=True) if size > 1)
    stored = stored[::-1] if array.description.is_column_major else stored
    within_frames = stored.lstrip(FIELD_AXES + "CS")
    return any(axis in cut for axis in within_frames)


class _Copy:
    """An array, read once in the order it is stored, as blocks with their frames' axes last."""

    def __init__(self, stack: Stack, file: IO[bytes]) -> None:
        array = self._array = stack.array
        self._file, self._order = file, stack.frame_order
        stored = list(range(len(array.shape)))[:: -1 if array.description.is_column_major else 1]
        self._block = _block_shape(array, stored, self._order)
        check_size_to_load(f"A chunk of {array}", math.prod(self._block) * array.dtype.itemsize)
        # Each block's place in the file and its shape there, by its corner.
        self._places: dict[tuple[int, ...], tuple[int, tuple[int, ...]]] = {}
        corners = self._corners(_wanted(stack))
        with array.opened() as read:
            for corner in sorted(corners, key=lambda corner: [corner[axis] for axis in stored]):
                index = tuple(map(slice, corner, np.add(corner, self._block).tolist()))
                values = np.ascontiguousarray(read(index).transpose(self._order), array.dtype)
                self._places[corner] = file.seek(0, os.SEEK_END), values.shape
                file.write(values.view(np.uint8).data)
        file.flush()

    def _corners(self, spans: Sequence[range]) -> Iterator[tuple[int, ...]]:
        """Yield the corners of the blocks that hold a range of each axis."""
        pairs = zip(spans, self._block, strict=True)
        return itertools.product(*(range(s.start - s.start % n, s.stop, n) for s, n in pairs))

    def read(self, index: Index) -> Array:
        spans = [range(size)[span] for size, span in zip(self._array.shape, index, strict=True)]
        dtype, order = self._array.dtype, self._order
        out = np.empty([len(spans[axis]) for axis in order], dtype)
        mapped = np.memmap(self._file, np.uint8, "r")
        for corner in self._corners(spans):
            offset, shape = self._places[corner]
            # How far the block starts after the wanted part, along each axis.
            lead = [corner[axis] - spans[axis].start for axis in order]
            part = np.ndarray(shape, dtype, mapped, offset)[
                tuple(
                    slice(max(0, -at), size - at) for at, size in zip(lead, out.shape, strict=True)
                )
            ]
            starts = np.maximum(lead, 0)
            out[tuple(map(slice, starts, starts + part.shape))] = part
        return out.transpose(np.argsort(order))


def _block_shape(array: FileArray, *orders: Sequence[int]) -> list[int]:
    """Return a block of whole chunks that has long runs both as it is read and as it is written."""
    shape = array.shape
    block = [min(pair) for pair in zip(array.chunks or [1] * len(shape), shape, strict=True)]
    for order in itertools.cycle(orders):
        growing = [axis for axis in order if block[axis] < shape[axis]]
        if not growing or 2 * math.prod(block) > _BLOCK_VALUES:
            break
        block[growing[-1]] = min(2 * block[growing[-1]], shape[growing[-1]])
    return block
