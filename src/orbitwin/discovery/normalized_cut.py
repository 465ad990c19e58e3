"""Normalized Cut of a featured cloud (AutoRecon's supplement, A.2 and A.3).

    w(i, j) = [max over heads of cos(key_i, key_j) >= tau] * max(exp(-gamma d^2 / s_i s_j), theta)

Keys are centred first: raw DINOv2 keys all point much the same way.
"""

import warnings

import numpy as np
from scipy.sparse.linalg import lobpcg

from orbitwin.geometry.points import neighbour_distance
from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import in_parallel, kernel

_HEADS = 6
_TAU = 0.3
_UNLIKE = 1e-5
_GAMMA = 0.05
_THETA = 0.1
_NEIGHBOURS = 20
_SPLITS = 40
_ROWS = 64


def affinity(points: np.ndarray, features: np.ndarray) -> np.ndarray:
    """[N, N]"""
    centred = features.astype(np.float32) - features.mean(0, dtype=np.float32)
    heads = unit(centred.reshape(len(points), _HEADS, -1)).transpose(1, 0, 2).copy()
    places = np.vstack([points.T, 1 / neighbour_distance(points, _NEIGHBOURS)]).astype(
        np.float32, order="C"
    )
    weights = np.empty((len(points), len(points)), np.float32)

    def fill(first: int) -> None:
        cosines = heads[:, first : first + _ROWS] @ heads.transpose(0, 2, 1)
        _weigh(cosines.max(0), places, first, weights)

    list(in_parallel(fill, range(0, len(points), _ROWS)))
    return weights


@kernel
def _weigh(similarity: np.ndarray, places: np.ndarray, first: int, weights: np.ndarray) -> None:
    x, y, z, density = places[0], places[1], places[2], places[3]
    for row in range(len(similarity)):
        i = first + row
        for j in range(len(x)):
            squared = (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2
            exponent = _GAMMA * squared * density[i] * density[j]
            near = _THETA if exponent > -np.log(_THETA) else np.exp(-exponent)
            weights[i, j] = near * (1.0 if similarity[row, j] >= _TAU else _UNLIKE)


def bipartition(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One side of the cut, as a mask: the best split along the second eigenvector."""
    degree = weights.sum(1)
    root = np.sqrt(degree)[:, None]
    start = rng.standard_normal((len(weights), 2)).astype(np.float32)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a rough vector will do
        vectors = lobpcg(
            lambda v: weights @ (v / root) / root, start, Y=root, tol=1e-3, maxiter=40
        )[1]
    order = vectors[:, 0] / root[:, 0]
    sides = order[:, None] > np.linspace(order.min(), order.max(), _SPLITS + 2)[1:-1]
    volume = degree @ sides
    cut = ((weights @ sides.astype(np.float32)) * ~sides).sum(0)
    return sides[:, np.argmin(cut / volume + cut / (degree.sum() - volume))]
