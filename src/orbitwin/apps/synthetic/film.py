"""Film a stage as a phone would: an uneven walk, lens distortion, drifting exposure, H.264."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import av
import cv2
import numpy as np

from orbitwin.apps.synthetic.scenes import Stage
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import look_at, unit
from orbitwin.runtime import progress
from orbitwin.runtime.threads import in_parallel, inlined, kernel

FRAMES_PER_SECOND = 10
_ROOM_RADIUS = 7.0
SUN = unit(np.array([0.4, -0.5, 0.9]))
_NOISE = np.random.default_rng(0).random((32, 32, 32))


@dataclass(frozen=True)
class Shot:
    image: np.ndarray  # [H, W, 3], sRGB bytes
    depth: np.ndarray  # [H, W], along the optical axis
    mask: np.ndarray  # [H, W]: the object


def walk_round(
    count: int, size: tuple[int, int], arc_deg: float = 360, distortion: float = 0.03
) -> list[Camera]:
    cameras = []
    for done in np.arange(count) / count:
        bearing, rise = (
            np.radians(arc_deg * done - 70),
            np.radians(27 + 14 * np.sin(4 * np.pi * done)),
        )
        target = np.array([0.04 * np.sin(9 * done), 0.04 * np.cos(13 * done), 0.45])
        heading = np.array(
            [np.cos(bearing) * np.cos(rise), np.sin(bearing) * np.cos(rise), np.sin(rise)]
        )
        pose = look_at(target + (1.9 + 0.1 * np.sin(2 * np.pi * done)) * heading, target)
        cameras.append(
            Camera(
                pose,
                np.full(2, 1.2 * min(size)),
                np.array(size) / 2,
                np.array([distortion, 0]),
                np.array(size),
            )
        )
    return cameras


def on_tripod(count: int, size: tuple[int, int]) -> list[Camera]:
    pose = look_at(np.array([0, -2.0, 0.75]), np.array([0, 0, 0.35]))
    return [replace(walk_round(1, size)[0], world_from_camera=pose)] * count


def shoot(stage: Stage, camera: Camera, frame: int = 0, exposure: float = 1.0) -> Shot:
    shapes = np.array(
        [
            [*stage.shape_from_world(s, frame)[:3].ravel(), *s.half_size, s.radius, *s.colour]
            for s in (*stage.shapes, *stage.clutter)
        ]
    )
    slopes = camera.slopes().reshape(-1, 3).astype(float)
    directions = unit(slopes @ camera.world_from_camera[:3, :3].T)
    hits = _trace(camera.position.copy(), directions, shapes, stage.has_floor, SUN, _NOISE).reshape(
        *camera.shape, 5
    )
    image = np.clip(255 * exposure * cv2.GaussianBlur(hits[..., :3], (3, 3), 0.6), 0, 255).astype(
        np.uint8
    )
    depth = hits[..., 3] / np.linalg.norm(slopes, axis=1).reshape(camera.shape)
    return Shot(
        image, depth.astype(np.float32), (hits[..., 4] >= 0) & (hits[..., 4] < len(stage.shapes))
    )


def write_video(stage: Stage, cameras: Sequence[Camera], path: Path) -> None:
    shots = in_parallel(
        lambda k: shoot(stage, cameras[k], k, 1 + 0.08 * np.sin(k / 9)).image, range(len(cameras))
    )
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAMES_PER_SECOND, {"crf": "17", "preset": "fast"})
        stream.width, stream.height = cameras[0].size
        for image in progress.track(shots, "filming", len(cameras)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode())


@inlined
def _local(
    shapes: np.ndarray, s: int, x: float, y: float, z: float, w: float
) -> tuple[float, float, float]:
    return (
        shapes[s, 0] * x + shapes[s, 1] * y + shapes[s, 2] * z + shapes[s, 3] * w,
        shapes[s, 4] * x + shapes[s, 5] * y + shapes[s, 6] * z + shapes[s, 7] * w,
        shapes[s, 8] * x + shapes[s, 9] * y + shapes[s, 10] * z + shapes[s, 11] * w,
    )


@kernel
def _first_hit(
    shapes: np.ndarray, eye: tuple[float, ...], way: tuple[float, ...], limit: float
) -> tuple[float, int, float, float, float]:
    """Distance, shape (-1 for none) and normal in the shape's frame."""
    best = limit, -1, 0.0, 0.0, 1.0
    for s in range(len(shapes)):
        x, y, z = _local(shapes, s, eye[0], eye[1], eye[2], 1.0)
        dx, dy, dz = _local(shapes, s, way[0], way[1], way[2], 0.0)
        bound = (
            np.sqrt(shapes[s, 12] ** 2 + shapes[s, 13] ** 2 + shapes[s, 14] ** 2) + shapes[s, 15]
        )
        closest = -(x * dx + y * dy + z * dz)
        if x * x + y * y + z * z - closest**2 > bound**2:
            continue
        t = max(closest - bound, 0.0)
        while t < min(best[0], closest + bound):
            px, py, pz = x + t * dx, y + t * dy, z + t * dz
            nx = px - min(max(px, -shapes[s, 12]), shapes[s, 12])
            ny = py - min(max(py, -shapes[s, 13]), shapes[s, 13])
            nz = pz - min(max(pz, -shapes[s, 14]), shapes[s, 14])
            length = np.sqrt(nx * nx + ny * ny + nz * nz)
            if length - shapes[s, 15] < 1e-4:
                best = t, s, nx / length, ny / length, nz / length
            t += max(length - shapes[s, 15], 1e-4)
    return best


