"""`load`, and the typed result that it shares with `scan`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from orbitwin.arguments import PathName
from orbitwin.errors import InputError
from orbitwin.geometry.camera import Camera
from orbitwin.io.folder import ScanFolder


@dataclass(frozen=True)
class ScanJoint:
    """In the object frame, with every joint at 0. Values are radians, or the model's unit."""

    name: str
    type: Literal["revolute", "prismatic"]
    parent: str
    child: str
    axis: np.ndarray  # [3], unit
    pivot: np.ndarray  # [3], on a hinge's axis
    range: tuple[float, float]  # as filmed
    values: np.ndarray = field(repr=False)  # [V]: in each of the result's frames


@dataclass(frozen=True)
class ScanFrame:
    """A frame that has a camera. A path is None where the scan did not write that file."""

    source_index: int
    time: float | None  # seconds, in a video
    source_name: str | None  # of a photo
    is_key: bool  # else `every_frame` added it
    camera: Camera = field(repr=False)
    joints: dict[str, float]
    image: Path
    mask: Path | None
    part_mask: Path | None

    def read_image(self) -> np.ndarray:
        """[H, W, 3]: sRGB bytes."""
        return self._read(self.image, "image", "RGB")

    def read_mask(self) -> np.ndarray:
        """[H, W]: true on the object."""
        return self._read(self.mask, "mask: the scan made no model", "L") > 127

    def read_part_mask(self) -> np.ndarray:
        """[H, W]: 0 off the object, 1 on `base`, 2 on `part1`, and so on."""
        return self._read(self.part_mask, "part mask: scan with every_frame=True", "L")

    def _read(self, path: Path | None, lacking: str, mode: str) -> np.ndarray:
        if path is None:
            raise InputError(f"Frame {self.source_index} has no {lacking}.")
        with Image.open(path) as picture:
            return np.array(picture.convert(mode))


@dataclass(frozen=True)
class ScanResult:
    """A path is None where the scan did not write that file."""

    out: Path
    model: Path | None
    urdf: Path | None
    transforms: Path | None
    report: Path
    warnings: list[str]
    seconds: dict[str, float]  # by stage
    status: str  # done, partial, failed, or "stopped after STAGE"
    error: str | None  # why it failed
    is_metric: bool  # lengths are metres; else the model's longest side is 1
    joints: list[ScanJoint] = field(compare=False)
    frames: list[ScanFrame] = field(compare=False, repr=False)

    @property
    def cameras(self) -> list[Camera]:
        return [frame.camera for frame in self.frames]

    @property
    def masks(self) -> list[Path]:
        """One for each frame, or none if there is no model."""
        return [frame.mask for frame in self.frames if frame.mask]


def load(out: PathName) -> ScanResult:
    """The result of the scan in the folder `out`, whether it was finished, stopped or refused.

    Raises InputError if the folder holds no scan, or a damaged one.
    """
    scan = ScanFolder.opened(Path(out))
    model, urdf, transforms = (
        scan.out / name if scan.has(name) else None
        for name in ("object.glb", "object.urdf", "transforms.json")
    )
    entries = zip(scan.frames, scan.cameras, strict=True) if transforms else ()
    return ScanResult(
        scan.out,
        model,
        urdf,
        transforms,
        scan.out / "report.html",
        scan.report.get("warnings", []),
        scan.report.get("seconds", {}),
        scan.report["status"],
        scan.report.get("error"),
        scan.report.get("scale") == "metres",
        _read_joints(scan) if transforms else [],
        [_read_frame(scan.out, entry, camera) for entry, camera in entries],
    )


def _read_joints(scan: ScanFolder) -> list[ScanJoint]:
    return [
        ScanJoint(
            facts["name"],
            facts["type"],
            facts["parent"],
            facts["child"],
            joint.axis,
            joint.pivot,
            (float(joint.values.min()), float(joint.values.max())),
            joint.values,
        )
        for facts, joint in zip(scan.report.get("joints", []), scan.joints, strict=False)
    ]


def _read_frame(out: Path, entry: dict[str, Any], camera: Camera) -> ScanFrame:
    mask, part_mask = (
        out / entry[key] if key in entry else None for key in ("object_mask_path", "part_mask_path")
    )
    return ScanFrame(
        entry["source_index"],
        entry.get("time"),
        entry.get("source_name"),
        entry.get("is_key", True),
        camera,
        entry.get("joints", {}),
        out / entry["file_path"],
        mask,
        part_mask,
    )
