"""Cameras in OpenCV's axes and lens models. Pixel (0, 0) covers [0, 1) x [0, 1)."""

from dataclasses import dataclass, field, replace

import numpy as np

from orbitwin.geometry.transforms import unit

_WIDEST_RAD = 1.5  # off the axis; a ray at a right angle has no depth


def angle_over_tangent(squared_tangent: np.ndarray) -> np.ndarray:
    """What an equidistant fisheye multiplies normalised coordinates by."""
    tangent = np.sqrt(squared_tangent + 1e-12)
    return np.arctan(tangent) / tangent


@dataclass(frozen=True)
class Camera:
    world_from_camera: np.ndarray  # [4, 4], rigid
    focal: np.ndarray  # [2], pixels
    centre: np.ndarray  # [2], pixels
    radial: np.ndarray  # [2]: k1, k2
    size: np.ndarray  # [2]: width, height
    tangential: np.ndarray = field(default_factory=lambda: np.zeros(2))  # p1, p2
    is_fisheye: bool = False  # then k1 and k2 act on a ray's angle, not on its tangent

    @property
    def model(self) -> str:
        """Its name in COLMAP and nerfstudio."""
        return "OPENCV_FISHEYE" if self.is_fisheye else "OPENCV"

    @property
    def distortion(self) -> np.ndarray:
        """k1, k2, p1, p2; a fisheye has zeros there, for k3 and k4."""
        return np.concatenate([self.radial, self.tangential])

    @property
    def position(self) -> np.ndarray:
        return self.world_from_camera[:3, 3]

    @property
    def forward(self) -> np.ndarray:
        return self.world_from_camera[:3, 2]

    @property
    def camera_from_world(self) -> np.ndarray:
        return np.linalg.inv(self.world_from_camera)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.size[1]), int(self.size[0])

    @property
    def matrix(self) -> np.ndarray:
        (fx, fy), (cx, cy) = self.focal, self.centre
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])

    @property
    def index_matrix(self) -> np.ndarray:
        """`matrix` for OpenCV, whose pixel centres are whole numbers."""
        return np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]]) @ self.matrix

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels [N, 2] and depths [N] of world points."""
        # A row for each coordinate, which NumPy works through several times as fast.
        pose = self.camera_from_world.astype(points.dtype)
        local = pose[:3, :3] @ points.T
        local += pose[:3, 3:]
        slope, depth = local[:2], local[2]
        slope /= np.maximum(depth, 1e-9)
        if self.is_fisheye:
            slope *= angle_over_tangent(slope[0] ** 2 + slope[1] ** 2)
        if self.distortion.any():
            # Far outside the picture the polynomial turns back, and would fold points into it.
            corner = float(((self.size / self.focal) ** 2).sum() / 4)
            r2 = np.minimum(slope[0] ** 2 + slope[1] ** 2, 1.5 * corner)
            shift = self._tangential_shift(slope.T)
            slope *= 1 + r2 * (self.radial[0] + r2 * self.radial[1])
            slope += np.transpose(shift)
        slope *= self.focal.astype(slope.dtype)[:, None]
        slope += self.centre.astype(slope.dtype)[:, None]
        return np.stack(list(slope), 1), depth

    def contains(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        x, y = pixels.T
        return (depth > 0) & (x >= 0) & (y >= 0) & (x < self.size[0]) & (y < self.size[1])

    def nearest_indices(self, pixels: np.ndarray) -> np.ndarray:
        """[2, N]: the column and row of each of `pixels`, or of the nearest pixel in the frame."""
        return np.array([np.clip(pixels[:, k], 0, int(self.size[k]) - 1) for k in range(2)], int)

    def slopes(self) -> np.ndarray:
        """[H, W, 3]: each pixel's ray at depth 1, in the camera's frame."""
        height, width = self.shape
        slopes = np.ones((height, width, 3), np.float32)
        slopes[..., 0] = (np.arange(width) + 0.5 - self.centre[0]) / self.focal[0]
        slopes[..., 1] = ((np.arange(height) + 0.5 - self.centre[1]) / self.focal[1])[:, None]
        return self._undistorted(slopes)

    def directions(self, pixels: np.ndarray) -> np.ndarray:
        """[N, 3]: the unit rays through `pixels`, in the world."""
        slopes = np.column_stack([(pixels - self.centre) / self.focal, np.ones(len(pixels))])
        return unit(self._undistorted(slopes) @ self.world_from_camera[:3, :3].T)

    def _undistorted(self, slopes: np.ndarray) -> np.ndarray:
        if self.distortion.any():
            seen = slopes[..., :2].copy()
            for _ in range(10):
                r2 = (slopes[..., :2] ** 2).sum(-1, keepdims=True)
                radial = 1 + r2 * (self.radial[0] + r2 * self.radial[1])
                slopes[..., :2] = (seen - self._tangential_shift(slopes[..., :2])) / radial
        if self.is_fisheye:
            angle = np.linalg.norm(slopes[..., :2], axis=-1, keepdims=True) + 1e-9
            slopes[..., :2] *= np.tan(np.minimum(angle, _WIDEST_RAD)) / angle
        return slopes

    def _tangential_shift(self, slopes: np.ndarray) -> np.ndarray | float:
        if not self.tangential.any():
            return 0.0
        near, across = np.clip(slopes, -3, 3), self.tangential[::-1]
        return 2 * near * (near @ across)[..., None] + (near**2).sum(-1, keepdims=True) * across

    def turned(self, quarters: int) -> "Camera":
        """The camera of the picture turned anticlockwise, as by `np.rot90`."""
        camera = self
        for _ in range(quarters % 4):
            camera = Camera(
                camera.world_from_camera[:, [1, 0, 2, 3]] * (1, -1, 1, 1),
                camera.focal[::-1],
                np.array([camera.centre[1], camera.size[0] - camera.centre[0]]),
                camera.radial,
                camera.size[::-1],
                camera.tangential[::-1] * (-1, 1),
                camera.is_fisheye,
            )
        return camera

    def resized(self, scale: float) -> "Camera":
        """The camera of the picture scaled to the nearest whole size."""
        return self.at_size(np.maximum(np.round(self.size * scale), 1).astype(int))

    def at_size(self, size: np.ndarray) -> "Camera":
        ratio = size / self.size
        return replace(self, focal=self.focal * ratio, centre=self.centre * ratio, size=size)

    def pinhole_window(self, corner: np.ndarray, size: np.ndarray) -> "Camera":
        """A distortion-free camera for the pixels from `corner` on."""
        return Camera(self.world_from_camera, self.focal, self.centre - corner, np.zeros(2), size)

    def moved(self, new_from_world: np.ndarray) -> "Camera":
        """The same camera in a world changed by a similarity."""
        pose = new_from_world @ self.world_from_camera
        pose[:3, :3] /= np.cbrt(np.linalg.det(pose[:3, :3]))
        return replace(self, world_from_camera=pose)
