"""The views that the surface is fitted to: close cuts round the box, with fine depth."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.perception import pictures
from orbitwin.perception.depth import DepthView, measure_depth
from orbitwin.settings import ViewSettings
from orbitwin.threads import in_parallel

_MARGIN = 0.12  # of the box's diagonal, round the object in each picture


def close_views(
    cameras: Sequence[Camera],
    read: Callable[[int], np.ndarray],
    points: np.ndarray,
    wide_views: Sequence[DepthView],
    settings: ViewSettings,
    seed: int,
) -> list[DepthView]:
    """`points` lie on the object, and `read` gives a camera's picture."""
    box, points = Box.around(points), points[:: len(points) // 2000 + 1]
    holding = [
        k
        for k, camera in enumerate(cameras)
        if camera.contains(*camera.project(points)).mean() > 0.15
    ]
    chosen = np.array(holding)[orbit.spread_out([cameras[k] for k in holding], settings.views)]

    def cut(view: int) -> tuple[np.ndarray, Camera]:
        camera = cameras[view]
        pixels, depth = camera.project(points)
        span = camera.focal[0] * box.diagonal / np.linalg.norm(camera.position - box.centre)
        low = np.maximum(pixels[depth > 0].min(0) - _MARGIN * span, 0)
        high = np.minimum(pixels[depth > 0].max(0) + _MARGIN * span, camera.size)
        pinhole = pictures.window(camera, low, high, min(settings.object_pixels / span, 1))
        return pictures.resampled(read(view), camera, pinhole), pinhole

    images, pinholes = zip(*in_parallel(cut, chosen), strict=True)
    views = measure_depth(images, pinholes, box.centre, 3, seed)
    for view in views:
        for wide in wide_views:
            if np.allclose(wide.camera.position, view.camera.position):
                _add_distant_depth(view, wide, view.camera.project(box.corners)[1].max())
    return views


def _add_distant_depth(view: DepthView, wide: DepthView, beyond: float) -> None:
    """What is far behind the object leaves a close cut in the next view; a whole frame keeps it."""
    warp = wide.depth_camera.matrix @ np.linalg.inv(view.depth_camera.matrix)
    warp[:2, 2] += (warp[0, 0] - 1) / 2  # between indices
    distant = wide.depth * (wide.depth > beyond)
    depth = cv2.warpAffine(
        distant, warp[:2], view.depth_camera.size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    )
    gap = (view.depth == 0) & (depth > 0)
    view.depth[gap], view.support[gap] = depth[gap], 1
