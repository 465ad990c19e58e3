"""The views that the surface is fitted to: close cuts round the box, with fine depth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.perception import pictures
from orbitwin.perception.depth import DepthView, measure_depth, view_from
from orbitwin.perception.regions import Outskirts
from orbitwin.settings import ViewSettings
from orbitwin.surface.field import Part, swept_points
from orbitwin.surface.parts import separate, without_hands
from orbitwin.threads import in_parallel

_MARGIN = 0.12  # of the box's diagonal, round the object in each picture


@dataclass(frozen=True)
class CloseUps:
    chosen: np.ndarray  # [V]: each view's position among the cameras
    views: list[DepthView]
    parts: list[Part]  # with their poses in these views


def close_ups(
    cameras: Sequence[Camera],
    usable: np.ndarray,
    read: Callable[[int], np.ndarray],
    parts: Sequence[Part],
    wide_views: Sequence[DepthView],
    outskirts: Sequence[Outskirts],
    spacing: float,
    settings: ViewSettings,
    seed: int,
) -> CloseUps:
    """`parts` have a pose for each camera, and `read` gives its picture."""
    points = swept_points(parts)
    box, points = Box.around(points), points[:: len(points) // 2000 + 1]
    holding = np.flatnonzero(
        usable & [camera.contains(*camera.project(points)).mean() > 0.15 for camera in cameras]
    )
    chosen = holding[orbit.spread_out([cameras[k] for k in holding.tolist()], settings.views)]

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
        if wide := view_from(view.camera, wide_views):
            _add_distant_depth(view, wide, view.camera.project(box.corners)[1].max())
    posed = [Part(part.points, part.world_from_part[chosen]) for part in parts]
    if len(parts) > 1:
        views, posed = separate(views, posed, spacing, seed)
        positions = KDTree([camera.position for camera in cameras])
        described = positions.query([seen.camera.position for seen in outskirts])[1]
        for index, part in enumerate(parts[1:], 1):
            sightings = list(zip(outskirts, part.world_from_part[described], strict=True))
            posed[index] = replace(
                posed[index], points=without_hands(posed[index], sightings, spacing)
            )
    return CloseUps(chosen, views, posed)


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
