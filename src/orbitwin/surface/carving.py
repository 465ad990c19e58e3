"""The fit's start: a hull round the points, less whatever stereo has seen through.

What no depth map reaches stays solid, since rendering wears a surface away far more surely than
it grows a new one.
"""

from itertools import product

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.surface import band
from orbitwin.surface.field import Field
from orbitwin.surface.scene import Scene
from orbitwin.threads import in_ranges, kernel

BOX_MARGIN, _HULL_MARGIN = 0.07, 0.04  # of the diagonal
_BELOW_GROUND = 4  # voxels, so that the surface meets the ground without curling
_NEAR, _PIT_RADIUS = 2.0, 8.0  # voxels
_FREE_SHARE, _PIT_SHARE = 0.025, 0.1  # of the views
_HULL_SIDES = unit(np.array([d for d in product((-1, 0, 1), repeat=3) if any(d)], np.float32))


def carve(scene: Scene, depths: list[np.ndarray], diagonal: float, voxel: float) -> Field:
    boxes = [Box.around(part.points).grown(BOX_MARGIN * diagonal) for part in scene.parts]
    standing = [scene.stands(part) for part in range(len(boxes))]
    for box, stands in zip(boxes, standing, strict=True):
        if stands:
            box.low[2] = -(_BELOW_GROUND + 0.5) * voxel
    field = Field.empty(boxes, voxel, band.WIDTH)
    for index, part in enumerate(scene.parts):
        values = field.values[field.cells(index)]
        cells = np.indices(values.shape[:3], np.float32).reshape(3, -1).T + field.bounds[
            index, 0
        ].astype(np.float32)
        points = transform_points(field.grid_from_part(index), part.points)
        world_from_grid = part.world_from_part @ np.linalg.inv(field.grid_from_part(index))
        in_hull = _in_hull(
            cells, points, _HULL_MARGIN * diagonal / voxel, standing[index], index > 0
        )
        if scene.has_ground and not standing[index]:
            for height in world_from_grid[::4, 2]:
                in_hull &= cells @ height[:3] + height[3] > 0
        votes = np.zeros((in_hull.sum(), 7), np.float32)
        voters = cells[in_hull]
        for view, depth, pose in zip(scene.views, depths, world_from_grid, strict=True):
            camera = view.depth_camera
            projection = camera.matrix @ (camera.camera_from_world @ pose)[:3]
            # The nearest depth round each pixel, so that a thin thing is not carved by its edges.
            nearest = cv2.erode(
                np.where(depth > 0, np.minimum(depth, 1e6), 1e9).astype(np.float32), np.ones((3, 3))
            )
            nearest[depth == 0] = 0
            in_ranges(
                _vote,
                len(voters),
                voters,
                projection,
                nearest,
                view.support,
                view.image,
                _NEAR * voxel,
                votes,
            )
        framed, free, behind, colour_weight = votes[:, :4].T
        # A reflection looks like a view through the surface, so nearby signs of one outvote it.
        signs = np.zeros(len(cells), np.float32)
        signs[in_hull] = behind
        signs = np.maximum(
            signs, ndimage.gaussian_filter(signs.reshape(values.shape[:3]), 2).ravel()
        )
        emptiness = np.full(len(cells), np.inf, np.float32)
        emptiness[in_hull] = np.where(
            framed > 0.15 * len(depths), free - 2 * signs[in_hull], np.inf
        )
        solid = _without_weak_pits(emptiness.reshape(values.shape[:3]), len(depths))
        if standing[index]:
            above = int(np.ceil(field.grid_from_part(index)[2, 3])) + 1
            solid[..., :above] = solid[..., above, None]
        values[..., 0] = band.WIDTH * (
            1 - 2 * ndimage.gaussian_filter(solid.astype(np.float32), 0.7)
        )
        values[in_hull.reshape(solid.shape), 1:] = (
            votes[:, 4:] / np.maximum(255 * colour_weight, 1e-6)[:, None]
        )
    return field


def _in_hull(
    cells: np.ndarray, points: np.ndarray, margin: float, stands: bool, moves: bool
) -> np.ndarray:
    sides = np.vstack([_HULL_SIDES, _HULL_SIDES @ np.linalg.eigh(np.cov(points.T))[1].T])
    # A moving part's cloud has strays, and a few would make a wedge of a flat lid.
    reach = np.quantile(points @ sides.T, 0.99 if moves else 1, axis=0) + margin / (
        1.5 if moves else 1
    )
    inside = np.ones(len(cells), bool)
    for side, limit in zip(sides.astype(np.float32), reach, strict=True):
        if not (stands and side[2] < -0.1):
            inside &= cells @ side <= limit
    return inside


def _without_weak_pits(emptiness: np.ndarray, views: int) -> np.ndarray:
    """Solid where few views see through; a narrow pit that lies open to all of them takes more."""
    solid = emptiness < max(_FREE_SHARE * views, 0.5)
    near = ndimage.distance_transform_edt(~solid) <= _PIT_RADIUS
    closed = ndimage.distance_transform_edt(near) > _PIT_RADIUS
    # Under an overhang, few views could have looked in at all.
    beneath = np.logical_or.accumulate(solid[..., ::-1], axis=2)[..., ::-1]
    top = ndimage.grey_erosion(beneath.sum(2), 5)
    sheltered = np.arange(solid.shape[2]) < top[..., None]
    return solid | (closed & ~sheltered & (emptiness < _PIT_SHARE * views))


@kernel
def _vote(
    first: int,
    last: int,
    cells: np.ndarray,
    projection: np.ndarray,
    depth: np.ndarray,
    support: np.ndarray,
    image: np.ndarray,
    near: float,
    votes: np.ndarray,
) -> None:
    """Counts for each cell: in the frame, seen through, just behind a surface; then its colour."""
    for n in range(first, last):
        x, y, z = cells[n, 0], cells[n, 1], cells[n, 2]
        w = projection[2, 0] * x + projection[2, 1] * y + projection[2, 2] * z + projection[2, 3]
        u = (
            projection[0, 0] * x + projection[0, 1] * y + projection[0, 2] * z + projection[0, 3]
        ) / w
        v = (
            projection[1, 0] * x + projection[1, 1] * y + projection[1, 2] * z + projection[1, 3]
        ) / w
        if not (w > 0 and 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]):
            continue
        found = depth[int(v), int(u)]
        votes[n, 0] += 1
        votes[n, 1] += (found > w) * min(support[int(v), int(u)] / 3, 1)
        votes[n, 2] += found > 0 and w - near < found <= w
        weight = 1.0 if abs(found - w) < near else 0.05 if found == 0 else 0.002
        votes[n, 3] += weight
        for channel in range(3):
            votes[n, 4 + channel] += weight * image[int(2 * v), int(2 * u), channel]
