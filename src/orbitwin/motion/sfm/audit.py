"""Which cameras of a solution go against the matches in the middle of their frames.

A global solve places every frame, even one that fits only the distant background, and it can
shrink a stretch of the walk to a single spot.
"""

import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit
from orbitwin.motion.sfm.problem import Problem, Solution

_NEIGHBOURS = 2
_LEAST_MATCHES = 100
_TOLERANCE = 0.0015  # of the frame's diagonal
# Against the typical frame:
_LEAST_FITTING, _LEAST_DISTANCE = 0.35, 0.15


def misplaced(problem: Problem, solution: Solution) -> list[int]:
    """Positions among the key frames."""
    cameras = dict(zip(solution.placed.tolist(), solution.cameras, strict=True))
    found: dict[int, list[np.ndarray]] = {view: [np.zeros((0, 2))] for view in cameras}
    for (i, j), matches in zip(problem.pairs.tolist(), problem.matches, strict=True):
        if i in cameras and j in cameras and j - i <= _NEIGHBOURS:
            first, second = problem.keypoints[i][matches[:, 0]], problem.keypoints[j][matches[:, 1]]
            middle = (np.abs(first / problem.sizes[i] - 0.5) < 0.2).all(1)
            rows = _triangulated(cameras[i], cameras[j], first[middle], second[middle])
            found[i].append(rows)
            found[j].append(rows)
    judged = {
        view: rows for view in cameras if len(rows := np.concatenate(found[view])) >= _LEAST_MATCHES
    }
    if not judged:
        return []
    fitting = np.array([np.mean(rows[:, 0] < _TOLERANCE) for rows in judged.values()])
    distance = np.array([np.median(rows[:, 1]) for rows in judged.values()])
    wrong = (fitting < _LEAST_FITTING * np.median(fitting)) | (
        distance < _LEAST_DISTANCE * np.median(distance)
    )
    return [view for view, is_wrong in zip(judged, wrong, strict=True) if is_wrong]


def _triangulated(a: Camera, b: Camera, in_a: np.ndarray, in_b: np.ndarray) -> np.ndarray:
    """[M, 2]: each match's distance from its epipolar line, in diagonals, and from camera a."""
    from_a, from_b, baseline = a.directions(in_a), b.directions(in_b), b.position - a.position
    planes, crossing = unit(np.cross(baseline, from_a)), np.cross(from_a, from_b)
    error = np.abs((planes * from_b).sum(1)) * b.focal[0] / np.hypot(*b.size)
    distance = (np.cross(baseline, from_b) * crossing).sum(1) / ((crossing**2).sum(1) + 1e-12)
    return np.column_stack([error, distance])
