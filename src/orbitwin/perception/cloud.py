"""A semi-dense cloud of the scene, with DINOv2 keys averaged over the views that see each point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from orbitwin import progress
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import group_means, voxel_groups
from orbitwin.perception import pictures
from orbitwin.perception.depth import DepthView, measure_depth
from orbitwin.settings import CloudSettings
from orbitwin.threads import in_parallel

_PIXELS = 480 * 360
_REACH = 0.9  # of the cameras' distance: the object that they circle lies within it
_VOXELS = 200  # across the frames' diagonal, at the object's distance
_MIN_VIEWS = 3
_MIN_POINTS = 200


@dataclass(frozen=True)
class Cloud:
    points: np.ndarray  # [N, 3]
    features: np.ndarray  # [N, 384]
    voxel: float  # the points' spacing
    views: list[DepthView]  # whole frames, small


def build_cloud(
    cameras: Sequence[Camera],
    read: Callable[[int], np.ndarray],
    describe: Callable[[np.ndarray], np.ndarray],
    settings: CloudSettings,
    seed: int,
) -> Cloud:
    """`read` gives a camera's picture, and `describe` a picture's grid of features."""
    gaze = orbit.gaze_point(cameras)
    distance = orbit.distance_to(cameras, gaze)
    chosen = orbit.spread_out(cameras, settings.views)
    pinholes = [_whole_frame(cameras[k]) for k in chosen]
    images = list(
        in_parallel(
            lambda k: pictures.resampled(read(chosen[k]), cameras[chosen[k]], pinholes[k]),
            range(len(chosen)),
        )
    )
    views = measure_depth(images, pinholes, gaze, 2, seed)
    field_of_view = np.median([np.linalg.norm(camera.size / camera.focal) for camera in cameras])
    voxel = float(distance * field_of_view / _VOXELS)
    reach = distance * min(_REACH, field_of_view)
    points = _pooled(views, gaze, reach, voxel)
    described = [views[k] for k in orbit.spread_out(pinholes, settings.feature_views)]
    features, seen = _mean_features(points, described, describe, voxel)
    if seen.sum() < _MIN_POINTS:
        raise ScanError(
            "The frames show too little depth where the camera looks. Walk round one object, keep "
            "it in the middle of the picture, and let nothing else move."
        )
    return Cloud(points[seen], features[seen].astype(np.float16), voxel, views)


def _whole_frame(camera: Camera) -> Camera:
    scale = min(1.0, np.sqrt(_PIXELS / camera.size.prod()))
    return pictures.window(camera, np.zeros(2), camera.size, scale)


def _pooled(views: list[DepthView], gaze: np.ndarray, reach: float, voxel: float) -> np.ndarray:
    """One point for each voxel near the gaze that several views found."""
    found = [view.points()[view.support > 0] for view in views]
    found = [points[np.linalg.norm(points - gaze, axis=1) < reach] for points in found]
    points = np.concatenate(found)
    if not len(points):
        return points
    groups = voxel_groups(points, voxel)
    finders = np.zeros(groups.max() + 1, int)
    for own in np.split(groups, np.cumsum([len(points) for points in found])):
        finders[own] += 1
    return group_means(groups, points)[finders >= _MIN_VIEWS]


def _mean_features(
    points: np.ndarray,
    views: list[DepthView],
    describe: Callable[[np.ndarray], np.ndarray],
    voxel: float,
) -> tuple[np.ndarray, np.ndarray]:
    grids, owners, patches, start = [], [], [], 0
    for view in progress.track(views, "features"):
        grid = describe(view.image)
        pixels, depth = view.depth_camera.project(points)
        inside = np.flatnonzero(view.depth_camera.contains(pixels, depth))
        column, row = pixels[inside].astype(int).T
        visible = inside[np.abs(view.depth[row, column] - depth[inside]) < 2 * voxel]
        column, row = (pixels[visible] / view.depth_camera.size * grid.shape[1::-1]).astype(int).T
        owners.append(visible)
        patches.append(start + row * grid.shape[1] + column)
        grids.append(grid.reshape(-1, grid.shape[2]))
        start += len(grids[-1])
    owner, patch = np.concatenate(owners), np.concatenate(patches)
    counts = np.bincount(owner, minlength=len(points))
    shares = (1 / counts[owner]).astype(np.float32)
    return csr_array((shares, (owner, patch)), (len(points), start)) @ np.concatenate(
        grids
    ), counts > 0
