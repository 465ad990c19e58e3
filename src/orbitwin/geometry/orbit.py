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


def gravity_up(cameras: Sequence[Camera]) -> np.ndarray:
    """People pitch a camera freely but keep it level, so up is square to the cameras' X axes; or
    to their Y axes, if the camera lay on its side and its pictures' tops point all ways."""
    right, down, forward = np.transpose([c.world_from_camera[:3, :3] for c in cameras], (2, 0, 1))
    (roll, _), (side_roll, axes) = (np.linalg.eigh(a.T @ a / len(a)) for a in (right, down))
    if roll[0] > max(0.05, 10 * side_roll[0]):  # on either side, and looking down
        return axes[:, 0] * -np.sign(axes[:, 0] @ forward.mean(0) or 1)
    level, upwards = right, -down.mean(0)
    if np.linalg.norm(right.mean(0)) > 2 * np.linalg.norm(upwards):
        level, upwards = down, -right.mean(0) * np.sign(right.mean(0) @ forward.mean(0) or 1)
    return unit(np.linalg.solve(level.T @ level / len(level) + 0.02 * np.eye(3), unit(upwards)))


def angles_deg(cameras: Sequence[Camera], point: np.ndarray) -> np.ndarray:
    """[V, V]: the angle at `point` between each two cameras."""
    towards = unit(np.array([camera.position for camera in cameras]) - point)
    return np.degrees(np.arccos(np.clip(towards @ towards.T, -1, 1)))


def arc_deg(cameras: Sequence[Camera]) -> float:
    """How much of the circle round the Z axis the cameras span: 360 less the widest gap."""
    bearings = np.sort([np.arctan2(camera.position[1], camera.position[0]) for camera in cameras])
    return float(360 - np.degrees(np.diff(bearings, append=bearings[0] + 2 * np.pi).max()))


def spread_out(cameras: Sequence[Camera], count: int, given: Sequence[int] = (0,)) -> np.ndarray:
    """Sorted indices of at most `count` cameras: the `given` ones, and then each as far as can be
    from those before it."""
    order = np.argsort(~np.isin(np.arange(len(cameras)), given), kind="stable")
    positions = np.array([camera.position for camera in cameras])[order]
    return np.sort(order[farthest_points(positions, count, len(given))])


def attention(points: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """[N]: from 1 for a point that stays in the middle of every frame, to 0 outside them all."""
    total = np.zeros(len(points))
    for camera in cameras:
        pixels, depth = camera.project(points)
        off_centre = (((pixels / camera.size - 0.5) / 0.3) ** 2).sum(1)
        total += camera.contains(pixels, depth) * np.exp(-off_centre)
    return total / len(cameras)
