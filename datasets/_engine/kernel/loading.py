"""Compiles the kernel once for a machine, and loads it once for a process."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from multiled.datasets._engine.kernel.arguments import Memory, Output, Part, PlanTables, Program
from multiled.datasets._runtime.forks import lock_held_over_forks
from multiled.transforms._program import plan

Kernel: TypeAlias = Callable[[Memory, Program, PlanTables, Part, Output], int]

_DAMAGED = (EOFError, pickle.UnpicklingError)
_LOADING = lock_held_over_forks()
# Unless the user has set logging up, its warnings are printed to stderr as they are.
_LOG = logging.getLogger("multiled")


def kernel() -> Kernel | None:
    """Return the kernel, or None if the user has switched numba's compiler off."""
    with _LOADING:
        compiled = _loaded()
    # Not numba's dispatcher, which takes longer to find the arguments' types than a small batch.
    return None if compiled is None else compiled.entry_point


@functools.cache
def _loaded() -> Any:
    """Return numba's result of compiling, which owns the machine code."""
    import numba

    if numba.config.DISABLE_JIT:
        return None
    from numba.core.caching import FunctionCache, NullCache
    from numba.core.registry import cpu_target

    from multiled.datasets._engine.kernel.read import read

    context, signature = cpu_target.target_context, tuple(map(numba.typeof, _example_arguments()))
    read.__qualname__ = f"read_{_version(context)}"
    try:
        cache, note = FunctionCache(read), "It is kept for later runs."
    except RuntimeError:
        cache, note = (
            NullCache(),
            "To keep it for later runs, set NUMBA_CACHE_DIR to a writable folder.",
        )
    with contextlib.suppress(*_DAMAGED):
        if (cached := cache.load_overload(signature, _ContextForLoading(context))) is not None:
            return cached

    _LOG.warning("multiled is compiling its kernel, which takes a few seconds. %s", note)
    function: Any = numba.njit(signature, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(
        read
    )
    try:
        cache.flush()  # in case its index is damaged
        cache.save_overload(signature, function.overloads[signature])
    except OSError as error:
        _LOG.warning("multiled could not keep its kernel for later runs: %s", error)
    return function.overloads[signature]


class _ContextForLoading:
    """numba's target context, without the start-up that only compiling needs.

    That start-up imports all that numba can compile, scipy.linalg included. It takes twice as
    long as the rest of loading the kernel, which is why ``cache=True`` will not do.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def refresh(self) -> None:
        from numba.core.runtime import rtsys

        rtsys.initialize(self._context)


def _version(context: Any) -> str:
    """Return a hash of all that the machine code depends on, which names it in numba's cache.

    numba itself watches only the file of the outermost function. And two processes that compile
    one name at once, for different processors, can each be left with the other's code.
    """
    digest = hashlib.sha256(repr(context.codegen().magic_tuple()).encode())
    for path in (*sorted(Path(__file__).parent.glob("*.py")), Path(plan.__file__)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _example_arguments() -> tuple[Memory, Program, PlanTables, Part, Output]:
    numbers, integers = np.zeros((0, 2), np.float32), np.zeros((0, 4), np.int64)
    return (
        Memory(0, (0, 0, 0, 0), (0, 0, 0, 0), 0, 0),
        Program(False, 1.0, 1.0, numbers, numbers, 0, 0, False),
        PlanTables(integers, integers, integers, 0, 0),
        Part(0, 0, 0, 0, 0, 0),
        Output(0, 0, 0, 0, 0),
    )
