"""The search for joints, among outlines whose cameras are known.

Each round adds a joint: many single primitives on random joints compete for the outlines that are
still unexplained, and the best is kept if it gains enough and has to move to do so.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.motion.silhouettes.outlines import Outlines
from orbitwin.motion.silhouettes.primitives import Primitives
from orbitwin.motion.silhouettes.reprojection import Reprojection
from orbitwin.motion.silhouettes.rig import NOISE, Rig, adjust, rescan, subdivide
from orbitwin.runtime import progress

_WIDE = 5 * NOISE  # the search's noise, and the gap at which a point is unexplained
_SEARCH_VIEWS = 20
_SURVIVORS = 120, 20, 5  # hypotheses in each heat
_SAME_PLACE = 0.15  # lengths
_MOST_JOINTS = 4
_LEAST_TRACKS = 25
_NEARLY_LEVEL, _LEVEL_COST = np.radians(4), 1.03  # the last is times the free fit's cost
_CLOSE = 1.4  # times the best rival's cost
_LEAST_GAIN = 0.1, 0.2  # of a joint: for each point of the outlines, and as a share of the cost


def add_joints(rig: Rig, outlines: Outlines, wanted: int | None, rng: np.random.Generator) -> Rig:
    """`wanted` is their number, if the user gave it."""
    tracked, outlines = outlines, replace(outlines, tracks=None)  # most are a hand's, or gloss
    # Colours help to choose a joint, but gloss changes them too, so the masks alone must need it.
    rig, bare = adjust(rig, outlines, 12)[0], outlines.without_covered()
    least = _LEAST_GAIN[0] * bare.points[..., 2].sum()
    for _ in progress.track(range(wanted or _MOST_JOINTS), "looking for plain parts"):
        before = rig.cost(bare, _WIDE)
        rivals = _search(rig, outlines, rng) if before > 1.5 * least else []
        if not (rivals := [_polish(own, outlines) for own in rivals]):
            break
        rivals.sort(key=lambda own: adjust(own, outlines, 0, _WIDE)[1])
        # The primitive may only be a piece that its parent lacks.
        before = min(before, adjust(rivals[0].welded(), bare, 12, 2 * NOISE)[0].cost(bare, _WIDE))
        if before - rivals[0].cost(bare, _WIDE) < max(least, _LEAST_GAIN[1] * before):
            break
        # With few primitives, a wrong joint can fit as well as the right one.
        costs = [own.cost(outlines, _WIDE) for own in rivals[:2]]
        close = compress(rivals, np.less(costs, _CLOSE * costs[0]))
        rig = min((_grow(own, outlines) for own in close), key=lambda fit: fit[1])[0]
    for index in range(len(rig.joints) - 1):  # they were fitted without the later parts
        rig = _try_square(rig, index, outlines)[0]
    if not rig.joints:
        return rig
    if drawn := _drawn_to_tracks(rig, tracked):
        rig, outlines = drawn, tracked
    return _levelled(*adjust(rig, outlines, 40), outlines)


def _drawn_to_tracks(rig: Rig, outlines: Outlines) -> Rig | None:
    """A handle or a sticker fixes an axis far better than a door's outline. None unless many more
    tracks then fit."""
    if not (tracks := outlines.tracks):
        return None
    drawn = adjust(adjust(rig, outlines, 12, _WIDE)[0], outlines, 12, 2 * NOISE)[0]
    before, after = (
        (Reprojection(tracks, own.camera_from_root, own.joints, NOISE).errors < 2 * NOISE).sum()
        for own in (rig, drawn)
    )
    return drawn if after > max(2 * before, _LEAST_TRACKS) else None


def _grow(rig: Rig, outlines: Outlines) -> tuple[Rig, float]:
    """With the primitives that its last part needs."""
    rig = _try_other_axes(_polish(subdivide(rig, outlines, 3), outlines), outlines)
    rig = _try_square(subdivide(rig, outlines, 1), -1, outlines)[0]
    for _ in range(3):
        rig = adjust(subdivide(rig, outlines, 4), outlines, 12, 2 * NOISE)[0]
    return _try_square(rig, -1, outlines)


def _try_other_axes(rig: Rig, outlines: Outlines) -> Rig:
    """A thin arm that swings fits nearly as well on a cone round another axis, and no small step
    leads from there. So the last hinge starts again along each main direction, at the place where
    its part meets its parent."""
    rig = rig.at_usual_values()
    *others, joint = rig.joints
    points, parts = rig.shape.points(200, np.random.default_rng(0)), rig.shape.parts
    child, parent = (points[parts == k].reshape(-1, 3) for k in (len(rig.joints), joint.parent))
    meeting, rivals = child[np.argsort(KDTree(parent).query(child)[0])[:20]].mean(0), [rig]
    trials = _reach(joint) / 2 * np.linspace(-1, 1, 31)
    for axis in np.eye(3) if joint.is_hinge else ():
        start = replace(rig, joints=[*others, replace(joint, axis=axis, pivot=meeting)])
        rivals.append(_polish(rescan(start, -1, outlines.thinned(3), trials, _WIDE), outlines))
    return min(rivals, key=lambda own: adjust(own, outlines, 0, _WIDE)[1])


def _try_square(rig: Rig, index: int, outlines: Outlines) -> tuple[Rig, float]:
    """Outlines change little with an axis's tilt, so the fit creeps towards it. Made things mostly
    move about their main directions, and a second start from the nearest may end lower."""
    rig = rig.at_usual_values()
    axis = rig.joints[index].axis
    square = rig.with_axis(index, unit(axis * (np.abs(axis) == np.abs(axis).max())))
    fits = (adjust(own, outlines, 25, 2 * NOISE) for own in (rig, square))
    return min(fits, key=lambda fit: fit[1])


def _levelled(rig: Rig, cost: float, outlines: Outlines) -> Rig:
    """With each axis plumb or level that nearly is, unless the outlines object. An error of a pixel
    in the masks tilts an axis by more than a made thing's is off."""
    level = rig.at_usual_values()
    for index, joint in enumerate(level.joints):
        for axis in unit(joint.axis * np.array([(0, 0, 1), (1, 1, 0)])):
            if axis @ joint.axis > np.cos(_NEARLY_LEVEL):
                level = level.with_axis(index, axis)
    level, level_cost = adjust(level, outlines, 20, hold_axes=True)
    return level if level_cost < _LEVEL_COST * cost else rig


