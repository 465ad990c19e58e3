"""What is handed to the process that runs COLMAP, and what comes back."""

from dataclasses import dataclass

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

    def misplaces(self, solution: "Solution") -> bool:
        """Whether some camera goes against the matches in the middle of its frame.

        A global solve places every frame, even one that fits only the distant background.
        """
        cameras = dict(zip(solution.placed, solution.cameras, strict=True))
        fitting, central = np.zeros((2, len(self.sizes)))
        for (i, j), matches in zip(self.pairs, self.matches, strict=True):
            if i in cameras and j in cameras and j - i <= 2:
                first, second = self.keypoints[i][matches[:, 0]], self.keypoints[j][matches[:, 1]]
                middle = (np.abs(first / self.sizes[i] - 0.5) < 0.2).all(1)
                error = _epipolar_px(cameras[i], cameras[j], first[middle], second[middle])
                fitting[[i, j]] += (error < 0.0015 * np.hypot(*self.sizes[j])).sum()
                central[[i, j]] += middle.sum()
        share = (fitting / np.maximum(central, 1))[central >= 100]
        return len(share) > 0 and bool(share.min() < 0.35 * np.median(share))


@dataclass(frozen=True)
class Solution:
    """The largest model."""

    placed: np.ndarray  # [V]: each camera's position among the key frames
    cameras: list[Camera]
    points: np.ndarray  # [N, 3]
    error_px: float  # mean reprojection error


def _epipolar_px(a: Camera, b: Camera, in_a: np.ndarray, in_b: np.ndarray) -> np.ndarray:
    b_from_a = b.camera_from_world @ a.world_from_camera
    from_a, from_b = (
        np.column_stack([(p - c.centre) / c.focal, np.ones(len(p))])
        for c, p in ((a, in_a), (b, in_b))
    )
    lines = np.cross(b_from_a[:3, 3], from_a @ b_from_a[:3, :3].T)
    return np.abs((lines * from_b).sum(1)) / np.linalg.norm(lines[:, :2], axis=1) * b.focal[0]
