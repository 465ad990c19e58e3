"""`scan --every-frame`: a pose, a picture and masks for the frames between the key frames.

Frames stream through. Only the key frames on either side are held, so memory does not grow.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from orbitwin.capture.key_frames import read_image
from orbitwin.capture.photos import DamagedPhotoError
from orbitwin.capture.source import Frame, Source
from orbitwin.geometry.camera import Camera
from orbitwin.io import nerfstudio
from orbitwin.io.report import Report
from orbitwin.mesh.model import Model
from orbitwin.motion.alignment import Reference, align
from orbitwin.runtime import progress, store
from orbitwin.runtime.threads import WORKERS, in_parallel
from orbitwin.vision import pictures

_SPECK = 3e-4  # of a frame: a smaller occluder is not worth an optical flow
_GREY_TOLERANCE = 15  # levels, by which a pixel may differ from where it flows to
_PRIOR_VOTE = 0.1  # against an occluder, for the pixels that neither key frame shows


@dataclass(frozen=True)
class _Key:
    source_index: int
    reference: Reference
    grey: np.ndarray
    occluder: np.ndarray


@dataclass(frozen=True)
class _Job:
    frame: Frame
    image: np.ndarray | None  # None for a key frame, which has its pose
    first: _Key
    second: _Key  # the first again, if there is none on one side


def add_every_frame(
    source: Source,
    model: Model,
    frames: Sequence[Frame],
    cameras: Sequence[Camera],
    background: np.ndarray,
    report: Report,
    out: Path,
) -> None:
    """Adds to the results in `out`, which are those of the key `frames`. `background` [N, 3] are
    points that stand still round the object."""
    indices = [frame.source_index for frame in frames]

    @lru_cache(2)
    def prepare(view: int) -> _Key:
        grey = cv2.cvtColor(read_image(out, frames[view]), cv2.COLOR_RGB2GRAY)
        reference = Reference.of(model, view, cameras[view], grey, background)
        return _Key(indices[view], reference, grey, model.occluders[view])

    def read_jobs() -> Iterator[_Job]:
        for frame, read in progress.track(source, "placing every frame", source.expected_count):
            index = frame.source_index
            before, after = bisect_right(indices, index) - 1, bisect_left(indices, index)
            views = [
                view
                for view in (before, after)
                if 0 <= view < len(frames)
                and (frames[view].lens, frames[view].size) == (frame.lens, frame.size)
            ]
            if views:
                try:
                    image = None if before == after else read(int(cameras[views[0]].size.max()))
                except DamagedPhotoError:
                    continue
                yield _Job(frame, image, prepare(views[0]), prepare(views[-1]))

    jobs, placed = read_jobs(), list[tuple[Camera, dict[str, Any]]]()
    while batch := list(islice(jobs, 2 * WORKERS)):
        placed += filter(None, in_parallel(partial(_place, model, out), batch))
    document = nerfstudio.describe_cameras(*zip(*placed, strict=True))
    store.write_text(out / "transforms.json", json.dumps(document, indent=1))
    report.facts.setdefault("frames", {})["placed"] = len(placed)
    if lost := set(range(source.expected_count)) - {entry["source_index"] for _, entry in placed}:
        report.warnings.append(
            f"The object could not be placed in {len(lost)} of {source.expected_count} frames, "
            f"first in frame {min(lost)}. They are not in transforms.json."
        )


def _place(model: Model, out: Path, job: _Job) -> tuple[Camera, dict[str, Any]] | None:
    """Writes a frame's files, and gives its camera and entry; or nothing, if it is not placed."""
    frame, first, second = job.frame, job.first, job.second
    pose, hidden = first.reference.pose, first.occluder
    if job.image is not None:
        grey = cv2.cvtColor(job.image, cv2.COLOR_RGB2GRAY)
        gap = second.source_index - first.source_index
        in_time = (frame.source_index - first.source_index) / gap if gap else 0.0
        if not (found := align(grey, first.reference, second.reference, in_time)):
            return None
        pose, share = found
        hidden = _carry_occluders(grey, [(1 - share, first), (share, second)])
        nerfstudio.write_picture(job.image, out / frame.image_path)
    parts, part_mask_path = pose.render_parts(model)[0], f"part_{frame.mask_path}"
    parts[pictures.stretched(hidden, pose.camera)] = 0
    nerfstudio.write_picture((parts > 0) * np.uint8(255), out / frame.mask_path)
    nerfstudio.write_picture(parts, out / part_mask_path)
    entry = nerfstudio.describe_frame(frame, pose.values.tolist())
    return pose.camera, entry | {"part_mask_path": part_mask_path, "is_key": job.image is None}


def _carry_occluders(grey: np.ndarray, keys: list[tuple[float, _Key]]) -> np.ndarray:
    """A small mask of what hides the object: the weighted key frames', moved by optical flow."""
    size = max(key.occluder.shape for _, key in keys)[::-1]
    votes = np.full(size[::-1], -_PRIOR_VOTE, np.float32)
    for weight, key in keys:
        if not weight or key.occluder.mean() < _SPECK:
            votes -= weight
            continue
        here, there, mask = (
            cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
            for picture in (grey, key.grey, key.occluder.astype(np.float32))
        )
        lookup = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(
            here, there, None
        )
        lookup += np.dstack(np.meshgrid(*map(np.arange, size)))
        there, mask = (
            cv2.remap(picture, lookup, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for picture in (there, mask)
        )
        # What a hand has just uncovered flows into the hand, but does not look like it.
        votes += weight * (2 * mask - 1) / (1 + (cv2.absdiff(here, there) / _GREY_TOLERANCE) ** 2)
    return votes > 0
