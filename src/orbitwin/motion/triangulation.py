"""Bundle adjustment of one joint: its axis, its value in each view, and the points that it moves.

A residual is the angle between a ray and its point, in pixels. The points are solved exactly for
each trial joint and eliminated from the normal equations (variable projection).
"""

from dataclasses import dataclass

import numpy as np

from orbitwin.geometry.kinematics import Joint
from orbitwin.motion.tracks import Tracks
from orbitwin.runtime.threads import inlined, kernel

_SHARED = 6  # parameters before the values: a turn of the axis, and a shift of the pivot
_DEPTH_PULL = 1.0  # pixels of cost for a point at twice the object's distance


@dataclass(frozen=True)
class Triangulated:
    points: np.ndarray  # [N, 3], in the part's frame
    error: np.ndarray  # [N], pixels: root mean square, allowing for the point's own freedom
    count: np.ndarray  # [N]: observations used
    normal: np.ndarray  # [6 + V, 6 + V]
    gradient: np.ndarray  # [6 + V]

    def cost(self, noise: float) -> np.ndarray:
        """[N]: from 0 for a track that fits, to its number of spare observations."""
        return np.maximum(self.count - 1.5, 0) * self.error**2 / (self.error**2 + noise**2)


def still(views: int) -> Joint:
    return Joint(False, np.array([0.0, 0, 1]), np.zeros(3), np.zeros(views))


def triangulate(
    tracks: Tracks,
    chosen: np.ndarray,
    joint: Joint,
    span: tuple[int, int],
    centre: np.ndarray,
    noise: float = 0,
) -> Triangulated:
    """The `chosen` tracks as points on the joint's part, in the views from span[0] up to span[1].

    With a `noise`, also the normal equations of the cost at that noise.
    """
    size = _SHARED + len(joint.values) if noise else 0
    result = Triangulated(
        np.zeros((len(chosen), 3)),
        np.zeros(len(chosen)),
        np.zeros(len(chosen)),
        np.zeros((size, size)),
        np.zeros(size),
    )
    _triangulate(
        chosen,
        tracks.starts,
        tracks.views,
        tracks.directions,
        tracks.centres,
        tracks.focal,
        joint.parent_from_child(),
        joint.is_hinge,
        joint.axis,
        joint.pivot,
        joint.values,
        int(span[0]),
        int(span[1]),
        centre,
        float(noise),
        result.points,
        result.error,
        result.count,
        result.normal,
        result.gradient,
    )
    return result


def triangulate_static(tracks: Tracks, centre: np.ndarray) -> Triangulated:
    """Every track, whole, as a point that does not move."""
    views = len(tracks.centres)
    return triangulate(tracks, np.arange(len(tracks)), still(views), (0, views), centre)


def adjust(
    tracks: Tracks,
    chosen: np.ndarray,
    joint: Joint,
    span: tuple[int, int],
    centre: np.ndarray,
    noise: float,
    steps: int,
    hold_axis: bool = False,
) -> tuple[Joint, Triangulated]:
    """Levenberg-Marquardt on the robust cost."""
    state, damping = triangulate(tracks, chosen, joint, span, centre, noise), 1e-4
    free = slice(_SHARED * hold_axis, None)
    for _ in range(steps):
        step = np.zeros_like(state.gradient)
        step[free] = -np.linalg.solve(
            damped(state.normal[free, free], damping), state.gradient[free]
        )
        trial = joint.stepped(step)
        after = triangulate(tracks, chosen, trial, span, centre, noise)
        gain = state.cost(noise).sum() - after.cost(noise).sum()
        if gain > 0:
            joint, state, damping = trial, after, damping / 10
            if gain < 1e-3 * after.cost(noise).sum():
                break
        else:
            damping = 30 * damping + 1e-4
    return joint, state


def damped(normal: np.ndarray, damping: float) -> np.ndarray:
    return normal + np.diag(damping * np.abs(np.diag(normal)) + 1.0)


Triple = tuple[float, float, float]


