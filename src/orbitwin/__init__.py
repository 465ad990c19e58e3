"""From a video of an object to the object alone: a textured mesh, masks and cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orbitwin.errors import InputError, OrbitwinError, ScanError

if TYPE_CHECKING:
    from orbitwin.formats.convert import convert
    from orbitwin.job import ScanResult, scan

__all__ = ["InputError", "OrbitwinError", "ScanError", "ScanResult", "convert", "scan"]

_HOMES = {"ScanResult": "job", "scan": "job", "convert": "formats.convert"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that --help and the camera solver's process start quickly.
    if name in _HOMES:
        return getattr(import_module(f"orbitwin.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'orbitwin' has no attribute {name!r}")
