"""The views that the surface is fitted to: close cuts round the box, with fine depth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from orbitwin.capture.originals import Originals
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.field import Part, swept_points
from orbitwin.sdf.part_depth import depth_on_part, fill_recesses, merged
from orbitwin.settings import ViewSettings
from orbitwin.vision import pictures
from orbitwin.vision.masks import Mask
from orbitwin.vision.stereo import DepthView, blank, measure_depth

_MARGIN, _NEAR = 0.12, 0.03  # of the box's diagonal: round the object in a picture; in full detail
_WORTH_READING = 1.5  # times a key frame's size, from which its photo is read again


@dataclass(frozen=True)
class Crops:
    chosen: np.ndarray  # [V]: each view's position among the cameras
    views: list[DepthView]
    owners: list[np.ndarray]  # with joints: the one part whose stereo found each depth, or -1


def crop_views(
    cameras: Sequence[Camera],
    read: Callable[[int], np.ndarray],
    moving: dict[int, Mask],
    parts: Sequence[Part],
    segments: Sequence[np.ndarray],
    wide_views: dict[int, DepthView],
    settings: ViewSettings,
    seed: int,
    originals: Originals | None = None,
) -> Crops:
    """For each camera, `parts` have a pose and `read` a picture. Each joint has its `segments`.
    A small object is cut from the `originals`, where those are larger photos. If the background
    moves against the object, stereo sees only what lies in the `moving` masks."""
    points = swept_points(parts)
    box, points = Box.around(points), points[:: len(points) // 2000 + 1]
    holding = np.flatnonzero([c.contains(*c.project(points)).mean() > 0.15 for c in cameras])
    if segments:  # a joint may move while the camera rests
        chosen = holding[evenly(len(holding), settings.views)]
    else:
        chosen = holding[orbit.spread_out([cameras[k] for k in holding.tolist()], settings.views)]

    def cut(view: int) -> tuple[np.ndarray, Camera]:
        camera = cameras[view]
        pixels, depth = camera.project(points)
        span = _span(box, camera)
        low = np.maximum(pixels[depth > 0].min(0) - _MARGIN * span, 0)
        high = np.minimum(pixels[depth > 0].max(0) + _MARGIN * span, camera.size)
        scale = settings.object_pixels / span
        image = _larger_photo(originals, view, camera, scale)
        image = read(view) if image is None else image
        whole = camera.at_size(np.array(image.shape[1::-1]))
        pinhole = pictures.window(camera, low, high, min(scale, whole.size[0] / camera.size[0]))
        return pictures.resampled(image, whole, pinhole), pinhole

    images, pinholes = zip(*in_parallel(cut, chosen), strict=True)
    blanked = [
        blank(image, moving[k].in_window(cameras[k], pinhole)) if k in moving else image
        for k, image, pinhole in zip(chosen.tolist(), images, pinholes, strict=True)
    ]
    details = [_round_object(points, box, pinhole.resized(0.5)) for pinhole in pinholes]
    views = measure_depth(blanked, pinholes, box.centre, 3, seed, details=details)
    for k, view in zip(chosen.tolist(), views, strict=True):
        if wide := wide_views.get(k):
            _add_distant_depth(view, wide, view.camera.project(box.corners)[1].max())
    owners: list[np.ndarray] = []
    if segments:
        rivals = [
            depth_on_part(part.points, part.world_from_part[chosen], own[chosen], views, seed)
            for part, own in zip(parts[1:], segments, strict=True)
        ]
        views, owners = merged(fill_recesses(views, box.centre, seed), rivals)
    # The fit gets the whole pictures, in which an edge is the object's and not its mask's.
    views = [replace(view, image=image) for view, image in zip(views, images, strict=True)]
    return Crops(chosen, views, owners)


def _span(box: Box, camera: Camera) -> float:
    """The box's diagonal, in pixels."""
    return float(camera.focal[0] * box.diagonal / np.linalg.norm(camera.position - box.centre))


def _round_object(points: np.ndarray, box: Box, camera: Camera) -> np.ndarray:
    """The pixels in and near the `points`' convex hull."""
    span = _span(box, camera)
    hull = cv2.convexHull(np.clip(camera.project(points)[0], -1e4, 1e4).astype(np.int32))
    drawn = cv2.fillConvexPoly(np.zeros(camera.shape, np.uint8), hull, 1)
    return cv2.polylines(drawn, [hull], True, 1, int(2 * _NEAR * span) + 1) > 0


def _larger_photo(
    originals: Originals | None, view: int, camera: Camera, scale: float
) -> np.ndarray | None:
    """At up to `scale` times the key frame's size. A clip would have to be decoded again."""
    if originals is None or not (frame := originals.frames[view]).source_name:
        return None
    side = min(round(scale * camera.size.max()), max(frame.size))
    if side < _WORTH_READING * camera.size.max():
        return None
    return dict(originals.read({view: side}))[view]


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
