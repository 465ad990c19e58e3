"""Parallel work on one pool of threads.

Kernels release the GIL and run on Python's own threads. Numba's parallel loops would bring a second
OpenMP runtime into PyTorch's process, and take several times as long to compile.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
import numpy as np

from orbitwin.runtime.jit import KernelCache

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels mix single floats with Python's own, which NumPy's type hints would not allow.
f32: Any = np.float32

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = max(int(os.environ.get("ORBITWIN_THREADS", _CORES)), 1)
_POOL = ThreadPoolExecutor(WORKERS, thread_name_prefix="orbitwin")
# All of fast maths but the promise that no value is infinite or NaN.
_FAST_MATHS = {"nsz", "arcp", "contract", "afn", "reassoc"}


def kernel(function: Function) -> Function:
    """Compile to machine code, cached on disk."""
    compiled: Any = numba.njit(nogil=True, fastmath=_FAST_MATHS, error_model="numpy")(function)
    if compiled is not function:  # which it is with NUMBA_DISABLE_JIT
        compiled._cache = KernelCache(compiled)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A piece of a kernel. Real calls would count references to their arrays in the hot loop."""
    return cast(Function, numba.njit(inline="always")(function))


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in the order of the items. `work` must not wait on the pool itself."""
    return _POOL.map(work, items)


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """On a thread of its own, which leaves the pool free."""
    lone = ThreadPoolExecutor(1)
    future = lone.submit(work)
    lone.shutdown(wait=False)
    return future


def in_ranges(work: Callable[..., Result], count: int, *arguments: Any) -> list[Result]:
    """Call `work(first, last, *arguments)` on one share of `range(count)` for each thread."""
    edges = [count * share // WORKERS for share in range(WORKERS + 1)]
    return list(in_parallel(lambda k: work(edges[k], edges[k + 1], *arguments), range(WORKERS)))
