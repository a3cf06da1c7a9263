"""Compiles the kernel once for a machine, and loads it once for a process.

The machine code is cached here, and not by numba's ``cache=True``. Loading from that cache takes
nearly a second in every process, since it starts the whole compiler. It also misses a change to
any file but the outermost function's, and two processes that fill it at once for different
processors can each be left with the other's code.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from multiled.datasets._runtime.forks import lock_held_over_forks
from multiled.datasets._runtime.output_files import atomic_file
from multiled.transforms._program import plan

# From a packed `Setup` and a packed `Work` to a status. ctypes releases the GIL for the call.
Kernel: TypeAlias = Callable[[bytes, bytes], int]
_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p)
_ENTRY_NAME = "multiled_read"
# The settings by which numba compiles for another processor than this one.
_PROCESSOR_SETTINGS = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")

_LOADING = lock_held_over_forks()
# Unless the user has set logging up, its warnings are printed to stderr as they are.
_LOG = logging.getLogger("multiled")


def kernel() -> Kernel | None:
    """Return the kernel, or None if it has to be compiled and the user has switched numba off."""
    with _LOADING:
        return _loaded()


@functools.cache
def _loaded() -> Kernel | None:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    paths = [folder / f"kernel-{_version(llvm)}.bin" for folder in _cache_folders()]
    if (code := _cached(paths) or _compiled(paths)) is None:
        return None
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(_ENTRY_NAME)
    engine.detach()  # never freed, since a worker may still be in the kernel at exit
    function: Kernel = _C_FUNCTION(address)
    return function


def _cache_folders() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen).absolute() / "multiled"]
    import platformdirs

    return [Path(__file__).with_name("__pycache__"), platformdirs.user_cache_path("multiled")]


def _version(llvm: Any) -> str:
    """Return a hash of all that the machine code depends on."""
    features = ""
    with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system
        features = llvm.get_host_cpu_features().flatten()
    processor = (llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    settings = [os.environ.get(name) for name in _PROCESSOR_SETTINGS]
    digest = hashlib.sha256(repr((llvm.llvm_version_info, processor, settings)).encode())
    for path in (*sorted(Path(__file__).parent.glob("*.py")), Path(plan.__file__)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cached(paths: list[Path]) -> bytes | None:
    """Return the code of the first file that is whole. Each starts with its code's SHA-256."""
    for path in paths:
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return content[32:]
    return None


def _compiled(paths: list[Path]) -> bytes | None:
    import numba

    if numba.config.DISABLE_JIT:
        return None
    _LOG.warning("multiled is compiling its kernel for this machine, which takes a few seconds.")
    from multiled.datasets._engine.kernel.compiling import object_code

    code = object_code(_ENTRY_NAME)
    for path in paths:
        with contextlib.suppress(OSError):
            with atomic_file(path, force=True) as file:
                file.write(hashlib.sha256(code).digest() + code)
            return code
    _LOG.warning(
        "multiled cannot keep its kernel in %s, and will compile it again next time. "
        "Set NUMBA_CACHE_DIR to a writable folder.",
        " or ".join(str(path.parent) for path in paths),
    )
    return code
