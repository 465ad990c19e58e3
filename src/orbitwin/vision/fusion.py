"""A semi-dense cloud of the scene, with DINOv2 keys averaged over the views that see each point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly, group_means, voxel_groups
from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime import progress
from orbitwin.runtime.threads import in_parallel
from orbitwin.settings import CloudSettings
from orbitwin.vision import pictures
from orbitwin.vision.features import FeatureMap, Patches, feature_maps
from orbitwin.vision.stereo import DepthView, measure_depth

_PIXELS = 480 * 360
_REACH = 0.9  # of the cameras' distance: the object that they circle lies within it
_VOXELS = 200  # across the frames' diagonal, at the object's distance
_MIN_VIEWS = 3
_MIN_POINTS = 200


@dataclass(frozen=True)
class Cloud:
    points: np.ndarray  # [N, 3]
    features: np.ndarray  # [N, 384]
    summary: np.ndarray  # [384]: the views' mean [CLS] key
    voxel: float  # the points' spacing
    views: list[DepthView]  # whole frames, small
    looks: list[FeatureMap]  # of the views that have features

    def moved(self, new_from_world: np.ndarray) -> "Cloud":
        return Cloud(
            transform_points(new_from_world, self.points),
            self.features,
            self.summary,
            self.voxel * np.cbrt(np.linalg.det(new_from_world)),
            [view.moved(new_from_world) for view in self.views],
            [look.moved(new_from_world) for look in self.looks],
        )

    def following(self, before: Sequence[Camera], after: Sequence[Camera]) -> "Cloud":
        """Once the cameras that it was made with have been adjusted."""
        poses = np.array([camera.world_from_camera for camera in before])

        def adjusted(camera: Camera) -> Camera:
            k = int(np.abs(poses - camera.world_from_camera).sum((1, 2)).argmin())
            focal = camera.focal * after[k].focal / before[k].focal
            return replace(camera, world_from_camera=after[k].world_from_camera, focal=focal)

        return replace(
            self,
            views=[replace(view, camera=adjusted(view.camera)) for view in self.views],
            looks=[replace(look, camera=adjusted(look.camera)) for look in self.looks],
        )


def build_cloud(
    cameras: Sequence[Camera],
    read: Callable[[int], np.ndarray],
    describe: Callable[[np.ndarray], Patches],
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
    reach = distance * min(_REACH, float(field_of_view))
    points = _pooled(views, gaze, reach, voxel)
    points = points[~_seen_through(points, views, voxel)]
    # Even in time, since a part may move while the camera rests.
    described = [views[k] for k in evenly(len(views), settings.feature_views)]
    grids = [describe(view.image) for view in progress.track(described, "features")]
    features, seen = _mean_features(points, described, [grid.keys for grid in grids], voxel)
    if seen.sum() < _MIN_POINTS:
        raise ScanError(
            "The frames show too little depth where the camera looks. Walk round one object, keep "
            "it in the middle of the picture, and let nothing else move."
        )
    looks = feature_maps([view.camera for view in described], [grid.tokens for grid in grids], seed)
    summary = np.mean([grid.summary for grid in grids], 0)
    return Cloud(points[seen], features[seen].astype(np.float16), summary, voxel, views, looks)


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


def _seen_through(points: np.ndarray, views: list[DepthView], voxel: float) -> np.ndarray:
    """The ghosts that a moving lid or hand leaves where it rested or seemed to."""
    beyond = np.array(list(in_parallel(lambda view: view.beyond(points) / voxel, views)))
    return (beyond > 4).sum(0) > 2 + 0.5 * (np.abs(beyond) < 1.5).sum(0)


def _mean_features(
    points: np.ndarray,
    views: list[DepthView],
    grids: list[np.ndarray],
    voxel: float,
) -> tuple[np.ndarray, np.ndarray]:
    owners, patches, start = [], [], 0
    for view, grid in zip(views, grids, strict=True):
        pixels, depth = view.depth_camera.project(points)
        inside = np.flatnonzero(view.depth_camera.contains(pixels, depth))
        column, row = pixels[inside].astype(int).T
        visible = inside[np.abs(view.depth[row, column] - depth[inside]) < 2 * voxel]
        column, row = (pixels[visible] / view.depth_camera.size * grid.shape[1::-1]).astype(int).T
        owners.append(visible)
        patches.append(start + row * grid.shape[1] + column)
        start += grid[..., 0].size
    owner, patch = np.concatenate(owners), np.concatenate(patches)
    counts = np.bincount(owner, minlength=len(points))
    shares = (1 / counts[owner]).astype(np.float32)
    keys = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    return csr_array((shares, (owner, patch)), (len(points), start)) @ keys, counts > 0
