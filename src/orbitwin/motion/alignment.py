"""Places a frame between two key frames, by sparse direct image alignment.

The model gives a key frame's pixels their depth and part. The camera and the joints' values then
minimise, coarse to fine,

    sum over pixels of  cauchy(frame(project(point)) - gain * key(pixel)).

Unlike tracked corners, this also uses outlines, which are all that a plain part has. It starts from
the best of many pans of poses between the key frames, so a frame needs no other: errors do not add
up, and frames can be placed in parallel.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from orbitwin.geometry import raster
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, carried_by, twist_jacobians, world_from_parts
from orbitwin.geometry.least_squares import damped_step
from orbitwin.geometry.trajectory import move_joint
from orbitwin.geometry.transforms import compose, transform_each, transform_grouped
from orbitwin.mesh.model import Model
from orbitwin.vision import pictures

_SIDES = 120, 240, 480, 960  # pixels, of the pyramid's levels
_PIXELS = 500  # of each part, and of the background, in a level of a key frame
_PAN_PX = 12  # of the coarsest level: how far the hand may have shaken
_STEPS, _SETTLED_PX = 10, 0.02  # at each level
_INDEPENDENT = 300  # pixels that a frame's residuals are worth, against the prior
_PRIOR = 0.05  # radians, or of the model's diagonal: how far the start is likely to be off
_LEAST_PIXELS = 30  # of a part, for its agreement to count
_JUDGED_LEVEL = 2  # the finest is spoilt by motion blur, and coarse ones agree with anything
_LEAST_AGREEMENT = 0.35  # cosine; a wrong view of the object gives about 0.1, and a right one 0.9
_SPLAT = 0.01  # of the model's diagonal: how far apart the background's points are
_FAR = 1e9  # the depth of nothing, as in `raster.splat`


@dataclass(frozen=True)
class Pose:
    camera: Camera
    joints: list[Joint]  # with one value each

    @staticmethod
    def of(model: Model, view: int, camera: Camera) -> "Pose":
        return Pose(camera, [replace(joint, values=joint.values[[view]]) for joint in model.joints])

    @property
    def values(self) -> np.ndarray:
        return np.array([joint.values[0] for joint in self.joints])

    @property
    def root_from_parts(self) -> np.ndarray:
        return world_from_parts(self.joints, 1)[:, 0]

    def stepped(self, step: np.ndarray) -> "Pose":
        """`step` [6 + J] is the root's twist, and each value's change."""
        motion = compose(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:6])
        joints = [replace(j, values=j.values + step[k]) for k, j in enumerate(self.joints, 6)]
        return Pose(self.camera.moved(np.linalg.inv(motion)), joints)

    def towards(self, other: "Pose", share: float) -> "Pose":
        """The root's pose before the camera is interpolated, so that an orbit stays an arc."""
        ends = np.array([self.camera.camera_from_world, other.camera.camera_from_world])
        turn = Slerp([0, 1], Rotation.from_matrix(ends[:, :3, :3]))(share).as_matrix()
        pose = np.linalg.inv(compose(turn, [1 - share, share] @ ends[:, :3, 3]))
        lens = {
            name: (own := getattr(self.camera, name)) + share * (getattr(other.camera, name) - own)
            for name in ("focal", "centre", "radial")
        }
        moved = self.stepped(np.append(np.zeros(6), share * (other.values - self.values)))
        return Pose(replace(self.camera, world_from_camera=pose, **lens), moved.joints)

    def render_parts(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's part, counted from 1, and its depth."""
        mesh = model.mesh
        vertices = transform_grouped(self.root_from_parts, mesh.vertices, mesh.parts)
        drawn = raster.render(vertices, mesh.faces, self.camera)
        labels = np.append(mesh.parts[mesh.faces[:, 0]] + 1, 0).astype(np.uint8)
        return labels[drawn.face], drawn.depth


@dataclass(frozen=True)
class Template:
    """Pixels of one level of a key frame, where its gradient is high."""

    points: np.ndarray  # [N, 3], each in its part's frame
    labels: np.ndarray  # [N]: the part, counted from 1; 0 is background that stands with the root
    samples: np.ndarray  # [N, 3]: grey, and its gradient

    def placed(self, pose: Pose) -> np.ndarray:
        return transform_grouped(pose.root_from_parts, self.points, np.maximum(self.labels - 1, 0))


@dataclass(frozen=True)
class Reference:
    """A key frame, ready to align others with."""

    pose: Pose
    levels: list[Template]
    diagonal: float  # of the model

    @staticmethod
    def of(
        model: Model, view: int, camera: Camera, grey: np.ndarray, background: np.ndarray
    ) -> "Reference":
        """`background` [N, 3] are points that stand still in the root's frame."""
        pose, pyramid = Pose.of(model, view, camera), _build_pyramid(grey, camera)
        finest, diagonal = pyramid[-1][0], Box.around(model.mesh.vertices).diagonal
        labels, depth = replace(pose, camera=finest).render_parts(model)
        behind = raster.splat(background, finest, _SPLAT * diagonal)
        layers = [np.where(labels > 0, _FAR, behind)]
        layers += [np.where(labels == k + 1, depth, _FAR) for k in range(len(model.joints) + 1)]
        hidden = pictures.stretched(model.occluders[view], finest).astype(np.uint8)
        rng, near, levels = np.random.default_rng(0), np.ones((3, 3)), list[Template]()
        parts_from_root = np.linalg.inv(pose.root_from_parts)
        for small, image in pyramid[::-1]:
            # An outline moves with the nearer surface, so that one's depth is spread across it.
            layers = [cv2.erode(_nearest(layer, small), near) for layer in layers]
            hidden = cv2.dilate(_nearest(hidden, small), near)
            front = np.minimum.reduce(layers)
            known = (front < _FAR) & (hidden == 0)
            each = [_choose_pixels(image, known & (layer == front), rng) for layer in layers]
            labels = np.repeat(np.arange(len(each)), [len(own) for own in each])
            rows, columns = np.unravel_index(np.concatenate(each), small.shape)
            rays = small.directions(np.column_stack([columns, rows]) + 0.5)
            points = (
                small.position + rays * (front[rows, columns] / (rays @ small.forward))[:, None]
            )
            points = transform_each(parts_from_root[np.maximum(labels - 1, 0)], points)
            levels.insert(0, Template(points, labels, image[rows, columns]))
        return Reference(pose, levels, diagonal)


def align(
    grey: np.ndarray, first: Reference, second: Reference, in_time: float
) -> tuple[Pose, float] | None:
    """The frame's pose, and its share of the way from `first` to `second`; that is `in_time` by the
    clock. None unless every part in view is found."""
    if not all(len(level.labels) for level in first.levels + second.levels):
        return None
    pyramid = _build_pyramid(grey, first.pose.camera)
    start, share = _search(pyramid[0][1], first, second, in_time)
    are_lengths = [False] * 3 + [True] * 3 + [not joint.is_hinge for joint in start.joints]
    units = np.where(are_lengths, first.diagonal, 1)
    prior, step = (_PRIOR * units) ** -2.0, np.zeros(len(units))
    for index, (small, image) in enumerate(pyramid):
        level = _Level(image, [first.levels[index], second.levels[index]], share)
        fitted = replace(start, camera=start.camera.at_size(small.size))
        diagonal_px = first.diagonal * small.focal[0] / np.linalg.norm(start.camera.position)
        for _ in range(_STEPS):
            normal, gradient = level.linearise(fitted.stepped(step))
            step += (change := damped_step(normal, gradient + prior * step, 0, prior))
            if np.linalg.norm(change / units) * diagonal_px < _SETTLED_PX:
                break
        if index == _JUDGED_LEVEL and level.agreement(fitted.stepped(step)) < _LEAST_AGREEMENT:
            return None
    return start.stepped(step), share


class _Level:
    """One level of a frame, and of both key frames, weighted by how near they are."""

    def __init__(self, image: np.ndarray, pair: Sequence[Template], share: float) -> None:
        self._image = image
        fields = zip(*(vars(template).values() for template in pair), strict=True)
        self._template = Template(*map(np.concatenate, fields))
        keys = np.repeat([0, 1], [len(template.labels) for template in pair])
        self._groups = 2 * self._template.labels + keys  # that share a gain
        self._nearness = np.where(keys, share, 1 - share)
        self._inliers = np.ones(len(keys))

    def linearise(self, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        """The normal matrix and the gradient, by the parameters of `Pose.stepped`."""
        points, expected = self._template.placed(pose), self._template.samples[:, 0]
        pixels, found, weights = self._look(points, pose.camera)
        if not weights.any():
            return np.zeros((6 + len(pose.joints),) * 2), np.zeros(6 + len(pose.joints))
        ours, theirs = (
            np.bincount(self._groups, weights * self._inliers * grey) + 1e-6
            for grey in (found[:, 0], expected)
        )
        residuals = found[:, 0] - (ours / theirs)[self._groups] * expected
        spread = 1.5 * np.median(np.abs(residuals[weights > 0])) + 1  # grey levels
        self._inliers = 1 / (1 + (residuals / (2.4 * spread)) ** 2)
        weights = weights * self._inliers * _INDEPENDENT / weights.sum() / spread**2
        # By differences, which suit every lens model.
        nudge = 1e-5 * np.linalg.norm(pose.camera.position)
        flows = [pose.camera.project(points + nudge * axis)[0] - pixels for axis in np.eye(3)]
        gradients = np.einsum("kni,ni->nk", flows, found[:, 1:]) / nudge
        by_twist = twist_jacobians(points, gradients[:, None])[:, 0]
        poses, columns = pose.root_from_parts, [by_twist]
        for part, joint in enumerate(pose.joints, 1):
            moves = np.append(False, carried_by(pose.joints, part))[self._template.labels]
            columns.append(moves * (by_twist @ move_joint(joint, poses[joint.parent]).twist))
        jacobian = np.column_stack(columns)
        return jacobian.T @ (weights[:, None] * jacobian), jacobian.T @ (weights * residuals)

    def agreement(self, pose: Pose) -> float:
        """The mean cosine between the key frames' gradients and the frame's, on the worst part."""
        _, found, weights = self._look(self._template.placed(pose), pose.camera)
        ours, theirs = found[:, 1:], self._template.samples[:, 1:]
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        cosines = (ours * theirs).sum(1) / (lengths + 1e-6)
        counts = np.bincount(self._template.labels, weights)[1:]
        sums = np.bincount(self._template.labels, weights * cosines)[1:]
        return float(min(sums[counts > _LEAST_PIXELS] / counts[counts > _LEAST_PIXELS], default=0))

    def _look(self, points: np.ndarray, camera: Camera) -> tuple[np.ndarray, ...]:
        """The points' pixels, the frame's samples there, and their weights."""
        pixels, depth = camera.project(points)
        return (
            pixels,
            pictures.sample_bilinear(self._image, pixels),
            self._nearness * camera.contains(pixels, depth),
        )


def _search(
    image: np.ndarray, first: Reference, second: Reference, in_time: float
) -> tuple[Pose, float]:
    """The pose between the key frames, and the pan, with the least absolute difference. Time tells
    little of how far the camera has come if it paused."""
    pans = np.mgrid[-_PAN_PX : _PAN_PX + 1 : 2, -_PAN_PX : _PAN_PX + 1 : 2].reshape(2, -1).T
    grey, size, trials = np.ascontiguousarray(image[..., 0]), np.array(image.shape[1::-1]), []
    for share in [in_time] if first is second else [in_time, *np.linspace(0, 1, 5)]:
        pose = first.pose.towards(second.pose, share)
        camera, costs = pose.camera.at_size(size), np.zeros(len(pans))
        for weight, key in (1 - share, first), (share, second):
            template = key.levels[0]
            if weight:
                some = slice(None, None, len(template.labels) // 200 + 1)
                pixels = camera.project(template.placed(pose)[some])[0]
                gaps = (
                    pictures.sample_bilinear(grey, pixels + pans[:, None])[..., 0]
                    - template.samples[some, 0]
                )
                costs += weight * np.abs(gaps - gaps.mean(1, keepdims=True)).mean(1)
        x, y = pans[costs.argmin()] / camera.focal
        turn = compose(Rotation.from_rotvec([y, -x, 0]).as_matrix(), np.zeros(3))
        camera = replace(pose.camera, world_from_camera=camera.world_from_camera @ turn)
        trials.append(
            (costs.min() * (1 + abs(share - in_time)), replace(pose, camera=camera), share)
        )
    return min(trials, key=lambda trial: trial[0])[1:]


def _choose_pixels(image: np.ndarray, allowed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flat indices, drawn by their squared gradient, so that no one strong edge takes them all."""
    own = np.flatnonzero(allowed)
    merit = (image.reshape(-1, 3)[own, 1:] ** 2).sum(1) / rng.exponential(size=len(own))
    count = min(_PIXELS, len(own) // 2)
    return own[np.argpartition(-merit, count)[:count]] if count else own[:0]


def _build_pyramid(grey: np.ndarray, camera: Camera) -> list[tuple[Camera, np.ndarray]]:
    """From coarse to fine: a camera, and grey with its gradient [H, W, 3]."""
    levels = list[tuple[Camera, np.ndarray]]()
    for side in _SIDES[::-1]:
        small = camera.resized(min(side / camera.size.max(), 1))
        grey = cv2.resize(grey, small.size, interpolation=cv2.INTER_AREA)
        smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1)
        slopes = [cv2.Sobel(smooth, -1, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)]
        levels.insert(0, (small, cv2.merge([smooth, *slopes])))
    return levels


def _nearest(image: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(image, camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
