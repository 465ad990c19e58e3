"""Signs that what stands out in the middle of the frames does not stand still in the scene."""

import cv2
import numpy as np

from orbitwin.geometry.raster import silhouette
from orbitwin.vision import pictures
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import salient_patches
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.stereo import DepthView

_LEAST_DEPTH = 0.5  # of the frame's share of pixels with a depth, on a thing that stands still
_LEAST_MIDDLE, _LEAST_MET = 0.12, 0.1  # that the object covers of the middle; of what is salient


def eludes_stereo(footage: Footage, cloud: Cloud) -> bool:
    """Whether it has no depth, unlike a bare floor."""
    shares = []
    for view, salient in _salient_in_views(footage, cloud):
        found = view.support > 1
        shares.append([found[pictures.stretched(salient, view.depth_camera)].mean(), found.mean()])
    on_it, anywhere = np.median(shares, 0)
    return bool(on_it < _LEAST_DEPTH * anywhere)


def is_elsewhere(footage: Footage, cloud: Cloud, points: np.ndarray) -> bool:
    """Whether it is not at the `points` that were found standing still."""
    size = np.array([100, 100])
    cameras = [cloud.views[frame].camera.at_size(size) for frame in cloud.glanced]
    drawn = np.array([silhouette(points, c, cloud.voxel, 0) for c in cameras], np.float32)
    if np.median(drawn[:, 30:70, 30:70].mean((1, 2))) >= _LEAST_MIDDLE:
        return False
    pairs = zip(drawn, _salient_in_views(footage, cloud), strict=True)
    met = [cv2.resize(own, salient.shape[::-1])[salient].mean() for own, (_, salient) in pairs]
    return bool(np.median(met) < _LEAST_MET)


def _salient_in_views(footage: Footage, cloud: Cloud) -> list[tuple[DepthView, np.ndarray]]:
    salient = salient_patches(footage.tokens(cloud.glanced))
    return [(cloud.views[k], own) for k, own in zip(cloud.glanced, salient, strict=True)]
