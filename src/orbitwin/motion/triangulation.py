"""Triangulate tracks as points on a moving part, and fit that part's joint to them.

A residual is the angle between a track's ray and its point, in pixels. Cameras are fixed. The
points are solved for each trial joint and eliminated from the normal equations by the Schur
complement (variable projection), which leaves the axis, the pivot and one value for each view.
"""

from dataclasses import dataclass

import numpy as np

from orbitwin.geometry.kinematics import Joint, Triple, transform, twist_jacobian
from orbitwin.geometry.least_squares import damped_step, minimise
from orbitwin.motion.tracks import Tracks
from orbitwin.runtime.threads import inlined, kernel

_SHARED = 6  # parameters before the values: a turn of the axis, and a shift of the pivot
_DEPTH_PRIOR = 1.0  # pixels for each unit of log depth from the object's; fixes a still camera's
_JOINT, _RESIDUAL = 3, 10  # a Jacobian row: the point (3), the shared (6), the value, the residual


@dataclass(frozen=True)
class Triangulated:
    joint: Joint
    points: np.ndarray  # [N, 3], in the part's frame
    error: np.ndarray  # [N], pixels: root mean square, allowing for the point's three unknowns
    count: np.ndarray  # [N]: observations used
    normal: np.ndarray  # [6 + V, 6 + V]
    gradient: np.ndarray  # [6 + V]

    def cost(self, noise: float) -> np.ndarray:
        """[N], Geman-McClure: from 0 for a track that fits, to its redundant observations."""
        return np.maximum(self.count - 1.5, 0) * self.error**2 / (self.error**2 + noise**2)


def triangulate(
    tracks: Tracks,
    chosen: np.ndarray,
    joint: Joint,
    span: tuple[int, int],
    object_centre: np.ndarray,
    noise: float = 0,
) -> Triangulated:
    """The `chosen` tracks as points on the joint's part, in the views from span[0] up to span[1].

    With a `noise`, also the normal equations of the cost at that noise.
    """
    twists = joint.step_twists() if noise else np.zeros((0, 6, 7))
    rays = tracks.starts, tracks.views, tracks.directions, tracks.centres, tracks.focal
    motion = joint.parent_from_child(), twists, int(span[0]), int(span[1])
    return Triangulated(joint, *_triangulate(chosen, rays, motion, object_centre, float(noise)))


def fixed_joint(views: int) -> Joint:
    return Joint(False, np.array([0.0, 0, 1]), np.zeros(3), np.zeros(views))


def triangulate_static(tracks: Tracks, object_centre: np.ndarray) -> Triangulated:
    """Every track, whole, as a point that does not move."""
    views, every = len(tracks.centres), np.arange(len(tracks))
    return triangulate(tracks, every, fixed_joint(views), (0, views), object_centre)


def adjust(
    tracks: Tracks,
    chosen: np.ndarray,
    joint: Joint,
    span: tuple[int, int],
    object_centre: np.ndarray,
    noise: float,
    steps: int,
    hold_axis: bool = False,
) -> Triangulated:
    """The nearest joint with the least robust cost, and its points."""
    free = slice(_SHARED * hold_axis, None)

    def step(state: Triangulated, damping: float) -> Triangulated:
        change = np.zeros_like(state.gradient)
        change[free] = damped_step(state.normal[free, free], state.gradient[free], damping, 1)
        return triangulate(tracks, chosen, state.joint.stepped(change), span, object_centre, noise)

    start = triangulate(tracks, chosen, joint, span, object_centre, noise)
    return minimise(start, lambda state: state.cost(noise).sum(), step, steps)


@inlined
def _row(table: np.ndarray, k: int) -> Triple:
    return table[k, 0], table[k, 1], table[k, 2]


@inlined
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _minus(a: Triple, b: Triple) -> Triple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def _product(rows: np.ndarray, v: int, j: int, k: int) -> float:
    """Of two columns of view v's Jacobian."""
    return (
        rows[v, j, 0] * rows[v, k, 0]
        + rows[v, j, 1] * rows[v, k, 1]
        + rows[v, j, 2] * rows[v, k, 2]
    )


@kernel
def _solve(first: Triple, second: Triple, third: Triple, right: Triple) -> Triple:
    """A symmetric 3x3 system, by its cofactors."""
    (a, b, c), (_, d, e), (_, _, f) = first, second, third
    x = d * f - e * e, c * e - b * f, b * e - c * d
    y, z = (x[1], a * f - c * c, b * c - a * e), (x[2], b * c - a * e, a * d - b * b)
    scale = 1 / _dot(first, x)
    return scale * _dot(x, right), scale * _dot(y, right), scale * _dot(z, right)


