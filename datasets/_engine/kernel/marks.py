"""The ways in which a function becomes part of the kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numba.extending
from numba.core import cgutils

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, inline: bool = False) -> F:
    """Mark a function of the kernel. Python never calls one, so none gets a wrapper for that."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    result: F = numba.njit(function, forceinline=inline, **options)
    return result


def inlined(function: F) -> F:
    return compiled(function, inline=True)


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function that takes a typing context and the types of a call's arguments.

    It returns the call's signature, and a function that writes the call's LLVM instructions.
    """
    result: Callable[..., Any] = numba.extending.intrinsic(function)
    return result


# The functions whose code `compiled_apart` has left to be linked in.
UNLINKED: list[Any] = []


def compiled_apart(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a large function, which numba would otherwise optimise again for each caller above it.

    Its callers only name it, which halves the time that the kernel takes to compile.
    """
    dispatcher: Any = compiled(function)
    UNLINKED.append(dispatcher)

    def call(typing_context: Any, *argument_types: Any) -> Any:
        plain_types = tuple(map(numba.types.unliteral, argument_types))
        dispatcher.compile(plain_types)
        callee = dispatcher.overloads[plain_types]

        def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            return context.call_internal(builder, callee.fndesc, callee.signature, values)

        return callee.signature.return_type(numba.types.StarArgTuple.from_types(plain_types)), write

    return intrinsic(call)
