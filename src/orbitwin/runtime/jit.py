"""Numba's disk cache, made to notice all that is compiled into a kernel.

Numba looks only at the kernel's own file. It also freezes into the machine code the functions and
constants that the kernel takes from other files.
"""

import hashlib
import inspect
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, NullCache

from orbitwin.runtime import progress


def cache_on_disk(compiled: Any) -> None:
    try:
        compiled._cache = KernelCache(compiled)
    except RuntimeError:  # Numba can write to none of its folders
        compiled._cache = _NoCache()


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        progress.say_once(
            "  compiling kernels; set NUMBA_CACHE_DIR to a writable folder to keep them"
        )


class KernelCache(FunctionCache):
    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)
        self._compiled = compiled

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (loaded := super().load_overload(sig, target_context)) is None:
            progress.say_once("  compiling kernels as they are needed; later scans reuse them")
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next compilation
            super().save_overload(sig, data)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        digest = hashlib.sha256("\0".join(_describe(self._compiled, set())).encode()).hexdigest()
        return *super()._index_key(signature, codegen), digest


def _describe(value: Any, seen: set[Any]) -> Iterator[str]:
    """A function with all that it refers to, in words that hold no path or address."""
    if (function := getattr(value, "py_func", None)) and function not in seen:
        seen.add(function)
        options = list(value.targetoptions.items())
        yield from _describe([options, function.__code__, function.__defaults__], seen)
        names = _global_names(function.__code__)
        for used in map(function.__globals__.get, names):
            is_module = inspect.ismodule(used)
            yield from _describe(list(map(vars(used).get, names)) if is_module else used, seen)
    elif isinstance(value, types.CodeType):
        yield from _describe([value.co_code, value.co_names, value.co_consts], seen)
    elif isinstance(value, tuple | list | set | frozenset):
        for item in value if isinstance(value, tuple | list) else sorted(value, key=repr):
            yield from _describe(item, seen)
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.tolist()))
    else:
        yield getattr(value, "__name__", None) or repr(value)


def _global_names(code: types.CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _global_names(each))]