@kernel
def _mottle(noise: np.ndarray, x: float, y: float, z: float) -> float:
    """Value noise about 0, with detail at four sizes."""
    total = 0.0
    for _ in range(4):
        i, j, k = int(np.floor(x)), int(np.floor(y)), int(np.floor(z))
        for corner in range(8):
            a, b, c = i + (corner >> 2), j + (corner >> 1 & 1), k + (corner & 1)
            total += (
                (1 - abs(x - a))
                * (1 - abs(y - b))
                * (1 - abs(z - c))
                * (noise[a & 31, b & 31, c & 31] - 0.5)
            )
        x, y, z = 1.8 * x + 1.3 * y, 1.8 * y - 1.3 * x, 2.2 * z + 0.4
    return total


@kernel
def _trace(
    position: np.ndarray,
    directions: np.ndarray,
    shapes: np.ndarray,
    has_floor: bool,
    sun: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """For each ray: red, green, blue, distance, shape."""
    hits = np.empty((len(directions), 5))
    eye = position[0], position[1], position[2]
    for n in range(len(directions)):
        dx, dy, dz = directions[n, 0], directions[n, 1], directions[n, 2]
        along = eye[0] * dx + eye[1] * dy + eye[2] * dz
        wall = np.sqrt(along**2 + _ROOM_RADIUS**2 - eye[0] ** 2 - eye[1] ** 2 - eye[2] ** 2) - along
        floor = -eye[2] / dz if has_floor and dz < 0 else np.inf
        t, s, nx, ny, nz = _first_hit(shapes, eye, (dx, dy, dz), min(wall, floor))
        x, y, z = eye[0] + t * dx, eye[1] + t * dy, eye[2] + t * dz
        if s >= 0:
            sx, sy, sz = _local(shapes, s, sun[0], sun[1], sun[2], 0.0)
            colour, lit = (
                (shapes[s, 16], shapes[s, 17], shapes[s, 18]),
                max(nx * sx + ny * sy + nz * sz, 0),
            )
            u, v, w = _local(shapes, s, x, y, z, 1.0)
            pattern = 0.3 * _mottle(noise, 11 * u + 3 * s, 11 * v, 11 * w)
        elif floor < wall:
            colour, lit, pattern = (
                (0.62, 0.5, 0.38),
                sun[2],
                0.5 * _mottle(noise, 5 * x, 5 * y, 0.3),
            )
        else:
            colour, lit, pattern = (
                (0.55, 0.6, 0.62),
                1.0,
                0.5 * _mottle(noise, 0.9 * x, 0.9 * y, 0.9 * z),
            )
        start = x + 0.004 * sun[0], y + 0.004 * sun[1], z + 0.004 * sun[2]
        if (
            lit > 0
            and t < wall
            and _first_hit(shapes, start, (sun[0], sun[1], sun[2]), 9.0)[1] >= 0
        ):
            lit = 0.0
        for channel in range(3):
            hits[n, channel] = colour[channel] * (1 + pattern) * (0.65 + 0.35 * lit)
        hits[n, 3], hits[n, 4] = t, s
    return hits
