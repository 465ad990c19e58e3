"""Joint values where the tracks leave them open, by rendering the part and comparing.

A trial value costs what the part's pixels cost with it there, less what they cost without it: so
the part goes where the frame shows something that the rest of the scene does not explain. Viterbi's
algorithm then picks one shift for each segment of linked views.

A segment often shows the far side of a panel, whose thickness the proxy mesh only guesses. A wrong
thickness would be made up for by a wrong shift, so the two are chosen together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry.kinematics import Joint, carried_by, rotate, transform, world_from_parts
from orbitwin.geometry.transforms import transform_each
from orbitwin.motion.viterbi import cheapest_path
from orbitwin.runtime.threads import f32, in_parallel, kernel
from orbitwin.sdf import neus
from orbitwin.sdf.backdrop import Backdrop, unlike_nearest
from orbitwin.sdf.proxy import ProxyMesh
from orbitwin.sdf.rays import DEPTH_TRUST
from orbitwin.vision.exposure import exposure_gain

_SHIFTS = np.linspace(-1, 1, 321)
_REACH = 0.5, 1.6  # of the shifts: a slider's, a hinge's
# Costs are in units of what the part typically explains in a view.
_JUMP_COST = 0.5  # of a change of speed
_RANGE_COST = 1.0  # of leaving the range that was tracked
_POINTS = 3000  # vertices that stand for a part
_DEPTH_NOISE = 1.5  # voxels
_THICKNESSES = np.arange(0, 11, 1.5)  # voxels
_WORST_COLOUR = 1.7  # highlights, shadows and hands say no more than this
_WORST_ON_PART = 1.3  # less, since the part's far side has no colour yet
_CONTRADICTED = 0.4  # share of the part's pixels


@dataclass(frozen=True)
class Comparison:
    """A proxy mesh against the views of a scene."""

    proxy: ProxyMesh
    shell: np.ndarray  # its vertices, with the unseen ones of moving parts laid onto seen ones
    backdrop: Backdrop
    background_costs: list[np.ndarray]  # for each view: of leaving each pixel to the backdrop

    @staticmethod
    def of(proxy: ProxyMesh, seen: np.ndarray, backdrop: Backdrop) -> "Comparison":
        scene = backdrop.scene
        poses = np.stack([part.world_from_part for part in scene.parts], 1)
        covered = list(
            in_parallel(
                lambda k: np.isfinite(proxy.render(poses[k], scene.views[k].depth_camera)[0]),
                range(len(poses)),
            )
        )
        ground = backdrop.ground(covered, 2)

        def background_cost(index: int) -> np.ndarray:
            view = scene.views[index]
            squared_error = unlike_nearest(
                backdrop.predictions(index, covered[index], ground), view.small_image()
            )
            points = view.points()
            near = backdrop.box.grown(0.1).contains(points)
            if scene.has_ground:
                near &= points[..., 2] > 2 * scene.spacing
            return _colour_cost(squared_error) + DEPTH_TRUST[view.support] * near

        shell = proxy.vertices.copy()
        for on_part in (proxy.parts == part for part in range(1, len(scene.parts))):
            if len(known := shell[on_part & seen]):
                shell[on_part] = known[KDTree(known).query(shell[on_part])[1]]
        return Comparison(
            proxy, shell, backdrop, list(in_parallel(background_cost, range(len(poses))))
        )

    def placed(
        self, joints: Sequence[Joint], index: int, segments: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each view, the shift of joint `index`, and whether the view then contradicts it."""
        joint, main = joints[index], segments == 0
        shifts = _SHIFTS * _REACH[joint.is_hinge]
        rows = self._score(joints, index, [np.zeros(1) if fixed else shifts for fixed in main])
        shape = 3, len(_THICKNESSES), len(shifts)
        costs, against, area = np.stack([np.broadcast_to(row, shape) for row in rows], 2)
        unshifted = len(shifts) // 2
        typical = max(
            -np.median(costs[0, main, unshifted]), 0.1 * np.median(area[0, main, unshifted]), 1e-9
        )
        # Beyond the range that was tracked, a part could hide in its parent.
        tried, tracked = joint.values[:, None] + shifts, joint.values[main]
        beyond = np.abs(tried - np.clip(tried, tracked.min(), tracked.max())) / shifts[-1]
        costs = costs / typical + _RANGE_COST * beyond
        costs[:, main] = np.where(_SHIFTS == 0, 0, np.inf)
        views, is_open = np.arange(len(segments)), np.diff(segments) != 0
        paths = [_smoothest(table, joint.values / shifts[-1], is_open) for table in costs]
        best = np.argmin([cost[views, path].sum() for cost, path in zip(costs, paths, strict=True)])
        path = paths[best]
        against, area = (table[best, views, path] for table in (against, area))
        return shifts[path], against > _CONTRADICTED * np.maximum(area, 0.3 * np.median(area))

    def _score(
        self, joints: Sequence[Joint], index: int, shifts: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """For each view and its `shifts` of the joint, [3, T, S]: the cost, the pixels against it,
        and all of the part's pixels."""
        proxy, views = self.proxy, self.backdrop.scene.views
        poses, moving = world_from_parts(joints, len(views)), carried_by(joints, index + 1)
        sample = np.flatnonzero(moving[proxy.parts])
        stride = len(sample) // _POINTS + 1
        sample = sample[::stride]
        guessed = np.linalg.norm(self.shell[sample] - proxy.vertices[sample], axis=1, keepdims=True)

        joint, walls = joints[index], (_THICKNESSES * proxy.voxel).astype(f32)
        noise = f32(_DEPTH_NOISE * proxy.voxel)

        def score(view: int) -> np.ndarray:
            others, gain = self._without(view, poses[:, view], moving)
            child_from_parts = np.linalg.inv(poses[index + 1, view]) @ poses[:, view]
            child_from_part = child_from_parts[proxy.parts[sample]]
            points = transform_each(child_from_part, self.shell[sample])
            areas = np.einsum("nij,nj->ni", child_from_part[:, :3, :3], proxy.areas[sample])
            table = np.hstack([points, stride * areas, proxy.colours[sample] * gain, guessed])
            camera = views[view].depth_camera
            trials = replace(joint, values=joint.values[view] + shifts[view]).parent_from_child()
            trials = camera.camera_from_world @ poses[joint.parent, view] @ trials
            lens = np.concatenate([camera.focal, camera.centre]).astype(f32)
            return _score(table.astype(f32), trials.astype(f32), lens, others, noise, walls)

        return list(in_parallel(score, range(len(views))))

    def _without(
        self, index: int, poses: np.ndarray, hidden: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[H, W, 7]: colour, stereo's depth and trust, then the model's depth and cost without
        the `hidden` parts. Also the view's exposure gain."""
        view = self.backdrop.scene.views[index]
        image, trust = view.small_image(), DEPTH_TRUST[view.support]
        depth, colour = self.proxy.render(poses, view.depth_camera, ~hidden)
        covered = np.isfinite(depth)
        gain = exposure_gain(image, colour, covered)
        off = np.abs(np.where(covered, depth, 0) - view.depth)
        cost = _colour_cost(((gain * colour - image) ** 2).sum(-1))
        cost += trust * off / (off + _DEPTH_NOISE * self.proxy.voxel)
        cost = np.where(covered, cost, self.background_costs[index])
        return np.dstack([image, view.depth, trust, depth, cost]).astype(f32), gain


def _smoothest(costs: np.ndarray, values: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Where a step between views `is_open`, the joint tends to keep its speed."""
    change = _SHIFTS[:, None] - _SHIFTS
    linked, speeds = np.where(change != 0, np.inf, 0), np.diff(values)
    for _ in range(3):
        expected = np.convolve(speeds, [0.5, 0, 0.5], "same") - np.diff(values)
        jumps = np.abs(change - expected[is_open, None, None])
        opened = iter(_JUMP_COST * (jumps + 3 * jumps**2))
        path = cheapest_path(costs, [next(opened) if free else linked for free in is_open])
        speeds = np.diff(values + _SHIFTS[path])
    return path


def _colour_cost(squared_error: np.ndarray) -> np.ndarray:
    return np.minimum(neus.colour_cost(squared_error), _WORST_COLOUR)


@kernel
def _score(
    points: np.ndarray,
    poses: np.ndarray,
    lens: np.ndarray,
    others: np.ndarray,
    noise: float,
    walls: np.ndarray,
) -> np.ndarray:
    """Each of the `points` (position, area vector, colour, guessed thickness) counts for the pixels
    that it covers. Gives [3, T, S] for the `walls` and `poses`; see `Comparison._score`."""
    sums = np.zeros((3, len(walls), len(poses)))
    for k in range(len(poses)):
        area = 0.0
        for n in range(len(points)):
            x, y, z = transform(poses, k, (points[n, 0], points[n, 1], points[n, 2]))
            ax, ay, az = rotate(poses, k, (points[n, 3], points[n, 4], points[n, 5]))
            facing = -(ax * x + ay * y + az * z)
            pixels = facing * lens[0] * lens[1] / (z * z * z)
            u, v = lens[0] * x / z + lens[2], lens[1] * y / z + lens[3]
            if not (z > 0 and pixels > 0 and 0 <= u < others.shape[1] and 0 <= v < others.shape[0]):
                continue
            i, j = int(v), int(u)
            if z > others[i, j, 5] + noise:
                continue
            squared_error = f32(neus.COLOUR_FLOOR**2)
            for channel in range(3):
                squared_error += (points[n, 6 + channel] - others[i, j, channel]) ** 2
            colour = np.log(f32(1) + np.sqrt(squared_error) / f32(neus.COLOUR_NOISE))
            colour = min(colour, f32(_WORST_ON_PART)) - others[i, j, 6]
            guessed = points[n, 9]
            # How much nearer an unseen side comes for each unit of thickness.
            slant = np.sqrt(ax * ax + ay * ay + az * az) * z / facing if guessed > noise else f32(0)
            for t in range(len(walls)):
                off = z - slant * walls[t] - others[i, j, 3]
                off = abs(off - f32(0.8) * min(max(off, f32(0)), max(guessed - walls[t], f32(0))))
                cost = colour + others[i, j, 4] * off / (off + noise)
                sums[0, t, k] += pixels * cost
                sums[1, t, k] += pixels * (cost > 0.6)
            area += pixels
        sums[2, :, k] = area
    return sums
