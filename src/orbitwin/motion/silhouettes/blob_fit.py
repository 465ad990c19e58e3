"""A tool's poses and blobs, fitted to the frames' outlines: frame after frame, then all at once.

Lengths are in the tool's own length.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.least_squares import damped_step, minimise
from orbitwin.motion.silhouettes.blobs import POSE, SHAPE, Blobs, Outline, Pose
from orbitwin.runtime.threads import in_parallel

_POSE_STEPS = 9
_TILTS = np.radians(14) * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]) @ np.eye(2, POSE)
# The cost of a sudden change of speed, by radians and lengths. The eye hardly sees depth change.
_JERK = np.array([1, 1, 1, 0.3, 0.3, 1, 0.5])
_FLATNESS, _EVENNESS, _THICKNESS = 0.3, np.array([0, 0, 6, 0.003, 0.02]), 0.001


@dataclass(frozen=True)
class Fitted:
    blobs: Blobs
    poses: list[Pose]
    costs: np.ndarray  # [V]

    @property
    def joint(self) -> Joint:
        return Joint(
            True, np.array([0.0, 0, 1]), np.zeros(3), np.array([pose.angle for pose in self.poses])
        )

    def mirrored(self) -> "Fitted":
        blobs = replace(self.blobs, table=self.blobs.table * (1, 1, -1, 1, 1))
        return Fitted(blobs, [pose.mirrored() for pose in self.poses], self.costs)


@dataclass(frozen=True)
class _Path:
    total: float
    poses: list[Pose]
    costs: list[float]

    @property
    def speed(self) -> np.ndarray:
        return self.poses[-1].since(self.poses[-2]) if len(self.poses) > 1 else np.zeros(POSE)


def settled(blobs: Blobs, pose: Pose, outline: Outline) -> tuple[float, Pose]:
    """The nearest best pose, and its cost. The loss is wide at first, to reach further."""

    def compared(pose: Pose, width: int) -> tuple[float, Pose, int, np.ndarray]:
        cost, rows, _ = replace(outline, noise=outline.noise * width).compared(blobs, pose)
        return cost, pose, width, rows[:, : 1 + POSE]

    def step(state: tuple[float, Pose, int, np.ndarray], damping: float) -> tuple:
        _, pose, width, rows = state
        products = rows.T @ rows
        change = damped_step(products[1:, 1:], products[1:, 0], damping, 0.3 / width**2)
        return compared(pose.stepped(1.3 * change), max(width - 1, 1))

    return minimise(compared(pose, 4), lambda state: state[0], step, _POSE_STEPS, 0)[:2]


def followed(
    blobs: Blobs, first: int, pose: Pose, outlines: Sequence[Outline], beam: int
) -> Fitted:
    """From view `first` to both ends. The `beam` best paths are kept, so that the two mirrored
    poses of a flat thing both live on until perspective and speed decide between them."""
    cost, pose = settled(blobs, pose, outlines[first])

    def follow(ahead: Sequence[Outline]) -> _Path:
        paths = [_Path(0, [pose], [cost])]
        for before, outline in pairwise(ahead):
            paths = _extended(blobs, paths, outline.middle - before.middle, outline)[:beam]
        return paths[0]

    back, on = in_parallel(follow, (outlines[first::-1], outlines[first:]))
    return Fitted(blobs, back.poses[:0:-1] + on.poses, np.array(back.costs[:0:-1] + on.costs))


def _extended(blobs: Blobs, paths: list[_Path], moved: np.ndarray, outline: Outline) -> list[_Path]:
    """Each distinct pose in the next frame, after the path that leads to it best."""
    starts = [path.poses[-1].stepped(0.7 * path.speed) for path in paths]
    last = paths[0].poses[-1]
    last = replace(last, shift=last.shift + np.append(moved, 0) * last.shift[2])
    starts += [last, last.mirrored(), *(starts[0].stepped(tilt) for tilt in _TILTS)]
    longer: list[_Path] = []
    for cost, pose in sorted(
        (settled(blobs, start, outline) for start in starts), key=lambda found: found[0]
    ):
        if any(np.abs(pose.since(path.poses[-1])).max() < 0.06 for path in longer):
            continue
        jerks = [_JERK @ (pose.since(path.poses[-1]) - 0.8 * path.speed) ** 2 for path in paths]
        totals = [
            path.total + cost + np.log1p(4 * jerk) / 2
            for path, jerk in zip(paths, jerks, strict=True)
        ]
        best = paths[int(np.argmin(totals))]
        longer.append(_Path(min(totals), [*best.poses, pose], [*best.costs, cost]))
    return sorted(longer, key=lambda path: path.total)


def adjusted(fitted: Fitted, outlines: Sequence[Outline], times: np.ndarray, steps: int) -> Fitted:
    """Damped Gauss-Newton over every pose and blob. Frames that were lost have little say."""
    views, (priors, rest) = len(outlines), _shape_priors(fitted.blobs)
    gaps = np.diff(times) / np.median(np.diff(times))
    speeds = sparse.diags_array([-1 / gaps, 1 / gaps], offsets=[0, 1], shape=(views - 1, views))
    jerks = sparse.kron(speeds.tocsr()[1:] - speeds.tocsr()[:-1], np.diag(np.sqrt(_JERK)))
    floor = np.concatenate(
        [np.full(POSE * views, 0.05), np.tile([3, 3, 3, 0.01, 0.01], len(fitted.blobs.parts))]
    )

    def compared(blobs: Blobs, poses: list[Pose]) -> tuple[Fitted, list]:
        found = list(in_parallel(lambda k: outlines[k].compared(blobs, poses[k]), range(views)))
        return Fitted(blobs, poses, np.array([cost for cost, _, _ in found])), found

    def step(state: tuple[Fitted, list], damping: float) -> tuple[Fitted, list]:
        blobs, poses, costs, found = state[0].blobs, state[0].poses, state[0].costs, state[1]
        says = np.minimum(1.5 * np.median(costs) / np.maximum(costs, 1e-9), 1) ** 1.5
        rows = np.concatenate([say * own for say, (_, own, _) in zip(says, found, strict=True)])
        starts = np.concatenate(
            [
                np.column_stack([np.full(len(k), POSE * view), POSE * views + SHAPE * k])
                for view, (_, _, k) in enumerate(found)
            ]
        )
        columns = np.hstack([starts[:, :1] + np.arange(POSE), starts[:, 1:] + np.arange(SHAPE)])
        slopes = sparse.csr_array(
            (rows[:, 1:].ravel(), columns.ravel(), (POSE + SHAPE) * np.arange(len(rows) + 1)),
            (len(rows), len(floor)),
        )
        slopes = sparse.vstack([slopes, sparse.block_diag([jerks, priors])]).tocsr()
        travelled = np.cumsum([np.zeros(POSE), *(b.since(a) for a, b in pairwise(poses))], 0)
        residuals = np.concatenate(
            [rows[:, 0], jerks @ travelled.ravel(), priors @ (blobs.table - rest).ravel()]
        )
        normal = (slopes.T @ slopes).toarray()
        change = 1.4 * damped_step(normal, slopes.T @ residuals, damping, floor)
        return compared(
            replace(blobs, table=blobs.table + change[POSE * views :].reshape(-1, SHAPE)),
            list(map(Pose.stepped, poses, change[: POSE * views].reshape(-1, POSE))),
        )

    start = compared(fitted.blobs, fitted.poses)
    return minimise(start, lambda state: state[0].costs.sum(), step, steps, 0, 0)[0]


def _shape_priors(blobs: Blobs) -> tuple[sparse.csr_array, np.ndarray]:
    """Rows that keep the tool flat and its neighbouring blobs alike, and the table they count from.

    Where no frame shows a blob from the side, it is as thick as the slender ones are wide.
    """
    count, apart = len(blobs.parts), np.column_stack([blobs.table[:, :2], blobs.parts])
    others = KDTree(apart).query(apart, 4)[1][:, 1:].ravel()
    each = sparse.eye_array(count).tocsr()
    steps = each[np.arange(count).repeat(3)] - each[others]
    usual = np.quantile(blobs.table[:, 3], 0.3) - 0.4
    held = np.sqrt([0, 0, _FLATNESS, 0, _THICKNESS])
    rows = sparse.vstack(
        [sparse.kron(steps, np.diag(np.sqrt(_EVENNESS))), sparse.kron(each, np.diag(held))]
    )
    return rows.tocsr(), np.tile([0, 0, 0, 0, usual], (count, 1))
