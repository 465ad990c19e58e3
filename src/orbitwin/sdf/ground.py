"""The ground's appearance: a fine texture on the plane z = 0, solved in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.runtime.threads import in_parallel
from orbitwin.vision import pictures

REACH = 1.4  # box diagonals from its middle


@dataclass(frozen=True)
class Ground:
    texture: np.ndarray  # [S, S, 4]: colour, and 1 within the texture's extent
    plane_from_texel: np.ndarray  # [3, 3]

    def picture(self, camera: Camera) -> np.ndarray:
        """[H, W, 4]"""
        warp = _pixel_from_plane(camera) @ self.plane_from_texel
        return (
            cv2.warpPerspective(self.texture, warp, camera.size) * _hits_ground(camera)[..., None]
        )


def fit_ground(
    images: Sequence[np.ndarray],
    cameras: Sequence[Camera],
    weights: Sequence[np.ndarray],
    box: Box,
    side: int,
) -> Ground:
    """The mean of the pictures on the plane, with each pixel's `weights`."""
    texel = 2 * REACH * box.diagonal / side
    x, y = box.centre[:2] - REACH * box.diagonal
    plane_from_texel = np.array([[texel, 0, x], [0, texel, y], [0, 0, 1]])

    def unproject(view: int) -> np.ndarray:
        camera = cameras[view]
        weight = (weights[view] * _hits_ground(camera))[..., None].astype(np.float32)
        warp = _pixel_from_plane(camera) @ plane_from_texel
        weighted = np.dstack([images[view] * weight, weight])
        return cv2.warpPerspective(
            weighted, warp, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )

    total = np.zeros((side, side, 4), np.float32)
    for share in in_parallel(unproject, range(len(images))):
        total += share
    texture = pictures.filled(total[..., :3], total[..., 3])
    return Ground(np.dstack([texture, np.ones((side, side), np.float32)]), plane_from_texel)


def depth_of_ground(camera: Camera) -> np.ndarray:
    """[H, W]: along the optical axis; infinite where a ray does not come down to the plane."""
    fall = -_rise(camera)
    return np.where(
        _hits_ground(camera), np.float32(camera.position[2]) / np.maximum(fall, 1e-9), np.inf
    )


def _hits_ground(camera: Camera) -> np.ndarray:
    return (_rise(camera) < -1e-3) & (camera.position[2] > 0)


def _rise(camera: Camera) -> np.ndarray:
    """[H, W]: each ray's gain in height for a unit of depth."""
    a, b, c = (camera.world_from_camera[2, :3] @ np.linalg.inv(camera.matrix)).astype(np.float32)
    rows, columns = (np.arange(side, dtype=np.float32) + 0.5 for side in camera.shape)
    return a * columns + (b * rows + c)[:, None]


def _pixel_from_plane(camera: Camera) -> np.ndarray:
    return camera.index_matrix @ camera.camera_from_world[:3, [0, 1, 3]]
