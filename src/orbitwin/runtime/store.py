"""The output folder: who may write there, atomic files, and stage results as plain arrays."""

import dataclasses
import hashlib
import time
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np

from orbitwin.errors import InputError
from orbitwin.runtime import progress

Value = TypeVar("Value")

STAGES = "stages"
_LAYOUT = 3  # raise it when a stage's stored fields change, and old results are computed anew
_LOCK = "orbitwin.lock"  # also marks the folder as one that a scan made
_PARTIAL = ".partial-"
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Store:
    """Runs stages in order. A stage's key covers its settings and the keys of all before it."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.seconds: dict[str, float] = {}
        self._key = str(_LAYOUT)

    def stage(
        self,
        name: str,
        kind: type[Value],
        settings: object,
        compute: Callable[[], Value],
        is_whole: Callable[[Value], bool] = lambda _: True,
    ) -> Value:
        """The stored result if its key matches and its other files are whole, else a new one."""
        self.depend_on(f"{name} {settings!r}")
        path = self.out / STAGES / f"{name}.npz"
        if path.exists() and _stored_key(path) == self._key:
            value = load(path, kind)
            if is_whole(value):
                progress.say(f"{name}: kept from the last run")
                self.seconds[name] = 0.0
                return value
        path.unlink(missing_ok=True)
        with self.timed(name):
            value = compute()
            save(path, value, self._key)
        return value

    def forget(self, name: str) -> None:
        (self.out / STAGES / f"{name}.npz").unlink(missing_ok=True)

    def depend_on(self, fact: object) -> None:
        """Make all later stages depend on something that no stage's settings tell."""
        self._key = hashlib.sha256(f"{self._key} {fact!r}".encode()).hexdigest()

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        progress.say(f"{name}:")
        began = time.perf_counter()
        yield
        self.seconds[name] = round(time.perf_counter() - began, 1)


@contextmanager
def claimed(out: Path, source: Path, *other_inputs: Path, marker: str = _LOCK) -> Iterator[None]:
    """Hold `out` for one run. Only a new or empty folder, or an earlier scan's, is taken."""
    for path in source, *other_inputs:
        if path.resolve().is_relative_to(out.resolve()):
            raise InputError(f"{path} lies inside the output folder {out}. Choose another with -o.")
    if out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"The output folder {out} lies inside the input. Choose another with -o.")
    lock = out / STAGES / marker
    if out.exists() and not lock.exists() and _holds_files(out):
        raise InputError(
            f"{out} holds files that this command did not write. Choose a new folder with -o."
        )
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.touch()
    try:
        with filelock.FileLock(lock.with_name("running.lock"), timeout=0):
            for leftover in [
                *out.glob(f"{_PARTIAL}*"),
                *out.glob(f"*/{_PARTIAL}*"),
            ]:  # of a killed run
                leftover.unlink()
            yield
    except filelock.Timeout:
        raise InputError(f"Another scan is using {out}. Wait, or choose another folder.") from None


def is_scan(folder: Path) -> bool:
    return (folder / STAGES / _LOCK).exists()


def _holds_files(out: Path) -> bool:
    return out.is_file() or any(path.name not in _DESKTOP_LITTER for path in out.iterdir())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def remove_numbered(folder: Path, suffix: str) -> None:
    """Remove the frames or masks of an earlier run, and nothing that a user put beside them."""
    for path in folder.glob("[0-9]" * 6 + suffix):
        path.unlink()


def save(path: Path, value: object, key: str = "") -> None:
    """Write nested dataclasses and lists of arrays, numbers and strings."""
    arrays: dict[str, Any] = {"key": key, **dict(_flattened("value", value))}
    with replacing(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)


def load(path: Path, kind: type[Value]) -> Value:
    with np.load(path) as arrays:
        return typing.cast(Value, _rebuilt("value", kind, arrays))


def _stored_key(path: Path) -> str:
    with np.load(path) as arrays:
        return str(arrays["key"])


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _flattened(f"{name}.{field.name}", getattr(value, field.name))
    elif isinstance(value, list):
        yield name, np.array(len(value))
        for position, item in enumerate(value):
            yield from _flattened(f"{name}.{position}", item)
    else:
        yield name, np.asarray(value)


def _rebuilt(name: str, kind: Any, arrays: Any) -> Any:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind).items()
        return kind(**{field: _rebuilt(f"{name}.{field}", hint, arrays) for field, hint in hints})
    if typing.get_origin(kind) is list:
        (item,) = typing.get_args(kind)
        return [_rebuilt(f"{name}.{position}", item, arrays) for position in range(arrays[name])]
    return arrays[name] if kind is np.ndarray else arrays[name].item()
