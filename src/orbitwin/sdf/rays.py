"""The rays of one round of the fit, each with the cost of leaving its pixel to the backdrop."""

from collections.abc import Sequence

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.raster import silhouette
from orbitwin.geometry.transforms import transform_points
from orbitwin.geometry.visibility import at_indices
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf import neus
from orbitwin.sdf.backdrop import Backdrop, unlike_nearest
from orbitwin.sdf.carving import BOX_MARGIN
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.ground import Ground, depth_of_ground
from orbitwin.sdf.specular import Specular
from orbitwin.vision import pictures

# Both by a depth's support. The noise is in pixels: about twice the median error of stereo.
DEPTH_TRUST = np.array([0, 0.1, 0.35, 0.8, 1, 1, 1, 1, 1], np.float32) * 1.5
_DEPTH_NOISE = np.array([12, 12, 11, 8, 6, 4, 3, 2.2, 1.5], np.float32)
_LEAST_NOISE = 0.6  # voxels
_BULGE_NOISE = 4  # times more, for a convex surface that lies before its depth
_DEPTH_CLAIM = 0.5  # below 1, since stereo spreads the object over its background
_MASK_WEIGHT = 2.0  # a colour cost
# Pixels of the depth map: without a background, and with one, which places an edge better.
_MASK_BLUR = 0.5, 1.5
_HELD_WEIGHT = 0.1
_MUTED = 0.95  # of a highlight's loss
_LIKE_BACKDROP = 0.7  # a colour cost


