"""What a fitted rig tells the later stages of each part."""

from dataclasses import replace

import numpy as np

from orbitwin.errors import ScanError
from orbitwin.geometry.hull import share_outside
from orbitwin.geometry.kinematics import MovingPart
from orbitwin.geometry.points import group_means, voxel_groups
from orbitwin.motion.joints.observe import FILM_AGAIN
from orbitwin.motion.silhouettes.outlines import EDGE, Outlines
from orbitwin.motion.silhouettes.rig import NOISE, Rig, adjust

_SPACING = 0.008  # lengths, between a cloud's points
_NUDGE = 0.03, 0.07  # of a slider's value and of a hinge's, which the outlines must notice
_MOST_OUTSIDE = 0.25  # of the views; a point that leaves more masks is clutter's
_NOTICED = 3.0  # a cost


def describe_parts(rig: Rig, outlines: Outlines) -> tuple[np.ndarray, list[MovingPart]]:
    """The root's points, and the other parts. A primitive is only known to lie on the surface where
    it touches an outline, so those places are the points."""
    rig = rig.at_usual_values()
    found, parts = rig.compare(outlines), []
    is_touching = (np.abs(found.gaps) < 2 * NOISE) & (outlines.points[..., 3] == EDGE)
    contacts, owners = rig.back_project(outlines, found, is_touching)
    clouds = [contacts[owners == part] for part in range(len(rig.joints) + 1)]
    clouds = [
        cloud[_share_outside(cloud, poses, outlines) < _MOST_OUTSIDE]
        for cloud, poses in zip(clouds, rig.camera_from_parts, strict=True)
    ]
    if min(map(len, clouds)) < len(rig.times):
        raise ScanError(f"The outlines show a moving part, but too little of it. {FILM_AGAIN}")
    clouds = [group_means(voxel_groups(cloud, _SPACING), cloud) for cloud in clouds]
    # The joints of the clip's two halves differ by about twice the error of the whole's.
    halves = np.array_split(np.arange(len(rig.times)), 2)
    one, other = (adjust(rig.in_views(k), outlines.in_views(k), 10)[0].joints for k in halves)
    costs = rig.compare(outlines, 2 * NOISE).costs
    for k, joint in enumerate(rig.joints):
        nudged = [joint.values + sign * _NUDGE[joint.is_hinge] for sign in (-1, 1)]
        worse = [rig.with_values(k, own).compare(outlines, 2 * NOISE).costs for own in nudged]
        rises = np.min(worse, 0) - costs
        is_free = rises < min(_NOTICED, np.quantile(rises, 0.75))  # the best views anchor the rest
        tilt, shift = (
            float(np.linalg.norm(np.cross(change, joint.axis))) / 2
            for change in (one[k].axis - other[k].axis, one[k].pivot - other[k].pivot)
        )
        along = (clouds[k + 1].mean(0) - joint.pivot) @ joint.axis
        joint = replace(joint, pivot=joint.pivot + along * joint.axis)
        segments = is_free * np.cumsum(is_free)
        parts.append(MovingPart(joint, clouds[k + 1], segments, np.degrees(tilt), shift, False))
    return clouds[0], parts


def _share_outside(points: np.ndarray, poses: np.ndarray, outlines: Outlines) -> np.ndarray:
    cameras = (outlines.window(k).moved(np.linalg.inv(pose)) for k, pose in enumerate(poses))
    return share_outside(points, zip(cameras, outlines.distances < 0, strict=True))
