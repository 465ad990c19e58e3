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
from orbitwin.surface.scene import Scene

_FULL_SUPPORT = 3
_OPENING_VOTES = 4.0
# In the spacing of the parts' points.
_DEEP, _WALL = 5.0, 2.0


@dataclass(frozen=True)
class Testimony:
    """At the size of a view's depth map."""

    depth: np.ndarray  # infinite on the ground, 0 where unknown
    votes: np.ndarray  # that the space before it is empty
    is_own: np.ndarray  # no other part stands there


def testimony(scene: Scene, index: int, view: int, depth: np.ndarray) -> Testimony:
    """Of one view with its `depth` off the ground, on part `index`."""
    camera = scene.views[view].depth_camera
    votes = np.minimum(scene.views[view].support / np.float32(_FULL_SUPPORT), 1)
    is_own, depth = np.ones(depth.shape, bool), depth.copy()
    for other, part in enumerate(scene.parts[1:], 1):
        if other != index:
            placed = transform_points(part.world_from_part[view], part.points)
            is_own &= ~(np.abs(splat(placed, camera, scene.spacing) - depth) < 3 * scene.spacing)
    if index > 0:
        return Testimony(depth, votes, is_own)
    for part in scene.parts[1:]:
        middles = part.path[:, :3] @ np.append(part.points.mean(0), 1)
        shut = part.path[np.linalg.norm(middles - scene.parts[0].points.mean(0), axis=1).argmin()]
        level = splat(transform_points(shut, part.points), camera, scene.spacing)
        opening = ndimage.binary_erosion(level < 1e6, iterations=3) & is_own & ~scene.ignore[view]
        deep = opening & (depth > level + _DEEP * scene.spacing) & np.isfinite(depth)
        if deep.sum() > max(0.3 * (opening & (depth > level - scene.spacing)).sum(), 20):
            distance, nearest = ndimage.distance_transform_edt(~deep, return_indices=True)
            inside = deep | (opening & (depth == 0) & (distance < 0.1 * max(depth.shape)))
            rays = camera.slopes()[inside] @ camera.world_from_camera[:3, :3].T
            walls = Hull.around(scene.parts[0].points, -_WALL * scene.spacing)
            depth[inside] = np.minimum(
                depth[tuple(nearest)][inside], walls.exits(camera.position, rays)
            )
            votes[inside] = _OPENING_VOTES
    return Testimony(depth, votes, is_own)
