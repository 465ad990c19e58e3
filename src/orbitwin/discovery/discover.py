"""The object's points, its support plane, its box, and which way is up.

The later stages work in the support frame: the support is the plane z = 0, whichever way it faces,
and the box's longest side is 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from orbitwin.discovery.planes import Plane, find_support, upright
from orbitwin.discovery.saliency import WATCHED, grow, is_dense, need_points, tucked_under
from orbitwin.discovery.segment import Segmentation
from orbitwin.discovery.visual_hull import missing_points
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import neighbour_distance
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import axes_around, compose, scale_of, transform_points, unit
from orbitwin.vision.fusion import Cloud

_DENSE, _LOW = 1.8, 3.0  # voxels
_SURE, _POSSIBLE = 0.7, 0.3  # shares of the masks that hold a point


@dataclass(frozen=True)
class Discovery:
    """All but the first field are in the support frame."""

    support_from_world: np.ndarray  # [4, 4], a similarity
    box: Box
    has_ground: bool  # the plane z = 0
    points: np.ndarray  # [N, 3], on the object
    scene_points: np.ndarray  # [M, 3], on everything else
    spacing: float  # of the points
    up: np.ndarray  # [3], against gravity

    @property
    def up_in_world(self) -> np.ndarray:
        return unit(self.up @ self.support_from_world[:3, :3])


def discover(
    trajectory: Trajectory,
    cloud: Cloud,
    segmentation: Segmentation,
    is_picked: bool,
    known_up: np.ndarray | None,
    first_up: np.ndarray | None,
    seed: int,
) -> Discovery:
    """The direction against gravity may be known from the user, or from how the object stood
    before it was moved."""
    up = first_up if known_up is None else known_up
    cameras, voxel, kept = trajectory.cameras, cloud.voxel, is_dense(cloud)
    points, votes = cloud.points[kept].astype(float), segmentation.votes[kept]
    seeds, free = segmentation.seeds[kept] & (votes > _SURE), votes > _POSSIBLE
    need_points(seeds.sum())
    if not is_picked and orbit.attention(points[seeds], cameras).max() < WATCHED:
        need_points(0)
    rng = np.random.default_rng(seed)

    def missing(surface: np.ndarray, support: Plane | None) -> np.ndarray:
        masked = [(segmentation.cameras[k], m, surface) for k, m in segmentation.trusted.items()]
        return surface[:0] if trajectory.joints else missing_points(surface, masked, cloud, support)

    support = find_support(points, seeds, cameras, voxel, rng)
    if not support and len(more := missing(points[seeds], None)):
        # From above, stereo may find only the upper half of a round thing.
        on_object = np.append(seeds, np.ones(len(more), bool))
        support = find_support(np.vstack([points, more]), on_object, cameras, voxel, rng)
    if support:
        free &= support.clears(points, seeds, voxel)
    chosen = grow(points, seeds, free, voxel)
    need_points(chosen.sum())
    if support:
        chosen |= tucked_under(points, chosen, free, support, voxel)
        # The ground's own scatter trails off the feet, and would widen the box.
        is_packed = neighbour_distance(points[chosen], 6) < _DENSE * voxel
        chosen[chosen] = is_packed | (support.height(points[chosen]) > _LOW * voxel)
    need_points(chosen.sum())
    surface = np.vstack([points[chosen], missing(points[chosen], support)])
    if up is None or (support and support.normal @ up > np.cos(np.radians(30))):
        up = support.normal if support and up is not None else upright(support, cameras)
    move = frame_around(surface, support.normal if support else up, cameras[0], support)
    surface, others = transform_points(move, surface), transform_points(move, points[~chosen])
    box = Box.around(surface)
    box.low[2] = 0
    spacing, has_ground = voxel * scale_of(move), support is not None
    return Discovery(move, box, has_ground, surface, others, spacing, unit(move[:3, :3] @ up))


def frame_around(
    points: np.ndarray, z: np.ndarray, first: Camera, support: Plane | None = None
) -> np.ndarray:
    """The similarity to a frame whose origin is under the points' middle, with X along them."""
    axes = axes_around(z)
    x = axes[:, :2] @ _long_side(points @ axes[:, :2])
    y = np.cross(z, x)
    facing = 1 if first.forward @ y >= 0 else -1  # the first frame looks at the front, along +Y
    rotation = np.array([facing * x, facing * y, z])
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
