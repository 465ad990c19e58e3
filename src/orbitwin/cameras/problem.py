"""What is handed to the process that runs COLMAP, and what comes back."""

from dataclasses import dataclass, replace

import numpy as np

from orbitwin.geometry.camera import Camera


@dataclass(frozen=True)
class Problem:
    sizes: np.ndarray  # [V, 2]: width, height
    lenses: np.ndarray  # [V]: equal for frames that share intrinsics
    focals: np.ndarray  # [V]: pixels, or 0 if unknown
    keypoints: list[np.ndarray]  # for each frame, [N, 2]
    pairs: np.ndarray  # [M, 2]
    matches: list[np.ndarray]  # for each pair, [K, 2]
    incremental: bool
    seed: int


@dataclass(frozen=True)
class Solution:
    """The largest model."""

    placed: np.ndarray  # [V]: each camera's position among the key frames
    cameras: list[Camera]
    points: np.ndarray  # [N, 3]
    error_px: float  # mean reprojection error

    def without(self, frames: list[int]) -> "Solution":
        kept = np.flatnonzero(~np.isin(self.placed, frames))
        return replace(self, placed=self.placed[kept], cameras=[self.cameras[k] for k in kept])
