"""One bundle adjustment over cameras, lens, axes, joint values and points.

A residual is the reprojection error in pixels, under a Cauchy loss. Points are eliminated by the
Schur complement, and a weak prior towards the start fixes the gauge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from orbitwin.geometry.camera import Camera, angle_over_tangent
from orbitwin.geometry.kinematics import Joint, carried_by, twist_jacobians, world_from_parts
from orbitwin.geometry.least_squares import damped_step, minimise
from orbitwin.geometry.transforms import transform_each
from orbitwin.motion.schur import Linearised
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
    initial: Sequence[Camera]
    lenses: np.ndarray  # [L]: changes to the initial lenses
    lens_of: np.ndarray  # [V, 5]: which of them is each camera's f, k1, k2, cx and cy; -1 is none
    joints: list[Joint]
    points: np.ndarray  # [N, 3], in their parts' frames
    parts: np.ndarray  # [N]

    @staticmethod
    def of(
        cameras: Sequence[Camera],
        joints: list[Joint],
        points: np.ndarray,
        parts: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> "Bundle":
        """`groups` [V, 5] are equal where cameras share a change of f, k1, k2, cx or cy, and -1
        where it is held. Without them, equal values of f and of k1 stay equal."""
        if groups is None:
            groups = np.full((len(cameras), 5), -1)
            for term, values in enumerate(
                np.transpose([(c.focal[0], c.radial[0]) for c in cameras])
            ):
                groups[:, term] = np.unique(values.round(6), return_inverse=True)[1]
        lens_of, free = np.full(groups.shape, -1), groups >= 0
        lens_of[free] = np.unique((5 * groups + np.arange(5))[free], return_inverse=True)[1]
        poses = np.array([camera.world_from_camera for camera in cameras])
        return Bundle(poses, cameras, np.zeros(lens_of.max() + 1), lens_of, joints, points, parts)

    @property
    def lens_changes(self) -> np.ndarray:
        """[V, 5]; those of f, cx and cy are in initial focal lengths."""
        return np.append(self.lenses, 0)[self.lens_of]

    @property
    def cameras(self) -> list[Camera]:
        return [
            replace(
                camera,
                world_from_camera=pose,
                focal=camera.focal * (1 + change[0]),
                radial=camera.radial + change[1:3],
                centre=camera.centre + camera.focal * change[3:],
            )
            for camera, pose, change in zip(
                self.initial, self.world_from_cameras, self.lens_changes, strict=True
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


def held_lenses(views: int) -> np.ndarray:
    """The `groups` of a bundle in which no lens changes."""
    return np.full((views, 5), -1)


def adjusted(
    bundle: Bundle, seen: Observations, focal: float, hold_cameras: bool = False
) -> tuple[Bundle, float]:
    """Also gives the mean error. `focal` turns normalised coordinates into pixels."""
    free = slice((6 * len(bundle.lens_of) + len(bundle.lenses)) * hold_cameras, None)

    def step(state: _State, damping: float) -> _State:
        normal, gradient, follow = state.linear.reduced(1 / (1 + state.squares), damping)
        gradient += _GAUGE_PRIOR * state.moved
        change = np.zeros_like(gradient)
        change[free] = damped_step(normal[free, free], gradient[free], damping, _GAUGE_PRIOR)
        trial = state.bundle.stepped(change, follow(change))
        return _State(trial, state.moved + change, linearise(trial, seen, focal))

    start = _State(bundle, 0.0, linearise(bundle, seen, focal))
    end = minimise(start, lambda state: np.log1p(state.squares).sum(), step, _STEPS, 1e-5)
    return end.bundle, float(np.minimum(_NOISE * np.sqrt(end.squares), 4).mean())


@dataclass(frozen=True)
class _State:
    bundle: Bundle
    moved: np.ndarray | float  # the sum of the steps so far
    linear: Linearised

    @property
    def squares(self) -> np.ndarray:
        return (self.linear.residual**2).sum(1) / _NOISE**2


def linearise(bundle: Bundle, seen: Observations, focal: float) -> Linearised:
    """The residuals, and their derivatives by the two arguments of `Bundle.stepped`."""
    views, parts = len(bundle.world_from_cameras), bundle.parts[seen.points]
    poses = world_from_parts(bundle.joints, views)
    world_from_part, cameras = poses[parts, seen.views], bundle.world_from_cameras[seen.views]
    world = transform_each(world_from_part, bundle.points[seen.points])
    offset = world - cameras[:, :3, 3]
    local = np.einsum("oij,oi->oj", cameras[:, :3, :3], offset)
    depth = np.maximum(local[:, 2:], 1e-3)
    slopes = local[:, :2] / depth
    change, is_fisheye = bundle.lens_changes[seen.views], bundle.initial[0].is_fisheye
    radial, zoom = np.array([c.radial for c in bundle.initial])[seen.views], 1 + change[:, :1]
    bent, by_slopes, by_radial = _distort(slopes, radial + change[:, 1:3], is_fisheye)
    by_slopes *= zoom[..., None]
    by_lens = [bent, zoom * by_radial[0], zoom * by_radial[1], *(0 * bent + np.eye(2)[:, None])]
    by_local = np.dstack([by_slopes, -by_slopes @ slopes[..., None]]) * (focal / depth)[..., None]
    by_world = by_local @ cameras[:, :3, :3].transpose(0, 2, 1)

    columns = [6 * seen.views[:, None] + np.arange(6)]
    derivatives = [-twist_jacobians(offset, by_world)]
    for lens, by_term in zip(bundle.lens_of[seen.views].T, by_lens, strict=True):
        if (lens >= 0).any():
            columns.append(np.where(lens >= 0, 6 * views + lens, -1)[:, None])
            derivatives.append(focal * by_term[..., None])
    for part, joint in enumerate(bundle.joints, 1):
        first = 6 * views + len(bundle.lenses) + (part - 1) * (6 + views)
        own = first + np.arange(7) + np.outer(seen.views, np.arange(7) == 6)
        columns.append(np.where(carried_by(bundle.joints, part)[parts, None], own, -1))
        in_parent = transform_each(np.linalg.inv(poses[joint.parent])[seen.views], world)
        by_parent = by_world @ poses[joint.parent, seen.views, :3, :3]
        derivatives.append(twist_jacobians(in_parent, by_parent) @ joint.step_twists()[seen.views])
    return Linearised(
        focal * (zoom * bent + change[:, 3:] - _distort(seen.slopes, radial, is_fisheye)[0]),
        np.concatenate(derivatives, 2),
        np.hstack(columns),
        6 * views + len(bundle.lenses) + len(bundle.joints) * (6 + views),
        by_world @ world_from_part[:, :3, :3],
        seen.points,
        len(bundle.points),
    )


def _distort(
    slopes: np.ndarray, radial: np.ndarray, is_fisheye: bool
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Distorted coordinates [O, 2], and their derivatives by `slopes` and by k1 and k2."""
    r2, (k1, k2) = (slopes**2).sum(1, keepdims=True), np.hsplit(radial, 2)
    g = angle_over_tangent(r2) if is_fisheye else 1.0
    g_by_r2 = (1 / (1 + r2) - g) / (2 * r2 + 1e-12) if is_fisheye else 0.0
    t = g * g * r2
    bend = 1 + t * (k1 + t * k2)
    by_r2 = g_by_r2 * bend + g * g * (k1 + 2 * t * k2) * (g + 2 * r2 * g_by_r2)
    by_slopes = (g * bend)[..., None] * np.eye(2) + 2 * (by_r2 * slopes)[..., None] * slopes[
        :, None
    ]
    return g * bend * slopes, by_slopes, [g * t * slopes, g * t * t * slopes]
