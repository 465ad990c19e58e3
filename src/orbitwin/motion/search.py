"""How many parts move, and on what joints: add the joint that explains most, until none does."""

from dataclasses import dataclass, replace

import numpy as np

from orbitwin import progress
from orbitwin.geometry.box import Box
from orbitwin.motion.adjust import Explained, adjust, damped, explain, explain_as_still
from orbitwin.motion.growth import NOISE, WINDOW, Grower
from orbitwin.motion.joints import Joint, MovingPart, world_from_parts
from orbitwin.motion.tracks import Tracks
from orbitwin.settings import MAX_PARTS

_SEEDS, _GROWN = 40, 7  # for each round and parent
_LEAST_GAIN = 100.0  # observations explained
_LEAST_SHARE = 0.12  # of the strongest joint's gain; its ill-fitting tracks explain less
_LEAST_SWING, _LEAST_SLIDE = np.radians(8), 0.05
_MOST_AXIS_ERROR_DEG = 0.6  # errors of the cameras look like a joint whose axis is ill-defined
_HELD_OUT = 4  # every so many tracks
_HINGE_MARGIN = 1.1  # a hinge far away can pass for any slider, so it must do better than one
_CHAIN_MARGIN = 1.5  # a joint on the base is the simpler story


@dataclass(frozen=True)
class _Guess:
    joint: Joint
    members: np.ndarray  # indices of tracks
    gain: float
    held_out_gain: float


def find_moving_parts(tracks: Tracks, box: Box, wanted: int | None, seed: int) -> list[MovingPart]:
    """`wanted` is the number of joints, if the user gave it."""
    rng, views, found = np.random.default_rng(seed), len(tracks.eyes), list[_Guess]()
    everything = np.arange(len(tracks))
    known = explain_as_still(tracks, box.centre)  # at best, so far
    for _ in progress.track(range(MAX_PARTS - 1), "looking for joints"):
        poses = world_from_parts([guess.joint for guess in found], views)
        guesses = [
            replace(guess, joint=replace(guess.joint, parent=parent))
            for parent, pose in enumerate(poses)
            if (guess := _best_guess(tracks.seen_from(pose), known, box, rng))
        ]
        # A hinge in line with its parent's only makes up for where that one was lost.
        guesses = [
            g
            for g in guesses
            if not (g.joint.parent and _in_line(g.joint, found[g.joint.parent - 1].joint))
        ]
        best = max(
            guesses, key=lambda g: g.gain / (_CHAIN_MARGIN if g.joint.parent else 1), default=None
        )
        least = max([_LEAST_GAIN, *(_LEAST_SHARE * guess.gain for guess in found)])
        if best is None or best.gain < least * (0.3 if len(found) < (wanted or 0) else 1):
            break
        own = tracks.seen_from(poses[best.joint.parent])
        same = [
            k
            for k, guess in enumerate(found)
            if guess.joint.parent == best.joint.parent and _in_line(guess.joint, best.joint)
        ]
        if same:  # a part that was lost and found again
            found[same[0]] = best = _merged(own, found[same[0]], best, box)
        elif (
            len(found) == wanted or _finished(own, best, box).axis_error_deg > _MOST_AXIS_ERROR_DEG
        ):
            break
        else:
            found.append(best)
        error = explain(own, everything, best.joint, (0, views), box.centre).error
        known = replace(known, error=np.minimum(known.error, error))
    poses = world_from_parts([guess.joint for guess in found], views)
    return [_finished(tracks.seen_from(poses[guess.joint.parent]), guess, box) for guess in found]


def _best_guess(
    tracks: Tracks, known: Explained, box: Box, rng: np.random.Generator
) -> _Guess | None:
    views = len(tracks.eyes)
    moving = np.flatnonzero(known.error > 1.5 * NOISE)
    grower = Grower(tracks, moving[moving % _HELD_OUT > 0], box.centre)
    openings = [
        (first, track) for first in range(views - WINDOW + 1) for track in grower.restless(first)
    ]
    best: dict[bool, _Guess] = {}
    grown = 0
    for opening in rng.permutation(len(openings))[:_SEEDS]:
        first, track = openings[opening]
        seeds = [
            seed for is_hinge in (True, False) if (seed := grower.seed(first, track, is_hinge, rng))
        ]
        for joint, members in seeds:
            joint, members = grower.grow(joint, members, first)
            state = explain(tracks, moving, joint, (0, views), box.centre)
            points = state.points[np.isin(moving, members)]
            if not _is_plausible(joint, points, box):
                continue
            sure = (state.error < 1.5 * NOISE) & (known.error[moving] > 3 * state.error)
            sure &= Box.around(points).grown(0.03).contains(state.points)
            gains = (known.cost(NOISE)[moving] - state.cost(NOISE)) * sure
            guess = _Guess(joint, moving[sure], gains.sum(), gains[moving % _HELD_OUT == 0].sum())
            if joint.is_hinge not in best or guess.gain > best[joint.is_hinge].gain:
                best[joint.is_hinge] = guess
        if (grown := grown + bool(seeds)) == _GROWN:
            break
    slider, hinge = best.get(False), best.get(True)
    if slider and hinge and np.isin(slider.members, hinge.members).mean() > 0.5:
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


def _merged(tracks: Tracks, a: _Guess, b: _Guess, box: Box) -> _Guess:
    changes = (
        np.diff(a.joint.values),
        np.sign(a.joint.axis @ b.joint.axis) * np.diff(b.joint.values),
    )
    values = np.cumsum(
        [0, *np.where(_links(tracks, a.members) >= _links(tracks, b.members), *changes)]
    )
    members = np.union1d(a.members, b.members)
    joint, _ = adjust(
        tracks,
        members,
        replace(a.joint, values=values),
        (0, len(values)),
        box.centre,
        2 * NOISE,
        20,
    )
    return replace(a, joint=joint, members=members)


def _links(tracks: Tracks, members: np.ndarray) -> np.ndarray:
    each = np.arange(len(tracks.eyes) - 1)[:, None]
    return ((tracks.first[members] <= each) & (each < tracks.last[members])).sum(1)


def _finished(tracks: Tracks, guess: _Guess, box: Box) -> MovingPart:
    """Fitted to all of its tracks, with the pivot beside them."""
    span, members = (0, len(tracks.eyes)), guess.members
    joint, state = adjust(tracks, members, guess.joint, span, box.centre, NOISE, 30)
    fitting = state.error <= max(NOISE, np.median(state.error))
    middle = np.median(state.points[fitting], 0)
    pivot = joint.pivot + (middle - joint.pivot) @ joint.axis * joint.axis
    joint = replace(joint, pivot=pivot if joint.is_hinge else middle)
    state = explain(tracks, members, joint, span, box.centre, NOISE)
    spread = np.median(state.error) ** 2 * np.linalg.inv(damped(state.normal, 0))
    across = np.eye(3) - np.outer(joint.axis, joint.axis)
    axis_error, pivot_error = (
        float(np.sqrt(abs(np.trace(across @ spread[k : k + 3, k : k + 3] @ across))))
        for k in (0, 3)
    )
    return MovingPart(
        joint,
        state.points[fitting],
        tracks.first[members[fitting]],
        _links(tracks, members[fitting]),
        np.zeros(span[1], bool),
        float(np.degrees(axis_error)),
        pivot_error * joint.is_hinge,
    )
