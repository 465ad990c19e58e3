"""The options of a scan, checked before any work is done or any file is touched."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from orbitwin.arguments import PathName, ScanArguments, SharedArguments
from orbitwin.capture.choices import Choices, read_choices
from orbitwin.capture.hints import Hints, read_hints
from orbitwin.capture.key_frames import Needs
from orbitwin.capture.source import Source
from orbitwin.errors import InputError
from orbitwin.geometry.transforms import unit
from orbitwin.motion.sfm.known import by_source_index
from orbitwin.motion.sfm.records import Record, read_records
from orbitwin.runtime.devices import torch_device
from orbitwin.settings import (
    MAX_PARTS,
    PRESETS,
    SEGMENTERS,
    TEXTURE_SIDES,
    Device,
    MeshSettings,
    Preset,
    Quality,
    Until,
    choice,
)

_TRIANGLES, _SIZES = (500, 1_000_000), (0.001, 100)


@dataclass(frozen=True)
class Options:
    preset: Preset
    joints: int | None  # if the user gave the number of parts
    stop: Until | None
    device: Device
    seed: int
    known: dict[int, Record]  # the user's cameras, by source index
    up: (
        np.ndarray | None
    )  # in their frame; with none, in the object frame that a scan without it gives
    hints: Hints
    choices: Choices
    size: float | None  # metres
    marker_size: float | None  # metres
    segmenter: str  # a name, or a path
    every_frame: bool
    record: dict[str, Any]  # what the user gave, for the report: with no path

    @property
    def needs(self) -> Needs:
        pointed = frozenset(point.source_index for point in self.hints.points)
        return Needs(
            pointed | self.choices.source_indices,
            frozenset(self.hints.masks),
            frozenset(self.known),
        )


def check_options(source: Source, given: ScanArguments) -> Options:
    shared, cameras, masks = check_shared(given), given["cameras"], given["masks"]
    parts, size, points = shared["parts"], given["size"], given["points"]
    triangles, texture_size = given["triangles"], given["texture_size"]
    marker_size, chosen = given["marker_size"], given["choices"]
    choices = read_choices(Path(chosen), source.expected_count) if chosen else Choices()
    if sum(scale is not None for scale in (size, marker_size, choices.length)) > 1:
        raise InputError("Give only one of --size, --marker-size and a length in --choices.")
    if parts not in ("auto", 1) and not source.has_clips:
        raise InputError(
            "Moving parts can be followed only in a video. Film one, or use --parts 1."
        )
    for name, value, (least, most) in (
        ("size in metres", size, _SIZES),
        ("marker size in metres", marker_size, _SIZES),
        ("number of triangles", triangles, _TRIANGLES),
        ("texture's size", texture_size, TEXTURE_SIDES),
    ):
        if value is not None and not least <= value <= most:
            raise InputError(f"The {name} must be from {least} to {most}.")
    if shared["device"] == Device.CUDA:
        torch_device(Device.CUDA)  # to refuse now, not after the cameras
    up = None if given["up"] is None else direction(given["up"])
    hints = read_hints(
        [points] if isinstance(points, str) else points, Path(masks) if masks else None, source
    )
    record = shared | {
        "segmenter": shared["segmenter"] if shared["segmenter"] in SEGMENTERS else "weights",
        "cameras": bool(cameras),
        "up": None if up is None else up.tolist(),
        "points": [f"{point.source_index}:{point.x:g},{point.y:g}" for point in hints.points],
        "masks": bool(masks),
        "size": size and float(size),
        "marker_size": marker_size and float(marker_size),
        "choices": bool(chosen),
        "triangles": triangles and int(triangles),
        "texture_size": texture_size and int(texture_size),
    }
    preset = PRESETS[Quality(shared["quality"])]
    mesh = MeshSettings(
        triangles or preset.mesh.triangles, texture_size or preset.mesh.texture_side
    )
    return Options(
        replace(preset, mesh=mesh),
        None if parts == "auto" else parts - 1,
        Until(shared["until"]) if shared["until"] else None,
        Device(shared["device"]),
        shared["seed"],
        by_source_index(read_records(Path(cameras)), source, Path(cameras)) if cameras else {},
        up,
        hints,
        choices,
        size,
        marker_size,
        shared["segmenter"],
        shared["every_frame"],
        record,
    )


def check_shared(given: SharedArguments) -> dict[str, Any]:
    """As plain strings and numbers."""
    parts, until = str(given["parts"]), given["until"]
    if parts not in ("auto", *map(str, range(1, MAX_PARTS + 1))):
        raise InputError(f"The number of parts must be auto, or from 1 to {MAX_PARTS}.")
    if not 0 <= given["seed"] < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}.")
    if given["every_frame"] and until:
        raise InputError("--every-frame needs the finished model. Leave out --until.")
    return {
        "parts": parts if parts == "auto" else int(parts),
        "quality": choice(Quality, given["quality"]).value,
        "until": choice(Until, until).value if until else None,
        "device": choice(Device, given["device"]).value,
        "seed": int(given["seed"]),
        "segmenter": _check_segmenter(given["segmenter"]),
        "every_frame": bool(given["every_frame"]),
    }


def _check_segmenter(segmenter: PathName) -> str:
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
