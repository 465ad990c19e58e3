"""Cameras that the user already has, matched to the frames."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from orbitwin.capture.key_frames import MIN_FRAMES
from orbitwin.capture.names import PhotoNames
from orbitwin.capture.source import Frame, Source
from orbitwin.errors import InputError
from orbitwin.geometry.camera import Camera
from orbitwin.motion.sfm.problem import Solution
from orbitwin.motion.sfm.records import Record

_TURNS = {3: 2, 6: 3, 8: 1}  # anticlockwise, by EXIF orientation


def by_source_index(records: Sequence[Record], source: Source, path: Path) -> dict[int, Record]:
    if source.has_clips and all(record.source_index >= 0 for record in records):
        indices: list[int | None] = [record.source_index for record in records]
    elif source.photos:
        names = [record.name for record in records], [record.file_path for record in records]
        indices = PhotoNames.of(source).match_either(*names, str(path))
    else:
        raise InputError(
            f"{path} names pictures, and does not say which frames of the video they are. "
            "Scan the folder of those pictures in place of the video."
        )
    matched = {k: record for k, record in zip(indices, records, strict=True) if k is not None}
    if len(matched) < sum(k is not None for k in indices):
        raise InputError(f"{path} has two cameras for one picture. Remove one of them.")
    if len(matched) < MIN_FRAMES:
        example = f", such as {records[0].name}," if records else ""
        raise InputError(
            f"Of the {len(records)} cameras in {path}{example} {len(matched)} match a frame of the "
            f"input; {MIN_FRAMES} is the least. Give the pictures that they were solved for."
        )
    return matched


def known_solution(
    records: dict[int, Record], frames: Sequence[Frame], sizes: Sequence[np.ndarray]
) -> Solution:
    """`sizes` are those of the key frames' pictures."""
    cameras = [
        _fitted(records[f.source_index], f, size) for f, size in zip(frames, sizes, strict=True)
    ]
    return Solution.given(cameras)


def _fitted(record: Record, frame: Frame, size: np.ndarray) -> Camera:
    def has_shape(camera: Camera) -> bool:
        return bool(abs(camera.size[0] * size[1] / (camera.size[1] * size[0]) - 1) < 0.02)

    # COLMAP and nerfstudio take the pixels as they are stored, whatever EXIF says; we do not.
    turns = _TURNS.get(frame.orientation, 0) if record.source_index < 0 else 0
    stored = np.array(frame.size[:: -1 if turns % 2 else 1])
    if frame.orientation in (2, 4, 5, 7) and record.source_index < 0:
        raise InputError(
            f"{frame.source_name} is mirrored by its EXIF tag, so its camera may be of either "
            "side. Scan without --cameras."
        )
    camera = record.camera(stored)
    for candidate in camera.turned(turns), camera:
        if has_shape(candidate):
            return candidate.at_size(size)
    raise InputError(
        f"The camera of {record.name} is for a picture of {camera.size[0]}x{camera.size[1]}, but "
        f"that frame is {frame.size[0]}x{frame.size[1]}. Give the pictures that it was solved for."
    )
