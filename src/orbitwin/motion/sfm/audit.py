"""Views that a model has placed wrongly, though they fit every match that it kept."""

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from orbitwin.motion.sfm.problem import Solution

_NEAREST = 20  # points that a view has at its foreground's distance; fewer may be false
_DEPTH_RANGE = 3  # times that distance: a point is near
_LEAST_SHARED = 5  # near points, for two views to hold each other in place


def find_contradicted(
    solution: Solution, tree: set[tuple[int, int]], agrees: dict[tuple[int, int], bool]
) -> list[int]:
    """The key frames on the smaller side of a pair of the `tree` that the model goes against, as
    it does where twin labels have folded it."""
    placed = set(solution.placed.tolist())
    broken = {pair for pair in tree if placed.issuperset(pair) and not agrees.get(pair, True)}
    pieces = DisjointSet(placed | {view for pair in tree for view in pair})
    for pair in tree - broken:
        pieces.merge(*pair)
    kept: set[int] = set()
    for piece in sorted((piece & placed for piece in pieces.subsets()), key=len, reverse=True):
        if not any(piece & set(pair) and kept & set(pair) for pair in broken):
            kept |= piece
    return sorted(placed - kept)


def find_detached(solution: Solution) -> list[int]:
    """The key frames outside the largest group that near points hold together. Far points fix a
    camera's rotation but not its position, so a stretch of the walk can shrink to a spot."""
    points, views = (
        solution.observations[:, 0],
        np.searchsorted(solution.placed, solution.observations[:, 1]),
    )
    centres = np.array([camera.position for camera in solution.cameras])
    distances = np.linalg.norm(solution.points[points] - centres[views], axis=1)
    is_confirmed = np.bincount(points)[points] > 2
    foregrounds = np.array(
        [
            np.sort(distances[(views == view) & is_confirmed])[:_NEAREST].max(initial=0) or np.inf
            for view in range(len(centres))
        ]
    )
    near = distances < _DEPTH_RANGE * foregrounds[views]
    sees = sparse.csr_array((near.astype(int), (views, points)))
    groups = sparse.csgraph.connected_components(sees @ sees.T >= _LEAST_SHARED)[1]
    return solution.placed[groups != np.bincount(groups).argmax()].tolist()
