"""A numba type for a vector of float32 values, with its loads, arithmetic and stores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from multiled.datasets._engine.kernel import floats, memory
from multiled.datasets._engine.kernel.arguments import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    STORED_TYPES,
)
from multiled.datasets._engine.kernel.floats import DOUBLE, FLOAT, INT32, INT64
from multiled.datasets._engine.kernel.marks import intrinsic
from multiled.datasets._engine.kernel.memory import CACHE_LINE, cases, load_from, shuffled, store_at

# Several registers' worth, so that the branches on types and steps cost little for each value.
# Even as float16, it is a whole cache line.
LANES = 32
_FLOATS = ir.VectorType(FLOAT, LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType("multiled.vector")


def _half_in_hardware(context: Any) -> bool:
    return floats.has_half_instructions(*memory.processor(context))


@intrinsic
def load(typing_context: Any, address: Any, stored_type: Any, will_round: Any) -> Any:
    """Read LANES stored values as float32. `will_round` says that `round_to_half` follows."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, stored_type, will_round = arguments
        result = cgutils.alloca_once(builder, _FLOATS)
        for number in cases(builder, stored_type, range(len(STORED_TYPES))):
            dtype = STORED_TYPES[number]
            bits = load_from(builder, address, ir.VectorType(ir.IntType(8 * dtype.itemsize), LANES))
            if dtype.kind != "f":
                values = (builder.sitofp if dtype.kind == "i" else builder.uitofp)(bits, _FLOATS)
            elif dtype.name == "float16":
                values = floats.from_half(builder, bits, _half_in_hardware(context))
            elif dtype.name == "float32":
                values = builder.bitcast(bits, _FLOATS)
            else:
                doubles = builder.bitcast(bits, ir.VectorType(DOUBLE, LANES))
                values = builder.fptrunc(doubles, _FLOATS)
            builder.store(values, result)
            if dtype.name == "float64":
                with builder.if_then(will_round):
                    builder.store(floats.from_double_for_half(builder, doubles), result)
        return builder.load(result)

    return _VECTOR(types.int64, types.int64, types.boolean), write


@intrinsic
def store(typing_context: Any, address: Any, values: Any, output_type: Any, streams: Any) -> Any:
    """Write a vector in an output type. If it `streams`, the address must start a cache line.

    An ordinary store first reads the line that it writes. A streaming one does not, and leaves
    nothing in the cache.
    """

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, values, output_type, streams = arguments
        conversions: dict[int, Callable[[], Any]] = {
            FLOAT32: lambda: values,
            FLOAT16: lambda: floats.to_half(builder, values, _half_in_hardware(context)),
            BFLOAT16: lambda: floats.to_bfloat(builder, values),
            FLOAT64: lambda: builder.fpext(values, ir.VectorType(DOUBLE, LANES)),
        }
        for number in cases(builder, output_type, conversions):
            converted = conversions[number]()
            with builder.if_else(streams) as (streaming, ordinary):
                with streaming:
                    # As int64, or LLVM would merge the two stores, and drop the difference.
                    words = converted.type.get_abi_size(context.target_data) // 8
                    bits = builder.bitcast(converted, ir.VectorType(INT64, words))
                    stored = store_at(builder, address, bits, CACHE_LINE)
                    stored.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))
                with ordinary:
                    store_at(builder, address, converted)

    return types.void(types.int64, _VECTOR, types.int64, types.boolean), write


@intrinsic
def round_to_half(typing_context: Any, values: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        in_hardware = _half_in_hardware(context)
        return floats.from_half(
            builder, floats.to_half(builder, arguments[0], in_hardware), in_hardware
        )

    return _VECTOR(_VECTOR), write


@intrinsic
def overflowing_lanes(typing_context: Any, values: Any) -> Any:
    """Return a bit for each value that overflows float16, with the first lane's the lowest."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = floats.overflows_half(builder, arguments[0])
        return builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), INT64)

    return types.int64(_VECTOR), write


@intrinsic
def repeated(typing_context: Any, number: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), arguments[0], INT32(0))
        return shuffled(builder, first, first, [0] * LANES)

    return _VECTOR(types.float32), write


def _arithmetic(instruction: str) -> Callable[..., Any]:
    """Return an exact operation: with no fast-math flag, LLVM neither fuses nor reorders it."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    return intrinsic(lambda typing_context, left, right: (_VECTOR(_VECTOR, _VECTOR), write))


add, subtract, multiply, divide = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))
