"""Joints as twists, their Jacobian, and the poses that a tree of them gives its parts.

A twist (w, v) moves a point p with the velocity w x p + v. A hinge is (axis, pivot x axis), a
slider is (0, axis), and either one's pose is exp(value * twist).

Part 0 is the base, and joint k moves part k + 1. Every part's frame is the object frame when all
joints are at 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime.threads import inlined, kernel

Triple = tuple[float, float, float]  # a vector in a kernel, where arrays would be allocated
_CERTAIN_DEG, _CERTAIN_PIVOT = 3, 0.03  # standard errors, beyond which a part visibly swings wrong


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

    @property
    def twist(self) -> np.ndarray:
        """[6], in the parent's frame."""
        if self.is_hinge:
            return np.concatenate([self.axis, _cross(self.pivot.tolist(), self.axis.tolist())])
        return np.concatenate([np.zeros(3), self.axis])

    def in_views(self, views: np.ndarray | slice | list[int]) -> "Joint":
        return replace(self, values=self.values[views])

    def stepped(self, step: np.ndarray) -> "Joint":
        """`step` [6 + V] is a turn of the axis, a shift of the pivot, and each value's change."""
        axis = cv2.Rodrigues(step[:3])[0] @ self.axis  # twenty times as quick as SciPy's
        return replace(self, axis=axis, pivot=self.pivot + step[3:6], values=self.values + step[6:])

    def parent_from_child(self) -> np.ndarray:
        """[V, 4, 4]"""
        return _poses(self.twist, np.ascontiguousarray(self.values, float))

    def step_twists(self) -> np.ndarray:
        """[V, 6, 7]: the child's twist for a unit of each of `stepped`'s first six parameters, and
        of the view's value. Moving the joint by G turns its pose T into G T G^-1, so the first six
        are I - Ad(T), taken about the pivot."""
        return _step_twists(self.twist, self.pivot.astype(float), self.parent_from_child())


@inlined
def twist_jacobian(point: Triple, gradient: Triple) -> tuple[float, ...]:
    """A residual's six derivatives by a twist that moves `point`, from its `gradient` there."""
    (x, y, z), (gx, gy, gz) = point, gradient
    return y * gz - z * gy, z * gx - x * gz, x * gy - y * gx, gx, gy, gz


def twist_jacobians(points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """[N, R, 6]: `twist_jacobian` for points [N, 3] that have R residuals each [N, R, 3]."""
    plain = twist_jacobian.py_func  # type: ignore[attr-defined]
    return np.array(plain(points.T, gradients.T)).T


@inlined
def rotate(poses: np.ndarray, k: int, p: Triple) -> Triple:
    return (
        poses[k, 0, 0] * p[0] + poses[k, 0, 1] * p[1] + poses[k, 0, 2] * p[2],
        poses[k, 1, 0] * p[0] + poses[k, 1, 1] * p[1] + poses[k, 1, 2] * p[2],
        poses[k, 2, 0] * p[0] + poses[k, 2, 1] * p[1] + poses[k, 2, 2] * p[2],
    )


@inlined
def transform(poses: np.ndarray, k: int, p: Triple) -> Triple:
    x, y, z = rotate(poses, k, p)
    return x + poses[k, 0, 3], y + poses[k, 1, 3], z + poses[k, 2, 3]


def _cross(a: Any, b: Any) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


_crossed = inlined(_cross)


@kernel
def _poses(twist: np.ndarray, values: np.ndarray) -> np.ndarray:
    """exp(value * twist), by Rodrigues' formula."""
    poses, w = np.zeros((len(values), 4, 4)), twist[:3]
    for k, value in enumerate(values):
        sine, versine = np.sin(value), 1 - np.cos(value)
        for j in range(3):
            once = _crossed(w, (1.0 * (j == 0), 1.0 * (j == 1), 1.0 * (j == 2)))
            twice = _crossed(w, once)
            for i in range(3):
                poses[k, i, j] = (i == j) + sine * once[i] + versine * twice[i]
        once = _crossed(w, twist[3:])
        twice = _crossed(w, once)
        for i in range(3):
            poses[k, i, 3] = value * twist[3 + i] + versine * once[i] + (value - sine) * twice[i]
        poses[k, 3, 3] = 1
    return poses


@kernel
def _step_twists(twist: np.ndarray, pivot: np.ndarray, poses: np.ndarray) -> np.ndarray:
    twists = np.zeros((len(poses), 6, 7))
    for k in range(len(poses)):
        moved = transform(poses, k, (pivot[0], pivot[1], pivot[2]))
        for j in range(3):
            axis = 1.0 * (j == 0), 1.0 * (j == 1), 1.0 * (j == 2)
            turned = rotate(poses, k, axis)
            before, after = _crossed(pivot, axis), _crossed(moved, turned)
            for i in range(3):
                twists[k, i, j] = twists[k, 3 + i, 3 + j] = axis[i] - turned[i]
                twists[k, 3 + i, j] = before[i] - after[i]
        for i in range(6):
            twists[k, i, 6] = twist[i]
    return twists


def world_from_parts(joints: Sequence[Joint], views: int) -> np.ndarray:
    """[P, V, 4, 4]. A parent comes before its children."""
    poses = [np.tile(np.eye(4), (views, 1, 1))]
    for joint in joints:
        poses.append(poses[joint.parent] @ joint.parent_from_child())
    return np.array(poses)


@dataclass(frozen=True)
class MovingPart:
    """Tracks give a joint's values only up to an offset for each segment of linked views."""

    joint: Joint
    points: np.ndarray  # [N, 3], tracked in the main segment, in the part's frame
    segments: np.ndarray  # [V]: equal for views that are linked; 0 in the main segment
    axis_error_deg: float  # one standard deviation, from the tracks' noise alone
    pivot_error: float
    is_tracked: bool = True  # else all is from silhouettes

    @property
    def is_certain(self) -> bool:
        """Its lengths must be in the object's longest side."""
        return self.axis_error_deg < _CERTAIN_DEG and self.pivot_error < _CERTAIN_PIVOT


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