@kernel
def _triangulate(
    chosen: np.ndarray, rays: tuple, motion: tuple, object_centre: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    (starts, views, directions, camera_centres, focal), (poses, twists, low, high) = rays, motion
    size = _SHARED + len(poses) if noise else 0
    points, error, count = np.zeros((len(chosen), 3)), np.zeros(len(chosen)), np.zeros(len(chosen))
    normal, gradient, coupling = np.zeros((size, size)), np.zeros(size), np.zeros((size, 3))
    rows, block = np.zeros((len(poses), 11, 3)), np.zeros((4, 3))  # block: the point's H, then g
    distances = np.sqrt(((camera_centres - object_centre) ** 2).sum(1))
    for n, track in enumerate(chosen):
        start = starts[track] - views[starts[track]]  # of the observations, less the first view
        first, last = max(low, starts[track] - start), min(high, starts[track + 1] - start)
        count[n] = max(last - first, 0)
        if count[n] < 2:
            continue
        middle, point = (first + last) // 2, (0.0, 0.0, 0.0)
        for iteration in range(3):  # linear triangulation, a Gauss-Newton step, and the residuals
            block[:], squares = 0.0, 0.0
            for v in range(first, last):
                placed, ray = transform(poses, v, point), _row(directions, start + v)
                offset = _minus(placed, _row(camera_centres, v))
                if iteration == 0:
                    u, reach = ray, distances[middle]
                    along = _dot(offset, ray) / reach
                    depth_error = along - 1
                else:
                    reach, along = np.sqrt(_dot(offset, offset)) + 1e-9, 1.0
                    u = offset[0] / reach, offset[1] / reach, offset[2] / reach
                    depth_error = np.log(reach / distances[middle]) if v == middle else 0.0
                prior = _DEPTH_PRIOR * (v == middle)
                for i in range(3):
                    across = focal * (offset[i] / reach - along * ray[i])
                    squares += across**2 + (prior * depth_error * u[i]) ** 2
                    rows[v, _RESIDUAL, i] = across + prior * depth_error * u[i]
                    # The gradient by the placed point: `focal` across the ray, the prior along it.
                    radial = (prior - focal) * u[i]
                    g = (
                        (focal * (i == 0) + radial * u[0]) / reach,
                        (focal * (i == 1) + radial * u[1]) / reach,
                        (focal * (i == 2) + radial * u[2]) / reach,
                    )
                    for k in range(3):
                        rows[v, k, i] = _dot(g, (poses[v, 0, k], poses[v, 1, k], poses[v, 2, k]))
                    if iteration == 2 and noise:
                        by_twist = twist_jacobian(placed, g)
                        for k in range(_SHARED + 1):
                            total = 0.0
                            for j in range(6):
                                total += by_twist[j] * twists[v, j, k]
                            rows[v, _JOINT + k, i] = total
                for j in range(4):
                    for k in range(3):
                        block[j, k] += _product(rows, v, j if j < 3 else _RESIDUAL, k)
            a, b, c = _row(block, 0), _row(block, 1), _row(block, 2)
            if iteration < 2:
                point = _minus(point, _solve(a, b, c, _row(block, 3)))
        points[n, 0], points[n, 1], points[n, 2] = point
        error[n] = np.sqrt(squares / (count[n] - 1.5)) if squares < 1e12 else 1e6
        if noise == 0 or error[n] > 30 * noise:
            continue

        weight = 1 / (1 + (error[n] / noise) ** 2) ** 2
        coupling[:_SHARED], coupling[_SHARED + first : _SHARED + last] = 0.0, 0.0
        for v in range(first, last):
            for j in range(_SHARED + 1):
                p = j if j < _SHARED else _SHARED + v
                gradient[p] += weight * _product(rows, v, _JOINT + j, _RESIDUAL)
                for k in range(3):
                    coupling[p, k] += _product(rows, v, _JOINT + j, k)
                for k in range(j + 1):
                    q = k if k < _SHARED else p
                    normal[p, q] += weight * _product(rows, v, _JOINT + j, _JOINT + k)
        for j in range(_SHARED + last - first):  # the Schur complement of the point
            p = j if j < _SHARED else j + first
            eliminated = _solve(a, b, c, _row(coupling, p))
            gradient[p] -= weight * _dot(eliminated, _row(block, 3))
            for k in range(j + 1):
                q = k if k < _SHARED else k + first
                normal[p, q] -= weight * _dot(eliminated, _row(coupling, q))
    for p in range(size):  # only the lower triangle was summed
        for q in range(p):
            normal[q, p] = normal[p, q]
    return points, error, count, normal, gradient
