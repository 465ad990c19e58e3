"""From a video of an object to the object alone: a textured mesh, masks and cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orbitwin.errors import InputError, OrbitwinError, ScanError

if TYPE_CHECKING:
    from orbitwin.batches.run import batch
    from orbitwin.evaluation.evaluate import evaluate
    from orbitwin.formats.convert import convert
    from orbitwin.job import ScanResult, scan
    from orbitwin.training import train_segmenter

__all__ = [
    "InputError",
    "OrbitwinError",
    "ScanError",
    "ScanResult",
    "batch",
    "convert",
    "evaluate",
    "scan",
    "train_segmenter",
]

_HOMES = {
    "ScanResult": "job",
    "batch": "batches.run",
    "convert": "formats.convert",
    "evaluate": "evaluation.evaluate",
    "scan": "job",
    "train_segmenter": "training",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that --help and the camera solver's process start quickly.
    if name in _HOMES:
        return getattr(import_module(f"orbitwin.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'orbitwin' has no attribute {name!r}")
