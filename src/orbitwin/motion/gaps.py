"""Joint values where no track follows the part, such as while a lid is edge on or behind an arm.

Tracks give only the changes of value within each stretch that they cover. Each stretch, and each
view between them, is shifted to where stereo sees through the part least, by Viterbi's algorithm.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orbitwin.geometry.transforms import transform_each, transform_points
from orbitwin.motion.joints import MovingPart
from orbitwin.perception.depth import DepthView

LEAST_LINKS = 3
_SHIFTS = np.linspace(-1, 1, 161)
_REACH = 0.5, 1.6  # of the shifts: a slider's, a hinge's
_JUMP_COST = 2.0  # of a shift by the whole reach, against a view that sees through every point
_RANGE_COST = 2.5
_POINTS = 300
_DOUBTFUL = 0.35  # share of the points seen through


def bridge_gaps(
    part: MovingPart,
    views: Sequence[DepthView | None],
    world_from_parent: np.ndarray,
    spacing: float,
) -> MovingPart:
    """`views` has, for each camera, its depth as if nothing moved."""
    joint, shifts = part.joint, _SHIFTS * _REACH[part.joint.is_hinge]
    stretch = np.cumsum([0, *(part.links < LEAST_LINKS)])
    main = np.bincount(stretch[part.born]).argmax()
    points = part.points[stretch[part.born] == main]
    points = points[:: len(points) // _POINTS + 1]
    through, costs = np.zeros((2, len(views), len(shifts)))
    for index, view in enumerate(views):
        if view and stretch[index] != main:
            poses = (
                world_from_parent[index]
                @ replace(joint, values=joint.values[index] + shifts).parent_from_child()
            )
            placed = np.concatenate([transform_points(pose, points) for pose in poses])
            beyond = view.beyond(placed).reshape(len(shifts), -1) / spacing
            through[index] = (beyond > 3).mean(1)
            sunken = (placed[:, 2] < -spacing).reshape(len(shifts), -1).mean(1)
            # Being hidden costs a little, or the part would hide in its parent.
            costs[index] = (
                through[index]
                + sunken
                + 0.3 * (beyond < -3).mean(1)
                - 0.5 * np.nan_to_num(np.exp(-(beyond**2) / 2)).mean(1)
            )
    # Beyond the range that was tracked, a lid could lie in its base and pass for the base's top.
    tried, tracked = joint.values[:, None] + shifts, joint.values[stretch == main]
    costs += _RANGE_COST * np.abs(tried - np.clip(tried, tracked.min(), tracked.max())) / shifts[-1]
    costs[stretch == main] = np.where(_SHIFTS == 0, 0, np.inf)
    path = _cheapest_path(costs, np.diff(stretch) > 0)
    moved = replace(joint, values=-shifts[path[part.born]]).parent_from_child()
    return replace(
        part,
        joint=replace(joint, values=joint.values + shifts[path]),
        points=transform_each(moved, part.points),
        doubtful=through[np.arange(len(views)), path] > _DOUBTFUL,
    )


def _cheapest_path(costs: np.ndarray, may_jump: np.ndarray) -> np.ndarray:
    change = np.abs(_SHIFTS[:, None] - _SHIFTS)
    total, choices = costs[0], []
    for cost, jumps in zip(costs[1:], may_jump, strict=True):
        options = total + (
            _JUMP_COST * (change + 3 * change**2) if jumps else np.where(change > 0, np.inf, 0)
        )
        choices.append(options.argmin(1))
        total = options.min(1) + cost
    path = [total.argmin()]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return np.array(path[::-1])
