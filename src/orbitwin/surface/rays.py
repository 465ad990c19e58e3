"""The rays of one round of the fit, each with the cost of leaving its pixel to the backdrop."""

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.raster import outline
from orbitwin.geometry.transforms import transform_points
from orbitwin.perception import pictures
from orbitwin.surface import neus
from orbitwin.surface.backdrop import Backdrop, unlike_nearest
from orbitwin.surface.carving import BOX_MARGIN
from orbitwin.surface.field import Field
from orbitwin.surface.ground import Ground, depth_of_ground
from orbitwin.threads import in_parallel

# By a depth's support.
DEPTH_TRUST = np.array([0, 0.4, 0.7, 0.85, 1, 1, 1, 1, 1], np.float32) * 1.5
_DEPTH_CLAIM = 0.35  # below 1, since stereo spreads the object over its background


def make_rays(backdrop: Backdrop, field: Field, skin: np.ndarray, shrink: int) -> neus.Rays:
    """Rays round the surface voxels `skin`, through the pictures at 1/`shrink` (1 or 2)."""
    views = backdrop.scene.views
    cameras = [view.camera.resized(1 / shrink) for view in views]
    grid_from_world = np.stack(
        [
            field.grid_from_part(k) @ np.linalg.inv(part.world_from_part)
            for k, part in enumerate(backdrop.scene.parts)
        ],
        axis=1,
    )
    cells = np.column_stack(np.unravel_index(skin, field.values.shape[:3])).astype(np.float32)
    owned = np.split(cells, np.searchsorted(cells[:, 0], field.bounds[1:, 0, 0]))

    def cover(view: int) -> np.ndarray:
        placed = [
            transform_points(np.linalg.inv(pose).astype(np.float32), own)
            for pose, own in zip(grid_from_world[view], owned, strict=True)
        ]
        return outline(np.concatenate(placed), views[view].depth_camera, field.voxel, 1)

    covered = list(in_parallel(cover, range(len(views))))
    ground = backdrop.ground(covered, shrink)

    def gather(view: int) -> tuple[np.ndarray, np.ndarray]:
        return _tiles(backdrop, view, cameras[view], covered[view], ground, field.voxel)

    tiles, pixels = zip(*in_parallel(gather, range(len(views))), strict=True)
    world_from_pixel = np.array([camera.world_from_camera for camera in cameras])
    world_from_pixel[:, :3, :3] = world_from_pixel[:, :3, :3] @ np.linalg.inv(
        [camera.matrix for camera in cameras]
    )
    grid_from_pixel = (grid_from_world @ world_from_pixel[:, None])[..., :3, :].astype(np.float32)
    return neus.Rays(np.concatenate(tiles), np.concatenate(pixels), grid_from_pixel)


def _tiles(
    backdrop: Backdrop,
    index: int,
    camera: Camera,
    covered: np.ndarray,
    ground: Ground | None,
    voxel: float,
) -> tuple[np.ndarray, np.ndarray]:
    view, depth, box = backdrop.scene.views[index], backdrop.depths[index], backdrop.box
    size, grow = camera.size, camera.size[0] // view.depth_camera.size[0]
    wanted = cv2.resize(covered.astype(np.float32), size // neus.TILE, interpolation=cv2.INTER_AREA)
    top, left = np.nonzero(cv2.dilate((wanted > 0).astype(np.uint8), np.ones((3, 3))))
    down, across = np.divmod(np.arange(neus.TILE**2), neus.TILE)
    rows, columns = neus.TILE * top[:, None] + down, neus.TILE * left[:, None] + across
    halves = rows // grow, columns // grow
    colour = pictures.shrunk(view.image, 2 // grow)[rows, columns].astype(np.float32) / 255
    guesses = [cv2.resize(g, size)[rows, columns] for g in backdrop.guesses(index, covered, ground)]
    miss = neus.colour_cost(unlike_nearest(guesses, colour))

    x = (columns + 0.5 - camera.centre[0]) / camera.focal[0]
    y = (rows + 0.5 - camera.centre[1]) / camera.focal[1]
    voxels_per_depth = (np.sqrt(1 + x * x + y * y) / voxel).astype(np.float32)
    found, smooth = depth[halves], cv2.resize(np.minimum(depth, 1e6), size)[rows, columns]
    found = np.where(np.abs(smooth - found) < 2 * voxel, smooth, np.minimum(found, 1e6))
    trust = DEPTH_TRUST[view.support[halves]] * (found > 0)
    box_depths = camera.project(box.grown(BOX_MARGIN * box.diagonal).corners)[1]
    miss += _DEPTH_CLAIM * trust * (found < box_depths.max())
    far = (
        depth_of_ground(camera)[rows, columns]
        if ground
        else np.full(rows.shape, np.inf, np.float32)
    )
    occluded = (found > 0) & (found < box_depths.min())
    far = np.where(backdrop.scene.ignore[index][halves] | occluded, 0, far)
    pixels = np.dstack([colour, miss, found * voxels_per_depth, trust, far * voxels_per_depth])
    tiles = np.column_stack([np.full(len(top), index), neus.TILE * left, neus.TILE * top])
    return tiles.astype(np.int32), pixels.astype(np.float32)
