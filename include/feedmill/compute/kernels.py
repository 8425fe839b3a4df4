"""The decorators that compile feedmill's hot loops with numba, and the casts that those loops use."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from feedmill.compute.kernel_cache import cache_folder, remove_unused_folders
from feedmill.compute.numba_private import WITHOUT_PYTHON_WRAPPER, WITHOUT_RUNTIME, cache_in

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

# Casts for use in kernels. numba makes a signed result of mixed operands, so hashes cast both sides.
# An unsigned index also spares the test for a negative one.
u64 = cast(Callable[[Any], int], np.uint64)
u32 = cast(Callable[[Any], int], np.uint32)
i64 = cast(Callable[[Any], int], np.int64)
f32 = cast(Callable[[Any], float], np.float32)

# With numpy's error model, a division does not test for zero.
_OPTIONS = {"nogil": True, "error_model": "numpy", **WITHOUT_RUNTIME}


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls. It runs without the GIL, cannot allocate, and fills buffers that it is given.

    It is compiled on its first call. feedmill's own kernels are then cached on disk. Others are not, as feedmill
    cannot tell when the code that they depend on has changed.
    """
    return _cached(function, numba.njit(**_OPTIONS)(function))


def brief_kernel(function: Function) -> Function:
    """Compile a kernel that takes only microseconds. It keeps the GIL, as winning that back would take longer."""
    return _cached(function, numba.njit(**_OPTIONS | {"nogil": False})(function))


def _cached(function: Function, dispatcher: Any) -> Function:
    if _is_feedmills(function) and not numba.config.DISABLE_JIT:
        cache_in(cache_folder(function.__module__), dispatcher)
    return dispatcher


def inline(function: Function) -> Function:
    """Compile a helper that only kernels call. Its code becomes part of theirs."""
    return numba.njit(forceinline=True, **WITHOUT_PYTHON_WRAPPER, **_OPTIONS)(function)


def _is_feedmills(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith("feedmill.")


class _FirstCompilation(event.Listener):
    """When a process first has to compile, tells the user why it is slow, and clears old kernels from the cache."""

    has_happened = False

    def on_start(self, compilation: Any) -> None:
        function = compilation.data["dispatcher"].py_func
        if self.has_happened or not _is_feedmills(function):
            return
        self.has_happened = True
        root = cache_folder(function.__module__).parent
        log.info("Compiling kernels. This takes some seconds, once: they are kept in %s", root)
        remove_unused_folders(root)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
