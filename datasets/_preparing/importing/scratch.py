"""A copy, frame after frame, of a source that would be slow to read that way."""

from __future__ import annotations

import contextlib
import itertools
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiled.datasets._formats.file_array import FileArray, Read, check_size_to_load
from multiled.datasets._formats.stored_array import Index
from multiled.datasets._preparing.importing.fields import fits_a_block
from multiled.datasets._preparing.importing.stacks import FIELD_AXES, Stack
from multiled.datasets._runtime.output_files import check_room, existing_folder, free_room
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
        self._shared_file: Any = None

    def by_frames(self, stack: Stack, reads_all_planes: bool) -> Stack:
        """Return a stack that is quick to read in blocks of whole frames."""
        array = stack.array
        if not (reads_all_planes or _is_slow_by_frames(stack)):
            return stack
        order = [
            axis
            for letters in (FIELD_AXES, *"CYXS")
            for axis, letter in enumerate(stack.axes)
            if letter in letters
        ]
        size = math.prod(array.shape) * array.dtype.itemsize
        kept: list[Any] = []

        @contextlib.contextmanager
        def opener() -> Iterator[Read]:
            with contextlib.ExitStack() as for_one_pass:
                if kept:
                    (copy,) = kept
                elif size <= self._room:
                    self._room -= size
                    if self._shared_file is None:
                        self._shared_file = self.enter_context(self._new_file())
                    kept.append(copy := _copied(array, order, self._shared_file))
                else:
                    check_room(self._output, size)
                    copy = _copied(array, order, for_one_pass.enter_context(self._new_file()))

                def read(index: Index) -> Array:
                    values = np.asarray(copy[tuple(index[axis] for axis in order)])
                    return values.transpose(np.argsort(order))

                yield read

        return stack._replace(
            array=FileArray(
                array.path, array.key, array.shape, array.dtype, opener, array.description
            )
        )

    @contextlib.contextmanager
    def _new_file(self) -> Iterator[Any]:
        import h5py

        with (
            tempfile.TemporaryFile(dir=existing_folder(self._output)) as raw,
            # With no cache, HDF5 reads just the part of a chunk that is wanted.
            h5py.File(raw, "w", rdcc_nbytes=0) as file,
        ):
            yield file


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


def _copied(array: FileArray, order: Sequence[int], file: Any) -> Any:
    """Read an array once, in the order it is stored, into a dataset with its axes in `order`."""
    stored_order = list(range(len(order)))[:: -1 if array.description.is_column_major else 1]
    block = _block_shape(array, stored_order, order)
    check_size_to_load(f"A chunk of {array}", math.prod(block) * array.dtype.itemsize)
    copy = file.create_dataset(
        None,
        [array.shape[axis] for axis in order],
        array.dtype,
        chunks=tuple(block[axis] for axis in order),
        fill_time="never",
    )
    with array.opened() as read:
        starts = (range(0, array.shape[axis], block[axis]) for axis in stored_order)
        for corner in itertools.product(*starts):
            spans = {
                a: slice(at, at + block[a]) for a, at in zip(stored_order, corner, strict=True)
            }
            values = read(tuple(spans[axis] for axis in range(len(order))))
            copy[tuple(spans[axis] for axis in order)] = values.transpose(order)
    return copy


def _block_shape(array: FileArray, *orders: Sequence[int]) -> list[int]:
    """Return a block of whole chunks that has long runs both as it is read and as it is written."""
    shape = array.shape
    unit = [min(pair) for pair in zip(array.chunks or [1] * len(shape), shape, strict=True)]
    block = list(unit)
    for order in itertools.cycle(orders):
        growing = [axis for axis in order if block[axis] < shape[axis]]
        if not growing or 2 * math.prod(block) > _BLOCK_VALUES:
            break
        block[growing[-1]] = min(2 * block[growing[-1]], shape[growing[-1]])
    # Evened out, since the last block along an axis takes as much of the disk as a full one.
    counts = (math.ceil(size / side) for size, side in zip(shape, block, strict=True))
    return [
        min(size, step * math.ceil(size / count / step))
        for size, count, step in zip(shape, counts, unit, strict=True)
    ]
