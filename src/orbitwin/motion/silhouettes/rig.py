"""Primitives on a kinematic tree, and their fit to the outlines by damped Gauss-Newton.

One solve moves the primitives, the joints, their values and, if the object is carried, its poses.
Lengths are near the object's own.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, carried_by, starting_at_zero, world_from_parts
from orbitwin.geometry.least_squares import damped_step
from orbitwin.geometry.transforms import cross_matrices, transform_each
from orbitwin.motion.silhouettes.outlines import COVERED, Comparison, Outlines, draw
from orbitwin.motion.silhouettes.primitives import SHAPE, Primitives
from orbitwin.motion.silhouettes.priors import prior_rows
from orbitwin.motion.silhouettes.reprojection import Reprojection
from orbitwin.motion.viterbi import cheapest_path

NOISE = 1.0  # pixels of a window: of a good mask's edge
JERK = 300.0  # the cost of a change of speed by a radian or a length a view, among 60
_FLOOR, _ROUNDNESS_FLOOR, _HELD = 30.0, 300.0, 1e8  # hold what no outline shows; a fixed parameter
# Reweighting and fixed correspondences make a step too short, most of all along a flat valley.
_MOMENTUM, _SETBACK = 0.75, 1.01  # it is lost where the cost rises so many times
_PIECE = 0.05  # lengths: the radius of a new primitive
_LEAST_OWNED = 0.002  # of the points, by a primitive that is worth keeping


@dataclass(frozen=True)
class Rig:
    shape: Primitives
    joints: list[Joint]
    camera_from_root: np.ndarray  # [V, 4, 4]
    times: np.ndarray  # [V]
    is_carried: bool  # else the poses are known
    flatness: float = 0  # the weight of the prior that it is flat, from 0 to 1

    @cached_property
    def camera_from_parts(self) -> np.ndarray:
        return self.camera_from_root @ world_from_parts(self.joints, len(self.times))

    def in_views(self, views: np.ndarray) -> "Rig":
        joints = [joint.in_views(views) for joint in self.joints]
        poses, times = self.camera_from_root[views], self.times[views]
        return replace(self, joints=joints, camera_from_root=poses, times=times)

    def with_values(self, index: int, values: np.ndarray) -> "Rig":
        joints = list(self.joints)
        joints[index] = replace(joints[index], values=values)
        return replace(self, joints=joints)

    def with_axis(self, index: int, axis: np.ndarray) -> "Rig":
        """Turned about the place where the joint passes its part."""
        joints, joint = list(self.joints), self.joints[index]
        own = self.shape[self.shape.parts == index % len(joints) + 1]
        offsets = own.points(200, np.random.default_rng(0)).reshape(-1, 3) - joint.pivot
        touching = np.argsort(np.linalg.norm(np.cross(offsets, joint.axis), axis=1))[:20]
        pivot = joint.pivot + joint.axis * (offsets[touching].mean(0) @ joint.axis)
        joints[index] = replace(joint, axis=axis, pivot=pivot)
        return replace(self, joints=joints)

    def at_usual_values(self) -> "Rig":
        """With each joint's 0 there, a new axis leaves its part where most views show it."""
        joints = [replace(j, values=np.append(np.median(j.values), j.values)) for j in self.joints]
        vectors = self.shape.placed(world_from_parts(joints, len(self.times) + 1)[:, :1])[0]
        joints = [joint.in_views(slice(1, None)) for joint in starting_at_zero(joints)]
        return replace(self, shape=replace(self.shape, vectors=vectors), joints=joints)

    def welded(self) -> "Rig":
        """With the last part fixed to its parent, at its usual value."""
        *joints, last = self.joints
        pose = replace(last, values=np.median(last.values, keepdims=True)).parent_from_child()
        on_last = self.shape.parts == len(self.joints)
        poses = np.array([*[np.eye(4)[None]] * len(self.joints), pose])
        parts = np.where(on_last, last.parent, self.shape.parts)
        shape = replace(self.shape, vectors=self.shape.placed(poses)[0], parts=parts)
        return replace(self, shape=shape, joints=joints)

    def compare(
        self,
        outlines: Outlines,
        noise: float = NOISE,
        differentiate: bool = False,
        views: np.ndarray | None = None,
    ) -> Comparison:
        views = np.arange(len(self.times)) if views is None else views
        vectors = self.shape.placed(self.camera_from_parts)
        return outlines.compare(vectors, self.shape, views, noise, differentiate)

    def back_project(
        self, outlines: Outlines, found: Comparison, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `chosen` points [V, K], each as deep as its nearest primitive and in the frame of
        that one's part; and those parts."""
        views, lenses = np.nonzero(chosen)[0], outlines.lenses[np.nonzero(chosen)[0]]
        slopes = (outlines.points[chosen, :2] - lenses[:, 1:]) / lenses[:, :1]
        points = np.column_stack([slopes, np.ones(len(views))]) * found.depths[chosen, None]
        parts = self.shape.parts[found.owners[chosen]]
        return transform_each(np.linalg.inv(self.camera_from_parts)[parts, views], points), parts

    def masks(self, lens: Camera) -> np.ndarray:
        placed = self.shape.placed(self.camera_from_parts)
        return np.array([draw(vectors, self.shape.roundness, lens) for vectors in placed])

    def cost(self, outlines: Outlines, noise: float = NOISE) -> float:
        tracked = self.reproject(outlines, noise)
        return float(self.compare(outlines, noise).costs.sum() + (tracked.cost if tracked else 0))

    def reproject(self, outlines: Outlines, noise: float) -> Reprojection | None:
        if not outlines.tracks:
            return None
        return Reprojection(outlines.tracks, self.camera_from_root, self.joints, noise)

    def moved(self, steps: np.ndarray) -> "Rig":
        """`steps` [V, 6 + J]: a turn about the root's origin and a shift, both along the camera's
        axes, and each value's change."""
        joints = [replace(j, values=j.values + steps[:, 6 + k]) for k, j in enumerate(self.joints)]
        poses = self.camera_from_root.copy()
        if self.is_carried:
            poses[:, :3, :3] = Rotation.from_rotvec(steps[:, :3]).as_matrix() @ poses[:, :3, :3]
            poses[:, :3, 3] += steps[:, 3:6]
        return replace(self, joints=joints, camera_from_root=poses)

    def since(self, other: "Rig") -> np.ndarray:
        """The steps that move `other` to this one, view by view."""
        mine, theirs = self.camera_from_root, other.camera_from_root
        turns = Rotation.from_matrix(mine[:, :3, :3] @ theirs[:, :3, :3].swapaxes(1, 2))
        values = [a.values - b.values for a, b in zip(self.joints, other.joints, strict=True)]
        return np.column_stack([turns.as_rotvec(), (mine - theirs)[:, :3, 3], *values])

    def motion_jacobians(self) -> np.ndarray:
        """[V, N, 12, 6 + 7 J]: of the primitives' vectors in the camera's frame, by `moved`'s steps
        and then by each joint's own six."""
        poses, count = self.camera_from_parts, len(self.joints)
        twists = np.zeros((*poses.shape[:2], 6, 6 + 7 * count))
        twists[..., :6] = np.eye(6)
        twists[..., 3:, :3] = cross_matrices(poses[0, :, :3, 3])
        for k, joint in enumerate(self.joints):
            rotations, steps = poses[joint.parent, :, :3, :3], joint.step_twists()
            turns = rotations @ steps[:, :3]
            shifts = (
                rotations @ steps[:, 3:] + cross_matrices(poses[joint.parent, :, :3, 3]) @ turns
            )
            columns = [*range(6 + count + 6 * k, 12 + count + 6 * k), 6 + k]
            for part in np.flatnonzero(carried_by(self.joints, k + 1)):
                twists[part][..., columns] = np.concatenate([turns, shifts], 1)
        twists = twists[self.shape.parts].swapaxes(0, 1)
        hats = cross_matrices(self.shape.placed(poses))
        jacobians = -hats.reshape(*hats.shape[:2], 12, 3) @ twists[:, :, :3]
        jacobians[:, :, :3] += twists[:, :, 3:]
        return jacobians


def adjust(
    rig: Rig, outlines: Outlines, steps: int, noise: float = NOISE, hold_axes: bool = False
) -> tuple[Rig, float]:
    """Also gives the cost."""
    views, count, width = len(rig.times), len(rig.joints), 6 + len(rig.joints)
    free = np.arange(0 if rig.is_carried else 6, width)
    gaps = np.diff(rig.times) / np.median(np.diff(rig.times))
    jerks = np.sqrt(_stiffness(views, noise)) * np.diff(
        np.diff(np.eye(views), axis=0) / gaps[:, None], axis=0
    )
    # Unknowns: each view's steps, each joint's six, and the primitives.
    motions = len(free) * views + 6 * count
    per_view = np.arange(len(free) * views).reshape(views, -1)
    places = np.hstack([per_view, np.tile(np.arange(per_view.size, motions), (views, 1))])
    blocks = motions + np.arange(SHAPE * len(rig.shape)).reshape(-1, SHAPE)
    moving = np.append(
        width * np.arange(views)[:, None] + free, width * views + np.arange(6 * count)
    )
    smoothness = np.kron(jerks.T @ jerks, np.eye(len(free)))

    def evaluate(rig: Rig, change: np.ndarray | float = 0) -> tuple:
        found, later = rig.compare(outlines, noise, True), np.arange(1, views)
        speeds = rig.in_views(later).since(rig.in_views(later - 1))[:, free]
        path = np.vstack([np.zeros(len(free)), speeds.cumsum(0)]).ravel()
        rows = prior_rows(rig.shape, rig.joints, rig.flatness)
        priors = views / noise * rows.T @ rows
        cost = found.costs.sum() + path @ smoothness @ path + priors[-1, -1]
        cost += tracked.cost if (tracked := rig.reproject(outlines, noise)) else 0
        return cost, rig, found.grams, path, priors, tracked, change

    def step(state: tuple) -> tuple:
        _, rig, grams, path, priors, tracked, last = state
        by_motion = rig.motion_jacobians()[..., 0 if rig.is_carried else 6 :]
        by_shape = np.tile(np.eye(SHAPE + 1), (*grams.shape[:2], 1, 1))
        rotations = rig.camera_from_parts[rig.shape.parts, :, :3, :3].swapaxes(0, 1)
        for k in range(0, 12, 3):
            by_shape[..., k : k + 3, k : k + 3] = rotations
        left = by_motion.swapaxes(2, 3) @ grams[:, :, :12]
        mixed, shapes = left @ by_shape, (by_shape.swapaxes(2, 3) @ grams @ by_shape).sum(0)
        normal, gradient = np.zeros((blocks.max() + 1,) * 2), np.zeros(blocks.max() + 1)
        np.add.at(normal, (places[..., None], places[:, None]), (left[..., :12] @ by_motion).sum(1))
        crossed = mixed[..., :SHAPE].swapaxes(1, 2).reshape(*places.shape, blocks.size)
        normal[: per_view.size, motions:] = crossed[:, : len(free)].reshape(-1, blocks.size)
        normal[per_view.size : motions, motions:] = crossed[:, len(free) :].sum(0)
        normal[motions:, :motions] = normal[:motions, motions:].T
        normal[blocks[..., None], blocks[:, None]] = shapes[:, :SHAPE, :SHAPE]
        normal[: per_view.size, : per_view.size] += smoothness
        np.add.at(gradient, places, mixed[..., SHAPE].sum(1))
        gradient[: per_view.size] += smoothness @ path
        gradient[blocks] = shapes[:, :SHAPE, SHAPE]
        normal[per_view.size :, per_view.size :] += priors[:-1, :-1]
        gradient[per_view.size :] += priors[:-1, -1]
        if tracked:
            by_tracks, slope = tracked.normal_equations()
            normal[:motions, :motions] += by_tracks[np.ix_(moving, moving)]
            gradient[:motions] += slope[moving]
        if rig.is_carried:  # the priors would shrink the object, and bring it nearer
            for gauge in per_view[:, 5], *blocks[:, :3].T:  # its distance, and its middle
                normal[gauge[:, None], gauge] += _HELD
        floor = np.full(len(gradient), _FLOOR)
        floor[per_view.size :] *= 10 * views / noise**2
        floor[per_view.size : motions].reshape(-1, 6)[:, :3] += 1e4 * _HELD * hold_axes
        # A roundness that presses against its bound is held, or the rest would count on its step.
        is_bound = rig.shape.roundness == (gradient[blocks[:, 12]] < 0)
        floor[blocks[:, 12]] = np.where(is_bound, _HELD, _ROUNDNESS_FLOOR)
        change = damped_step(normal, gradient, 1e-5, floor)
        change += _MOMENTUM * last
        moves = np.zeros((views, width))
        moves[:, free] = change[per_view]
        turns = np.pad(change[per_view.size : motions].reshape(-1, 6), ((0, 0), (0, views)))
        joints = list(map(Joint.stepped, rig.joints, turns))
        return evaluate(
            replace(rig, shape=rig.shape.stepped(change[blocks]), joints=joints).moved(moves),
            change,
        )

    # Every step is taken: the cost is rough, and refusing those that raise it would stall.
    best = state = evaluate(rig)
    for _ in range(steps):
        before, state = state[0], step(state)
        if state[0] > _SETBACK * before:
            state = *state[:-1], 0
        best = min(best, state, key=lambda own: own[0])
    return best[1], best[0]


def rescan(rig: Rig, index: int, outlines: Outlines, trials: np.ndarray, noise: float) -> Rig:
    """With joint `index` on the best smooth path through the values `trials`."""
    views = np.arange(len(rig.times)).repeat(len(trials))
    tried = rig.in_views(views).with_values(index, np.tile(trials, len(rig.times)))
    costs = tried.compare(outlines, noise, views=views).costs.reshape(-1, len(trials))
    jumps = _stiffness(len(costs), noise) / 2 * (trials[:, None] - trials) ** 2
    return rig.with_values(index, trials[cheapest_path(costs, [jumps] * (len(costs) - 1))])


def subdivide(rig: Rig, outlines: Outlines, count: int) -> Rig:
    """Without the primitives that no outline needs, with the `count` worst cut in two, and with a
    new one where most views agree that something is missing."""
    found, shape = rig.compare(outlines, 2 * NOISE, True), rig.shape
    owned = np.bincount(found.owners.ravel(), outlines.points[..., 2].ravel(), len(shape))
    most = np.array([owned[shape.parts == part].max() for part in shape.parts])
    kept = owned >= np.minimum(_LEAST_OWNED * owned.sum(), most)
    worst = np.argsort(-found.grams[:, kept, SHAPE, SHAPE].sum(0))[:count]
    shape = shape[kept].halved(worst)
    is_missing = (found.gaps > 4 * NOISE) & (outlines.points[..., 3] != COVERED)
    if is_missing.sum() > len(rig.times):
        points, parts = rig.back_project(outlines, found, is_missing)
        apart = np.column_stack([points, parts])
        near = max(KDTree(apart).query_ball_point(apart[:: len(apart) // 300 + 1], _PIECE), key=len)
        shape += Primitives.around(points[near], 1, _PIECE / 8, parts[near[0]])
    return replace(rig, shape=shape)


def _stiffness(views: int, noise: float) -> float:
    """The fewer the views, the more happens between two; and a wide loss charges less for all."""
    return JERK * (views / 60) ** 2 * NOISE / noise
