"""One bundle adjustment over cameras, lens, axes, joint values and points.

A residual is in pixels of the picture without distortion, and a lens changes as
u = p (1 + a + b |p|^2). Points are eliminated by the Schur complement, and a weak pull towards the
start fixes the frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, carried_by, world_from_parts
from orbitwin.geometry.transforms import compose, transform_each
from orbitwin.motion.sfm.problem import Solution

_STEPS = 8
_NOISE = 0.5  # pixels, of the Cauchy loss
_ANCHOR = 30.0  # squared pixels for a unit's change of any parameter but the points


@dataclass(frozen=True)
class Observations:
    points: np.ndarray  # [O]
    views: np.ndarray  # [O]
    slopes: np.ndarray  # [O, 2]: x / z and y / z by the cameras' first lenses

    @staticmethod
    def of(solution: Solution) -> "Observations":
        views = np.searchsorted(solution.placed, solution.observations[:, 1])
        slopes = np.zeros(solution.pixels.shape)
        for view, camera in enumerate(solution.cameras):
            rays = (
                camera.directions(solution.pixels[views == view]) @ camera.world_from_camera[:3, :3]
            )
            slopes[views == view] = rays[:, :2] / rays[:, 2:]
        return Observations(solution.observations[:, 0], views, slopes)


@dataclass(frozen=True)
class Bundle:
    world_from_cameras: np.ndarray  # [V, 4, 4]
    lenses: np.ndarray  # [L]: values of a and b
    lens_of: np.ndarray  # [V, 2]: which of them each camera has
    joints: list[Joint]
    points: np.ndarray  # [N, 3], in their parts' frames
    parts: np.ndarray  # [N]

    @staticmethod
    def of(
        cameras: Sequence[Camera],
        joints: list[Joint],
        points: np.ndarray,
        parts: np.ndarray,
        zooms: bool = False,
    ) -> "Bundle":
        """Equal lenses stay equal, unless each camera `zooms` by itself."""
        focals = np.round([np.log(camera.focal[0]) for camera in cameras], 9)
        shared = np.unique(focals, return_inverse=True)[1]
        is_zooming = zooms or shared.max() == len(cameras) - 1
        a, b = (np.arange(len(cameras)), 0 * shared) if is_zooming else (shared, shared)
        lens_of = np.column_stack([a, a.max() + 1 + b])
        poses = np.array([camera.world_from_camera for camera in cameras])
        return Bundle(poses, np.zeros(lens_of.max() + 1), lens_of, joints, points, parts)

    def cameras(self, first: Sequence[Camera]) -> list[Camera]:
        return [
            replace(
                camera,
                world_from_camera=pose,
                focal=camera.focal * (1 + a),
                radial=camera.radial * (1 + a) ** np.array([2, 4]) + (b / (1 + a), 0),
            )
            for camera, pose, (a, b) in zip(
                first, self.world_from_cameras, self.lenses[self.lens_of], strict=True
            )
        ]

    def stepped(self, step: np.ndarray, point_step: np.ndarray) -> "Bundle":
        """`step` holds each camera's turn and shift, the lenses, then each joint's 6 + V."""
        views = len(self.world_from_cameras)
        poses = [
            compose(Rotation.from_rotvec(own[:3]).as_matrix() @ pose[:3, :3], pose[:3, 3] + own[3:])
            for pose, own in zip(
                self.world_from_cameras, step[: 6 * views].reshape(-1, 6), strict=True
            )
        ]
        joints = [
            joint.stepped(own)
            for joint, own in zip(
                self.joints,
                step[6 * views + len(self.lenses) :].reshape(-1, 6 + views),
                strict=True,
            )
        ]
        lenses = self.lenses + step[6 * views :][: len(self.lenses)]
        points = self.points + point_step.reshape(-1, 3)
        return replace(
            self, world_from_cameras=np.array(poses), lenses=lenses, joints=joints, points=points
        )


def adjusted(
    bundle: Bundle, seen: Observations, focal: float, hold_cameras: bool = False
) -> tuple[Bundle, float]:
    """Levenberg-Marquardt. `focal` turns slopes into pixels. Also gives the mean error."""
    damping = 1e-5
    residual, by_shared, by_points = linearised(bundle, seen, focal)
    travelled = np.zeros(by_shared.shape[1])
    free = slice((6 * len(bundle.lens_of) + len(bundle.lenses)) * hold_cameras, None)
    for _ in range(_STEPS):
        root = np.repeat(1 / np.sqrt(1 + (residual**2).sum(1) / _NOISE**2), 2)
        shared, points = (sparse.diags_array(root) @ rows for rows in (by_shared, by_points))
        weighted = root * residual.ravel()
        blocks = (points.T @ points + sparse.eye_array(points.shape[1])).tobsr((3, 3))
        inverse = sparse.bsr_array(
            (np.linalg.inv(blocks.data * (1 + damping * np.eye(3))), blocks.indices, blocks.indptr)
        ).tocsr()
        coupling = (shared.T @ points).tocsr()
        reducing = coupling @ inverse
        normal = (shared.T @ shared).toarray()
        normal += np.diag(damping * np.diag(normal) + _ANCHOR) - (reducing @ coupling.T).toarray()
        pull = points.T @ weighted
        gradient = shared.T @ weighted + _ANCHOR * travelled - reducing @ pull
        step = np.zeros_like(travelled)
        step[free] = -np.linalg.solve(normal[free, free], gradient[free])
        trial = bundle.stepped(step, -inverse @ (pull + coupling.T @ step))
        after = linearised(trial, seen, focal)
        gain = 1 - _cost(after[0]) / _cost(residual)
        if gain > 0:
            bundle, (residual, by_shared, by_points) = trial, after
            travelled += step
        if abs(gain) < 1e-3:
            break
        damping *= 0.3 if gain > 0 else 30
    return bundle, float(np.mean(np.minimum(np.linalg.norm(residual, axis=1), 4)))


def _cost(residual: np.ndarray) -> float:
    return float(np.log1p((residual**2).sum(1) / _NOISE**2).sum())


def linearised(
    bundle: Bundle, seen: Observations, focal: float
) -> tuple[np.ndarray, sparse.csr_array, sparse.csr_array]:
    """The residuals [O, 2], and their derivatives by the two arguments of `Bundle.stepped`."""
    views, parts = len(bundle.world_from_cameras), bundle.parts[seen.points]
    poses = world_from_parts(bundle.joints, views)
    own, cameras = poses[parts, seen.views], bundle.world_from_cameras[seen.views]
    world = transform_each(own, bundle.points[seen.points])
    offset = world - cameras[:, :3, 3]
    local = np.einsum("oij,oi->oj", cameras[:, :3, :3], offset)
    depth = np.maximum(local[:, 2:], 1e-3)
    slopes = local[:, :2] / depth
    squared = (slopes**2).sum(1, keepdims=True)
    a, b = np.hsplit(bundle.lenses[bundle.lens_of[seen.views]], 2)
    zoom = 1 + a + b * squared
    by_slopes = zoom[..., None] * np.eye(2) + 2 * (b * slopes)[..., None] * slopes[:, None]
    by_local = np.dstack([by_slopes, -by_slopes @ slopes[..., None]]) * (focal / depth)[..., None]
    by_world = by_local @ cameras[:, :3, :3].transpose(0, 2, 1)

    everything = np.arange(len(parts))
    lens_columns = 6 * views + bundle.lens_of[seen.views].T
    blocks = [
        (everything, 6 * seen.views, np.dstack([np.cross(by_world, offset[:, None]), -by_world])),
        (everything, lens_columns[0], focal * slopes[..., None]),
        (everything, lens_columns[1], focal * (slopes * squared)[..., None]),
    ]
    for part, joint in enumerate(bundle.joints, 1):
        rows = np.flatnonzero(carried_by(bundle.joints, part)[parts])
        parent, first = (
            poses[joint.parent, seen.views[rows]],
            6 * views + len(bundle.lenses) + (part - 1) * (6 + views),
        )
        by_axis, by_value = _joint_motion(
            joint, seen.views[rows], transform_each(np.linalg.inv(parent), world[rows])
        )
        by_parent = by_world[rows] @ parent[:, :3, :3]
        blocks.append((rows, np.full(len(rows), first), by_parent @ by_axis))
        blocks.append((rows, first + 6 + seen.views[rows], by_parent @ by_value[..., None]))
    count = 6 * views + len(bundle.lenses) + len(bundle.joints) * (6 + views)
    by_points = [(everything, 3 * seen.points, by_world @ own[:, :3, :3])]
    return (
        focal * (zoom * slopes - seen.slopes),
        _assembled(blocks, len(parts), count),
        _assembled(by_points, len(parts), bundle.points.size),
    )


def _joint_motion(
    joint: Joint, views: np.ndarray, placed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How points in the parent's frame move: [O, 3, 6] with the axis, [O, 3] with a value."""

    def turning(arms: np.ndarray) -> np.ndarray:
        return np.cross(np.eye(3), arms[:, None]).transpose(0, 2, 1)

    if not joint.is_hinge:
        turned = turning(np.outer(joint.values[views], joint.axis))
        return np.dstack([turned, 0 * turned]), np.tile(joint.axis, (len(views), 1))
    rotation, arm = joint.parent_from_child()[views, :3, :3], placed - joint.pivot
    turned = turning(arm) - rotation @ turning(np.einsum("oij,oi->oj", rotation, arm))
    return np.dstack([turned, np.eye(3) - rotation]), np.cross(joint.axis, arm)


def _assembled(
    blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]], observations: int, columns: int
) -> sparse.csr_array:
    """Each block has its sightings [K], their first columns [K], and values [K, 2, C]."""
    entries = [
        np.broadcast_arrays(
            2 * rows[:, None, None] + np.arange(2)[:, None],
            first[:, None, None] + np.arange(values.shape[2]),
            values,
        )
        for rows, first, values in blocks
    ]
    row, column, value = (np.concatenate([entry[k].ravel() for entry in entries]) for k in range(3))
    return sparse.csr_array((value, (row, column)), (2 * observations, columns))
