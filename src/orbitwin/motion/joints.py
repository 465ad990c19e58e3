"""Joints, and the poses that a tree of them gives its parts.

Part 0 is the base, and joint k moves part k + 1. Every part's frame is the object frame when all
joints are at 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation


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
    joint: Joint
    points: np.ndarray  # [N, 3], tracked, in the part's frame
    born: np.ndarray  # [N]: the view in which each point's track starts
    links: np.ndarray  # [V - 1]: how many tracks go from each view to the next
    doubtful: np.ndarray  # [V]: stereo sees through the part where its joint value puts it
    axis_error_deg: float  # one standard deviation, from the tracks' noise alone
    pivot_error: float
