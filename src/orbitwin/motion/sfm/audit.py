"""Views that hang on to a model by its distant background alone.

Far points fix a camera's rotation but not its position, so a stretch of the walk can drift off or
shrink to a spot, and still fit every match that the model kept.
"""

import numpy as np
from scipy import sparse

from orbitwin.motion.sfm.problem import Solution

_NEAREST = 20  # points that a view has at its foreground's distance; fewer may be false
_DEPTH_RANGE = 3  # times that distance: a point is near
_LEAST_SHARED = 5  # near points, for two views to hold each other in place


def find_detached(solution: Solution) -> list[int]:
    """The key frames outside the largest group that near points hold together."""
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