def _polish(rig: Rig, outlines: Outlines) -> Rig:
    rig = adjust(rig, outlines, 6, 2.5 * NOISE)[0]
    coarse = outlines.thinned(3)
    for index, joint in enumerate(rig.joints):
        low, high = (
            np.quantile(joint.values, [0.05, 0.95]) + np.array([-0.3, 0.3]) * _reach(joint) / 2
        )
        rig = rescan(rig, index, coarse, np.linspace(low, high, 24), _WIDE)
    return adjust(rig, outlines, 8, 2 * NOISE)[0]


def _reach(joint: Joint) -> float:
    return 2.4 if joint.is_hinge else 0.8


def _search(rig: Rig, outlines: Outlines, rng: np.random.Generator) -> list[Rig]:
    """The best rigs with one more joint."""
    gaps = rig.compare(outlines).gaps
    if not (gaps > _WIDE).any():
        return []
    few, left = evenly(len(gaps), _SEARCH_VIEWS), outlines.unexplained(gaps, _WIDE).thinned(2)
    seen, field = (
        left.in_views(few),
        [_seed(rig, outlines, gaps, rng) for _ in range(_SURVIVORS[0])],
    )

    def advance(part: Rig, seen: Outlines, count: int, noise: float) -> tuple[Rig, float]:
        joint = part.joints[0]
        trials = np.median(joint.values) + _reach(joint) * np.linspace(-1, 1, count)
        return adjust(rescan(part, 0, seen, trials, noise), seen, 7, noise)

    parents, parts = [parent for parent, _ in field], [part.in_views(few) for _, part in field]
    order = list(range(len(field)))
    for heat, count in enumerate(_SURVIVORS[1:]):
        costs = {}
        for k in order:
            for _ in range(1 + heat):
                parts[k], costs[k] = advance(parts[k], seen, 21 + 10 * heat, _WIDE * (2 - heat))
        ranked, order = sorted(order, key=costs.__getitem__), []
        for k in ranked:  # few of a kind, so that one which starts slowly is not crowded out
            if sum(_are_alike(parts[k].joints[0], parts[o].joints[0]) for o in order) < count // 4:
                order.append(k)
        order = order[:count]
    rivals = []
    for k in order:
        values = np.interp(rig.times, rig.times[few], parts[k].joints[0].values)
        part = replace(field[k][1], shape=parts[k].shape, joints=parts[k].joints).with_values(
            0, values
        )
        part = advance(part, left, 41, _WIDE)[0]
        shape = rig.shape + replace(part.shape, parts=part.shape.parts + len(rig.joints))
        joints = [*rig.joints, replace(part.joints[0], parent=parents[k])]
        rivals.append(replace(rig, shape=shape, joints=joints))
    return rivals


