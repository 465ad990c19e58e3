"""The one motion model: where the camera and each part are in each view.

The root is the part that the others hang on. Cameras are relative to it, so an object that is
turned or carried looks like one that stands still, and a rigid object is one with no joints.
"""

from dataclasses import dataclass, replace

import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import scale_of, transform_points, unit


@dataclass(frozen=True)
class Trajectory:
    frames: np.ndarray  # [V]: each view's position among the key frames
    cameras: list[Camera]  # in the root's frame
    joints: list[Joint]
    placed: np.ndarray  # [V]: the views that agree with every joint's value
    stands: bool  # the background holds still in the root's frame too

    @staticmethod
    def rigid(frames: np.ndarray, cameras: list[Camera], stands: bool) -> "Trajectory":
        return Trajectory(frames, cameras, [], np.ones(len(cameras), bool), stands)

    @property
    def root_from_parts(self) -> np.ndarray:
        """[P, V, 4, 4]"""
        return world_from_parts(self.joints, len(self.cameras))

    @property
    def held_out(self) -> np.ndarray:
        """[V]: one placed view in 16. Neither the surface nor the texture is fitted to these."""
        views = np.flatnonzero(self.placed)
        count = max(len(views) // 16, 1)
        chosen = views[((np.arange(count) + 0.5) * len(views) / count).astype(int)]
        return np.isin(np.arange(len(self.placed)), chosen)

    def in_views(self, views: np.ndarray) -> "Trajectory":
        joints = [joint.in_views(views) for joint in self.joints]
        cameras = [self.cameras[view] for view in views]
        return Trajectory(self.frames[views], cameras, joints, self.placed[views], self.stands)

    def moved(self, similarity: np.ndarray) -> "Trajectory":
        return replace(
            self,
            cameras=[camera.moved(similarity) for camera in self.cameras],
            joints=[move_joint(joint, similarity) for joint in self.joints],
        )


def move_joint(joint: Joint, similarity: np.ndarray) -> Joint:
    return replace(
        joint,
        axis=unit(similarity[:3, :3] @ joint.axis),
        pivot=transform_points(similarity, joint.pivot),
        values=joint.values * (1 if joint.is_hinge else scale_of(similarity)),
    )