def make_rays(
    backdrop: Backdrop, field: SdfGrid, skin: np.ndarray, shrink: int, speculars: Sequence[Specular]
) -> neus.Rays:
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

    def cover(view: int) -> tuple[np.ndarray, np.ndarray]:
        placed = [
            transform_points(np.linalg.inv(pose).astype(np.float32), own)
            for pose, own in zip(grid_from_world[view], owned, strict=True)
        ]
        points, small = np.concatenate(placed), cameras[view].resized(1 / neus.TILE)
        covered = silhouette(points, views[view].depth_camera, field.voxel, 1)
        return covered, _nearest_places(points[::5], small, field.voxel)

    covered, places = zip(*in_parallel(cover, range(len(views))), strict=True)
    ground = backdrop.ground(covered, shrink)

    def gather(view: int) -> tuple[np.ndarray, np.ndarray]:
        return _tiles(
            backdrop, view, cameras[view], covered[view], speculars[view], ground, field.voxel
        )

    tiles, pixels = zip(*in_parallel(gather, range(len(views))), strict=True)
    world_from_pixel = np.array([camera.world_from_camera for camera in cameras])
    world_from_pixel[:, :3, :3] = world_from_pixel[:, :3, :3] @ np.linalg.inv(
        [camera.matrix for camera in cameras]
    )
    grid_from_pixel = (grid_from_world @ world_from_pixel[:, None])[..., :3, :].astype(np.float32)
    # In the order of the cells that they meet, so that a sorted batch finds those in the cache.
    keys = [
        own[t[:, 2] // neus.TILE, t[:, 1] // neus.TILE]
        for own, t in zip(places, tiles, strict=True)
    ]
    order = np.argsort(np.concatenate(keys))
    return neus.Rays(np.concatenate(tiles), np.concatenate(pixels), grid_from_pixel, order)


def _nearest_places(points: np.ndarray, camera: Camera, voxel: float) -> np.ndarray:
    """For each pixel, how far through the `points` its nearest one stands, from 0 to 1."""
    pixels, depth = camera.project(points)
    drawn = np.full(camera.shape, 1e9)
    keys = np.round(depth / voxel) + np.arange(len(points)) / len(points)
    np.minimum.at(drawn, tuple(camera.nearest_indices(pixels)[::-1]), keys)
    return cv2.erode(drawn, np.ones((5, 5))) % 1


def _tiles(
    backdrop: Backdrop,
    index: int,
    camera: Camera,
    covered: np.ndarray,
    specular: Specular,
    ground: Ground | None,
    voxel: float,
) -> tuple[np.ndarray, np.ndarray]:
    view, depth, box = backdrop.scene.views[index], backdrop.depths[index], backdrop.box
    size, grow = camera.size, camera.size[0] // view.depth_camera.size[0]
    wanted = cv2.resize(covered.astype(np.float32), size // neus.TILE, interpolation=cv2.INTER_AREA)
    top, left = np.nonzero(cv2.dilate((wanted > 0).astype(np.uint8), np.ones((3, 3))))
    down, across = np.divmod(np.arange(neus.TILE**2), neus.TILE)
    rows, columns = neus.TILE * top[:, None] + down, neus.TILE * left[:, None] + across
    wholes, halves = rows * size[0] + columns, rows // grow * depth.shape[1] + columns // grow
    colour = at_indices(pictures.shrunk(view.image, 2 // grow), wholes) / np.float32(255)
    predictions = [
        at_indices(cv2.resize(g, size), wholes)
        for g in backdrop.predictions(index, covered, ground)
    ]
    mask, has_background = backdrop.scene.masks[index], bool(backdrop.scene.wide_views)
    background_cost = (
        neus.colour_cost(unlike_nearest(predictions, colour))
        if has_background
        else np.ones(wholes.shape, np.float32)
    )

    slopes = camera.slopes()
    x, y = slopes[0, :, 0][columns], slopes[:, 0, 1][rows]
    voxels_per_depth = np.sqrt(1 + x * x + y * y) / np.float32(voxel)
    depth, support = np.minimum(depth, 1e6), at_indices(view.support, halves)
    found, smooth = at_indices(depth, halves), at_indices(cv2.resize(depth, size), wholes)
    found = np.where(np.abs(smooth - found) < 2 * voxel, smooth, found)
    trust = DEPTH_TRUST[support] * (found > 0)
    box_depths = camera.project(box.grown(BOX_MARGIN * box.diagonal).corners)[1]
    background_cost += _DEPTH_CLAIM * trust * (found < box_depths.max())
    if mask is not None:
        # SAM fills gaps and loses thin things, so its word yields to stereo's.
        soft = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), _MASK_BLUR[has_background])
        side, is_behind = (
            2 * at_indices(cv2.resize(soft, size), wholes) - 1,
            found > box_depths.max(),
        )
        doubt = np.minimum(trust, 1) * ((side > 0) == is_behind) * has_background
        background_cost += _MASK_WEIGHT * side * (1 - doubt)
    far = at_indices(depth_of_ground(camera), wholes) if ground else np.float32(np.inf)
    occluded = (found > 0) & (found < box_depths.min())
    ignored = at_indices(backdrop.scene.ignore[index], halves)
    far = np.where(ignored | occluded, 0, far)
    noise = _DEPTH_NOISE[support] * np.float32(backdrop.pixel / voxel)
    # What looks like the backdrop is no highlight, but a place where the surface must go.
    weight = 1 - _MUTED * at_indices(specular.highlight, halves) * np.clip(
        2 * (background_cost - _LIKE_BACKDROP), 0, 1
    )
    if not has_background:
        weight = weight * (mask is not None)
        # No frame shows a finger's place to be empty, so a hand counts faintly as background.
        far, weight = np.where(ignored, np.inf, far), np.where(ignored, _HELD_WEIGHT, weight)
        background_cost, trust = (
            np.where(ignored, 1 - _MASK_WEIGHT, background_cost),
            trust * ~ignored,
        )
    distances = found * voxels_per_depth, trust, far * voxels_per_depth
    noises = noise * (1 + _BULGE_NOISE * at_indices(specular.bulge, halves)), noise
    pixels = np.dstack(
        [colour, background_cost, *distances, weight, *np.maximum(noises, _LEAST_NOISE)]
    )
    tiles = np.column_stack([np.full(len(top), index), neus.TILE * left, neus.TILE * top])
    return tiles.astype(np.int32), pixels.astype(np.float32, copy=False)
