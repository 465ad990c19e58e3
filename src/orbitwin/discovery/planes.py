"""Level planes in a cloud, by RANSAC."""

from dataclasses import dataclass

import numpy as np

from orbitwin.geometry.transforms import unit

_TRIALS = 600
_SCORED_POINTS = 4000
_MAX_TILT_DEG = 30
_MIN_POINTS = 80


@dataclass(frozen=True)
class Plane:
    normal: np.ndarray  # unit, upwards
    offset: float

    def height(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.offset

    def refitted(self, points: np.ndarray, tolerance: float) -> "Plane":
        """Least squares on the points within `tolerance`, the nearer ones counting more."""
        plane = self
        for _ in range(8):
            height = plane.height(points)
            weights = np.maximum(1 - (height / tolerance) ** 2, 0) ** 2
            if np.count_nonzero(weights) < 3:
                break
            middle = np.average(points, 0, weights)
            normal = np.linalg.eigh((points - middle).T * weights @ (points - middle))[1][:, 0]
            normal *= np.sign(normal @ self.normal)
            plane = Plane(normal, float(normal @ middle))
        return plane


def level_planes(
    points: np.ndarray,
    normals: np.ndarray,
    up: np.ndarray,
    tolerance: float,
    rng: np.random.Generator,
    most: int = 4,
) -> list[Plane]:
    """The largest first. Only points that face up take part, so a slice of a wall is no plane."""
    least_cosine = np.cos(np.radians(_MAX_TILT_DEG))
    rest, planes = points[np.abs(normals @ up) > 0.75], list[Plane]()
    while len(planes) < most and len(rest) >= _MIN_POINTS:
        a, b, c = rest[rng.integers(len(rest), size=(3, _TRIALS))]
        trials = unit(np.cross(b - a, c - a))
        trials *= np.sign(trials @ up)[:, None]
        offsets = (trials * a).sum(1)
        scored = rest[rng.permutation(len(rest))[:_SCORED_POINTS]]
        votes = (np.abs(scored @ trials.T - offsets) < tolerance).sum(0) * (
            trials @ up > least_cosine
        )
        if votes.max() * len(rest) / len(scored) < _MIN_POINTS:
            break
        best = votes.argmax()
        planes.append(Plane(trials[best], offsets[best]).refitted(rest, tolerance))
        rest = rest[np.abs(planes[-1].height(rest)) > 2 * tolerance]
    return planes
