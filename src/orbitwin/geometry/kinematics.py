"""Joints, and the poses that a tree of them gives its parts.

Part 0 is the base, and joint k moves part k + 1. Every part's frame is the object frame when all
joints are at 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from orbitwin.geometry.transforms import transform_points


@dataclass(frozen=True)
class Joint:
    is_hinge: bool  # else a slider
    axis: np.ndarray  # [3], unit
    pivot: np.ndarray  # [3], on a hinge's axis
    values: np.ndarray  # [V]: radians or lengths
    parent: int = 0

    @property
    def kind(self) -> str:
        return "revolute" if self.is_hinge else "prismatic"

    def stepped(self, step: np.ndarray) -> "Joint":
        """`step` [6 + V] is a turn of the axis, a shift of the pivot, and each value's change."""
        axis = Rotation.from_rotvec(step[:3]).apply(self.axis)
        return replace(self, axis=axis, pivot=self.pivot + step[3:6], values=self.values + step[6:])

    def parent_from_child(self) -> np.ndarray:
        """[V, 4, 4]"""
        poses, motion = (
            np.tile(np.eye(4), (len(self.values), 1, 1)),
            np.outer(self.values, self.axis),
        )
        if self.is_hinge:
            poses[:, :3, :3] = Rotation.from_rotvec(motion).as_matrix()
            motion = self.pivot - poses[:, :3, :3] @ self.pivot
        poses[:, :3, 3] = motion
        return poses


def world_from_parts(joints: Sequence[Joint], views: int) -> np.ndarray:
    """[P, V, 4, 4]. A parent comes before its children."""
    poses = [np.tile(np.eye(4), (views, 1, 1))]
    for joint in joints:
        poses.append(poses[joint.parent] @ joint.parent_from_child())
    return np.array(poses)


@dataclass(frozen=True)
class MovingPart:
    """Tracks give a joint's values only up to a shift for each stretch of views that they link."""

    joint: Joint
    points: np.ndarray  # [N, 3], tracked in the main stretch, in the part's frame
    segments: np.ndarray  # [V]: equal for views that are linked; 0 in the main stretch
    axis_error_deg: float  # one standard deviation, from the tracks' noise alone
    pivot_error: float
    is_tracked: bool = True  # else all is from outlines, and the points are those of a box


def carried_by(joints: Sequence[Joint], part: int) -> np.ndarray:
    """[P]: the part, and all that hang on it."""
    carried = np.arange(len(joints) + 1) == part
    for child, joint in enumerate(joints, 1):
        carried[child] |= carried[joint.parent]
    return carried


def starting_at_zero(joints: Sequence[Joint]) -> list[Joint]:
    """The same motion, with values 0 in the first view and each joint's longer way positive."""
    rebased = []
    firsts = world_from_parts([replace(joint, values=joint.values[:1]) for joint in joints], 1)
    for joint, pose in zip(joints, firsts[1:, 0], strict=True):
        values = joint.values - joint.values[0]
        sign = 1 if values.max() >= -values.min() else -1
        axis, pivot = sign * pose[:3, :3] @ joint.axis, transform_points(pose, joint.pivot)
        rebased.append(replace(joint, axis=axis, pivot=pivot, values=sign * values))
    return rebased
