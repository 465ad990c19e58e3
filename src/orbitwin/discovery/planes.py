"""Planes in a cloud, facing any way: those behind the object, its support, and which way is up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import surface_normals
from orbitwin.geometry.transforms import axes_around, unit

_TRIALS, _SCORED_POINTS, _MOST_PLANES, _MIN_POINTS = 400, 4000, 6, 80
_TOLERANCE, _THICKEST, _FLAT = 0.8, 1.5, 8.0  # voxels; a flat thing is thinner than the last
_LEAST_SUPPORT = 0.1  # area, over the object's squared diagonal; less is a ledge
_LEVEL, _STEADY = np.cos(np.radians([35, 10]))
_BEYOND = 0.04  # of a thing's diagonal, past its footprint
_WIDER = 1.5  # times what stands on it, that a turntable is


@dataclass(frozen=True)
class Plane:
    normal: np.ndarray  # unit, towards the cameras
    offset: float

    def height(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.offset

    def thickness(self, points: np.ndarray, voxel: float) -> float:
        """How far its points scatter above it, judged by those below, where nothing lies."""
        height = self.height(points) / voxel
        scatter = np.quantile(np.append(-height[(height < 0) & (height > -3)], 0), 0.8)
        return float(voxel * np.clip(4 * scatter, 0.5, _THICKEST))

    def clears(self, points: np.ndarray, is_sure: np.ndarray, voxel: float) -> np.ndarray:
        """[N]: above it. A ground is rough, so a low point must be surely the object's."""
        return self.height(points) > np.where(is_sure, 1, 3.5) * self.thickness(points, voxel)

    def refitted(self, points: np.ndarray, tolerance: float) -> "Plane":
        """Least squares on the points within `tolerance`, the nearer ones counting more."""
        plane = self
        for _ in range(8):
            height = plane.height(points)
            weights = np.maximum(1 - (height / tolerance) ** 2, 0) ** 2
            if np.count_nonzero(weights) < 3:
                break
            middle = np.average(points, 0, weights)
            normal = np.linalg.eigh((points - middle).T * weights @ (points - middle))[1][:, 0]
            normal *= np.sign(normal @ self.normal)
            plane = Plane(normal, float(normal @ middle))
        return plane


def find_planes(
    points: np.ndarray, cameras: Sequence[Camera], voxel: float, rng: np.random.Generator
) -> list[Plane]:
    """By RANSAC, the largest first, of those that have nearly all cameras on one side. A point
    counts only if it faces the plane's way, so a slice of a wall is no plane."""
    if len(points) < _MIN_POINTS:
        return []
    planes, eyes = list[Plane](), np.array([camera.position for camera in cameras])
    normals, tolerance = surface_normals(points), _TOLERANCE * voxel
    while len(planes) < _MOST_PLANES and len(points) >= _MIN_POINTS:
        tried, scored = (rng.permutation(len(points))[:n] for n in (_TRIALS, _SCORED_POINTS))
        offsets = (normals[tried] * points[tried]).sum(1)
        inliers = np.abs(points[scored] @ normals[tried].T - offsets) < 2 * tolerance
        inliers &= np.abs(normals[scored] @ normals[tried].T) > 0.75
        before = (eyes @ normals[tried].T > offsets).mean(0)
        votes = inliers.sum(0) * (np.abs(before - 0.5) > 0.35)
        if votes[best := votes.argmax()] * len(points) / len(scored) < _MIN_POINTS:
            break
        sign = np.sign(before[best] - 0.5)
        plane = Plane(sign * normals[tried[best]], sign * offsets[best])
        facing = points[np.abs(normals @ plane.normal) > 0.75]
        planes.append(plane.refitted(facing, 3 * tolerance).refitted(facing, tolerance))
        rest = np.abs(planes[-1].height(points)) > 2 * tolerance
        points, normals = points[rest], normals[rest]
    return planes


