"""The slender-tool solver behind the pipeline's interfaces: a trajectory first, a surface later."""

from dataclasses import dataclass, replace

import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import MovingPart
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import transform_points
from orbitwin.geometry.triangles import Triangles
from orbitwin.motion.sfm.problem import USUAL_FOCAL_RATIO
from orbitwin.motion.silhouettes.blob_fit import Fitted
from orbitwin.motion.silhouettes.slabs import fit_slabs
from orbitwin.motion.silhouettes.slender import HAND, OBJECT, find_tool, hinge_errors
from orbitwin.sdf.descent import Descent
from orbitwin.vision import pictures
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground

_SIDE = 960  # pixels of the labels
_LOST_COST = 0.8


@dataclass(frozen=True)
class Tool:
    fitted: Fitted
    labels: np.ndarray  # [F, H, W]: of each key frame, undistorted
    lens: Camera

    @property
    def trajectory(self) -> Trajectory:
        """With the joint at 0 in the first view."""
        costs, joint = self.fitted.costs, self.fitted.joint
        frames = np.flatnonzero(costs < max(_LOST_COST, 2 * np.median(costs)))
        poses = np.linalg.inv([self.fitted.poses[k].camera_from_base for k in frames])
        cameras = [replace(self.lens, world_from_camera=pose) for pose in poses]
        joint = replace(joint, values=joint.values[frames] - joint.values[frames[0]])
        return replace(Trajectory.rigid(frames, cameras, False), joints=[joint])

    def points(self, part: int) -> np.ndarray:
        blobs = self.fitted.blobs.of_part(part)
        around = np.column_stack(
            [np.cos(turns := np.arange(8) * np.pi / 4), np.sin(turns), 0 * turns]
        )
        points = blobs.table[:, None, :3] + blobs.sizes[:, :1, None] * around
        return self._in_first_view(points.reshape(-1, 3), part)

    def moving_part(self, trajectory: Trajectory, root_from_tool: np.ndarray) -> MovingPart:
        points = transform_points(root_from_tool, self.points(1))
        segments = np.arange(len(trajectory.cameras))
        return MovingPart(trajectory.joints[0], points, segments, *hinge_errors(self.fitted), False)

    def surfaces(
        self, footage: Footage, root_from_tool: np.ndarray, seed: int, descend: Descent
    ) -> list[Triangles]:
        pinhole, images = _pinhole(self.lens), _undistorted(footage, self.lens)
        return [
            Triangles(
                transform_points(root_from_tool, self._in_first_view(mesh.vertices, k)), mesh.faces
            )
            for k, mesh in enumerate(
                fit_slabs(self.fitted, self.labels, images, pinhole, seed, descend)
            )
        ]

    def _in_first_view(self, points: np.ndarray, part: int) -> np.ndarray:
        pose = self.fitted.joint.parent_from_child()[self.trajectory.frames[0]]
        return transform_points(pose, points) if part else points


def follow_tool(footage: Footage, found: Foreground, lens: Camera | None) -> Tool | None:
    """None if the object is no such tool. With no `lens`, it takes a phone's usual one."""
    size, frames = footage.size(0), footage.keys.frames
    focal = np.full(2, (frames[0].focal_ratio or USUAL_FOCAL_RATIO) * np.hypot(*size))
    lens = replace(
        lens or Camera(np.eye(4), focal, size / 2, np.zeros(2), size), world_from_camera=np.eye(4)
    )
    pinhole = _pinhole(lens)
    labels = np.zeros((len(frames), *pinhole.shape), np.uint8)
    for kind, masks in (HAND, found.hands), (OBJECT, found.cores):
        for label, mask in zip(labels, masks, strict=True):
            label[pictures.mask_for(mask.at(pinhole.size), lens, pinhole, 0.5)] = kind
    times = np.array([frame.time for frame in frames])
    followed = find_tool(labels, _undistorted(footage, lens), pinhole, times)
    return Tool(*followed, lens) if followed else None


def _undistorted(footage: Footage, lens: Camera) -> list[np.ndarray]:
    return [pictures.resampled(footage.read(k), lens, _pinhole(lens)) for k in range(len(footage))]


def _pinhole(lens: Camera) -> Camera:
    small = lens.resized(min(_SIDE / lens.size.max(), 1))
    return small.pinhole_window(np.zeros(2), small.size)
