"""Find the object that the cameras circle, the plane that it stands on, and its box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from orbitwin.discovery import normalized_cut
from orbitwin.discovery.picks import Picks, without_neighbours
from orbitwin.discovery.planes import Plane, level_planes
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import clusters, farthest_points, neighbour_distance, surface_normals
from orbitwin.geometry.transforms import axes_around, compose, transform_points
from orbitwin.vision.fusion import Cloud

# Lengths are in the cloud's voxels.
_PLANE_TOLERANCE = 0.8
_CLEAR_OF_PLANE = 1.5
_FLAT = 8.0
_LINK = 2.2
_DENSE, _LOW = 1.8, 3.0
_HIDDEN_LINK = 0.12  # of the diagonal
_LEAST_SUPPORT = 0.1  # area, over the squared diagonal; less is a ledge of the object itself
_CUT_POINTS = 6000
_MIN_POINTS = 60


@dataclass(frozen=True)
class Discovery:
    """All but the first field are in the object frame, where the box's longest side is 1."""

    object_from_world: np.ndarray  # [4, 4], a similarity
    box: Box
    has_ground: bool  # the plane z = 0
    points: np.ndarray  # [N, 3], on the object
    scene_points: np.ndarray  # [M, 3], on everything else
    spacing: float  # of the points


def discover(
    cloud: Cloud,
    cameras: Sequence[Camera],
    picks: Picks,
    up: np.ndarray | None,
    learned: np.ndarray | None,
    seed: int,
) -> Discovery:
    """`up` is the direction against gravity, if it is known.

    `learned` is the Transformer's word on each point of the cloud, in place of the cut's.
    """
    rng, voxel = np.random.default_rng(seed), cloud.voxel
    kept = neighbour_distance(cloud.points, 8) < 2.5 * voxel
    points, features = cloud.points[kept].astype(float), cloud.features[kept]
    _need_points(len(points))
    attention, framed = _attention(points, cameras)
    gravity = orbit.gravity_up(cameras) if up is None else up
    planes = level_planes(points, surface_normals(points), gravity, _PLANE_TOLERANCE * voxel, rng)
    picked, barred = picks.among(points, voxel) if picks else np.zeros((2, len(points)), bool)
    planes = _grounds(planes, points, picked if picks.masks else attention, voxel)
    on_ground = np.zeros(len(points), bool)
    for plane in planes:
        on_ground |= np.abs(plane.height(points)) < _thickness(plane, points, voxel)
    if picks:
        seeds = _grown(points, picked, ~(on_ground | barred), voxel)
        _need_points(seeds.sum())
    else:
        salient = (
            _salient(points, features, on_ground, attention, rng)
            if learned is None
            else learned[kept]
        )
        seeds = _watched_clusters(points, salient & ~on_ground, attention, voxel)
    support = _support(planes, points, seeds, voxel)
    free = ~barred & (framed > 0.5 * np.median(framed[seeds]))
    if support:
        # A ground is rough, so low points join the object only on the word of the cut.
        least = np.where(seeds, 1, 3.5) * _thickness(support, points, voxel)
        free &= support.height(points) > least
    chosen = _grown(points, picked if picks else seeds, free, voxel)
    _need_points(chosen.sum())
    if support:
        chosen |= _tucked_under(points, chosen, free, support, voxel)
        # The ground's own scatter trails off the feet, and would widen the box.
        is_dense = neighbour_distance(points[chosen], 6) < _DENSE * voxel
        chosen[chosen] = is_dense | (support.height(points[chosen]) > _LOW * voxel)
    if picks.pointed:
        chosen[chosen] = without_neighbours(
            points[chosen],
            features[chosen],
            picked[chosen],
            points[chosen] @ (support.normal if support else gravity),
            voxel,
        )
    _need_points(chosen.sum())
    object_from_world = object_frame(
        points[chosen], support, orbit.mean_up(cameras) if up is None else up, cameras[0]
    )
    local = transform_points(object_from_world, points)
    box = Box.around(local[chosen])
    box.low[2] = 0
    spacing = cloud.voxel * float(np.cbrt(np.linalg.det(object_from_world)))
    return Discovery(
        object_from_world, box, support is not None, local[chosen], local[~chosen], spacing
    )


def _need_points(count: int) -> None:
    if count < _MIN_POINTS:
        raise ScanError(
            "No object stands out where the camera looks. Walk round one object, close enough "
            "that it fills a third of the picture or more."
        )


def _attention(points: np.ndarray, cameras: Sequence[Camera]) -> tuple[np.ndarray, np.ndarray]:
    """How near the frames' middles each point stays, and the share of frames that hold it."""
    attention, framed = np.zeros((2, len(points)))
    for camera in cameras:
        pixels, depth = camera.project(points)
        inside = camera.contains(pixels, depth)
        framed += inside
        attention += inside * np.exp(-(((pixels / camera.size - 0.5) / 0.3) ** 2).sum(1))
    return (attention / len(cameras)) ** 3, framed / len(cameras)


def _grounds(
    planes: list[Plane], points: np.ndarray, attention: np.ndarray, voxel: float
) -> list[Plane]:
    """The planes with much of what is watched above them and little below, unlike a chair's seat.

    One that lies just above a larger one is the top of something flat, such as a book.
    """
    grounds: list[Plane] = []
    for plane in planes:
        height = plane.height(points) / voxel
        own = points[np.abs(height) < _PLANE_TOLERANCE]
        is_flat_thing = any(
            abs(np.median(ground.height(own))) < _FLAT * voxel for ground in grounds
        )
        if attention[height < -3].sum() < 0.25 * attention[height > 1].sum() and not is_flat_thing:
            grounds.append(plane)
    return grounds


