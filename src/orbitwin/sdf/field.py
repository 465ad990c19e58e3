"""The object's SDF grid: signed distance and colour, with a slab of its X axis for each part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orbitwin.errors import ScanError
from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.points import farthest_points
from orbitwin.geometry.transforms import compose, transform_points
from orbitwin.sdf import grid

BORDER = 3  # voxels round each part that stay empty
_STEPS_BETWEEN = 12  # poses on a part's path from one frame to the next
_BODY_SHARE, _BODY_LENGTH = 0.85, 1.5  # of a drawer's front, and of its travel


@dataclass(frozen=True)
class Part:
    """A rigid piece. A rigid object is one part that never moves."""

    points: np.ndarray  # [N, 3], on its surface, in its own frame
    world_from_part: np.ndarray  # [V, 4, 4], rigid
    path: np.ndarray  # [K, 4, 4]: its poses through the whole clip, in small steps
    unseen: np.ndarray  # [M, 3]: where it must go on, though no view may show it
    inwards: np.ndarray | None = None  # [3]: a slider's direction into its parent

    @staticmethod
    def from_joints(
        joints: Sequence[Joint], clouds: Sequence[np.ndarray], views: np.ndarray, known: np.ndarray
    ) -> list["Part"]:
        """With poses in the `views`, and paths through the frames whose values are `known`."""
        frames = np.flatnonzero(known)
        times = np.linspace(frames[0], frames[-1], _STEPS_BETWEEN * len(known) if joints else 1)
        fine = [replace(j, values=np.interp(times, frames, j.values[frames])) for j in joints]
        poses, paths = world_from_parts(joints, len(known)), world_from_parts(fine, len(times))
        parts = [
            Part(*row, np.zeros((0, 3))) for row in zip(clouds, poses[:, views], paths, strict=True)
        ]
        for child, joint in enumerate(fine, 1):
            if not joint.is_hinge:
                parts[child] = _with_drawer_body(parts[child], joint, clouds[joint.parent])
        return parts


def _with_drawer_body(part: Part, joint: Joint, parent_points: np.ndarray) -> Part:
    """A slider that comes out of its parent is at least as long as its travel."""
    midway, travel = (joint.values.min() + joint.values.max()) / 2, np.ptp(joint.values)
    is_ahead = np.median(part.points @ joint.axis) + midway > np.median(parent_points @ joint.axis)
    inwards = -joint.axis if is_ahead else joint.axis
    depth = part.points @ inwards
    front = part.points[np.abs(depth - np.quantile(depth, 0.1)) < 0.2 * travel]
    front = front.mean(0) + _BODY_SHARE * (front - front.mean(0))
    depths = np.resize(np.linspace(0, _BODY_LENGTH * travel, 17), len(front))
    return replace(part, unseen=front + np.outer(depths, inwards), inwards=inwards)


def swept_points(parts: Sequence[Part]) -> np.ndarray:
    """The parts' points in the world, in a spread of the poses that they take."""
    placed = []
    for part in parts:
        poses = np.unique(part.world_from_part, axis=0)
        chosen = farthest_points((poses @ np.append(part.points.mean(0), 1))[:, :3], 8)
        placed += [transform_points(pose, part.points) for pose in poses[chosen]]
    return np.concatenate(placed)


@dataclass(frozen=True)
class SdfGrid:
    values: np.ndarray  # [X, Y, Z, 4]: distance in voxels (negative inside), red, green, blue
    voxel: float
    origins: np.ndarray  # [P, 3]: where the grid's origin lies in each part's frame
    bounds: np.ndarray  # [P, 2, 3]: each part's first index and the one past its last

    @staticmethod
    def empty(boxes: Sequence[Box], voxel: float, far: float) -> "SdfGrid":
        bounds, origins, start = [], [], 0
        for box in boxes:
            shape = np.ceil((box.size / voxel + 2 * BORDER) / grid.BLOCK).astype(int) * grid.BLOCK
            first = np.array([start, 0, 0])
            bounds.append([first, first + shape])
            origins.append(box.low - (BORDER + first) * voxel)
            start += shape[0]
        values = np.full((*np.max(bounds, (0, 1)), 4), (far, 0.5, 0.5, 0.5), np.float32)
        return SdfGrid(values, voxel, np.array(origins), np.array(bounds))

    def grid_from_part(self, part: int) -> np.ndarray:
        return compose(np.eye(3) / self.voxel, -self.origins[part] / self.voxel)

    def cells(self, part: int, inset: int = 0) -> tuple[slice, ...]:
        return tuple(slice(first + inset, last - inset) for first, last in self.bounds[part].T)

    def editable(self) -> np.ndarray:
        """[X, Y, Z]: all but the borders."""
        inside = np.zeros(self.values.shape[:3], bool)
        for part in range(len(self.bounds)):
            inside[self.cells(part, BORDER - 1)] = True
        return inside

    def doubled(self) -> "SdfGrid":
        """The same field on voxels half as large."""
        values = np.empty((*(2 * np.array(self.values.shape[:3])), 4), np.float32)
        plane = np.indices((1, *values.shape[1:3]), np.float32).reshape(3, -1).T / 2
        for x, layer in enumerate(values):
            plane[:, 0] = x / 2
            layer[:] = grid.sample(self.values, plane).reshape(layer.shape)
        values[..., 0] *= 2
        return SdfGrid(values, self.voxel / 2, self.origins, 2 * self.bounds)


def check_surface(is_left: bool) -> None:
    if not is_left:
        raise ScanError(
            "The frames do not agree on any surface. Keep the object still, and walk round it."
        )
