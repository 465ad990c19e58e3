"""The motion stage: from the video to its moving parts, and what is left in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orbitwin.capture.source import Frame, Source
from orbitwin.discovery.discover import Discovery
from orbitwin.errors import ScanError
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.adjust import explain_as_still
from orbitwin.motion.gaps import bridge_gaps
from orbitwin.motion.joints import MovingPart, world_from_parts
from orbitwin.motion.search import find_moving_parts
from orbitwin.motion.tracks import Tracks, track_object
from orbitwin.perception.depth import DepthView, view_from

_FILM_AGAIN = (
    "Keep the base still on a patterned surface, walk round it, and move one part at a time, "
    "slowly, with its face in view."
)
_MOST_ERROR_PX = 3.0
_LEAST_TRUSTED = 0.6


@dataclass(frozen=True)
class Motion:
    parts: list[MovingPart]
    trusted: np.ndarray  # [V]: views in which every joint's value is known

    @staticmethod
    def none(views: int) -> "Motion":
        return Motion([], np.ones(views, bool))


def observe_motion(
    source: Source,
    frames: Sequence[Frame],
    cameras: Sequence[Camera],
    wide_views: Sequence[DepthView],
    found: Discovery,
    wanted: int | None,
    seed: int,
) -> Motion:
    """`wanted` is the number of joints, if the user gave it."""
    tracks = track_object(source, frames, cameras, wide_views, found.box)
    views = [view_from(camera, wide_views) for camera in cameras]
    parts: list[MovingPart] = []
    for part in find_moving_parts(tracks, found.box, wanted, seed):
        world_from_parent = world_from_parts([known.joint for known in parts], len(views))[
            part.joint.parent
        ]
        parts.append(bridge_gaps(part, views, world_from_parent, found.spacing))
    _check_explained(tracks, parts, found)
    if len(parts) < (wanted or 0):
        raise ScanError(
            f"The motion shows {len(parts) + 1} parts, fewer than were asked for. {_FILM_AGAIN}"
        )
    trusted = ~np.any([np.zeros(len(views), bool), *(part.doubtful for part in parts)], axis=0)
    if trusted.mean() < _LEAST_TRUSTED:
        raise ScanError(
            f"A moving part was lost in {1 - trusted.mean():.0%} of the key frames. {_FILM_AGAIN}"
        )
    return Motion(_starting_at_zero(parts, len(views)), trusted)


def _check_explained(tracks: Tracks, parts: list[MovingPart], found: Discovery) -> None:
    poses = world_from_parts([part.joint for part in parts], len(tracks.eyes))
    errors = [explain_as_still(tracks.seen_from(pose), found.box.centre).error for pose in poses]
    if len(tracks) and np.median(np.min(errors, axis=0)) > _MOST_ERROR_PX:
        raise ScanError(
            "Most points near the object move in a way that neither the cameras nor a joint "
            f"explain. {_FILM_AGAIN} If nothing moved but the camera, use --parts 1."
        )


def _starting_at_zero(parts: list[MovingPart], views: int) -> list[MovingPart]:
    """The same motion, with values 0 in the first view and each joint's longer way positive."""
    joints = [part.joint for part in parts]
    first, rebased = world_from_parts(joints, views)[1:, 0], []
    for part, joint, pose in zip(parts, joints, first, strict=True):
        values = joint.values - joint.values[0]
        sign = 1 if values.max() >= -values.min() else -1
        joint = replace(
            joint,
            axis=sign * pose[:3, :3] @ joint.axis,
            pivot=transform_points(pose, joint.pivot),
            values=sign * values,
        )
        rebased.append(replace(part, joint=joint, points=transform_points(pose, part.points)))
    return rebased
