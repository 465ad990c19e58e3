"""Stereo for an object with moving parts, and which surface belongs to which part.

A part holds still for cameras that are moved with it, so stereo runs once in each part's frame. A
point belongs to a part if that part's stereo finds it and no view, in any pose, sees through it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.points import clusters, group_means, voxel_groups
from orbitwin.geometry.transforms import transform_points
from orbitwin.perception.depth import DepthView, measure_depth
from orbitwin.surface.field import Part

_REACH = 0.45  # of the object's longest side: how far a part may go on beyond its tracks
_LEAST_HITS = 3


def separate(views: list[DepthView], parts: Sequence[Part], spacing: float, seed: int) -> tuple[list[DepthView], list[Part]]:
    """`views` have the base's depth. Gives them with every part's, and the parts with full clouds."""
    own = [views, *(_depth_on(part, views, seed) for part in parts[1:])]
    merged, winners = [], []
    for rivals in zip(*own, strict=True):
        supports = np.array([rival.support for rival in rivals])
        best = supports.argmax(0)
        merged.append(replace(rivals[0], depth=np.choose(best, [rival.depth for rival in rivals]), support=supports.max(0)))
        # While a joint rests, its part and the base match equally well, and neither wins.
        winners.append(np.where(np.sort(supports, 0)[-2] == 0, best, -1))

    separated = []
    for index, part in enumerate(parts):
        points = part.points
        if index:
            undo = np.linalg.inv(part.world_from_part)
            won = [transform_points(pose, view.points()[winner == index]) for pose, view, winner in zip(undo, own[index], winners, strict=True)]
            points = np.concatenate([*won, part.points])
            groups = voxel_groups(points, spacing)
            points = group_means(groups, points)[np.bincount(groups) >= 2 * _LEAST_HITS]
        placed = [transform_points(pose, points) for pose in part.world_from_part]
        hits = sum(np.abs(view.beyond(there)) < spacing for view, there in zip(own[index], placed, strict=True))
        through = sum(view.beyond(there) > 3 * spacing for view, there in zip(merged, placed, strict=True))
        points = points[(hits >= _LEAST_HITS) & (through < 1.5 + 0.3 * hits)]
        separated.append(replace(part, points=_largest_pieces(points, spacing) if len(points) > 20 else part.points))
    return merged, separated


def _depth_on(part: Part, views: list[DepthView], seed: int) -> list[DepthView]:
    box = Box.around(part.points)
    cameras = [view.camera.moved(pose) for view, pose in zip(views, np.linalg.inv(part.world_from_part), strict=True)]
    found = measure_depth([view.image for view in views], cameras, box.centre, 3, seed)
    near = [box.grown(_REACH).contains(view.points()) for view in found]
    return [replace(view, depth=own.depth * kept, support=own.support * kept) for view, own, kept in zip(views, found, near, strict=True)]


def _largest_pieces(points: np.ndarray, spacing: float) -> np.ndarray:
    label = clusters(points, 2.5 * spacing)
    sizes = np.bincount(label)
    return points[sizes[label] > 0.15 * sizes.max()]
