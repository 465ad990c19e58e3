"""Stereo for an object with moving parts.

A part holds still for cameras that are moved with it, so stereo runs once in each part's frame.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.vision import pictures
from orbitwin.vision.pictures import SIZE_STEP
from orbitwin.vision.stereo import DepthView, measure_depth

# How far a part may go on beyond its tracks: of their extent, and of the object's longest side.
_REACH, _LEAST_REACH = 0.3, 0.25
_LEAST_VIEWS = 4
_NARROW_DEG = 4.5  # between views that see the same inside


def depth_on_part(
    points: np.ndarray,
    world_from_part: np.ndarray,
    segments: np.ndarray,
    views: list[DepthView],
    seed: int,
) -> list[DepthView]:
    """Each segment of linked views is matched by itself, so its unknown offset does not matter."""
    found = [replace(view, depth=0 * view.depth, support=0 * view.support) for view in views]
    box = Box.around(points)
    box = box.grown(max(_REACH * box.diagonal, _LEAST_REACH))
    for segment in np.unique(segments):
        if len(linked := np.flatnonzero(segments == segment).tolist()) >= _LEAST_VIEWS:
            _match_in(box, np.linalg.inv(world_from_part[linked]), [found[k] for k in linked], seed)
    return found


def _match_in(box: Box, part_from_world: np.ndarray, views: list[DepthView], seed: int) -> None:
    crops, cameras = [], []
    for view, pose in zip(views, part_from_world, strict=True):
        camera = view.camera.moved(pose)
        steps, least = camera.project(box.corners)[0] / SIZE_STEP, 2 * SIZE_STEP
        low = np.clip(np.floor(steps.min(0)) * SIZE_STEP, 0, camera.size - least).astype(int)
        high = np.clip(np.ceil(steps.max(0)) * SIZE_STEP, low + least, camera.size).astype(int)
        crops.append(view.image[low[1] : high[1], low[0] : high[0]].copy())
        cameras.append(camera.pinhole_window(low, high - low))
    for view, found in zip(views, measure_depth(crops, cameras, box.centre, 3, seed), strict=True):
        left, top = np.round((view.camera.centre - found.camera.centre) / 2).astype(int)
        window = np.s_[top : top + found.depth.shape[0], left : left + found.depth.shape[1]]
        near = box.contains(found.points())
        view.depth[window], view.support[window] = found.depth * near, found.support * near


def fill_recesses(views: list[DepthView], target: np.ndarray, seed: int) -> list[DepthView]:
    """Fill gaps by narrow-baseline stereo on brightened pictures: what shows through an opening
    is dark, and shared only by the nearest frames."""
    lifted = np.round(255 * np.linspace(0, 1, 256) ** 0.5).astype(np.uint8)
    images = [pictures.shrunk(lifted[view.image], 2) for view in views]
    cameras = [view.depth_camera for view in views]
    for view, near in zip(
        views, measure_depth(images, cameras, target, 2, seed, _NARROW_DEG), strict=True
    ):
        gap = (view.support == 0) & (pictures.enlarged(near.support, 2) > 0)
        view.depth[gap], view.support[gap] = pictures.enlarged(near.depth, 2)[gap], 1
    return views


def merged(
    views: list[DepthView], on_parts: Sequence[list[DepthView]]
) -> tuple[list[DepthView], list[np.ndarray]]:
    """The best supported depth in each pixel, and the one part that found it, or -1."""
    best_views, owners = [], []
    for rivals in zip(views, *on_parts, strict=True):
        supports = np.array([rival.support for rival in rivals])
        best = len(on_parts) - supports[::-1].argmax(0)
        depth = np.choose(best, [rival.depth for rival in rivals])
        best_views.append(replace(rivals[0], depth=depth, support=supports.max(0)))
        # While a joint rests, its part and the base match equally well, and neither wins.
        second = np.sort(supports, 0)[-2]
        owners.append(
            np.where((second <= 1) & (supports.max(0) > second), best, -1).astype(np.int8)
        )
    return best_views, owners
