"""Files that appear only when complete, and typed values stored as plain arrays, with no pickle."""

import dataclasses
import enum
import types
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import zstandard

Value = TypeVar("Value")

PARTIAL = ".partial-"
_PACKED_BYTES = 4096  # a smaller array gains less than its second entry in the file costs


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def save(path: Path, value: object, key: str = "") -> None:
    """Write nested dataclasses, lists, tuples and dicts of arrays, numbers, strings and None."""
    arrays: dict[str, Any] = {"key": key, **dict(_flatten("value", value))}
    with replacing(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)


def load(path: Path, kind: type[Value], key: str | None = None) -> Value:
    """Raises KeyError if a `key` is given and the file was saved with another."""
    with np.load(path) as arrays:
        if key not in (None, str(arrays["key"])):
            raise KeyError(key)
        return typing.cast(Value, _rebuild("value", kind, arrays))


def _flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if value is None:
        yield f"{name}.None", np.array(True)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _flatten(f"{name}.{field.name}", getattr(value, field.name))
    elif isinstance(value, list | tuple | dict):
        items = list(value.items() if isinstance(value, dict) else value)
        yield name, np.array(len(items))
        for position, item in enumerate(items):
            yield from _flatten(f"{name}.{position}", item)
    elif isinstance(value, np.ndarray) and value.nbytes >= _PACKED_BYTES:
        yield name, _pack(value)
        yield f"{name}.like", np.empty((0, *value.shape), value.dtype)
    else:
        yield name, np.asarray(value)


def _rebuild(name: str, kind: Any, arrays: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        (present,) = set(inner) - {types.NoneType}
        return None if f"{name}.None" in arrays else _rebuild(name, present, arrays)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints, names = typing.get_type_hints(kind), [f.name for f in dataclasses.fields(kind)]
        return kind(**{field: _rebuild(f"{name}.{field}", hints[field], arrays) for field in names})
    if origin in (list, tuple, dict):
        item = types.GenericAlias(tuple, inner) if origin is dict else inner[0]
        kinds = inner if origin is tuple and ... not in inner else [item] * int(arrays[name])
        return origin(_rebuild(f"{name}.{k}", each, arrays) for k, each in enumerate(kinds))
    if np.ndarray in (kind, origin):
        is_packed = f"{name}.like" in arrays
        return _unpack(arrays[name], arrays[f"{name}.like"]) if is_packed else arrays[name]
    is_enum = isinstance(kind, enum.EnumType)
    return kind(arrays[name].item()) if is_enum else arrays[name].item()


def _pack(array: np.ndarray) -> np.ndarray:
    """Lossless. Pictures become steps from row to row, as in PNG, and wider numbers are split into
    planes of bytes, as in HDF5's shuffle filter. Either gives Zstandard more that repeats."""
    if array.dtype == np.uint8:
        array = np.diff(array, axis=0, prepend=np.uint8(0))
    planes = array.ravel().view(np.uint8).reshape(-1, array.itemsize).T
    return np.frombuffer(zstandard.compress(np.ascontiguousarray(planes).data, 1), np.uint8)


def _unpack(packed: np.ndarray, like: np.ndarray) -> np.ndarray:
    planes = np.frombuffer(zstandard.decompress(packed.data), np.uint8).reshape(like.itemsize, -1)
    array = np.stack(list(planes), -1).view(like.dtype).reshape(like.shape[1:])
    return np.cumsum(array, 0, np.uint8) if like.dtype == np.uint8 else array
