"""From a video of an object to the object alone: a textured mesh, masks and cameras."""

from typing import TYPE_CHECKING, Any

from orbitwin.errors import InputError, OrbitwinError, ScanError

if TYPE_CHECKING:
    from orbitwin.job import ScanResult, scan

__all__ = ["InputError", "OrbitwinError", "ScanError", "ScanResult", "scan"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that --help and the camera solver's process start quickly.
    if name in ("ScanResult", "scan"):
        from orbitwin import job

        return getattr(job, name)
    raise AttributeError(f"module 'orbitwin' has no attribute {name!r}")
