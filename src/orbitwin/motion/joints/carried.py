"""Cameras and joints together, for a patterned object that is turned or carried.

The first reconstruction is rigid, and follows whichever part has most tracks. The joint search
finds what moves against that, and the reconstruction starts again where that joint shows best.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import MovingPart, carried_by
from orbitwin.geometry.points import evenly
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import unit
from orbitwin.motion.joints.growth import WINDOW
from orbitwin.motion.joints.hypothesis import Hypothesis
from orbitwin.motion.joints.incremental import CENTRE, Reconstruction, start_at
from orbitwin.motion.joints.search import find_joints
from orbitwin.motion.tracks import TrackedView, in_space

_STARTS = 10  # windows that are tried
_BOX = Box(CENTRE - 0.7, CENTRE + 0.7)
_LEAST_GAIN = 0.08  # of all observations, that a joint must explain and the rigid model not
_LEAST_LINKS = 6  # tracks on each side of a joint, from one view to the next
_RESTING = 0.02  # radians or lengths, from one view to the next
_LEAST_EXPLAINED = 0.6  # of the observations in the placed views
_LEAST_POINTS, _LEAST_SPAN_DEG = 40, 30  # of each part
_CALIBRATIONS = 3  # rounds; each takes in the tracks that the last lens did not fit
_SAME_FOCAL = 0.03  # of itself
_FINAL_SAMPLE = 200  # tracks of each part and view


@dataclass(frozen=True)
class Carried:
    """What an initialiser knows of an object that moves, in the root's frame."""

    trajectory: Trajectory
    root_points: np.ndarray  # [N, 3]
    parts: list[MovingPart]


def follow_rigid(
    tracked: Sequence[TrackedView], lens: Camera, is_calibrated: bool
) -> Reconstruction | None:
    """`tracked` are of each key frame."""
    lens = replace(lens, world_from_camera=np.eye(4))
    rays = in_space(tracked, [lens] * len(tracked))[0]
    starts = [start_at(rays, lens, first) for first in evenly(len(tracked) - 3, _STARTS).tolist()]
    best = max(filter(None, starts), key=lambda start: start[0], default=None)
    return _grow(best[1], tracked, is_calibrated) if best else None


def follow_carried(
    model: Reconstruction | None,
    tracked: Sequence[TrackedView],
    is_calibrated: bool,
    wanted: int | None,
    seed: int,
) -> Carried | None:
    """From the rigid `model`; `wanted` is the number of joints, if the user gave it. None unless
    the tracks show a joint, and tell its motion."""
    if not model or not (found := find_joints(model.in_parts[0], _BOX, 1, seed)):
        return None
    jointed = _grow(_with_joint(model, found[0]), tracked, is_calibrated)
    if jointed.explained < model.explained + _LEAST_GAIN:
        return None
    model = _linked(_with_other_joints(_rooted(jointed), wanted, seed))
    return _finish(model.adjusted(_FINAL_SAMPLE)) if _is_determined(model) else None


def _grow(
    start: Reconstruction, tracked: Sequence[TrackedView], is_calibrated: bool
) -> Reconstruction:
    """Again, where the lens turns out to differ: a wrong one loses views and tracks."""
    for _ in range(_CALIBRATIONS):
        model = start.grown()
        for _ in range(0 if is_calibrated else _CALIBRATIONS):
            model = model.calibrated(tracked)
        if abs(model.lens.focal[0] / start.lens.focal[0] - 1) < _SAME_FOCAL:
            break
        start = replace(model, span=start.span)
    return model


def _is_determined(model: Reconstruction) -> bool:
    """Whether the tracks fit, and each part has been seen from far enough apart to have a depth."""
    views = slice(*model.span)
    if model.explained_within < _LEAST_EXPLAINED:
        return False
    for part, tracks in enumerate(model.in_parts):
        if len(points := model.points[model.on_part(part)]) < _LEAST_POINTS:
            return False
        towards = unit(tracks.centres[views] - np.median(points, 0))
        if (towards @ towards.T).min() > np.cos(np.radians(_LEAST_SPAN_DEG)):
            return False
    return True


def _with_joint(model: Reconstruction, found: Hypothesis) -> Reconstruction:
    """Cut down to the window in which most tracks show one part move against the other."""
    rays, others = model.rays, np.setdiff1d(model.on_part(0), found.inliers)
    shown = np.minimum(rays.links(found.inliers), rays.links(others))
    steps = np.abs(np.diff(found.joint.values))
    first = int(np.convolve(shown * steps, np.ones(WINDOW), "valid").argmax())
    span = max(first, model.span[0]), min(first + WINDOW + 1, model.span[1])
    return replace(model, joints=[found.joint], span=span)


def _rooted(model: Reconstruction) -> Reconstruction:
    """Of two parts, the root is the one that is held: it turns less before the camera."""

    def travel(poses: np.ndarray) -> float:
        turns = Rotation.from_matrix(poses[slice(*model.span), :3, :3])
        return float((turns[:-1].inv() * turns[1:]).magnitude().sum())

    (joint,) = model.joints
    poses = np.linalg.inv(joint.parent_from_child()) @ model.root_from_cameras
    if travel(model.root_from_cameras) < travel(poses):
        return model
    joint = replace(joint, values=-joint.values)
    return replace(model, root_from_cameras=poses, joints=[joint]).labelled().normalised()


def _with_other_joints(model: Reconstruction, wanted: int | None, seed: int) -> Reconstruction:
    first = Hypothesis(model.joints[0], model.on_part(1), model.counts[model.parts == 1].sum(), 0)
    found = find_joints(model.in_parts[0], _BOX, wanted, seed, [first])
    joints = [hypothesis.joint for hypothesis in found[1:] if not hypothesis.is_root_motion]
    return replace(model, joints=[*model.joints, *joints]).labelled().adjusted()


def _linked(model: Reconstruction) -> Reconstruction:
    """Cut down to the longest run of views whose values are known. A joint that rests when a part
    goes out of sight is taken to rest on; one that moves then could go anywhere."""
    rays, breaks = model.rays, np.zeros(len(model.root_from_cameras) - 1, bool)
    links = np.array([rays.links(model.on_part(part)) for part in range(len(model.joints) + 1)])
    for part, joint in enumerate(model.joints, 1):
        beyond = carried_by(model.joints, part)
        is_linked = np.minimum(links[beyond].sum(0), links[~beyond].sum(0)) >= _LEAST_LINKS
        moves = is_linked & (np.abs(np.diff(joint.values)) > _RESTING)
        breaks |= ~is_linked & ndimage.binary_dilation(moves)
    runs = np.cumsum([0, *breaks])[slice(*model.span)]
    views = model.span[0] + np.flatnonzero(runs == np.bincount(runs).argmax())
    return replace(model, span=(views[0], views[-1] + 1)).labelled()


def _finish(model: Reconstruction) -> Carried:
    views, in_parts, parts = np.arange(*model.span), model.in_parts, []
    for part, joint in enumerate(model.joints, 1):
        tracks = model.on_part(part)
        found = Hypothesis(joint, tracks, 0, 0).finished(in_parts[joint.parent], CENTRE)
        joint = replace(found.joint, values=joint.values[views])
        parts.append(replace(found, joint=joint, points=model.points[tracks], segments=0 * views))
    rigid = Trajectory.rigid(views, model.cameras[slice(*model.span)], False)
    trajectory = replace(rigid, joints=[part.joint for part in parts])
    return Carried(trajectory, model.points[model.on_part(0)], parts)