def _are_alike(one: Joint, other: Joint) -> bool:
    apart = np.linalg.norm(np.cross(one.pivot - other.pivot, one.axis)) * one.is_hinge
    return bool(
        one.is_hinge == other.is_hinge and abs(one.axis @ other.axis) > 0.9 and apart < _SAME_PLACE
    )


def _seed(
    rig: Rig, outlines: Outlines, gaps: np.ndarray, rng: np.random.Generator
) -> tuple[int, Rig]:
    """A parent, and a rig of one rod in its frame. In some view, the rod goes from where the
    unexplained outline meets the parent to one of that outline's far points."""
    chances = np.maximum(gaps - _WIDE, 0).ravel()
    view, far = np.divmod(rng.choice(gaps.size, p=chances / chances.sum()), gaps.shape[1])
    pixels, window = outlines.points[view, :, :2], outlines.window(view)
    is_meeting = (gaps[view] > _WIDE) & (
        gaps[view] <= max(3 * _WIDE, gaps[view][gaps[view] > _WIDE].min())
    )
    meeting = rng.choice(pixels[is_meeting])
    surface = replace(rig.shape, vectors=rig.shape.placed(rig.camera_from_parts[:, [view]])[0])
    points = surface.points(100, rng).reshape(-1, 3)
    off = np.linalg.norm(window.project(points)[0] - meeting, axis=1)
    chosen = rng.choice(np.flatnonzero(off < off.min() + 3 * _WIDE))
    parent, ray = int(surface.parts[chosen // 100]), window.directions(pixels[[far]])[0]
    near, poses = points[chosen], rig.camera_from_parts[parent]
    along = ray @ near + rng.normal(0, 0.7) * np.linalg.norm(np.cross(ray, near))
    near, tip = transform_points(np.linalg.inv(poses[view]), np.array([near, along * ray]))
    # Made things mostly move along or about their own main directions.
    axis = unit(np.eye(3)[rng.integers(3)] + rng.normal(0, rng.choice([0.05, 0.05, 1]), 3))
    sideways = unit(np.cross(axis, tip - near))  # a door is wide along its hinge
    across = rng.choice([0.03, 0.15]) * axis, 0.02 * sideways
    rod = Primitives(
        np.array([[(tip + near) / 2, *across, (tip - near) / 2]]), np.full(1, 0.3), np.ones(1, int)
    )
    joint = Joint(bool(rng.random() < 0.75), axis, near, np.zeros(len(gaps)))
    return parent, replace(rig, shape=rod, joints=[joint], camera_from_root=poses)
