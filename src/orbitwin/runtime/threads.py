"""Parallel work on one pool of threads.

Kernels release the GIL and run on Python's own threads. Numba's parallel loops would bring a second
OpenMP runtime into PyTorch's process, and take several times as long to compile.

A thread that spins while it waits takes the core that its partner needs, once other programs run
too. OpenMP and OpenBLAS both do so by default, which made them 10 to 80 times as slow.
"""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from itertools import islice
from typing import Any, TypeVar, cast

import loky
import numba
import numpy as np
from threadpoolctl import threadpool_limits

from orbitwin.runtime import progress
from orbitwin.runtime.jit import cache_on_disk

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels mix single floats with Python's own, which NumPy's type hints would not allow.
f32: Any = np.float32

# OpenMP reads it when it is loaded: with PyTorch, or in a child process.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# loky's count follows a container's quota, where the system's gives all of the host's cores.
WORKERS = max(int(os.environ.get("ORBITWIN_THREADS") or loky.cpu_count()), 1)
# All of fast maths but the promise that no value is infinite or NaN.
_FAST_MATHS = {"nsz", "arcp", "contract", "afn", "reassoc"}


def kernel(function: Function) -> Function:
    """Compile to machine code, cached on disk."""
    compiled: Any = numba.njit(nogil=True, fastmath=_FAST_MATHS, error_model="numpy")(function)
    if compiled is not function:  # which it is with NUMBA_DISABLE_JIT
        cache_on_disk(compiled)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A piece of a kernel. Real calls would count references to their arrays in the hot loop."""
    return cast(Function, numba.njit(inline="always")(function))


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in the order of the items. `work` must not wait on the pool itself."""
    context = copy_context()  # it holds where progress is shown
    return _pool(os.getpid()).map(lambda item: context.copy().run(work, item), items)


def with_progress(
    work: Callable[[Item], Result], items: Collection[Item], label: str
) -> list[Result]:
    """`in_parallel`, for work that takes long enough to be shown."""
    return list(progress.track(in_parallel(work, items), label, len(items))) if len(items) else []


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has its parent's pool but none of its threads."""
    return ThreadPoolExecutor(WORKERS, thread_name_prefix="orbitwin")


def serial_blas() -> AbstractContextManager[Any]:
    """OpenBLAS cannot be told to sleep within a call, and the pool keeps the cores busy anyway."""
    return threadpool_limits(1, user_api="blas")


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """On a thread of its own, which leaves the pool free."""
    lone = ThreadPoolExecutor(1)
    future = lone.submit(work)
    lone.shutdown(wait=False)
    return future


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made on a thread of its own while the one before it is used."""
    rest, context = iter(items), copy_context()

    def make() -> list[Item]:
        return context.run(lambda: [*islice(rest, 1)])

    with ThreadPoolExecutor(1) as lone:
        coming = lone.submit(make)
        while made := coming.result():
            coming = lone.submit(make)
            yield made[0]


def in_ranges(work: Callable[..., Result], count: int, *arguments: Any) -> list[Result]:
    """Call `work(first, last, *arguments)` on one share of `range(count)` for each thread."""
    edges = [count * share // WORKERS for share in range(WORKERS + 1)]
    return list(in_parallel(lambda k: work(edges[k], edges[k + 1], *arguments), range(WORKERS)))
