"""The normal equations of a bundle, with its points eliminated by the Schur complement."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orbitwin.runtime.threads import kernel

# Squared pixels for a unit's step. Any more holds the far points, and they the focal length.
POINT_PRIOR = 1e-3


@dataclass(frozen=True)
class Linearised:
    """O observations. Each depends on one point, and on K of the parameters that points share."""

    residual: np.ndarray  # [O, 2]
    by_shared: np.ndarray  # [O, 2, K]
    columns: np.ndarray  # [O, K]: which parameters those are; -1 is none
    shared_count: int
    by_point: np.ndarray  # [O, 2, 3]
    points: np.ndarray  # [O]
    point_count: int

    def normal_equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the gradient with the points held, for `weights` [O]."""
        normal, gradient = np.zeros((self.shared_count,) * 2), np.zeros(self.shared_count)
        by_shared, residual = map(np.ascontiguousarray, (self.by_shared, self.residual))
        _add_shared(by_shared, self.columns, residual, weights, normal, gradient)
        return normal, gradient

    def reduced(
        self, weights: np.ndarray, damping: float = 0
    ) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The same with the points free, and how they follow [N, 3] a step of the others."""
        normal, gradient = self.normal_equations(weights)
        weighted = (weights[:, None, None] * self.by_point).swapaxes(1, 2)
        blocks = POINT_PRIOR * np.eye(3) + self._by_points(weighted @ self.by_point)
        inverses = np.linalg.inv(blocks * (1 + damping * np.eye(3)))

        def point_steps(residual: np.ndarray) -> np.ndarray:
            return -(inverses @ self._by_points(weighted @ residual[..., None]))[..., 0]

        order = np.argsort(self.points, kind="stable")
        starts = np.searchsorted(self.points[order], np.arange(self.point_count + 1))
        couplings, steps = weighted @ self.by_shared, point_steps(self.residual)
        _eliminate(couplings, self.columns, order, starts, inverses, steps, normal, gradient)

        def follow(step: np.ndarray) -> np.ndarray:
            moved = np.einsum("ork,ok->or", self.by_shared, np.append(step, 0)[self.columns])
            return point_steps(self.residual + moved)

        return normal, gradient, follow

    def _by_points(self, values: np.ndarray) -> np.ndarray:
        """The sums of `values` [O, ...] over each point's observations."""
        rows = values.reshape(len(values), -1).T
        sums = [np.bincount(self.points, row, self.point_count) for row in rows]
        return np.transpose(sums).reshape(-1, *values.shape[1:])


@kernel
def _add_shared(
    by_shared: np.ndarray,
    columns: np.ndarray,
    residual: np.ndarray,
    weights: np.ndarray,
    normal: np.ndarray,
    gradient: np.ndarray,
) -> None:
    for o in range(len(columns)):
        for j in range(columns.shape[1]):
            p = columns[o, j]
            if p < 0:
                continue
            x, y = weights[o] * by_shared[o, 0, j], weights[o] * by_shared[o, 1, j]
            gradient[p] += x * residual[o, 0] + y * residual[o, 1]
            for k in range(columns.shape[1]):
                q = columns[o, k]
                if q >= 0:
                    normal[p, q] += x * by_shared[o, 0, k] + y * by_shared[o, 1, k]


@kernel
def _eliminate(
    couplings: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    inverses: np.ndarray,
    steps: np.ndarray,
    normal: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Point by point, over the few parameters that its observations depend on."""
    slots, used = np.full(len(gradient), -1), np.empty(len(gradient), np.uint64)
    coupling, halves = np.empty((3, len(gradient))), np.zeros(normal.shape)
    for n in range(len(inverses)):
        count = 0
        for o in order[starts[n] : starts[n + 1]]:
            for j in range(columns.shape[1]):
                p = columns[o, j]
                if p < 0:
                    continue
                if slots[p] < 0:
                    slots[p], used[count], coupling[:, count] = count, p, 0
                    count += 1
                for axis in range(3):
                    coupling[axis, slots[p]] += couplings[o, axis, j]
        for j in range(count):
            x, y, z, row = 0.0, 0.0, 0.0, halves[used[j]]
            for axis in range(3):
                x += inverses[n, 0, axis] * coupling[axis, j]
                y += inverses[n, 1, axis] * coupling[axis, j]
                z += inverses[n, 2, axis] * coupling[axis, j]
                gradient[used[j]] += coupling[axis, j] * steps[n, axis]
            for k in range(j):
                row[used[k]] += x * coupling[0, k] + y * coupling[1, k] + z * coupling[2, k]
            row[used[j]] += (x * coupling[0, j] + y * coupling[1, j] + z * coupling[2, j]) / 2
            slots[used[j]] = -1
    for p in range(len(normal)):
        for q in range(len(normal)):
            normal[p, q] -= halves[p, q] + halves[q, p]