def backdrops(
    points: np.ndarray,
    attention: np.ndarray,
    cameras: Sequence[Camera],
    voxel: float,
    rng: np.random.Generator,
) -> list[Plane]:
    """The planes with much of what is watched before them and little behind, unlike a chair's seat.

    One that lies just before a larger one is the top of something flat, such as a book.
    """
    kept: list[Plane] = []
    for plane in find_planes(points, cameras, voxel, rng):
        height = plane.height(points) / voxel
        on_it = points[np.abs(height) < _TOLERANCE]
        is_flat_thing = any(np.median(np.abs(k.height(on_it))) < _FLAT * voxel for k in kept)
        if attention[height < -3].sum() <= 0.25 * attention[height > 1].sum() and not is_flat_thing:
            kept.append(plane)
    return kept


def find_support(
    points: np.ndarray,
    on_object: np.ndarray,
    cameras: Sequence[Camera],
    voxel: float,
    rng: np.random.Generator,
) -> Plane | None:
    """Of the planes round the object that it reaches down to, the most level, else the largest."""
    box, touching, gravity = Box.around(points[on_object]), [], orbit.gravity_up(cameras)
    near = points[~on_object & (np.linalg.norm(points - box.centre, axis=1) < box.diagonal)]
    for plane in find_planes(near, cameras, voxel, rng):
        height = plane.height(points[on_object])
        touches = np.mean(height < 0) < 0.1 and height.min() < max(0.25 * height.max(), 4 * voxel)
        on_it = near[np.abs(plane.height(near)) < _TOLERANCE * voxel]
        # A wall lies all round what hangs on it. One beside the object may be a wing of its own.
        holds = plane.normal @ gravity > _LEVEL or _surrounds(plane, on_it, points[on_object])
        if touches and holds and voxel**2 * len(on_it) > _LEAST_SUPPORT * box.diagonal**2:
            plane = plane.refitted(near, plane.thickness(near, voxel))
            # An object sinks into cloth or a carpet.
            sunk = np.quantile(plane.height(points[on_object]), 0.005) + 0.4 * voxel
            touching.append(Plane(plane.normal, plane.offset + np.clip(sunk, -2 * voxel, 0)))
    return max(touching, key=lambda plane: plane.normal @ gravity > _LEVEL, default=None)


def has_turntable(
    points: np.ndarray, cameras: Sequence[Camera], voxel: float, rng: np.random.Generator
) -> bool:
    """Whether a cloud that turns before the camera is mostly a plane that turns in itself, all
    round something much narrower."""
    for plane in find_planes(points, cameras, voxel, rng)[:1]:
        height = plane.height(points) / voxel
        on_it, above = points[np.abs(height) < _THICKEST], points[height > 2 * _THICKEST]
        in_cameras = np.array([plane.normal @ c.world_from_camera[:3, :3] for c in cameras])
        if len(above) < _MIN_POINTS or np.linalg.norm(in_cameras.mean(0)) < _STEADY:
            return False
        middle = np.median(above, 0)
        wide, narrow = (
            np.quantile(np.linalg.norm(np.cross(own - middle, plane.normal), axis=1), 0.8)
            for own in (on_it, above)
        )
        return bool(wide > _WIDER * narrow) and _surrounds(plane, on_it, above)
    return False


def _surrounds(plane: Plane, on_it: np.ndarray, thing: np.ndarray) -> bool:
    """Whether the points lie all round the `thing`'s footprint, as its own side's do not."""
    box, axes = Box.around(thing), axes_around(plane.normal)[:, :2]
    places, footprint = (on_it - box.centre) @ axes, (thing - box.centre) @ axes
    x, y = places[KDTree(footprint).query(places)[0] > _BEYOND * box.diagonal].T
    sectors = np.histogram(np.arctan2(y, x), 8, (-np.pi, np.pi))[0] > 0.02 * len(x)
    return bool(sectors.sum() >= 6)


def upright(support: Plane | None, cameras: Sequence[Camera]) -> np.ndarray:
    """The support's normal, unless it is a wall: upright cameras look at a wall from its left and
    from its right, whereas a floor keeps to one side of the pictures, however they are turned."""
    gravity = orbit.gravity_up(cameras)
    if support is None:
        return gravity
    right, down, _ = np.transpose([c.world_from_camera[:3, :3] for c in cameras], (2, 0, 1))
    along = unit(gravity - gravity @ support.normal * support.normal)
    least, most = np.quantile(right @ support.normal, [0.1, 0.9])
    is_wall = min(-least, most) > 0.1 and along @ gravity > _LEVEL and -down.mean(0) @ along > 0.7
    return along if is_wall else support.normal
