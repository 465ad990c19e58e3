"""What the frames show of the object that no still shape explains: a moving part, however plain."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.discovery.located import Located
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.hull import share_outside
from orbitwin.geometry.points import median_of_known
from orbitwin.geometry.raster import silhouette, splat
from orbitwin.geometry.visibility import Projection
from orbitwin.motion.silhouettes.likeness import grow_by_likeness
from orbitwin.runtime import progress
from orbitwin.runtime.threads import in_parallel
from orbitwin.vision import pictures
from orbitwin.vision.features import feature_maps

_SIDE = 200
_VOXELS = 56
_ODD_COLOUR = 80
_MOST_MISSES = 0.1  # of the views: a hand may hide the object in some
_LEAST_SHARE, _LEAST_VIEWS = 0.12, 0.25  # of the object's pixels, in this share of the views


@dataclass(frozen=True)
class SilhouetteResidual:
    cameras: list[Camera]  # small
    masks: np.ndarray  # [V, H, W]: the object
    moving: np.ndarray  # [V, H, W]: its pixels outside the outline of the still shape
    covered: np.ndarray  # [V, H, W]: its pixels where the still points lack their usual colour
    depths: np.ndarray  # [V, H, W]: of what stereo found standing still; 0 where unknown
    still: np.ndarray  # [N, 3]: the voxels of that shape, the masks' visual hull
    points: np.ndarray  # [M, 3]: those of discovery's points that lie in it

    @property
    def shares(self) -> np.ndarray:
        return self.moving.sum((1, 2)) / np.maximum(self.masks.sum((1, 2)), 1)

    @property
    def are_large(self) -> bool:
        return bool(np.quantile(self.shares, 1 - _LEAST_VIEWS) > _LEAST_SHARE)


def find_residual(located: Located, views: list[int], seed: int) -> SilhouetteResidual:
    found, trajectory = located.found, located.trajectory
    wide_views = [located.cloud.views.get(trajectory.frames[view]) for view in views]
    size = trajectory.cameras[0].resized(_SIDE / trajectory.cameras[0].size.max()).size
    cameras = [trajectory.cameras[view].at_size(size) for view in views]
    frames = progress.track(trajectory.frames[views].tolist(), "features")
    features = feature_maps(cameras, [located.footage.describe(k).tokens for k in frames], seed)
    resized = in_parallel(
        lambda view: cv2.resize(located.read(view), size, interpolation=cv2.INTER_AREA), views
    )
    images = list(resized)
    known = [silhouette(found.points, camera, found.spacing, 0) for camera in cameras]
    masks = np.array(grow_by_likeness(features, images, known))
    box = found.box.grown(0.05)
    voxel = box.diagonal / _VOXELS
    cells = np.moveaxis(np.indices(np.ceil(box.size / voxel).astype(int)), 0, -1).reshape(-1, 3)
    still = box.low + voxel * (cells + 0.5)
    still = still[_always_inside(still, cameras, masks)]
    neighbours = found.scene_points[found.scene_points[:, 2] > 3 * found.spacing]
    moving, depths = np.zeros_like(masks), np.zeros(masks.shape, np.float32)
    for view, (camera, mask) in enumerate(zip(cameras, masks, strict=True)):
        moving[view] = mask & ~silhouette(still, camera, voxel, 0.2)
        moving[view] &= ~silhouette(neighbours, camera, found.spacing, 0.5)
        if wide := wide_views[view]:
            sure = ndimage.grey_erosion(wide.depth * (wide.support >= 2), 3)
            depths[view] = cv2.resize(sure, camera.size, interpolation=cv2.INTER_NEAREST)
            # Clutter can look like the object, but stereo finds it standing apart.
            apart = (wide.support >= 3) & ~box.grown(0.6).contains(wide.points())
            moving[view] &= ~pictures.stretched(ndimage.binary_erosion(apart, iterations=2), camera)
        moving[view] = ndimage.binary_opening(moving[view])
    points = found.points[_always_inside(found.points, cameras, masks)]
    covered = masks & _unlike_usual(points, found.spacing, cameras, images)
    return SilhouetteResidual(cameras, masks, moving, covered, depths, still, points)


def _unlike_usual(
    points: np.ndarray, spacing: float, cameras: Sequence[Camera], images: Sequence[np.ndarray]
) -> np.ndarray:
    colours, places = np.full((len(cameras), len(points), 3), np.nan, np.float32), []
    for own, camera, image in zip(colours, cameras, images, strict=True):
        seen = Projection.of(points, camera)
        visible = seen.visible(splat(points, camera, spacing), 3 * spacing)
        own[visible] = seen.sample(image)[visible]
        places.append(seen.index)
    sums = np.zeros((len(cameras), *cameras[0].shape), np.float32)
    for total, place, own in zip(sums, places, colours - median_of_known(colours), strict=True):
        np.add.at(total, place, np.nan_to_num(np.sign(np.linalg.norm(own, axis=1) - _ODD_COLOUR)))
    return ndimage.uniform_filter(sums, (0, 3, 3)) > 0.05


def _always_inside(points: np.ndarray, cameras: Sequence[Camera], masks: np.ndarray) -> np.ndarray:
    framed = np.mean([camera.contains(*camera.project(points)) for camera in cameras], 0)
    return (share_outside(points, zip(cameras, masks, strict=True)) <= _MOST_MISSES) & (
        framed > 0.3
    )
