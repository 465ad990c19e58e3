"""How many parts move, and on what joints: add the joint that explains most, until none does."""

from dataclasses import replace

import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.motion.joints.growth import NOISE, WINDOW, Grower
from orbitwin.motion.joints.hypothesis import Hypothesis
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import Triangulated, triangulate, triangulate_static
from orbitwin.runtime import progress
from orbitwin.settings import MAX_PARTS

_SEEDS, _GROWN, _GROWN_ON_PART = 40, 7, 3  # for each round and parent
_LEAST_GAIN = 100.0  # observations explained
_LEAST_SHARE = 0.12  # of the strongest joint's gain; its ill-fitting tracks explain less
_LEAST_SWING, _LEAST_SLIDE = np.radians(8), 0.05
_MOST_AXIS_ERROR_DEG = 0.6  # errors of the cameras look like a joint whose axis is ill-defined
_HELD_OUT = 4  # every so many tracks
_HINGE_MARGIN = 1.1  # a hinge far away can pass for any slider, so it must do better than one
_CHAIN_MARGIN = 1.5  # a joint on the base is the simpler story


def find_joints(tracks: Tracks, box: Box, wanted: int | None, seed: int) -> list[Hypothesis]:
    """`wanted` is the number of joints, if the user gave it. A parent comes before its children."""
    rng, views, found = np.random.default_rng(seed), len(tracks.centres), list[Hypothesis]()
    everything = np.arange(len(tracks))
    known = triangulate_static(tracks, box.centre)  # at best, so far
    for _ in progress.track(range(MAX_PARTS - 1), "looking for joints"):
        frames = [
            tracks.seen_from(pose) for pose in world_from_parts([g.joint for g in found], views)
        ]
        least = max([_LEAST_GAIN, *(_LEAST_SHARE * guess.gain for guess in found)])
        least *= 0.3 if len(found) < (wanted or 0) else 1
        best = _best_on_any_part(frames, found, known, least, box, rng)
        if best is None:
            break
        own = frames[best.joint.parent]
        same = [
            k
            for k, guess in enumerate(found)
            if guess.joint.parent == best.joint.parent and _in_line(guess.joint, best.joint)
        ]
        if same:  # a part that was lost and found again
            found[same[0]] = best = found[same[0]].merged(best, own, box.centre)
        elif (
            len(found) == wanted
            or best.finished(own, box.centre).axis_error_deg > _MOST_AXIS_ERROR_DEG
        ):
            break
        else:
            found.append(best := best.resumed(own, box.centre, _unexplained(known)))
        error = triangulate(own, everything, best.joint, (0, views), box.centre).error
        known = replace(known, error=np.minimum(known.error, error))
    return found


def _unexplained(known: Triangulated) -> np.ndarray:
    return np.flatnonzero(known.error > 1.5 * NOISE)


def _best_on_any_part(
    frames: list[Tracks],
    found: list[Hypothesis],
    known: Triangulated,
    least: float,
    box: Box,
    rng: np.random.Generator,
) -> Hypothesis | None:
    """`frames` are the tracks in each known part's frame."""
    guesses = []
    for parent, own in enumerate(frames):
        guess = _best_guess(own, known, box, _GROWN_ON_PART if parent else _GROWN, rng)
        if guess is None or guess.gain < least:
            continue
        guess = replace(guess, joint=replace(guess.joint, parent=parent)).refitted(own, box.centre)
        if parent:
            above = found[parent - 1].joint
            beside = guess.unchained(above, frames[above.parent], box.centre)
            unchained, chained = (
                np.quantile(trial.explained(frames[trial.joint.parent], box.centre).error, 0.75)
                for trial in (beside, guess)
            )
            guess = beside if unchained < _CHAIN_MARGIN * chained else guess
        guesses.append(guess)
    return max(
        guesses, key=lambda g: g.gain / (_CHAIN_MARGIN if g.joint.parent else 1), default=None
    )


def _best_guess(
    tracks: Tracks, known: Triangulated, box: Box, most_grown: int, rng: np.random.Generator
) -> Hypothesis | None:
    views = len(tracks.centres)
    moving = _unexplained(known)
    grower = Grower(tracks, moving[moving % _HELD_OUT > 0], box.centre)
    openings = [
        (first, track)
        for first in range(views - WINDOW + 1)
        for track in grower.static_outliers(first)
    ]
    best: dict[bool, Hypothesis] = {}
    grown = 0
    for opening in rng.permutation(len(openings))[:_SEEDS]:
        first, track = openings[opening]
        seeds = [
            seed for is_hinge in (True, False) if (seed := grower.seed(first, track, is_hinge, rng))
        ]
        for joint, inliers in seeds:
            joint, inliers = grower.grow(joint, inliers, first)
            state = triangulate(tracks, moving, joint, (0, views), box.centre)
            points = state.points[np.isin(moving, inliers)]
            if not _is_plausible(joint, points, box):
                continue
            sure = (state.error < 1.5 * NOISE) & (known.error[moving] > 3 * state.error)
            sure &= Box.around(points).grown(0.03).contains(state.points)
            gains = (known.cost(NOISE)[moving] - state.cost(NOISE)) * sure
            guess = Hypothesis(
                joint, moving[sure], gains.sum(), gains[moving % _HELD_OUT == 0].sum()
            )
            if joint.is_hinge not in best or guess.gain > best[joint.is_hinge].gain:
                best[joint.is_hinge] = guess
        if (grown := grown + bool(seeds)) == most_grown:
            break
    slider, hinge = best.get(False), best.get(True)
    if slider and hinge and np.isin(slider.inliers, hinge.inliers).mean() > 0.5:
        return hinge if hinge.held_out_gain > _HINGE_MARGIN * slider.held_out_gain else slider
    return max(best.values(), key=lambda guess: guess.gain, default=None)


def _is_plausible(joint: Joint, points: np.ndarray, box: Box) -> bool:
    """Whether the part moves enough to tell, and hangs on the object."""
    if len(points) < 12 or np.ptp(joint.values) < (
        _LEAST_SWING if joint.is_hinge else _LEAST_SLIDE
    ):
        return False
    lever = np.linalg.norm(np.cross(points - joint.pivot, joint.axis), axis=1)
    if joint.is_hinge and lever.min() > max(0.4, 2 * np.ptp(lever)):
        return False
    return bool(np.linalg.norm(np.median(points, 0) - box.centre) < box.diagonal)


def _in_line(a: Joint, b: Joint) -> bool:
    if not (a.is_hinge and b.is_hinge):
        return False
    nearest = b.pivot - (b.pivot @ b.axis) * b.axis
    return bool(
        abs(a.axis @ b.axis) > 0.99 and np.linalg.norm(np.cross(nearest - a.pivot, a.axis)) < 0.1
    )