def _thickness(plane: Plane, points: np.ndarray, voxel: float) -> float:
    """How far above the plane its own points scatter, judged by those below, where nothing lies."""
    height = plane.height(points) / voxel
    scatter = np.quantile(np.append(-height[(height < 0) & (height > -3)], 0), 0.8)
    return float(voxel * np.clip(4 * scatter, 0.5, _CLEAR_OF_PLANE))


def _salient(
    points: np.ndarray,
    features: np.ndarray,
    on_ground: np.ndarray,
    attention: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The side of the cut that the cameras watch."""
    others, ground = np.flatnonzero(~on_ground), np.flatnonzero(on_ground)
    _need_points(len(others))
    share = min(len(ground), len(others), _CUT_POINTS // 2)
    sample = np.concatenate(
        [
            ground[farthest_points(points[ground], share)],
            others[farthest_points(points[others], _CUT_POINTS - share)],
        ]
    )
    side = normalized_cut.bipartition(
        normalized_cut.affinity(points[sample], features[sample]), rng
    )
    watched = attention[sample] * ~on_ground[sample]
    if watched[side].sum() < watched[~side].sum():
        side = ~side
    return side[KDTree(points[sample]).query(points)[1]]


def _watched_clusters(
    points: np.ndarray, among: np.ndarray, attention: np.ndarray, voxel: float
) -> np.ndarray:
    """The most watched cluster, with any that is watched nearly as much."""
    _need_points(among.sum())
    label = clusters(points[among], _LINK * voxel)
    total = np.bincount(label, attention[among])
    mean = total / np.bincount(label)
    chosen = np.zeros(len(points), bool)
    chosen[among] = ((total > 0.15 * total.max()) & (mean > 0.5 * mean[total.argmax()]))[label]
    return chosen


def _support(
    planes: list[Plane], points: np.ndarray, seeds: np.ndarray, voxel: float
) -> Plane | None:
    """The largest plane that the object reaches down to, fitted again to the ground around it."""
    around = Box.around(points[seeds])
    near = points[np.linalg.norm(points - around.centre, axis=1) < around.diagonal]
    for plane in planes:
        height = plane.height(points[seeds])
        touches = np.mean(height < 0) < 0.1 and height.min() < max(0.25 * height.max(), 4 * voxel)
        area = voxel**2 * np.sum(np.abs(plane.height(near)) < _PLANE_TOLERANCE * voxel)
        if touches and area > _LEAST_SUPPORT * around.diagonal**2:
            return plane.refitted(near, _thickness(plane, near, voxel))
    return None


def _grown(points: np.ndarray, seeds: np.ndarray, free: np.ndarray, voxel: float) -> np.ndarray:
    """The seeds and what hangs on them: the cut often gives feet and rims to the ground."""
    label = np.full(len(points), -1)
    label[free] = clusters(points[free], _LINK * voxel)
    return free & np.isin(label, label[seeds & free])


def _tucked_under(
    points: np.ndarray, chosen: np.ndarray, free: np.ndarray, support: Plane, voxel: float
) -> np.ndarray:
    """Pieces close beneath the object, such as a wheel whose strut no camera above it can see."""
    others, height = np.flatnonzero(free & ~chosen), support.height(points)
    tucked = np.zeros(len(points), bool)
    if not len(others):
        return tucked
    feet = points - np.outer(height, support.normal)
    aside, above = KDTree(feet[chosen]).query(feet[others])
    is_under = (aside < _LINK * voxel) & (height[chosen][above] > height[others])
    reach = _HIDDEN_LINK * Box.around(points[chosen]).diagonal
    is_near = KDTree(points[chosen]).query(points[others], distance_upper_bound=reach)[0] < reach
    label = clusters(points[others], _LINK * voxel)
    is_covered = np.bincount(label, is_under) > 0.8 * np.bincount(label)
    tucked[others] = (is_covered & (np.bincount(label, is_near) > 0))[label]
    return tucked


def object_frame(
    points: np.ndarray, support: Plane | None, mean_up: np.ndarray, first: Camera
) -> np.ndarray:
    axes = axes_around(support.normal if support else mean_up)
    x = axes[:, :2] @ _long_side(points @ axes[:, :2])
    y = np.cross(axes[:, 2], x)
    facing = 1 if first.forward @ y >= 0 else -1  # the first frame looks at the front, along +Y
    rotation = np.array([facing * x, facing * y, axes[:, 2]])
    box = Box.around(points @ rotation.T)
    if support:
        box.low[2] = support.offset
    origin = np.array([*box.centre[:2], box.low[2]])
    return compose(rotation / box.size.max(), -origin / box.size.max())


def _long_side(footprint: np.ndarray) -> np.ndarray:
    """The principal direction, unless another gives a clearly smaller box, as for a square."""
    x, y = np.linalg.eigh(np.cov(footprint.T))[1][:, 1]
    angles = np.arctan2(y, x) + np.radians(np.arange(180))
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    widths = np.ptp(footprint[ConvexHull(footprint).vertices] @ directions.T, axis=0)
    areas = widths[:90] * widths[90:]
    best = int(areas.argmin())
    is_nearby = min(best, 90 - best) < 12
    best *= bool(areas[best] < (0.9 if is_nearby else 0.8) * areas[0])
    return directions[best if widths[best] >= widths[best + 90] else best + 90]
