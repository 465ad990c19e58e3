"""Stereo for an object with moving parts, and which surface belongs to which part.

A part holds still for cameras that are moved with it, so stereo runs once in each part's frame. A
point belongs to a part if that part's stereo finds it and no view, in any pose, sees through it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry.box import Box
from orbitwin.geometry.points import clusters, group_means, voxel_groups
from orbitwin.geometry.transforms import transform_points
from orbitwin.perception.depth import DepthView, measure_depth
from orbitwin.perception.pictures import SIZE_STEP
from orbitwin.perception.regions import Outskirts
from orbitwin.surface.field import Part

# How far a part may go on beyond its tracks: of their extent, and of the object's longest side.
_REACH, _LEAST_REACH = 0.3, 0.25
_LEAST_HITS = 3
_HAND_SHARE = 0.75  # of the views; a part's rim shares its patches with the background in some


def separate(
    views: list[DepthView], parts: Sequence[Part], spacing: float, seed: int
) -> tuple[list[DepthView], list[Part]]:
    """`views` have the base's depth. Gives them with every part's, and the parts' clouds."""
    own = [views, *(_depth_on(part, views, seed) for part in parts[1:])]
    merged, winners = [], []
    for rivals in zip(*own, strict=True):
        supports = np.array([rival.support for rival in rivals])
        best = len(parts) - 1 - supports[::-1].argmax(0)
        merged.append(
            replace(
                rivals[0],
                depth=np.choose(best, [rival.depth for rival in rivals]),
                support=supports.max(0),
            )
        )
        # While a joint rests, its part and the base match equally well, and neither wins.
        winners.append(np.where(np.sort(supports, 0)[-2] == 0, best, -1))

    moving = []
    for index, part in enumerate(parts[1:], 1):
        undo = np.linalg.inv(part.world_from_part)
        won = [
            transform_points(pose, view.points()[winner == index])
            for pose, view, winner in zip(undo, own[index], winners, strict=True)
        ]
        points = np.concatenate([*won, part.points])
        groups = voxel_groups(points, spacing)
        points = group_means(groups, points)[np.bincount(groups) >= 2 * _LEAST_HITS]
        moving.append(_confirmed(part, points, merged, spacing))
    # The base's cloud still holds the other parts wherever they rested.
    points = parts[0].points[~_swept_by(moving, parts[0].points, spacing)]
    return merged, [_confirmed(parts[0], points, merged, spacing), *moving]


def _confirmed(part: Part, points: np.ndarray, views: list[DepthView], spacing: float) -> Part:
    beyond = np.array(
        [
            view.beyond(transform_points(pose, points))
            for view, pose in zip(views, part.world_from_part, strict=True)
        ]
    )
    hits, through = (np.abs(beyond) < spacing).sum(0), (beyond > 3 * spacing).sum(0)
    points = points[(hits >= max(_LEAST_HITS, 0.08 * len(views))) & (through < 1.5 + 0.3 * hits)]
    return replace(part, points=_largest_pieces(points, spacing)) if len(points) > 20 else part


def without_hands(
    part: Part, sightings: Sequence[tuple[Outskirts, np.ndarray]], spacing: float
) -> np.ndarray:
    """A moving part's points, less those of what pushes it. Each sighting has the part's pose."""
    covered = np.mean(
        [seen.cover(transform_points(pose, part.points)) for seen, pose in sightings], 0
    )
    own = covered < _HAND_SHARE
    # A part that overfills the frames also reaches in from their edges.
    return _largest_pieces(part.points[own], spacing) if own.mean() > 0.25 else part.points


def _depth_on(part: Part, views: list[DepthView], seed: int) -> list[DepthView]:
    """Depth by stereo in the part's frame, only near the part."""
    box = Box.around(part.points)
    box = box.grown(max(_REACH * box.diagonal, _LEAST_REACH))
    cuts, cameras = [], []
    for view, pose in zip(views, np.linalg.inv(part.world_from_part), strict=True):
        camera = view.camera.moved(pose)
        steps = camera.project(box.corners)[0] / SIZE_STEP
        low = np.clip(np.floor(steps.min(0)) * SIZE_STEP, 0, camera.size - 2 * SIZE_STEP).astype(
            int
        )
        high = np.clip(np.ceil(steps.max(0)) * SIZE_STEP, low + 2 * SIZE_STEP, camera.size).astype(
            int
        )
        cuts.append(view.image[low[1] : high[1], low[0] : high[0]].copy())
        cameras.append(camera.pinhole_window(low, high - low))
    results = []
    for view, found in zip(views, measure_depth(cuts, cameras, box.centre, 3, seed), strict=True):
        left, top = np.round((view.camera.centre - found.camera.centre) / 2).astype(int)
        window = np.s_[top : top + found.depth.shape[0], left : left + found.depth.shape[1]]
        depth, support, near = (
            np.zeros_like(view.depth),
            np.zeros_like(view.support),
            box.contains(found.points()),
        )
        depth[window], support[window] = found.depth * near, found.support * near
        results.append(replace(view, depth=depth, support=support))
    return results


def _swept_by(parts: Sequence[Part], points: np.ndarray, reach: float) -> np.ndarray:
    """Which world points the parts pass through."""
    swept = np.zeros(len(points), bool)
    for part in parts:
        tree = KDTree(part.points)
        for pose in np.linalg.inv(part.world_from_part):
            swept[~swept] = (
                tree.query(transform_points(pose, points[~swept]), distance_upper_bound=reach)[0]
                < reach
            )
    return swept


def _largest_pieces(points: np.ndarray, spacing: float) -> np.ndarray:
    label = clusters(points, 2.5 * spacing)
    sizes = np.bincount(label)
    return points[sizes[label] > 0.15 * sizes.max()]
