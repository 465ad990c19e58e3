"""The fit's start: a hull round the points, less whatever stereo has seen through.

What no depth map reaches stays solid, since rendering wears a surface away far more surely than
it grows a new one.
"""

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from orbitwin.geometry.box import Box
from orbitwin.geometry.hull import Hull, share_outside
from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime.threads import in_ranges, kernel
from orbitwin.sdf import band
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.openings import free_space_votes
from orbitwin.sdf.scene import Scene

BOX_MARGIN, _HULL_MARGINS = 0.07, (0.04, 0.012)  # of the diagonal; the last if points bound a part
_BELOW_GROUND = 4  # voxels, so that the surface meets the ground without curling
_NEAR, _PIT_RADIUS = 2.0, 8.0  # voxels
_MOST_OUTSIDE = 0.1, 0.25  # of the masks: a hand may hide the base in some, a moving part in more
_MOST_OUTSIDE_FOUND = 0.7
# Of the masks that miss a place, hand or not. The object hides a finger from about half the views.
_MOST_HELD, _MOST_HELD_FOUND = 1 / 3, 0.5
_FREE_SHARE, _PIT_SHARE = 0.025, 0.1  # of the views


def carve(scene: Scene, depths: list[np.ndarray], diagonal: float, voxel: float) -> SdfGrid:
    clouds = [np.vstack([part.points, part.unseen]) for part in scene.parts]
    boxes = [Box.around(points).grown(BOX_MARGIN * diagonal) for points in clouds]
    for part, box in enumerate(boxes):
        if scene.stands(part):
            box.low[2] = -(_BELOW_GROUND + 0.5) * voxel
    field = SdfGrid.empty(boxes, voxel, band.WIDTH)
    for part, points in enumerate(clouds):
        values = field.values[field.cells(part)]
        cells = np.moveaxis(np.indices(values.shape[:3], np.float32), 0, -1)
        cells += field.bounds[part, 0].astype(np.float32)
        places = transform_points(
            np.linalg.inv(field.grid_from_part(part)).astype(np.float32), cells
        )
        margin = _HULL_MARGINS[scene.is_bounded] * diagonal
        in_hull = _in_hull(places.reshape(-1, 3), points, margin, scene, part)
        in_hull = in_hull.reshape(values.shape[:3])
        in_hull[in_hull] = _in_masks(places[in_hull], scene, part)
        votes = _votes(places[in_hull], scene, part, depths, voxel)
        solid = _without_weak_pits(_emptiness(in_hull, votes, len(depths)), len(depths))
        if scene.stands(part):
            above = int(np.ceil(field.grid_from_part(part)[2, 3])) + 1
            solid[..., :above] = solid[..., above, None]
        values[..., 0] = band.WIDTH * (
            1 - 2 * ndimage.gaussian_filter(solid.astype(np.float32), 0.7)
        )
        values[in_hull, 1:] = votes[:, 4:] / np.maximum(255 * votes[:, 3:4], 1e-6)
    return field


def _in_hull(
    places: np.ndarray, points: np.ndarray, margin: float, scene: Scene, part: int
) -> np.ndarray:
    # A moving part's cloud has strays, and a few would make a wedge of a flat lid.
    hull = Hull.around(points, margin / 1.5, 0.99) if part else Hull.around(points, margin)
    if scene.stands(part):
        return hull.open_below().contains(places)
    inside = hull.contains(places)
    for height in scene.parts[part].world_from_part[::4, 2] if scene.has_ground else ():
        inside &= places @ height[:3] + height[3] > 0
    return inside


def _in_masks(places: np.ndarray, scene: Scene, part: int) -> np.ndarray:
    poses = np.linalg.inv(scene.parts[part].world_from_part)
    masked = [
        (view.depth_camera.moved(pose), mask | ignored)
        for view, pose, mask, ignored in zip(
            scene.views, poses, scene.masks, scene.ignore, strict=True
        )
        if mask is not None
    ]
    # SAM loses thin things, so it takes more masks to rule out a place where stereo found one.
    near = KDTree(scene.parts[part].points).query(places, distance_upper_bound=scene.spacing)[0]
    is_found = near < np.inf
    most = np.where(is_found, _MOST_OUTSIDE_FOUND, _MOST_OUTSIDE[part > 0])
    inside = share_outside(places, masked) <= most
    if not scene.wide_views:  # with no background, a finger's place is never seen to be empty
        shown = [mask for mask in scene.masks if mask is not None]
        missed = share_outside(places, zip([c for c, _ in masked], shown, strict=True))
        inside &= missed <= np.where(is_found, _MOST_HELD_FOUND, _MOST_HELD)
    return inside


def _votes(
    places: np.ndarray, scene: Scene, part: int, depths: list[np.ndarray], voxel: float
) -> np.ndarray:
    votes = np.zeros((len(places), 7), np.float32)
    said = free_space_votes(scene, part, depths)
    for view, own, pose in zip(scene.views, said, scene.parts[part].world_from_part, strict=True):
        camera = view.depth_camera
        projection = camera.matrix @ (camera.camera_from_world @ pose)[:3]
        # The nearest depth round each pixel, so that a thin thing is not carved by its edges.
        known = np.where(own.depth > 0, np.minimum(own.depth, 1e6), 1e9).astype(np.float32)
        nearest = cv2.erode(known, np.ones((3, 3))) * (own.depth > 0)
        seen = nearest, own.votes, own.is_unoccupied, view.image
        in_ranges(_vote, len(places), places, projection, *seen, _NEAR * voxel, votes)
    return votes


def _emptiness(in_hull: np.ndarray, votes: np.ndarray, views: int) -> np.ndarray:
    framed, free, behind = votes[:, :3].T
    # A reflection looks like a view through the surface, so nearby signs of one outvote it.
    signs = np.zeros(in_hull.shape, np.float32)
    signs[in_hull] = behind
    signs = np.maximum(signs, ndimage.gaussian_filter(signs, 2))
    emptiness = np.full(in_hull.shape, np.inf, np.float32)
    emptiness[in_hull] = np.where(framed > 0.15 * views, free - 2 * signs[in_hull], np.inf)
    return emptiness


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
    weights: np.ndarray,
    is_unoccupied: np.ndarray,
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
        votes[n, 1] += (found > w) * weights[int(v), int(u)]
        if not is_unoccupied[int(v), int(u)]:
            continue
        votes[n, 2] += found > 0 and w - near < found <= w
        weight = 1.0 if abs(found - w) < near else 0.05 if found == 0 else 0.002
        votes[n, 3] += weight
        for channel in range(3):
            votes[n, 4 + channel] += weight * image[int(2 * v), int(2 * u), channel]
