"""What a set of cameras says by itself: where they look, which way is up, how far round they go."""

from collections.abc import Sequence

import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import farthest_points
from orbitwin.geometry.transforms import unit


def gaze_point(cameras: Sequence[Camera]) -> np.ndarray:
    """The point nearest to the optical axes, little moved by cameras that look elsewhere."""
    positions = np.array([camera.position for camera in cameras])
    across = np.array([np.eye(3) - np.outer(camera.forward, camera.forward) for camera in cameras])
    weights = np.ones(len(cameras))
    for _ in range(10):
        weighted = across * weights[:, None, None]
        point = np.linalg.lstsq(weighted.sum(0), np.einsum("vij,vj->i", weighted, positions))[0]
        miss = np.linalg.norm(np.einsum("vij,vj->vi", across, point - positions), axis=1)
        weights = 1 / np.maximum(miss, np.median(miss) + 1e-9)
    return point


def distance_to(cameras: Sequence[Camera], point: np.ndarray) -> float:
    return float(np.median([np.linalg.norm(camera.position - point) for camera in cameras]))


def mean_up(cameras: Sequence[Camera]) -> np.ndarray:
    return unit(-np.mean([camera.world_from_camera[:3, 1] for camera in cameras], axis=0))


def gravity_up(cameras: Sequence[Camera]) -> np.ndarray:
    """People pitch a camera freely but keep it level, so up is square to the cameras' X axes."""
    right = np.array([camera.world_from_camera[:3, 0] for camera in cameras])
    return unit(np.linalg.solve(right.T @ right / len(right) + 0.02 * np.eye(3), mean_up(cameras)))


def angles_deg(cameras: Sequence[Camera], point: np.ndarray) -> np.ndarray:
    """[V, V]: the angle at `point` between each two cameras."""
    towards = unit(np.array([camera.position for camera in cameras]) - point)
    return np.degrees(np.arccos(np.clip(towards @ towards.T, -1, 1)))


def arc_deg(cameras: Sequence[Camera]) -> float:
    """How much of the circle round the Z axis the cameras span: 360 less the widest gap."""
    bearings = np.sort([np.arctan2(camera.position[1], camera.position[0]) for camera in cameras])
    return float(360 - np.degrees(np.diff(bearings, append=bearings[0] + 2 * np.pi).max()))


def spread_out(cameras: Sequence[Camera], count: int) -> np.ndarray:
    """Sorted indices of at most `count` cameras, each as far as can be from those before it."""
    return np.sort(farthest_points(np.array([camera.position for camera in cameras]), count))
