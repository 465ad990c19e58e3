"""Stage results on disk, each under a key, and the digest of the code that computes one."""

import ast
import functools
import hashlib
import inspect
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from orbitwin.runtime import progress, store

Value = TypeVar("Value")


@dataclass(frozen=True)
class Cache:
    folder: Path
    seconds: dict[str, float] = field(default_factory=dict)  # by name; 0 for a stored value

    def get(
        self,
        name: str,
        key: str,
        kind: type[Value],
        compute: Callable[[], Value],
        is_whole: Callable[[Value], bool] = lambda _: True,
    ) -> Value:
        """The stored value if its key matches and it `is_whole`, else a new one."""
        path = self.folder / f"{name}.npz"
        with suppress(Exception):  # a damaged file can fail in any way
            if is_whole(value := store.load(path, kind, key)):
                progress.begin(name, " kept from the last run")
                self.seconds.setdefault(name, 0.0)
                return value
        path.unlink(missing_ok=True)
        with self.timed(name):
            store.save(path, value := compute(), key)
        return value

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Stages that run inside this one count their own time."""
        progress.begin(name)
        began = time.perf_counter() - sum(self.seconds.values())
        try:
            yield
        finally:  # a stage that refuses has taken its time too
            spent = time.perf_counter() - sum(self.seconds.values()) - began
            self.seconds[name] = round(self.seconds.get(name, 0) + max(spent, 0), 1)


def code_digest(function: Callable[..., Any]) -> str:
    """Of the function's module, and of all that it uses in its package, at any remove."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    source, names = Path(inspect.getfile(function)), function.__module__.split(".")
    root = source.parents[len(names) - (source.name != "__init__.py")]
    found, waiting = dict[str, str](), {source}
    while waiting:
        path = waiting.pop()
        found[path.relative_to(root).as_posix()], used = _read_source(path, root, names[0])
        waiting |= {other for other in used if other.relative_to(root).as_posix() not in found}
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()


@functools.cache
def _read_source(path: Path, root: Path, package: str) -> tuple[str, set[Path]]:
    """A file's digest, and the files that it imports or names in a string: the module of a child
    process, or weights beside it."""
    content, words = path.read_bytes(), set[str]()
    for node in ast.walk(ast.parse(content if path.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            words |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            words |= {f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w+(\.\w+)+", str(node.value)):
            words.add(str(node.value))
    modules = [root / word.replace(".", "/") for word in words if word.startswith(f"{package}.")]
    used = [module.with_suffix(".py") for module in modules]
    used += [module / "__init__.py" for module in modules] + [path.parent / word for word in words]
    return hashlib.sha256(content).hexdigest(), set(filter(Path.is_file, used))
