"""Turns the kernel into an object file that needs nothing but the C library."""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types

from multiled.datasets._engine.kernel.arguments import OUT_OF_BOUNDS
from multiled.datasets._engine.kernel.floats import INT32, INT64
from multiled.datasets._engine.kernel.marks import UNLINKED
from multiled.datasets._engine.kernel.read import read

_SIGNATURE = (types.int64, types.int64)
_C_LIBRARY = ("free", "malloc", "memcpy", "memmove", "memset")


def object_code(entry_name: str) -> bytes:
    """Return machine code for the processor that numba compiles for."""
    function: Any = read
    triple, processor, features = function.targetctx.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(
        processor, features, opt=3, jit=True
    )
    return self_contained_code(llvm_module(entry_name), machine)


def self_contained_code(module: Any, machine: Any) -> bytes:
    """Refuse code that calls into numba, which would kill a process that loads it without."""
    code = bytes(machine.emit_object(module))
    for symbol in (*module.functions, *module.global_variables):
        if symbol.is_declaration and symbol.name not in _C_LIBRARY and symbol.name.encode() in code:
            raise RuntimeError(f"this numba makes it need {symbol.name}")
    return code


def llvm_module(entry_name: str) -> Any:
    """Return the optimised kernel, behind the C function ``int64 entry_name(int64, int64)``."""
    function: Any = read
    function.compile(_SIGNATURE)
    module = llvm.parse_assembly(function.inspect_llvm(_SIGNATURE))
    for callee in UNLINKED:
        for code in callee.inspect_llvm().values():
            module.link_in(llvm.parse_assembly(code))
    numba_name = function.overloads[_SIGNATURE].fndesc.mangled_name
    entry = llvm.parse_assembly(str(_entry(entry_name, numba_name)))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    return module


def _entry(name: str, numba_name: str) -> Any:
    """numba's functions take places for their result and for an exception, and return a status.

    The kernel raises nothing, so only the result counts.
    """
    module, place = ir.Module(), INT64.as_pointer()
    kernel = ir.Function(module, ir.FunctionType(INT32, [place, place, INT64, INT64]), numba_name)
    entry = ir.Function(module, ir.FunctionType(INT64, [INT64, INT64]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    result, exception = builder.alloca(INT64), builder.alloca(INT64)
    builder.store(INT64(OUT_OF_BOUNDS), result)
    builder.call(kernel, [result, exception, *entry.args])
    builder.ret(builder.load(result))
    return module
