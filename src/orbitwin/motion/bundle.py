"""One bundle adjustment over cameras, lens, axes, joint values and points.

A residual is the reprojection error in undistorted pixels, under a Cauchy loss. A lens changes the
normalised coordinates p to p (1 + a + b |p|^2). Points are eliminated by the Schur complement, and
a weak prior towards the start fixes the gauge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, carried_by, twist_jacobians, world_from_parts
from orbitwin.geometry.least_squares import damped_step, minimise
from orbitwin.geometry.transforms import transform_each
from orbitwin.motion.sfm.problem import Solution

_STEPS = 8
_NOISE = 0.5  # pixels, of the Cauchy loss
_GAUGE_PRIOR = 30.0  # squared pixels for a unit's change of any parameter but the points


@dataclass(frozen=True)
class Observations:
    points: np.ndarray  # [O]
    views: np.ndarray  # [O]
    slopes: np.ndarray  # [O, 2]: normalised coordinates (x / z, y / z) by the initial lenses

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
        poses, twists = self.world_from_cameras.copy(), step[: 6 * views].reshape(-1, 6)
        poses[:, :3, :3] = Rotation.from_rotvec(twists[:, :3]).as_matrix() @ poses[:, :3, :3]
        poses[:, :3, 3] += twists[:, 3:]
        joint_steps = step[6 * views + len(self.lenses) :].reshape(-1, 6 + views)
        joints = list(map(Joint.stepped, self.joints, joint_steps))
        lenses = self.lenses + step[6 * views :][: len(self.lenses)]
        points = self.points + point_step.reshape(-1, 3)
        return replace(self, world_from_cameras=poses, lenses=lenses, joints=joints, points=points)


def adjusted(
    bundle: Bundle, seen: Observations, focal: float, hold_cameras: bool = False
) -> tuple[Bundle, float]:
    """Also gives the mean error. `focal` turns normalised coordinates into pixels."""
    free = slice((6 * len(bundle.lens_of) + len(bundle.lenses)) * hold_cameras, None)

    def step(state: _State, damping: float) -> _State:
        root = np.repeat(1 / np.sqrt(1 + state.squares), 2)
        shared, points = (sparse.diags_array(root) @ j for j in (state.by_shared, state.by_points))
        weighted = root * state.residual.ravel()
        blocks = (points.T @ points + sparse.eye_array(points.shape[1])).tobsr((3, 3))
        inverse = sparse.bsr_array(
            (np.linalg.inv(blocks.data * (1 + damping * np.eye(3))), blocks.indices, blocks.indptr)
        ).tocsr()
        coupling, point_gradient = (shared.T @ points).tocsr(), points.T @ weighted
        eliminated = coupling @ inverse
        normal = (shared.T @ shared).toarray() - (eliminated @ coupling.T).toarray()
        gradient = shared.T @ weighted + _GAUGE_PRIOR * state.moved - eliminated @ point_gradient
        change = np.zeros_like(gradient)
        change[free] = damped_step(normal[free, free], gradient[free], damping, _GAUGE_PRIOR)
        trial = state.bundle.stepped(change, -inverse @ (point_gradient + coupling.T @ change))
        return _State(trial, state.moved + change, *linearise(trial, seen, focal))

    start = _State(bundle, 0.0, *linearise(bundle, seen, focal))
    end = minimise(start, lambda state: np.log1p(state.squares).sum(), step, _STEPS, 1e-5)
    return end.bundle, float(np.mean(np.minimum(np.linalg.norm(end.residual, axis=1), 4)))


@dataclass(frozen=True)
class _State:
    bundle: Bundle
    moved: np.ndarray | float  # the sum of the steps so far
    residual: np.ndarray
    by_shared: sparse.csr_array
    by_points: sparse.csr_array

    @property
    def squares(self) -> np.ndarray:
        return (self.residual**2).sum(1) / _NOISE**2


def linearise(
    bundle: Bundle, seen: Observations, focal: float
) -> tuple[np.ndarray, sparse.csr_array, sparse.csr_array]:
    """The residuals [O, 2], and their derivatives by the two arguments of `Bundle.stepped`."""
    views, parts = len(bundle.world_from_cameras), bundle.parts[seen.points]
    poses = world_from_parts(bundle.joints, views)
    world_from_part, cameras = poses[parts, seen.views], bundle.world_from_cameras[seen.views]
    world = transform_each(world_from_part, bundle.points[seen.points])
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
        (everything, 6 * seen.views, -twist_jacobians(offset, by_world)),
        (everything, lens_columns[0], focal * slopes[..., None]),
        (everything, lens_columns[1], focal * (slopes * squared)[..., None]),
    ]
    for part, joint in enumerate(bundle.joints, 1):
        rows = np.flatnonzero(carried_by(bundle.joints, part)[parts])
        view, first = seen.views[rows], 6 * views + len(bundle.lenses) + (part - 1) * (6 + views)
        in_parent = transform_each(np.linalg.inv(poses[joint.parent])[view], world[rows])
        by_parent = by_world[rows] @ poses[joint.parent, view, :3, :3]
        by_joint = twist_jacobians(in_parent, by_parent) @ joint.step_twists()[view]
        blocks.append((rows, np.full(len(rows), first), by_joint[..., :6]))
        blocks.append((rows, first + 6 + view, by_joint[..., 6:]))
    count = 6 * views + len(bundle.lenses) + len(bundle.joints) * (6 + views)
    by_points = [(everything, 3 * seen.points, by_world @ world_from_part[:, :3, :3])]
    return (
        focal * (zoom * slopes - seen.slopes),
        _assemble(blocks, len(parts), count),
        _assemble(by_points, len(parts), bundle.points.size),
    )


def _assemble(
    blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]], observations: int, columns: int
) -> sparse.csr_array:
    """Each block has its observations [K], their first columns [K], and values [K, 2, C]."""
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
