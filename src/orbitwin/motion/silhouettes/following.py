"""A carried rig's poses and values, view after view.

The few best paths are kept, so that both depth reversals of a flat thing live on until perspective
and speed decide between them.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from orbitwin.geometry.transforms import unit
from orbitwin.motion.silhouettes.outlines import Outlines
from orbitwin.motion.silhouettes.rig import JERK, NOISE, Rig

_NOISES = NOISE * np.array([12, 8, 6, 4, 3, 2, 2])  # wide at first, to reach further
_TILTS = np.radians(14) * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
_SAME = 0.06  # radians or lengths, between two poses that count as one
_MOMENTUM = 0.8
_FLOOR = 300.0


def follow(rig: Rig, first: int, outlines: Outlines, beam: int) -> Rig:
    """From the rig's pose in view `first` to both ends of the clip."""
    start, views = rig.in_views(np.array([first])), np.arange(len(outlines.points))
    back, on = (
        _follow(start, ahead, outlines, beam) for ahead in (views[first::-1], views[first:])
    )
    return replace(_joined([*back[:0:-1], *on]), times=rig.times)


def reverse_depth(rig: Rig) -> Rig:
    """With near and far swapped in the poses alone: from far away, a flat thing looks the same."""
    poses = rig.camera_from_root.copy()
    rays = unit(poses[:, :3, 3])
    poses[:, :3, :3] = (np.eye(3) - 2 * rays[..., None] * rays[:, None]) @ poses[:, :3, :3]
    return replace(rig, camera_from_root=poses * (1, 1, -1, 1))


def _follow(heads: Rig, views: np.ndarray, outlines: Outlines, beam: int) -> list[Rig]:
    """The views of `heads` are the ends of the paths."""
    totals, speeds = np.zeros(1), np.zeros((1, 6 + len(heads.joints)))
    history, middles = [(heads, np.zeros(1, int))], outlines.middles
    for before, view in pairwise(views):
        steps = np.vstack([_MOMENTUM * speeds, np.zeros((1 + len(_TILTS), speeds.shape[1]))])
        steps[-len(_TILTS) :, :2] = _TILTS
        steps[len(speeds) :, 3:5] = (middles[view] - middles[before]) * heads.camera_from_root[
            0, 2, 3
        ]
        starts = heads.in_views(np.pad(np.arange(len(speeds)), (0, 1 + len(_TILTS)))).moved(steps)
        starts = _joined([starts, reverse_depth(starts.in_views(np.array([len(speeds)])))])
        trials, costs = _settle(starts, view, outlines)
        ends, sources = np.indices((len(costs), len(totals))).reshape(2, -1)
        moves = trials.in_views(ends).since(heads.in_views(sources))
        jerks = ((moves - _MOMENTUM * speeds[sources]) ** 2).sum(1)
        sums, kept = totals[sources] + costs[ends] + JERK / 4 * np.log1p(4 * jerks), list[int]()
        for k in np.argsort(sums):
            alike = np.abs(moves[ends[kept] * len(totals)] - moves[ends[k] * len(totals)]) < _SAME
            if len(kept) < beam and not alike.all(1).any():
                kept.append(k)
        heads, totals, speeds = trials.in_views(ends[kept]), sums[kept], moves[kept]
        history.append((heads, sources[kept]))
    path, chosen = [], np.zeros(1, int)
    for heads, sources in history[::-1]:
        path.append(heads.in_views(chosen))
        chosen = sources[chosen]
    return path[::-1]


def _settle(rig: Rig, view: int, outlines: Outlines) -> tuple[Rig, np.ndarray]:
    """Each of the rig's poses at its nearest minimum in the one `view`, and its cost there."""
    views, width = np.full(len(rig.times), view), 6 + len(rig.joints)
    for noise in _NOISES:
        grams = rig.compare(outlines, noise, True, views).grams
        jacobians = rig.motion_jacobians()[..., :width]
        left = jacobians.swapaxes(2, 3) @ grams[:, :, :12]
        normals = (left[..., :12] @ jacobians).sum(1) + _FLOOR * np.eye(width)
        rig = rig.moved(-1.3 * np.linalg.solve(normals, left[..., -1:].sum(1))[..., 0])
    return rig, rig.compare(outlines, _NOISES[-1], False, views).costs


def _joined(rigs: list[Rig]) -> Rig:
    """The views of rigs that differ in nothing else."""
    joints = [
        replace(same[0], values=np.concatenate([joint.values for joint in same]))
        for same in zip(*(rig.joints for rig in rigs), strict=True)
    ]
    poses = np.concatenate([rig.camera_from_root for rig in rigs])
    return replace(rigs[0], joints=joints, camera_from_root=poses, times=np.zeros(len(poses)))
