"""The kinematic tree from point tracks, by greedy model selection.

Each round grows hinges and sliders from random seeds, with every known part as the parent, and
adds the one that explains most of the remaining tracks. Lengths are in the object's longest side.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, MovingPart, world_from_parts
from orbitwin.geometry.transforms import axes_around
from orbitwin.motion.joints.growth import INLIER, NOISE, WINDOW, Grower
from orbitwin.motion.joints.hypothesis import Hypothesis
from orbitwin.motion.tracks import ABOVE_GROUND, Tracks
from orbitwin.motion.triangulation import Triangulated, triangulate, triangulate_static
from orbitwin.runtime import progress
from orbitwin.runtime.threads import in_parallel
from orbitwin.settings import MAX_PARTS

_SEEDS, _GROWN, _GROWN_ON_PART = 40, 7, 3  # for each round and parent
_LEAST_GAIN = 100.0  # observations explained
_LEAST_SHARE = 0.12  # of the strongest joint's gain; its ill-fitting tracks explain less
_LEAST_TRAVEL = 0.05, np.radians(8)  # a slider's, a hinge's
SURE_AXIS_DEG = 0.6  # errors of the cameras look like a joint whose axis is ill-defined
_MOST_AXIS_ERROR = 0.025  # or this much of a hinge's swing, since such errors swing little
_LEAST_BASE = 0.02  # of the part's tracks; strays that fit a static point by chance are fewer
_LEAST_UNLIKE = 0.4  # of a hinge's steps, by which the camera's round its axis must differ
_HELD_OUT = 4  # every so many tracks
_HINGE_MARGIN = 1.1  # a hinge far away can pass for any slider, so it must do better than one
_CHAIN_MARGIN = 1.5  # a joint on the base is the simpler model


def find_joints(
    tracks: Tracks, box: Box, wanted: int | None, seed: int, given: Sequence[Hypothesis] = ()
) -> list[Hypothesis]:
    """`wanted` is the number of joints, if the user gave it. The `given` ones come first, on the
    base, and a parent comes before its children.

    If a motion leaves no base behind, the object was moved or the cameras are wrong. Then that
    hypothesis comes alone, as `is_root_motion`, unless a joint is still `wanted`.
    """
    rng, views, found = np.random.default_rng(seed), len(tracks.centres), list(given)
    known = triangulate_static(tracks, box.centre)  # its errors are the least over the known parts
    for each in given:
        known = replace(known, error=np.minimum(known.error, _errors(tracks, each, box)))
    for _ in progress.track(range(MAX_PARTS - 1), "looking for joints"):
        in_parts = [
            tracks.in_frame_of(p) for p in world_from_parts([h.joint for h in found], views)
        ]
        is_wanted = len(found) < (wanted or 0)
        least = max([_LEAST_GAIN, *(_LEAST_SHARE * h.gain for h in found)])
        best = _best_on_any_part(
            in_parts, found, known, least * (0.3 if is_wanted else 1), box, rng
        )
        if best is None:
            break
        in_parent = in_parts[best.joint.parent]
        same = [k for k, h in enumerate(found) if _is_same_hinge(h.joint, best.joint)]
        if same:  # a part that was lost and found again
            found[same[0]] = best = found[same[0]].merge(best, in_parent, box.centre)
        elif not _is_determined(best.finished(in_parent, box.centre)):
            break
        elif not (is_wanted or best.joint.parent or _has_base(tracks, best, known, box)):
            return [replace(best, is_root_motion=True)]
        elif len(found) == wanted:
            break
        else:
            best = best.reacquire(in_parent, box.centre, np.flatnonzero(known.error > INLIER))
            found.append(best)
        known = replace(known, error=np.minimum(known.error, _errors(in_parent, best, box)))
    return found


def regather(part: Hypothesis, tracks: Tracks, box: Box) -> Hypothesis:
    """With the tracks that fit it now, near those that did. They are in its parent's frame."""
    every = replace(part, inliers=np.arange(len(tracks))).explained(tracks, box.centre)
    near = Box.around(every.points[part.inliers]).grown(0.03).contains(every.points)
    fits = _fits_better(every.error, triangulate_static(tracks, box.centre).error)
    inliers = np.flatnonzero(near & fits)
    return replace(part, inliers=inliers) if len(inliers) > len(part.inliers) / 2 else part


def _is_determined(part: MovingPart) -> bool:
    swing_deg = np.degrees(np.ptp(part.joint.values)) * part.joint.is_hinge
    return bool(part.axis_error_deg <= max(SURE_AXIS_DEG, _MOST_AXIS_ERROR * swing_deg))


def _errors(tracks: Tracks, part: Hypothesis, box: Box) -> np.ndarray:
    """[N]: of every track, as a point on the `part`."""
    return replace(part, inliers=np.arange(len(tracks))).explained(tracks, box.centre).error