@inlined
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def turned(poses: np.ndarray, view: int, p: Triple) -> Triple:
    return (
        poses[view, 0, 0] * p[0] + poses[view, 0, 1] * p[1] + poses[view, 0, 2] * p[2],
        poses[view, 1, 0] * p[0] + poses[view, 1, 1] * p[1] + poses[view, 1, 2] * p[2],
        poses[view, 2, 0] * p[0] + poses[view, 2, 1] * p[1] + poses[view, 2, 2] * p[2],
    )


@inlined
def _invert(matrix: np.ndarray, inverse: np.ndarray) -> None:
    for i in range(3):
        for j in range(3):
            a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
            inverse[i, j] = matrix[a, c] * matrix[b, d] - matrix[a, d] * matrix[b, c]
    determinant = (
        matrix[0, 0] * inverse[0, 0] + matrix[0, 1] * inverse[0, 1] + matrix[0, 2] * inverse[0, 2]
    )
    for k in range(9):
        inverse[k // 3, k % 3] /= determinant


@kernel
def _triangulate(
    chosen: np.ndarray,
    starts: np.ndarray,
    views: np.ndarray,
    directions: np.ndarray,
    centres: np.ndarray,
    focal: float,
    poses: np.ndarray,
    is_hinge: bool,
    axis: np.ndarray,
    pivot: np.ndarray,
    values: np.ndarray,
    low: int,
    high: int,
    centre: np.ndarray,
    noise: float,
    points: np.ndarray,
    error: np.ndarray,
    count: np.ndarray,
    normal: np.ndarray,
    gradient: np.ndarray,
) -> None:
    # Columns of `rows`: the point (3), the shared parameters (6), this view's value, the residual.
    rows, own = np.zeros((3, 11)), np.zeros((len(values), 11, 11))
    point_normal, inverse, pull = np.zeros((3, 3)), np.zeros((3, 3)), np.zeros(3)
    coupling = np.zeros((_SHARED + len(values), 3))
    a = axis[0], axis[1], axis[2]
    for n in range(len(chosen)):
        start = starts[chosen[n]] - views[starts[chosen[n]]]
        first, last = max(low, starts[chosen[n]] - start), min(high, starts[chosen[n] + 1] - start)
        count[n] = max(last - first, 0)
        if count[n] < 2:
            continue
        middle, point = (first + last) // 2, points[n]
        distance = np.sqrt(
            (centres[middle, 0] - centre[0]) ** 2
            + (centres[middle, 1] - centre[1]) ** 2
            + (centres[middle, 2] - centre[2]) ** 2
        )
        for i in range(3):
            for k in range(3):
                point[k] += poses[middle, i, k] * (
                    centres[middle, i]
                    + distance * directions[start + middle, i]
                    - poses[middle, i, 3]
                )
        for iteration in range(3):  # the first is linear triangulation
            final = iteration == 2
            point_normal[:], pull[:], squares = 0.0, 0.0, 0.0
            for v in range(first, last):
                x, y, z = turned(poses, v, (point[0], point[1], point[2]))
                placed = x + poses[v, 0, 3], y + poses[v, 1, 3], z + poses[v, 2, 3]
                x, y, z = (
                    placed[0] - centres[v, 0],
                    placed[1] - centres[v, 1],
                    placed[2] - centres[v, 2],
                )
                reach = np.sqrt(x * x + y * y + z * z) + 1e-9
                u = x / reach, y / reach, z / reach
                if iteration == 0:
                    u, reach = (
                        (
                            directions[start + v, 0],
                            directions[start + v, 1],
                            directions[start + v, 2],
                        ),
                        distance,
                    )
                for i in range(3):
                    rows[i, 10] = focal * (u[i] - directions[start + v, i])
                    if iteration == 0:
                        rows[i, 10] = (
                            focal / reach * ((x, y, z)[i] - (x * u[0] + y * u[1] + z * u[2]) * u[i])
                        )
                    squares += rows[i, 10] ** 2
                    for k in range(3):
                        rows[i, k] = poses[v, i, k]
                columns = 10 if final and noise > 0 else 3
                if columns == 10:
                    arm = placed[0] - pivot[0], placed[1] - pivot[1], placed[2] - pivot[2]
                    rest = point[0] - pivot[0], point[1] - pivot[1], point[2] - pivot[2]
                    for k in range(3):
                        e = 1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)
                        for i in range(3):
                            if is_hinge:
                                rows[i, 3 + k] = (
                                    _cross(e, arm)[i] - turned(poses, v, _cross(e, rest))[i]
                                )
                                rows[i, 6 + k] = e[i] - poses[v, i, k]
                            else:
                                rows[i, 3 + k] = values[v] * _cross(e, a)[i]
                        rows[k, 9] = _cross(a, arm)[k] if is_hinge else a[k]
                for k in range(columns):
                    along = u[0] * rows[0, k] + u[1] * rows[1, k] + u[2] * rows[2, k]
                    for i in range(3):
                        rows[i, k] = focal / reach * (rows[i, k] - along * u[i])
                        # Along the ray, the residual holds the point near the object.
                        rows[i, k] += (v == middle) * _DEPTH_PULL / reach * along * u[i]
                if v == middle:
                    stray = _DEPTH_PULL * np.log(reach / distance)
                    squares += stray**2
                    for i in range(3):
                        rows[i, 10] += stray * u[i]
                for j in range(3):
                    pull[j] += (
                        rows[0, j] * rows[0, 10]
                        + rows[1, j] * rows[1, 10]
                        + rows[2, j] * rows[2, 10]
                    )
                    for k in range(3):
                        point_normal[j, k] += (
                            rows[0, j] * rows[0, k]
                            + rows[1, j] * rows[1, k]
                            + rows[2, j] * rows[2, k]
                        )
                if columns == 10:
                    for j in range(3, 10):
                        for k in range(11):
                            own[v, j, k] = (
                                rows[0, j] * rows[0, k]
                                + rows[1, j] * rows[1, k]
                                + rows[2, j] * rows[2, k]
                            )
            _invert(point_normal, inverse)
            if not final:
                for j in range(3):
                    point[j] -= (
                        inverse[j, 0] * pull[0] + inverse[j, 1] * pull[1] + inverse[j, 2] * pull[2]
                    )
        error[n] = np.sqrt(squares / (count[n] - 1.5)) if squares < 1e12 else 1e6
        if noise == 0 or error[n] > 30 * noise:
            continue

        weight = 1 / (1 + (error[n] / noise) ** 2) ** 2
        coupling[:_SHARED] = 0
        for v in range(first, last):
            coupling[_SHARED + v] = 0
            for j in range(_SHARED + 1):
                p = j if j < _SHARED else _SHARED + v
                gradient[p] += weight * own[v, 3 + j, 10]
                for k in range(3):
                    coupling[p, k] += own[v, 3 + j, k]
                for k in range(_SHARED + 1):
                    normal[p, k if k < _SHARED else _SHARED + v] += weight * own[v, 3 + j, 3 + k]
        for j in range(_SHARED + last - first):
            p = j if j < _SHARED else j + first
            x = weight * (
                coupling[p, 0] * inverse[0, 0]
                + coupling[p, 1] * inverse[1, 0]
                + coupling[p, 2] * inverse[2, 0]
            )
            y = weight * (
                coupling[p, 0] * inverse[0, 1]
                + coupling[p, 1] * inverse[1, 1]
                + coupling[p, 2] * inverse[2, 1]
            )
            z = weight * (
                coupling[p, 0] * inverse[0, 2]
                + coupling[p, 1] * inverse[1, 2]
                + coupling[p, 2] * inverse[2, 2]
            )
            gradient[p] -= x * pull[0] + y * pull[1] + z * pull[2]
            for k in range(_SHARED + last - first):
                q = k if k < _SHARED else k + first
                normal[p, q] -= x * coupling[q, 0] + y * coupling[q, 1] + z * coupling[q, 2]
