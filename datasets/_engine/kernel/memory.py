"""Intrinsics that move bytes, by address. They check nothing, and need no alignment.

An intrinsic is called from compiled code without its first parameter, and returns its signature
and a function that writes its LLVM instructions. Those here are portable: LLVM picks the
processor's own instructions for them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

from multiled.datasets._engine.kernel.floats import INT32

CACHE_LINE = 64
# The side of the squares that are transposed in registers.
TILE = 8
_BYTE = ir.IntType(8)

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba_intrinsic


def takes_integers(result: Any, count: int) -> Any:
    return result(*[types.int64] * count)


def load_from(builder: Any, address: Any, value_type: Any) -> Any:
    return builder.load(builder.inttoptr(address, value_type.as_pointer()), align=1)


def store_at(builder: Any, address: Any, value: Any, align: int = 1) -> Any:
    return builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=align)


def shuffled(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Return some lanes of two vectors, which are numbered through."""
    chosen = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(chosen))(chosen))


def cases(builder: Any, selector: Any, values: Iterable[int]) -> Iterator[int]:
    """Yield each value while the builder writes the branch that runs if `selector` has it."""
    end = builder.append_basic_block()
    switch = builder.switch(selector, end)
    for value in values:
        branch = builder.append_basic_block()
        switch.add_case(value, branch)
        builder.position_at_end(branch)
        yield value
        builder.branch(end)
    builder.position_at_end(end)


def _item_types(builder: Any, itemsize: Any) -> Iterator[Any]:
    return (ir.IntType(8 * size) for size in cases(builder, itemsize, (1, 2, 4, 8)))


@contextlib.contextmanager
def _each(builder: Any, count: Any, *starts_and_strides: tuple[Any, Any]) -> Iterator[list[Any]]:
    """Write a loop of `count` turns, and yield the addresses that it is at."""
    with cgutils.for_range(builder, count) as loop:
        yield [builder.add(at, builder.mul(loop.index, step)) for at, step in starts_and_strides]


@intrinsic
def copy_bytes(typing: Any, source: Any, target: Any, size: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, destination = (builder.inttoptr(one, _BYTE.as_pointer()) for one in arguments[:2])
        cgutils.raw_memcpy(builder, destination, start, arguments[2], 1)

    return takes_integers(types.void, 3), write


@intrinsic
def clear_bytes(typing: Any, target: Any, size: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(arguments[0], _BYTE.as_pointer()), arguments[1], 0)

    return takes_integers(types.void, 2), write


@intrinsic
def copy_strided(
    typing: Any, source: Any, stride: Any, target: Any, count: Any, itemsize: Any
) -> Any:
    """Copy items that lie `stride` apart, so that they lie side by side."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, stride, target, count, itemsize = arguments
        for item in _item_types(builder, itemsize):
            with _each(builder, count, (source, stride), (target, itemsize)) as (start, place):
                store_at(builder, place, load_from(builder, start, item))

    return takes_integers(types.void, 5), write


@intrinsic
def copy_mirrored(typing: Any, source: Any, target: Any, itemsize: Any) -> Any:
    """Copy TILE items in reverse."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target, itemsize = arguments
        for item in _item_types(builder, itemsize):
            row = load_from(builder, source, ir.VectorType(item, TILE))
            store_at(builder, target, shuffled(builder, row, row, reversed(range(TILE))))

    return takes_integers(types.void, 3), write


@intrinsic
def copy_transposed(
    typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any, itemsize: Any
) -> Any:
    """Transpose a square of TILE rows of TILE items."""
    half = TILE // 2
    zips = [
        [lane + side for lane in range(at, at + half) for side in (0, TILE)] for at in (0, half)
    ]

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, source_stride, target, target_stride, itemsize = arguments

        def row_address(start: Any, stride: Any, row: int) -> Any:
            return builder.add(start, builder.mul(stride, stride.type(row)))

        for item in _item_types(builder, itemsize):
            addresses = (row_address(source, source_stride, row) for row in range(TILE))
            rows = [load_from(builder, at, ir.VectorType(item, TILE)) for at in addresses]
            # Each round interleaves the upper half of the rows with the lower, as a riffle does.
            for _ in range(TILE.bit_length() - 1):
                pairs = zip(rows[:half], rows[half:], strict=True)
                rows = [shuffled(builder, *pair, lanes) for pair in pairs for lanes in zips]
            for row, values in enumerate(rows):
                store_at(builder, row_address(target, target_stride, row), values)

    return takes_integers(types.void, 5), write


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start to fetch a cache line. It is only a hint, so any address is harmless."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], _BYTE.as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, into_second_level, data = INT32(0), INT32(2), INT32(1)
        builder.call(function, [pointer, for_reading, into_second_level, data])

    return takes_integers(types.void, 1), write


@intrinsic
def store_fence(typing: Any) -> Any:
    """Make streamed stores visible to other threads, which the usual locks need not do."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if context.codegen().magic_tuple()[0].startswith("x86_64"):
            function_type = ir.FunctionType(ir.VoidType(), [])
            sfence = "llvm.x86.sse.sfence"
            builder.call(cgutils.get_or_insert_function(builder.module, function_type, sfence), [])
        else:
            builder.fence("seq_cst")

    return types.void(), write
