"""Guided growth of a joint hypothesis.

A seed is a joint fitted, from random starts, to a few neighbouring tracks in a short window of
views. The window then grows to the whole clip, a view at a time, and takes in the tracks that fit.
Lengths are in the object's longest side.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import unit
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import Triangulated, adjust, fixed_joint, triangulate

NOISE = 0.8  # pixels, of a track
INLIER = 1.5 * NOISE
WINDOW = 5  # views of a seed
_SEED_TRACKS, _LEAST_TRACKS = 30, 8
_LEAST_VOTES = 3.0  # tracks that agree on a new view's value
# Pairs are a slider's, then a hinge's.
_STARTS = 2, 8  # a hinge's cost has more local minima
_FIRST_SPEED, _MOST_SPEED, _MOST_STEP = (0.01, 0.06), (0.06, 0.3), (0.15, 0.4)  # for each view
_NEIGHBOURHOOD = 0.1, 0.3  # how far a part may spread in one view: drawers share an axis

Span = tuple[int, int]  # the first view, and the one past the last
Seed = tuple[Joint, np.ndarray]  # and the indices of its inliers


@dataclass(frozen=True)
class Grower:
    tracks: Tracks  # in the parent's frame
    candidates: np.ndarray  # indices of the tracks that no known part explains
    object_centre: np.ndarray
    hold_axis: bool = False

    def static_outliers(self, first: int) -> np.ndarray:
        """The candidates that last through the window from view `first`, and move in it."""
        starts, ends = self.tracks.first[self.candidates], self.tracks.last[self.candidates]
        lasting = self.candidates[(starts <= first) & (ends >= first + WINDOW - 1)]
        static = fixed_joint(len(self.tracks.centres))
        return lasting[self._triangulate(lasting, static, (first, first + WINDOW)).error > INLIER]

    def seed(self, first: int, track: int, is_hinge: bool, rng: np.random.Generator) -> Seed | None:
        """The best joint, from several starts, for the neighbours of `track`."""
        middle, chosen = first + WINDOW // 2, self.static_outliers(first)
        ray = self.tracks.direction_in(middle, np.array([track]))[0]
        chosen = chosen[np.argsort(-self.tracks.direction_in(middle, chosen) @ ray)[:_SEED_TRACKS]]
        if len(chosen) < _LEAST_TRACKS:
            return None
        camera_centre = self.tracks.centres[middle]
        point = camera_centre + ray * np.linalg.norm(camera_centre - self.object_centre)
        values = _FIRST_SPEED[is_hinge] * self._ramp(first)
        starts = [
            Joint(is_hinge, unit(rng.normal(size=3)), point + rng.normal(0, 0.25, 3), values)
            for _ in range(_STARTS[is_hinge])
        ]
        fits = [self._fit_window(chosen, start, first, 10 * NOISE) for start in starts]
        best = min(fits, key=lambda fit: fit.cost(NOISE).sum())
        inliers = chosen[best.error < NOISE]
        is_enough = len(inliers) >= max(_LEAST_TRACKS, 0.4 * len(chosen))
        return (best.joint, inliers) if is_enough else None

    def seed_on_axis(self, joint: Joint, first: int) -> Seed | None:
        """Like `seed`, for a known axis: only the speed is searched."""
        span, chosen = (first, first + WINDOW), self.static_outliers(first)
        if len(chosen) < _LEAST_TRACKS:
            return None
        speeds = _MOST_SPEED[joint.is_hinge] * np.linspace(-1, 1, 40)
        starts = [replace(joint, values=speed * self._ramp(first)) for speed in speeds]
        start = min(starts, key=lambda j: self._triangulate(chosen, j, span).cost(3 * NOISE).sum())
        fit = self._fit_window(chosen, start, first, 4 * NOISE)
        inliers = chosen[fit.error < NOISE]
        return (fit.joint, inliers) if len(inliers) >= _LEAST_TRACKS else None

    def grow(self, joint: Joint, inliers: np.ndarray, first: int) -> Seed:
        """Add one view at a time at each end. Where nothing shows the part, it is taken to rest."""
        low, high, views = first, first + WINDOW, len(joint.values)
        while True:
            inliers, consistent = self._classify(joint, inliers, (low, high))
            if len(inliers) < _LEAST_TRACKS:
                return joint, inliers
            is_whole = (low, high) == (0, views)
            joint = self._adjust(inliers, joint, (low, high), NOISE, 15 if is_whole else 3).joint
            if is_whole:
                return joint, inliers
            if low > 0:
                low -= 1
                joint = self._extend(joint, consistent, (low, high), low, low + 1)
            if high < views:
                high += 1
                joint = self._extend(joint, consistent, (low, high), high - 1, high - 2)

    def _classify(self, joint: Joint, inliers: np.ndarray, span: Span) -> tuple[np.ndarray, ...]:
        """The tracks near the `inliers` that fit the joint and no static point; and all that fit
        it, those that rest within the `span` too."""
        moving = self._triangulate(self.candidates, joint, span)
        static = self._triangulate(self.candidates, fixed_joint(len(joint.values)), span)
        fits = (moving.count >= 2) & (moving.error < INLIER)
        part = KDTree(moving.points[fits & np.isin(self.candidates, inliers)])
        fits[fits] = part.query(moving.points[fits])[0] < _NEIGHBOURHOOD[joint.is_hinge]
        sure = fits & (moving.count >= 3) & (static.error > np.maximum(2 * moving.error, NOISE))
        return self.candidates[sure], self.candidates[fits]

    def _extend(self, joint: Joint, voters: np.ndarray, span: Span, view: int, known: int) -> Joint:
        """Give `view` the value that most `voters` agree on, searched from coarse to fine round
        that of the `known` view beside it."""
        voters = voters[(self.tracks.first[voters] <= view) & (self.tracks.last[voters] >= view)]
        recent = max(span[0], view - WINDOW), min(span[1], view + WINDOW + 1)

        def with_value(value: float) -> Joint:
            values = joint.values.copy()
            values[slice(view, None) if view > known else slice(view + 1)] = value
            return replace(joint, values=values)

        def votes(value: float, noise: float) -> float:
            error = self._triangulate(voters, with_value(value), recent).error
            return float((1 / (1 + (error / noise) ** 2)).sum())

        best, reach = joint.values[known], _MOST_STEP[joint.is_hinge]
        for noise in (6 * NOISE, 2 * NOISE, NOISE) if len(voters) >= _LEAST_VOTES else ():
            trials = best + reach * np.linspace(-1, 1, 9)
            best, reach = trials[np.argmax([votes(value, noise) for value in trials])], reach / 6
        return with_value(best if votes(best, NOISE) >= _LEAST_VOTES else joint.values[known])

    def _ramp(self, first: int) -> np.ndarray:
        """[V]: values that rise by 1 a view through the window from `first`."""
        return np.clip(np.arange(len(self.tracks.centres)) - first, 0, WINDOW - 1) - WINDOW // 2

    def _fit_window(
        self, chosen: np.ndarray, joint: Joint, first: int, wide: float
    ) -> Triangulated:
        """With a `wide` loss at first, which reaches further."""
        span = first, first + WINDOW
        joint = self._adjust(chosen, joint, span, wide, 12).joint
        return self._adjust(chosen, joint, span, INLIER, 12)

    def _triangulate(self, chosen: np.ndarray, joint: Joint, span: Span) -> Triangulated:
        return triangulate(self.tracks, chosen, joint, span, self.object_centre)

    def _adjust(
        self, chosen: np.ndarray, joint: Joint, span: Span, noise: float, steps: int
    ) -> Triangulated:
        centre = self.object_centre
        return adjust(self.tracks, chosen, joint, span, centre, noise, steps, self.hold_axis)