def _has_base(tracks: Tracks, part: Hypothesis, known: Triangulated, box: Box) -> bool:
    """Whether the joint beats the best rigid explanation, in which the cameras are free.

    From one view to the next, a rigid object can follow the part's tracks or the base's, and loses
    only the fewer. The base is what stays within the `box`, off the ground. Steps count by how far
    the joint moves in them.
    """
    on_object = box.contains(known.points) & (known.points[:, 2] > box.low[2] + ABOVE_GROUND)
    base = np.flatnonzero(on_object & _fits_better(known.error, _errors(tracks, part, box)))
    moved, staying = tracks.links(part.inliers), tracks.links(base)
    steps = np.abs(np.diff(part.joint.values))
    return bool(steps @ np.minimum(moved, staying) > _LEAST_BASE * steps @ moved)


def _fits_better(error: np.ndarray, rival_error: np.ndarray) -> np.ndarray:
    return (error < INLIER) & (rival_error > 3 * error)


def _best_on_any_part(
    in_parts: list[Tracks],
    found: list[Hypothesis],
    known: Triangulated,
    least_gain: float,
    box: Box,
    rng: np.random.Generator,
) -> Hypothesis | None:
    """`in_parts` are the tracks in each known part's frame."""
    candidates = []
    for parent, tracks in enumerate(in_parts):
        best = _best_on_part(tracks, known, box, _GROWN_ON_PART if parent else _GROWN, rng)
        if best is None or best.gain < least_gain:
            continue
        best = replace(best, joint=replace(best.joint, parent=parent)).refit(tracks, box.centre)
        if parent:
            above = found[parent - 1].joint
            sibling = best.unchain(above, in_parts[above.parent], box.centre)
            sibling_error, chain_error = (
                np.quantile(h.explained(in_parts[h.joint.parent], box.centre).error, 0.75)
                for h in (sibling, best)
            )
            best = sibling if sibling_error < _CHAIN_MARGIN * chain_error else best
        candidates.append(best)
    return max(
        candidates, key=lambda h: h.gain / _CHAIN_MARGIN ** (h.joint.parent > 0), default=None
    )


def _best_on_part(
    tracks: Tracks, known: Triangulated, box: Box, most_grown: int, rng: np.random.Generator
) -> Hypothesis | None:
    views, outliers = len(tracks.centres), np.flatnonzero(known.error > INLIER)
    is_held_out = outliers % _HELD_OUT == 0
    grower = Grower(tracks, outliers[~is_held_out], box.centre)
    starts = [(v, track) for v in range(views - WINDOW + 1) for track in grower.static_outliers(v)]
    seeds, windows = [], 0
    for first, track in rng.permutation(starts)[:_SEEDS]:
        own = [
            (*seed, first)
            for kind in (True, False)
            if (seed := grower.seed(first, track, kind, rng))
        ]
        seeds += own
        if (windows := windows + bool(own)) == most_grown:
            break
    best: dict[bool, Hypothesis] = {}  # by whether it is a hinge
    for joint, inliers in in_parallel(lambda seed: grower.grow(*seed), seeds):
        fit = triangulate(tracks, outliers, joint, (0, views), box.centre)
        points = fit.points[np.isin(outliers, inliers)]
        if not _is_plausible(joint, points, box) or _faces_camera(joint, tracks):
            continue
        sure = _fits_better(fit.error, known.error[outliers])
        sure &= Box.around(points).grown(0.03).contains(fit.points)
        gains = (known.cost(NOISE)[outliers] - fit.cost(NOISE)) * sure
        if joint.is_hinge not in best or gains.sum() > best[joint.is_hinge].gain:
            best[joint.is_hinge] = Hypothesis(
                joint, outliers[sure], gains.sum(), gains[is_held_out].sum()
            )
    slider, hinge = best.get(False), best.get(True)
    if slider and hinge and np.isin(slider.inliers, hinge.inliers).mean() > 0.5:
        return hinge if hinge.held_out_gain > _HINGE_MARGIN * slider.held_out_gain else slider
    return max(best.values(), key=lambda h: h.gain, default=None)


def _is_plausible(joint: Joint, points: np.ndarray, box: Box) -> bool:
    """Whether the part moves enough to tell, and is near both its hinge and the object."""
    if len(points) < 12 or np.ptp(joint.values) < _LEAST_TRAVEL[joint.is_hinge]:
        return False
    lever = np.linalg.norm(np.cross(points - joint.pivot, joint.axis), axis=1)
    if joint.is_hinge and lever.min() > max(0.4, 2 * np.ptp(lever)):
        return False
    return bool(np.linalg.norm(np.median(points, 0) - box.centre) < box.diagonal)


def _faces_camera(joint: Joint, tracks: Tracks) -> bool:
    """On a can or a vase, highlights and the outline's corners turn with the camera about its axis,
    as no part would."""
    x, y = ((tracks.centres - joint.pivot) @ axes_around(joint.axis)[:, :2]).T
    orbit, steps = np.diff(np.unwrap(np.arctan2(y, x))), np.diff(joint.values)
    behind = np.abs(steps) @ np.abs(steps - orbit)
    return bool(joint.is_hinge and behind < _LEAST_UNLIKE * steps @ steps)


def _is_same_hinge(a: Joint, b: Joint) -> bool:
    apart = np.linalg.norm(np.cross(b.pivot - (b.pivot @ b.axis) * b.axis - a.pivot, a.axis))
    is_in_line = abs(a.axis @ b.axis) > 0.99 and apart < 0.1
    return bool(a.is_hinge and b.is_hinge and a.parent == b.parent and is_in_line)
