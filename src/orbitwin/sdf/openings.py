"""What each view says of each part's carving, where other parts come and go.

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

_FULL_SUPPORT = 3
_OPENING_VOTES = 4.0
# In the spacing of the parts' points.
DEEP, _WALL = 5.0, 2.0


@dataclass(frozen=True)
class FreeSpaceVotes:
    """At the size of a view's depth map."""

    depth: np.ndarray  # infinite on the ground, 0 where unknown
    votes: np.ndarray  # that the space before it is empty
    is_own: np.ndarray  # no other part stands there


def free_space_votes(scene: Scene, part: int, depths: list[np.ndarray]) -> list[FreeSpaceVotes]:
    """Of each view, with its depth off the ground."""
    said = list(
        in_parallel(lambda view: _view_votes(scene, part, view, depths[view]), range(len(depths)))
    )
    for index, pose in shut_places(scene).items() if part == 0 else ():
        shut = transform_points(pose, scene.parts[index].points)
        walls = Hull.around(scene.parts[0].points, -_WALL * scene.spacing)
        for view, own in enumerate(said):
            _look_in(own, shut, walls, scene, view)
    return said


def shut_places(scene: Scene) -> dict[int, np.ndarray]:
    """For each part that shuts against the base, its pose when it is shut."""
    base, places = scene.parts[0].points, {}
    for index, mover in enumerate(scene.parts[1:], 1):
        middles = mover.path[:, :3] @ np.append(mover.points.mean(0), 1)
        nearest = np.linalg.norm(middles - base.mean(0), axis=1).argmin()
        shut = transform_points(mover.path[nearest], mover.points)
        if Hull.around(base, DEEP * scene.spacing).contains(shut).mean() > 0.5:
            places[index] = mover.path[nearest]
    return places


def _view_votes(scene: Scene, part: int, view: int, depth: np.ndarray) -> FreeSpaceVotes:
    camera, is_own = scene.views[view].depth_camera, np.ones(depth.shape, bool)
    for index, other in enumerate(scene.parts[1:], 1):
        if index != part:
            placed = transform_points(other.world_from_part[view], other.points)
            is_own &= ~(np.abs(splat(placed, camera, scene.spacing) - depth) < 3 * scene.spacing)
    return FreeSpaceVotes(
        depth.copy(), np.minimum(scene.views[view].support / np.float32(_FULL_SUPPORT), 1), is_own
    )


def _look_in(said: FreeSpaceVotes, shut: np.ndarray, walls: Hull, scene: Scene, view: int) -> None:
    """Through the opening that a part's points cover when it is `shut`."""
    camera, depth = scene.views[view].depth_camera, said.depth
    level = splat(shut, camera, scene.spacing)
    opening = ndimage.binary_erosion(level < 1e6, iterations=3) & said.is_own & ~scene.ignore[view]
    deep = opening & (depth > level + DEEP * scene.spacing) & np.isfinite(depth)
    if deep.sum() > max(0.3 * (opening & (depth > level - scene.spacing)).sum(), 20):
        distance, nearest = ndimage.distance_transform_edt(~deep, return_indices=True)
        inside = deep | (opening & (depth == 0) & (distance < 0.1 * max(depth.shape)))
        rays = camera.slopes()[inside] @ camera.world_from_camera[:3, :3].T
        depth[inside] = np.minimum(
            depth[tuple(nearest)][inside], walls.exits(camera.position, rays)
        )
        said.votes[inside] = _OPENING_VOTES
