"""From a video of an object to the object alone: a textured mesh, masks and cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from orbitwin.errors import CrashError, InputError, OrbitwinError, ScanError

if TYPE_CHECKING:
    from orbitwin.api import scan
    from orbitwin.apps.batch.run import batch
    from orbitwin.apps.evaluation.evaluate import evaluate
    from orbitwin.apps.retexturing import retexture
    from orbitwin.apps.train import train_segmenter
    from orbitwin.geometry.camera import Camera
    from orbitwin.io.convert import convert
    from orbitwin.result import ScanFrame, ScanJoint, ScanResult, load

__all__ = [
    "Camera",
    "CrashError",
    "InputError",
    "OrbitwinError",
    "ScanError",
    "ScanFrame",
    "ScanJoint",
    "ScanResult",
    "batch",
    "convert",
    "evaluate",
    "load",
    "retexture",
    "scan",
    "train_segmenter",
]

_HOMES = {
    "Camera": "geometry.camera",
    "ScanFrame": "result",
    "ScanJoint": "result",
    "ScanResult": "result",
    "batch": "apps.batch.run",
    "convert": "io.convert",
    "evaluate": "apps.evaluation.evaluate",
    "load": "result",
    "retexture": "apps.retexturing",
    "scan": "api",
    "train_segmenter": "apps.train",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that --help and the camera solver's process start quickly.
    if name in _HOMES:
        return getattr(import_module(f"orbitwin.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'orbitwin' has no attribute {name!r}")
