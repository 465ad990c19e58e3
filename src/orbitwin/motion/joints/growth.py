"""One guess at a joint: fit a few tracks in a few views, then follow it through the clip."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import unit
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import adjust, fixed_joint, triangulate

NOISE = 0.8  # pixels
WINDOW = 5  # views
_SEED_TRACKS = 30
_LEAST_TRACKS = 8
_LEAST_VOTES = 3.0
_STARTS = 8
# How far a slider's and a hinge's part may grow in one view. Drawers share an axis, doors do not.
_NEIGHBOURHOOD = 0.1, 0.3


@dataclass(frozen=True)
class Grower:
    tracks: Tracks  # in the parent's frame
    moving: np.ndarray  # indices of the tracks that no known part explains
    centre: np.ndarray  # of the object
    hold_axis: bool = False

    def static_outliers(self, first: int) -> np.ndarray:
        """The tracks that last through the window from view `first`, and move in it."""
        lasting = self.moving[
            (self.tracks.first[self.moving] <= first)
            & (self.tracks.last[self.moving] >= first + WINDOW - 1)
        ]
        at_rest = triangulate(
            self.tracks,
            lasting,
            fixed_joint(len(self.tracks.centres)),
            (first, first + WINDOW),
            self.centre,
        )
        return lasting[at_rest.error > 1.5 * NOISE]

    def seed(
        self, first: int, track: int, is_hinge: bool, rng: np.random.Generator
    ) -> tuple[Joint, np.ndarray] | None:
        """The best joint, from several starts, for the tracks round `track`; and those it fits."""
        span, middle, chosen = (
            (first, first + WINDOW),
            first + WINDOW // 2,
            self.static_outliers(first),
        )
        ray = self.tracks.direction_in(middle, np.array([track]))[0]
        chosen = chosen[np.argsort(-self.tracks.direction_in(middle, chosen) @ ray)[:_SEED_TRACKS]]
        if len(chosen) < _LEAST_TRACKS:
            return None
        eye = self.tracks.centres[middle]
        place = eye + ray * np.linalg.norm(eye - self.centre)
        ramp = np.clip(np.arange(len(self.tracks.centres)), first, span[1] - 1) - float(middle)
        fits = []
        for _ in range(_STARTS if is_hinge else _STARTS // 4):
            joint = Joint(
                is_hinge,
                unit(rng.normal(size=3)),
                place + rng.normal(0, 0.25, 3),
                ramp * (0.06 if is_hinge else 0.01),
            )
            for noise in 10 * NOISE, 1.5 * NOISE:
                state = adjust(self.tracks, chosen, joint, span, self.centre, noise, 12)
                joint = state.joint
            fits.append((state.cost(NOISE).sum(), joint, chosen[state.error < NOISE]))
        _, joint, fitting = min(fits, key=lambda fit: fit[0])
        return (joint, fitting) if len(fitting) >= max(_LEAST_TRACKS, 0.4 * len(chosen)) else None

    def seed_on(self, joint: Joint, first: int) -> tuple[Joint, np.ndarray] | None:
        """Like `seed`, for a known axis: only the speed is open."""
        span, chosen = (first, first + WINDOW), self.static_outliers(first)
        if len(chosen) < _LEAST_TRACKS:
            return None
        ramp = np.clip(np.arange(len(joint.values)) - first, 0, WINDOW - 1)
        speeds = np.linspace(-1, 1, 40) * (0.3 if joint.is_hinge else 0.06)
        joint = min(
            (replace(joint, values=speed * ramp) for speed in speeds),
            key=lambda trial: (
                triangulate(self.tracks, chosen, trial, span, self.centre).cost(3 * NOISE).sum()
            ),
        )
        for noise in 4 * NOISE, 1.5 * NOISE:
            state = adjust(self.tracks, chosen, joint, span, self.centre, noise, 12, True)
            joint = state.joint
        fitting = chosen[state.error < NOISE]
        return (joint, fitting) if len(fitting) >= _LEAST_TRACKS else None

    def grow(self, joint: Joint, inliers: np.ndarray, first: int) -> tuple[Joint, np.ndarray]:
        """Add one view at a time at each end. Where nothing shows the part, it is taken to rest."""
        low, high, views = first, first + WINDOW, len(joint.values)
        while True:
            inliers, near = self._inliers(joint, inliers, (low, high))
            if len(inliers) < _LEAST_TRACKS:
                return joint, inliers
            whole = (low, high) == (0, views)
            joint = adjust(
                self.tracks,
                inliers,
                joint,
                (low, high),
                self.centre,
                NOISE,
                15 if whole else 3,
                self.hold_axis,
            ).joint
            if whole:
                return joint, inliers
            if low > 0:
                low -= 1
                joint = self._extended(joint, near, (low, high), low, low + 1)
            if high < views:
                high += 1
                joint = self._extended(joint, near, (low, high), high - 1, high - 2)

    def _inliers(
        self, joint: Joint, inliers: np.ndarray, span: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The tracks that surely move with the part; and all that could, as far as is known."""
        state = triangulate(self.tracks, self.moving, joint, span, self.centre)
        at_rest = triangulate(
            self.tracks, self.moving, fixed_joint(len(joint.values)), span, self.centre
        )
        fits = (state.count >= 2) & (state.error < 1.5 * NOISE)
        constraints = state.points[fits & np.isin(self.moving, inliers)]
        fits[fits] = (
            KDTree(constraints).query(state.points[fits])[0] < _NEIGHBOURHOOD[joint.is_hinge]
        )
        sure = fits & (state.count >= 3) & (at_rest.error > np.maximum(2 * state.error, NOISE))
        return self.moving[sure], self.moving[fits]

    def _extended(
        self, joint: Joint, near: np.ndarray, span: tuple[int, int], view: int, known: int
    ) -> Joint:
        present = near[(self.tracks.first[near] <= view) & (self.tracks.last[near] >= view)]
        recent = max(span[0], view - 5), min(span[1], view + 6)

        def at(value: float) -> Joint:
            values = joint.values.copy()
            values[slice(view, None) if view > known else slice(view + 1)] = value
            return replace(joint, values=values)

        def votes(value: float, noise: float) -> float:
            return float(
                (
                    1
                    / (
                        1
                        + (
                            triangulate(self.tracks, present, at(value), recent, self.centre).error
                            / noise
                        )
                        ** 2
                    )
                ).sum()
            )

        if len(present) < _LEAST_VOTES:
            return at(joint.values[known])
        best, reach = joint.values[known], 0.4 if joint.is_hinge else 0.15
        for noise in 6 * NOISE, 2 * NOISE, NOISE:
            trials = best + reach * np.linspace(-1, 1, 9)
            best, reach = trials[np.argmax([votes(value, noise) for value in trials])], reach / 6
        return at(best if votes(best, NOISE) >= _LEAST_VOTES else joint.values[known])
