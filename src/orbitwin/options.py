"""The options of a scan, checked before any work is done or any file is touched."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from orbitwin.capture.hints import Hints, read_hints
from orbitwin.capture.key_frames import Needs
from orbitwin.capture.source import Source
from orbitwin.capture.video import Video
from orbitwin.errors import InputError
from orbitwin.geometry.transforms import unit
from orbitwin.motion.sfm.known import by_source_index
from orbitwin.motion.sfm.records import Record, read_records
from orbitwin.runtime.devices import torch_device
from orbitwin.settings import (
    MAX_PARTS,
    PRESETS,
    SEGMENTERS,
    Device,
    MeshSettings,
    Preset,
    Quality,
    Until,
    choice,
)

PathName = str | os.PathLike[str]

_TRIANGLES, _TEXTURE_SIDES, _SIZES = (500, 1_000_000), (256, 8192), (0.001, 100)


@dataclass(frozen=True)
class Options:
    preset: Preset
    joints: int | None  # if the user gave the number of parts
    stop: Until | None
    device: Device
    seed: int
    known: dict[int, Record]  # the user's cameras, by source index
    up: np.ndarray | None  # in their frame
    hints: Hints
    size: float | None  # metres
    segmenter: str  # a name, or a path

    @property
    def needs(self) -> Needs:
        pointed = frozenset(point.source_index for point in self.hints.points)
        return Needs(pointed, frozenset(self.hints.masks), frozenset(self.known))


def checked(
    source: Source,
    *,
    parts: Literal["auto"] | int,
    quality: Quality | str,
    until: Until | str | None,
    device: Device | str,
    seed: int,
    cameras: PathName | None,
    up: str | Sequence[float] | None,
    points: Sequence[str],
    masks: PathName | None,
    size: float | None,
    triangles: int | None,
    texture_size: int | None,
    segmenter: PathName,
) -> Options:
    check_parts_and_seed(parts, seed)
    if parts not in ("auto", 1) and not isinstance(source, Video):
        raise InputError(
            "Moving parts can be followed only in a video. Film one, or use --parts 1."
        )
    if up is not None and cameras is None:
        raise InputError("--up is a direction in the frame of known cameras. Give --cameras too.")
    for name, value, (least, most) in (
        ("size in metres", size, _SIZES),
        ("number of triangles", triangles, _TRIANGLES),
        ("texture's size", texture_size, _TEXTURE_SIDES),
    ):
        if value is not None and not least <= value <= most:
            raise InputError(f"The {name} must be from {least} to {most}.")
    if choice(Device, device) is Device.CUDA:
        torch_device(Device.CUDA)  # to refuse now, not after the cameras
    preset = PRESETS[choice(Quality, quality)]
    mesh = MeshSettings(
        triangles or preset.mesh.triangles, texture_size or preset.mesh.texture_side
    )
    return Options(
        replace(preset, mesh=mesh),
        None if parts == "auto" else parts - 1,
        choice(Until, until) if until else None,
        Device(device),
        seed,
        by_source_index(read_records(Path(cameras)), source, Path(cameras)) if cameras else {},
        None if up is None else direction(up),
        read_hints(
            [points] if isinstance(points, str) else points, Path(masks) if masks else None, source
        ),
        size,
        checked_segmenter(segmenter),
    )


def check_parts_and_seed(parts: Literal["auto"] | int, seed: int) -> None:
    if parts not in ("auto", *range(1, MAX_PARTS + 1)):
        raise InputError(f"The number of parts must be auto, or from 1 to {MAX_PARTS}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}.")


def checked_segmenter(segmenter: PathName) -> str:
    """Its name, or the absolute path of its weights."""
    if segmenter in SEGMENTERS:
        return str(segmenter)
    if not Path(segmenter).is_file():
        raise InputError(
            f"The segmenter {segmenter} is not {', '.join(SEGMENTERS)} or a file of weights."
        )
    from orbitwin.discovery.transformer import PointTransformer

    PointTransformer.load(Path(segmenter))  # to refuse now, not after the cameras
    return str(Path(segmenter).resolve())


def direction(up: str | Sequence[float]) -> np.ndarray:
    if isinstance(up, str) and (axis := re.fullmatch(r"([+-]?)([xyz])", up.strip().lower())):
        return np.eye(3)["xyz".index(axis[2])] * int(f"{axis[1]}1")
    try:
        vector = np.array(up.split(",") if isinstance(up, str) else up, float).reshape(3)
    except ValueError:
        vector = np.zeros(3)
    if not 0 < np.linalg.norm(vector) < np.inf:
        raise InputError(f"--up {up} is no direction. Give an axis such as z or -y, or X,Y,Z.")
    return unit(vector)
