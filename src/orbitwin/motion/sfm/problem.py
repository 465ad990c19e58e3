"""What is handed to the process that runs COLMAP, and what comes back."""

from dataclasses import dataclass, field, replace

import numpy as np

from orbitwin.capture.key_frames import KeyFrames
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.tracks import TrackedView
from orbitwin.runtime.processes import run_child
from orbitwin.settings import CameraSettings

USUAL_FOCAL_RATIO = 0.7  # of the diagonal: a phone's main camera when it films
_LOOSE_ERROR = 0.0006  # of the frames' diagonal
_LEAST_DIAGONAL = 900  # pixels; features are no more exact in a smaller frame


@dataclass(frozen=True)
class Problem:
    keys: KeyFrames
    folder: str  # absolute; it holds their pictures
    settings: CameraSettings
    seed: int
    masks: list[np.ndarray] = field(default_factory=list)  # if any, features lie within them
    tracks: list[TrackedView] = field(default_factory=list)  # if any, in place of features


@dataclass(frozen=True)
class Solution:
    """The largest model."""

    placed: np.ndarray  # [V]: each camera's position among the key frames
    cameras: list[Camera]
    points: np.ndarray  # [N, 3]
    observations: np.ndarray  # [O, 2]: a point, and the position of a key frame that shows it
    pixels: np.ndarray  # [O, 2]
    error_px: float  # mean reprojection error

    @staticmethod
    def given(cameras: list[Camera]) -> "Solution":
        """The user's cameras, which nothing may move; or none, where solving failed."""
        nothing = np.zeros((0, 3)), np.zeros((0, 2), int), np.zeros((0, 2))
        return Solution(np.arange(len(cameras)), cameras, *nothing, 0.0)

    @property
    def is_given(self) -> bool:
        return not len(self.points)

    @property
    def fits_loosely(self) -> bool:
        return bool(
            self.error_px > _LOOSE_ERROR * max(np.hypot(*self.cameras[0].size), _LEAST_DIAGONAL)
        )

    def moved(self, new_from_world: np.ndarray) -> "Solution":
        cameras = [camera.moved(new_from_world) for camera in self.cameras]
        return replace(self, cameras=cameras, points=transform_points(new_from_world, self.points))

    def without(self, frames: list[int]) -> "Solution":
        kept = np.flatnonzero(~np.isin(self.placed, frames))
        seen = np.isin(self.observations[:, 1], self.placed[kept])
        return replace(
            self,
            placed=self.placed[kept],
            cameras=[self.cameras[k] for k in kept],
            observations=self.observations[seen],
            pixels=self.pixels[seen],
        )


def run_colmap(problem: Problem) -> Solution:
    return run_child("orbitwin.motion.sfm.colmap_process", problem, Solution)
