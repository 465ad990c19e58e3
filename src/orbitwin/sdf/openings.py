"""Each view's free-space votes for carving one part, where other parts come and go.

Few views look in through the opening that a door covers, and stereo is patchy in the dark there.
If what it finds lies deep, the inside is hollow, and those few views must be enough to carve it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from orbitwin.geometry.hull import Hull
from orbitwin.geometry.raster import splat
from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.scene import Scene

_FULL_SUPPORT = 3  # consistent views, for a depth to get a whole vote
_OPENING_VOTES = 4.0  # for a depth seen through an opening
# In the spacing of the parts' points.
DEEP, _WALL = 5.0, 2.0


@dataclass(frozen=True)
class FreeSpaceVotes:
    """At the size of a view's depth map."""

    depth: np.ndarray  # infinite on the ground, 0 where unknown
    votes: np.ndarray  # that the space before it is empty
    is_unoccupied: np.ndarray  # no other part stands there


def free_space_votes(scene: Scene, part: int, depths: list[np.ndarray]) -> list[FreeSpaceVotes]:
    """Of each view, with its depth off the ground."""
    views = range(len(depths))
    votes = list(in_parallel(lambda view: _view_votes(scene, part, view, depths[view]), views))
    if part == 0 and (shut := shut_poses(scene)):
        walls = Hull.around(scene.parts[0].points, -_WALL * scene.spacing)
        for index, pose in shut.items():
            door = transform_points(pose, scene.parts[index].points)
            for view in views:
                _fill_opening(votes[view], door, walls, scene, view)
    return votes


def shut_poses(scene: Scene) -> dict[int, np.ndarray]:
    """For each part that shuts against the base, its pose when it is shut."""
    base, poses = scene.parts[0].points, {}
    hull = Hull.around(base, DEEP * scene.spacing)
    for index, part in enumerate(scene.parts[1:], 1):
        centroids = part.path[:, :3] @ np.append(part.points.mean(0), 1)
        nearest = part.path[np.linalg.norm(centroids - base.mean(0), axis=1).argmin()]
        if hull.contains(transform_points(nearest, part.points)).mean() > 0.5:
            poses[index] = nearest
    return poses


def _view_votes(scene: Scene, part: int, view: int, depth: np.ndarray) -> FreeSpaceVotes:
    camera, is_unoccupied = scene.views[view].depth_camera, np.ones(depth.shape, bool)
    for index, other in enumerate(scene.parts[1:], 1):
        if index != part:
            placed = transform_points(other.world_from_part[view], other.points)
            is_unoccupied &= ~(
                np.abs(splat(placed, camera, scene.spacing) - depth) < 3 * scene.spacing
            )
    votes = np.minimum(scene.views[view].support / np.float32(_FULL_SUPPORT), 1)
    return FreeSpaceVotes(depth.copy(), votes, is_unoccupied)


def _fill_opening(
    seen: FreeSpaceVotes, door: np.ndarray, walls: Hull, scene: Scene, view: int
) -> None:
    """Spread the deep depths over the opening that the shut `door` covers, within the `walls`."""
    camera, depth = scene.views[view].depth_camera, seen.depth
    level = splat(door, camera, scene.spacing)
    opening = (
        ndimage.binary_erosion(level < 1e6, iterations=3) & seen.is_unoccupied & ~scene.ignore[view]
    )
    deep = opening & (depth > level + DEEP * scene.spacing) & np.isfinite(depth)
    if deep.sum() > max(0.3 * (opening & (depth > level - scene.spacing)).sum(), 20):
        distance, nearest = ndimage.distance_transform_edt(~deep, return_indices=True)
        inside = deep | (opening & (depth == 0) & (distance < 0.1 * max(depth.shape)))
        rays = camera.slopes()[inside] @ camera.world_from_camera[:3, :3].T
        spread = depth[tuple(nearest)][inside]
        depth[inside] = np.minimum(spread, walls.exits(camera.position, rays))
        seen.votes[inside] = _OPENING_VOTES
