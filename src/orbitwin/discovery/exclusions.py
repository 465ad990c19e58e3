"""What the user clicked as not the object, taken out of its points and masks.

A negative point spoils the mask that SAM gives, so the thing under a click is segmented by itself.
Its points then prompt SAM in the other views, whose masks vote on them and are subtracted.
"""

from dataclasses import replace

import cv2
import numpy as np

from orbitwin.discovery.cloud_view import CloudView
from orbitwin.discovery.saliency import grow, need_points
from orbitwin.discovery.segment import Segmentation
from orbitwin.errors import ScanError
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.raster import silhouette
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.runtime import progress
from orbitwin.vision.footage import Footage
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import SURE, Mask
from orbitwin.vision.prompts import Prompts

_MARGIN = 0.4  # of a crop round a thing, as a share of its extent
_MOST_TAKEN = 0.6  # of the object's points in view; a reading that takes more is the object itself
_LEAST_FIT, _GOOD_FIT = 0.5, 0.85  # IoU of points: a mask is of the thing; and of all of it
_SIDE, _SLIVER = 960, 9  # pixels: at which masks are subtracted, and the widest rim that is left


def exclude_clicked(
    footage: Footage,
    trajectory: Trajectory,
    cloud: Cloud,
    segmentation: Segmentation,
    prompts: Prompts,
) -> Segmentation:
    if not prompts.excluded:
        return segmentation
    cameras = dict(zip(trajectory.frames.tolist(), trajectory.cameras, strict=True))
    clicked = {frame for frame, _ in prompts.excluded}
    if lacking := clicked - cameras.keys():
        index = footage.keys.frames[min(lacking)].source_index
        raise ScanError(f"Frame {index} has no camera. Click in another frame.")
    views = {
        frame: _view_cloud(cloud, cameras[frame], frame)
        for frame in sorted({*segmentation.masks, *clicked})
    }
    masks, gone = dict(segmentation.masks), np.zeros(len(cloud.points), bool)
    for frame, place in prompts.excluded:
        kept = [point for k, point in prompts.points if k == frame]
        thing = _thing_under(footage, frame, views[frame], place, segmentation.seeds, kept)
        points, things = _follow(footage, views, frame, thing)
        gone |= points
        masks |= {k: _subtract(masks[k], things[k], views[k]) for k in masks}
    seeds = segmentation.seeds & ~gone
    need_points(seeds.sum())
    return replace(segmentation, masks=masks, votes=segmentation.votes * ~gone, seeds=seeds)


def _thing_under(
    footage: Footage,
    frame: int,
    view: CloudView,
    place: np.ndarray,
    seeds: np.ndarray,
    kept: list[np.ndarray],
) -> Mask:
    """SAM's surest reading of a click that spares the object, and the places that are `kept`."""
    size, shown = view.camera.size, view.sides(seeds)[0]
    places = np.vstack([view.projection.pixels[shown] / size, place])
    reach = _MARGIN * np.ptp(places, axis=0).max()
    window = np.array([places.min(0) - reach, places.max(0) + reach])
    readings = footage.encode(footage.read(frame), window).prompt(place[None], places[:0])

    def rate(reading: tuple[Mask, float]) -> float:
        inside = reading[0].at(size)
        taken = (view.projection.sample(inside) & shown).sum() / max(shown.sum(), 1)
        columns, rows = view.camera.nearest_indices(np.reshape(kept, (-1, 2)) * size)
        if taken > _MOST_TAKEN or inside[rows, columns].any():
            return -taken
        return reading[1] * reading[0].stability

    return max(readings, key=rate)[0]


def _follow(
    footage: Footage, views: dict[int, CloudView], frame: int, thing: Mask
) -> tuple[np.ndarray, dict[int, Mask]]:
    """The points [N] of the `thing` that one frame shows, and its masks in all that show it."""
    first, things, ballots = views[frame], {frame: thing}, {frame: views[frame].ballot(thing, None)}
    start = points = (ballots[frame][0] > 0.5) & (first.beyond < 2)

    def fit(k: int, mask: Mask | None) -> float:
        return views[k].fit(mask, points, views[k].sides(points)) if mask else 0

    # Nearest first, so that each view has points to be prompted with, and adds some for the next.
    # The first were prompted with only a part of the thing, and get a second turn.
    distances = {
        k: np.linalg.norm(v.camera.position - first.camera.position) for k, v in views.items()
    }
    order = sorted(views.keys() - {frame}, key=distances.__getitem__)
    for k in progress.track(2 * order, "masks of what is not the object"):
        if fit(k, things.get(k)) > _GOOD_FIT:
            continue
        mask = views[k].segment(footage, k, 1.0 * points, points, _MARGIN)
        if fit(k, mask) > max(fit(k, things.get(k)), _LEAST_FIT):
            things[k], ballots[k] = mask, views[k].ballot(mask, None)
            yes, no = np.sum([*ballots.values()], 0)
            points = grow(first.points, start, yes > np.maximum(no, 0.5), first.voxel)
    for k in (k for k in order if fit(k, things.get(k)) <= _LEAST_FIT):
        shown = first.points[views[k].sides(points)[0]]
        things[k] = Mask.of(silhouette(shown, views[k].camera, first.voxel, 0))
    return points, things


def _view_cloud(cloud: Cloud, camera: Camera, frame: int) -> CloudView:
    """Where stereo has no depth, the cloud itself tells what is hidden."""
    view = CloudView.of(cloud.points, cloud.voxel, camera, cloud.views.get(frame))
    guessed = np.where(view.covered, -np.inf, 0)
    return replace(view, beyond=np.where(np.isnan(view.beyond), guessed, view.beyond))


def _subtract(mask: Mask, thing: Mask, view: CloudView) -> Mask:
    """Two masks never agree on a shared edge, so what is left of the thing's rim goes too."""
    size = view.camera.resized(_SIDE / view.camera.size.max()).size
    if not (mask.at(size) & thing.at(size)).any():
        return mask
    logits = np.minimum(mask.logits_at(size), -thing.logits_at(size))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_SLIVER, _SLIVER))
    is_thin = cv2.morphologyEx((logits > 0).astype(np.uint8), cv2.MORPH_TOPHAT, disc) > 0
    logits[is_thin & (cv2.dilate(thing.at(size).astype(np.uint8), disc, iterations=2) > 0)] = -SURE
    return Mask(logits.astype(np.float16), Mask.empty().window)
