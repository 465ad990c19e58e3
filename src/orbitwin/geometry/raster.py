"""Triangles to pixels, with a depth buffer: the one renderer of masks, textures and pictures."""

from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime.threads import kernel


@dataclass(frozen=True)
class Raster:
    face: np.ndarray  # [H, W]; -1 where there is none
    weights: np.ndarray  # [H, W, 3]: barycentric, perspective-correct
    depth: np.ndarray  # [H, W]; infinite where there is no face

    @property
    def covered(self) -> np.ndarray:
        return self.face >= 0

    def blend(self, faces: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The vertices' `values` [N, C] at the covered pixels, in their order."""
        covered = self.covered
        corners = np.asarray(values, np.float32).take(faces.take(self.face[covered], 0), 0)
        return np.einsum("nk,nkc->nc", self.weights[covered], corners)


def render(
    vertices: np.ndarray, faces: np.ndarray, camera: Camera, is_closed: bool = False
) -> Raster:
    return rasterise(*camera.project(vertices), faces, camera.shape, is_closed)


def rasterise(
    pixels: np.ndarray,
    depths: np.ndarray,
    faces: np.ndarray,
    shape: tuple[int, int],
    is_closed: bool = False,
) -> Raster:
    """Of a mesh that `is_closed`, the faces that turn away are hidden, and are not tried."""
    raster = Raster(
        np.full(shape, -1, np.int32),
        np.zeros((*shape, 3), np.float32),
        np.full(shape, np.inf, np.float32),
    )
    corners = np.stack([*pixels.T, depths], 1, dtype=np.float64)
    faces = np.ascontiguousarray(faces, np.int32)
    _draw(corners, faces, is_closed, raster.face, raster.weights, raster.depth)
    return raster


def silhouette(points: np.ndarray, camera: Camera, voxel: float, margin: float) -> np.ndarray:
    """The silhouette of voxels at `points`, dilated by `margin` voxels."""
    seen, covered = Projection.of(points, camera), np.zeros(camera.shape, np.uint8)
    if not seen.in_frame.any():
        return covered > 0
    covered[tuple(index[seen.in_frame] for index in seen.index)] = 1
    radius = np.ceil((0.7 + margin) * voxel * camera.focal[0] / seen.depth[seen.in_frame].mean())
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(radius) + 1,) * 2)
    return cv2.dilate(covered, disc) > 0


def splat(points: np.ndarray, camera: Camera, spacing: float) -> np.ndarray:
    """The depth buffer of a point cloud; 1e9 where there is no point."""
    seen, buffer = Projection.of(points, camera), np.full(camera.shape, 1e9, np.float32)
    np.minimum.at(buffer, seen.index, np.where(seen.in_frame, seen.depth, 1e9))
    radius = int(np.ceil(spacing * camera.focal[0] / np.abs(np.append(seen.depth, 1)).mean()))
    return cv2.erode(buffer, np.ones((2 * radius + 1,) * 2))


@kernel
def _draw(
    corners: np.ndarray,
    faces: np.ndarray,
    is_closed: bool,
    face: np.ndarray,
    weights: np.ndarray,
    depth: np.ndarray,
) -> None:
    # The first pixel at or past each corner. A fine mesh's triangles mostly hold no pixel's centre,
    # and a pass without branches drops those.
    firsts = np.empty((len(corners), 2), np.int32)
    for n in range(len(corners)):
        for axis in range(2):
            firsts[n, axis] = np.ceil(min(max(corners[n, axis] - 0.5, 0), face.shape[1 - axis]))
    kept, count = np.empty(len(faces), np.uint32), 0
    for f in range(len(faces)):
        a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
        wide = (firsts[a, 0] != firsts[b, 0]) | (firsts[a, 0] != firsts[c, 0])
        tall = (firsts[a, 1] != firsts[b, 1]) | (firsts[a, 1] != firsts[c, 1])
        area = (corners[b, 0] - corners[a, 0]) * (corners[c, 1] - corners[a, 1])
        area -= (corners[b, 1] - corners[a, 1]) * (corners[c, 0] - corners[a, 0])
        kept[count] = f
        count += wide & tall & ((area < 0) | (not is_closed))
    for f in kept[:count]:
        a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
        ax, ay, az = corners[a, 0], corners[a, 1], corners[a, 2]
        bx, by, bz = corners[b, 0], corners[b, 1], corners[b, 2]
        cx, cy, cz = corners[c, 0], corners[c, 1], corners[c, 2]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if min(az, bz, cz) <= 0 or area == 0:
            continue
        columns = firsts[a, 0], firsts[b, 0], firsts[c, 0]
        rows = firsts[a, 1], firsts[b, 1], firsts[c, 1]
        for i in range(min(rows), max(rows)):
            for j in range(min(columns), max(columns)):
                x, y = j + 0.5, i + 0.5
                u = ((bx - x) * (cy - y) - (by - y) * (cx - x)) / area
                v = ((cx - x) * (ay - y) - (cy - y) * (ax - x)) / area
                if min(u, v, 1 - u - v) < -1e-9:
                    continue
                z = 1 / (u / az + v / bz + (1 - u - v) / cz)
                if z < depth[i, j]:
                    face[i, j], depth[i, j] = f, z
                    weights[i, j, 0], weights[i, j, 1] = u / az * z, v / bz * z
                    weights[i, j, 2] = (1 - u - v) / cz * z
