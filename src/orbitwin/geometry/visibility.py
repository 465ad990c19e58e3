"""The visibility test: a point is in the frame, and not behind a depth buffer."""

from dataclasses import dataclass

import numpy as np

from orbitwin.geometry.camera import Camera


@dataclass(frozen=True)
class Projection:
    """World points in one camera."""

    pixels: np.ndarray  # [N, 2]
    depth: np.ndarray  # [N]
    in_frame: np.ndarray  # [N], and in front of the camera
    index: tuple[np.ndarray, np.ndarray]  # row and column; of the nearest pixel, if out of frame

    @staticmethod
    def of(points: np.ndarray, camera: Camera) -> "Projection":
        pixels, depth = camera.project(points)
        column, row = camera.nearest_indices(pixels)
        return Projection(pixels, depth, camera.contains(pixels, depth), (row, column))

    def sample(self, picture: np.ndarray) -> np.ndarray:
        """[N, ...]: the values under the points, in a picture of the camera's size."""
        return at_indices(picture, self.index[0] * picture.shape[1] + self.index[1])

    def behind(self, depth_buffer: np.ndarray) -> np.ndarray:
        """[N]: how far each point lies behind the buffer; infinite outside the frame."""
        return np.where(self.in_frame, self.depth - self.sample(depth_buffer), np.inf)

    def visible(self, depth_buffer: np.ndarray, tolerance: float) -> np.ndarray:
        return self.behind(depth_buffer) < tolerance


def at_indices(picture: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """By flat indices, which is several times as quick as by rows and columns."""
    return picture.reshape(-1, *picture.shape[2:]).take(indices, 0)
