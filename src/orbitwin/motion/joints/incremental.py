"""Incremental structure from motion on point tracks, for an object with any number of joints.

A reconstruction starts in a window of views and grows by one at each end: the camera and the
joints' values are fitted to the points of all parts, new tracks are given to parts, and the bundle
is adjusted. So no one part need be in view throughout.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.least_squares import damped_step
from orbitwin.geometry.points import rank_within, shuffled
from orbitwin.geometry.trajectory import move_joint
from orbitwin.geometry.transforms import compose
from orbitwin.motion.bundle import Bundle, Observations, adjusted, held_lenses, linearise
from orbitwin.motion.joints.growth import INLIER, NOISE, Span
from orbitwin.motion.tracks import TrackedView, Tracks, in_space
from orbitwin.motion.triangulation import fixed_joint, triangulate
from orbitwin.settings import MAX_PARTS

LEAST_TRACKS = 12  # that place a view
CENTRE = np.zeros(3)  # of the object, whose longest side is about 1
_LONGEST_WINDOW = 8  # views, of a start
_GOOD_PARALLAX_DEG = 15
_ADJUSTED_EVERY = 4  # views
_SAMPLED = 50  # tracks of each part and view in the bundle
_PRIOR = 30.0  # squared pixels for a unit's step; it holds a part that is hidden


@dataclass(frozen=True)
class Reconstruction:
    rays: Tracks  # in each camera's own frame
    lens: Camera
    root_from_cameras: np.ndarray  # [V, 4, 4]
    joints: list[Joint]
    span: Span  # the views that are placed
    parts: np.ndarray  # [N]: of each track, or -1
    points: np.ndarray  # [N, 3], in its part's frame
    counts: np.ndarray  # [N]: its observations within the span

    @property
    def in_parts(self) -> list[Tracks]:
        poses = world_from_parts(self.joints, len(self.root_from_cameras))
        camera_from_parts = np.linalg.inv(self.root_from_cameras) @ poses
        return [self.rays.in_frame_of(pose) for pose in camera_from_parts]

    @property
    def cameras(self) -> list[Camera]:
        return [replace(self.lens, world_from_camera=pose) for pose in self.root_from_cameras]

    @property
    def explained(self) -> float:
        """The share of all observations that lie on a part."""
        return float(self.counts[self.parts >= 0].sum() / len(self.rays.views))

    @property
    def explained_within(self) -> float:
        """The same, of those in the placed views."""
        views = self.rays.views
        return self.explained / np.mean((views >= self.span[0]) & (views < self.span[1]))

    @property
    def is_lost(self) -> bool:
        return len(self.on_part(0)) < LEAST_TRACKS

    def on_part(self, part: int) -> np.ndarray:
        """Its tracks, but those of two views, which any motion nearly fits."""
        return np.flatnonzero((self.parts == part) & (self.counts >= 3))

    def labelled(self) -> "Reconstruction":
        """A track that fits several parts, as all do while a joint rests, goes to the one whose
        sure points are nearest."""
        every, rest = np.arange(len(self.rays)), fixed_joint(len(self.root_from_cameras))
        fits = [triangulate(tracks, every, rest, self.span, CENTRE) for tracks in self.in_parts]
        errors, points = np.array([f.error for f in fits]), np.array([f.points for f in fits])
        counts, least = fits[0].count, errors.min(0)
        possible = (counts >= 2) & (errors < np.maximum(2 * least, NOISE)) & (least < INLIER)
        is_sure = (possible.sum(0) == 1) & (counts >= 3)
        distances = np.where(possible, 0.0, np.inf)
        for part, (may, at) in enumerate(zip(possible, points, strict=True)):
            if len(fits) > 1:
                nearest = KDTree(at[may & is_sure]).query(at[may & ~is_sure], eps=0.3)[0]
                distances[part, may & ~is_sure] = np.minimum(nearest, 1)
        parts = np.where(possible.any(0), distances.argmin(0), -1)
        return replace(self, parts=parts, points=points[parts, every], counts=counts)

    def extended(self, view: int, way: int) -> "Reconstruction | None":
        """With the `view` that lies beside the span, going that `way`; None if it is lost."""
        known = view - way
        voters = (self.parts >= 0) & (self.rays.first <= view) & (self.rays.last >= view)
        chosen = np.flatnonzero(voters)
        if len(chosen) < LEAST_TRACKS:
            return None
        # A point's depth is the surer, the more views it has.
        weights = np.minimum(self.counts[chosen] - 1.8, 4) ** 2
        rays = self.rays.direction_in(view, chosen)
        seen = Observations(np.arange(len(chosen)), 0 * chosen, rays[:, :2] / rays[:, 2:])
        joints = [joint.in_views([known]) for joint in self.joints]
        camera = replace(self.lens, world_from_camera=self.root_from_cameras[known])
        bundle = Bundle.of(
            [camera], joints, self.points[chosen], self.parts[chosen], held_lenses(1)
        )
        free = [*range(6), *range(12, 6 + 7 * len(joints), 7)]
        for noise in np.geomspace(150, NOISE, 16):  # graduated non-convexity
            linear = linearise(bundle, seen, self.rays.focal)
            squares = (linear.residual**2).sum(1)
            normal, gradient = linear.normal_equations(weights / (1 + squares / noise**2) ** 2)
            step = np.zeros(len(gradient))
            step[free] = damped_step(normal[np.ix_(free, free)], gradient[free], 0, _PRIOR)
            bundle = bundle.stepped(step, 0 * bundle.points)
        if (squares < (3 * NOISE) ** 2).sum() < LEAST_TRACKS:
            return None
        span = min(self.span[0], view), max(self.span[1], view + 1)
        return replace(self._with_views(bundle, [view]), span=span).labelled()

    def adjusted(self, sampled: int = _SAMPLED) -> "Reconstruction":
        if self.is_lost:
            return self
        return self._with_views(self._adjust(sampled, False), np.arange(*self.span)).labelled()

    def calibrated(self, tracked: Sequence[TrackedView]) -> "Reconstruction":
        """With the focal length and k1 adjusted too. The rays were made of the `tracked` places."""
        if self.is_lost:
            return self
        bundle = self._adjust(_SAMPLED, True)
        lens = replace(bundle.cameras[0], world_from_camera=np.eye(4))
        model = replace(self, lens=lens, rays=in_space(tracked, [lens] * len(tracked))[0])
        return model._with_views(bundle, np.arange(*self.span)).labelled()

    def normalised(self) -> "Reconstruction":
        if self.is_lost:
            return self
        low, high = np.quantile(self.points[self.on_part(0)], [0.02, 0.98], 0)
        scale = 1 / (high - low).max()
        move = compose(scale * np.eye(3), -scale * (low + high) / 2)
        poses = np.array([camera.moved(move).world_from_camera for camera in self.cameras])
        joints = [move_joint(joint, move) for joint in self.joints]
        return replace(self, root_from_cameras=poses, joints=joints).labelled()

    def grown(self) -> "Reconstruction":
        model, ways, adjusted_at = self.labelled().adjusted(), {-1, 1}, np.ptp(self.span)
        while ways:
            for way in sorted(ways):
                view = model.span[1] if way > 0 else model.span[0] - 1
                more = 0 <= view < len(self.root_from_cameras) and model.extended(view, way)
                model, ways = (more, ways) if more else (model, ways - {way})
            if np.ptp(model.span) >= adjusted_at + _ADJUSTED_EVERY:
                model, adjusted_at = model.adjusted(), np.ptp(model.span)
        return model.normalised().adjusted()

    def _adjust(self, sampled: int, with_lens: bool) -> Bundle:
        views = np.arange(*self.span)
        rows, owners = self.rays.observations(chosen := self._sample(sampled))
        within = np.isin(self.rays.views[rows], views)
        rays = self.rays.directions[rows[within]]
        seen = Observations(
            owners[within], self.rays.views[rows[within]] - views[0], rays[:, :2] / rays[:, 2:]
        )
        joints = [joint.in_views(views) for joint in self.joints]
        cameras, lenses = (
            self.cameras[slice(*self.span)],
            None if with_lens else held_lenses(len(views)),
        )
        start = Bundle.of(cameras, joints, self.points[chosen], self.parts[chosen], lenses)
        return adjusted(start, seen, self.rays.focal)[0]

    def _sample(self, count: int) -> np.ndarray:
        """The longest tracks of each part in each view."""
        usable = np.flatnonzero((self.parts >= 0) & (self.counts >= 3))
        rows, owners = self.rays.observations(usable)
        tracks = usable[owners]
        groups = self.rays.views[rows] * MAX_PARTS + self.parts[tracks]
        ranks = rank_within(groups, -np.minimum(self.counts[tracks], 8), shuffled(tracks))
        return np.unique(tracks[ranks < count])

    def _with_views(self, bundle: Bundle, views: Sequence[int] | np.ndarray) -> "Reconstruction":
        poses, joints = self.root_from_cameras.copy(), []
        poses[views] = bundle.world_from_cameras
        for old, new in zip(self.joints, bundle.joints, strict=True):
            joints.append(replace(new, values=old.values.copy()))
            joints[-1].values[views] = new.values
        return replace(self, root_from_cameras=poses, joints=joints)


def start_at(rays: Tracks, lens: Camera, first: int) -> tuple[float, Reconstruction] | None:
    """A rigid reconstruction of the views from `first` on, and its merit."""
    alive = np.flatnonzero((rays.first <= first) & (rays.last >= first + 2))
    if len(alive) < 2 * LEAST_TRACKS:
        return None
    last = min(int(np.median(rays.last[alive])), first + _LONGEST_WINDOW - 1)
    alive = alive[rays.last[alive] >= last]
    here, there = (
        r[:, :2] / r[:, 2:] for r in (rays.direction_in(v, alive) for v in (first, last))
    )
    essential, inliers = cv2.findEssentialMat(
        here, there, np.eye(3), cv2.USAC_DEFAULT, 0.999, NOISE / rays.focal
    )
    if essential is None:
        return None
    count, turn, shift, inliers, points = cv2.recoverPose(
        essential, here, there, np.eye(3), distanceThresh=50, mask=inliers
    )
    if count < LEAST_TRACKS:
        return None
    alive, points = alive[inliers.ravel() > 0], (points[:3] / points[3]).T[inliers.ravel() > 0]
    low, high = np.quantile(points, [0.02, 0.98], 0)
    points = (points - (low + high) / 2) / (high - low).max()
    poses = np.tile(np.eye(4), (len(rays.centres), 1, 1))
    for view in range(first, last + 1):
        seen = rays.direction_in(view, alive)
        _, turn, shift = cv2.solvePnP(
            points, seen[:, :2] / seen[:, 2:], np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP
        )
        poses[view] = np.linalg.inv(compose(cv2.Rodrigues(turn)[0], shift.ravel()))
    nothing = np.zeros(0)
    model = Reconstruction(rays, lens, poses, [], (first, last + 1), nothing, nothing, nothing)
    model = model.labelled().adjusted()
    if model.is_lost:
        return None
    parallax = orbit.angles_deg(model.cameras[first : last + 1], CENTRE).max()
    fitting = (model.parts >= 0)[model.counts >= 3]
    return fitting.sum() * fitting.mean() ** 2 * min(parallax / _GOOD_PARALLAX_DEG, 1), model
