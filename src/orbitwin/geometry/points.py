"""Thinning, cleaning and grouping point sets."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from orbitwin.runtime.threads import WORKERS, in_ranges, kernel


def voxel_groups(points: np.ndarray, voxel: float) -> np.ndarray:
    """For each point, the number of its voxel among the occupied ones."""
    cells = np.floor((points - points.min(0)) / voxel).astype(np.int64)
    return np.unique(np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1), return_inverse=True)[1]


def group_means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    counts = np.bincount(groups)
    averaging = coo_array((1 / counts[groups], (groups, np.arange(len(groups)))), dtype=np.float32)
    return averaging.tocsr() @ values


def rank_within(groups: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """[N]: each item's place in its group, from 0, by the first of the `keys`, then the next."""
    order, ranks = np.lexsort((*keys[::-1], groups)), np.empty(len(groups), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def shuffled(names: np.ndarray) -> np.ndarray:
    """A key that breaks ties without favour, and alike wherever a name occurs."""
    return names * 7919 % 1009


def farthest_points(points: np.ndarray, count: int, given: int = 1) -> np.ndarray:
    """Indices of at most `count` points: the first `given`, and then each the farthest from those
    before it."""
    if count >= len(points):
        return np.arange(len(points))
    return _farthest_points(np.ascontiguousarray(points.T, np.float32), count, given)


@kernel
def _farthest_points(coordinates: np.ndarray, count: int, given: int) -> np.ndarray:
    x, y, z = coordinates[0], coordinates[1], coordinates[2]
    nearest = np.full(len(x), np.inf, np.float32)
    bits = nearest.view(np.int32)  # ordered like the floats, and their maximum vectorises
    chosen = np.zeros(count, np.int64)
    for k in range(1, count):
        last = chosen[k - 1]
        a, b, c = x[last], y[last], z[last]
        for i in range(len(x)):
            dx, dy, dz = x[i] - a, y[i] - b, z[i] - c
            nearest[i] = min(nearest[i], dx * dx + dy * dy + dz * dz)
        bits[last] = -1 - 2**23
        best = np.int64(-1)
        for i in range(len(x)):
            best = max(best, (np.int64(bits[i]) << 32) | i)
        chosen[k] = k if k < given else best & 0xFFFFFFFF
    return chosen


def neighbour_distance(points: np.ndarray, neighbours: int) -> np.ndarray:
    """Each point's mean distance to its nearest neighbours."""
    count = min(neighbours + 1, len(points))
    return KDTree(points).query(points, range(2, count + 1), workers=WORKERS)[0].mean(1)


def clusters(points: np.ndarray, reach: float) -> np.ndarray:
    """A label for each point; points within `reach` of each other share it."""
    first, second = KDTree(points).query_pairs(reach, output_type="ndarray").T
    links = coo_array((np.ones(len(first), bool), (first, second)), (len(points), len(points)))
    return connected_components(links, directed=False)[1]


def surface_normals(points: np.ndarray, neighbours: int = 16) -> np.ndarray:
    """Unit normals of either sign."""
    tree = KDTree(points)

    def fit(first: int, last: int) -> np.ndarray:
        near = points[tree.query(points[first:last], min(neighbours, len(points)))[1]]
        near = near - near.mean(1, keepdims=True)
        return np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][..., 0]

    return np.concatenate(in_ranges(fit, len(points)))


def median_of_known(values: np.ndarray) -> np.ndarray:
    """Along the first axis, leaving out NaN; NaN where nothing is known."""
    middle = (np.isfinite(values).sum(0, keepdims=True) - 1).clip(0) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle, 0)[0]


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` of `range(count)`, from first to last in even steps."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
