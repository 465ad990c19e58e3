"""Pictures of a result, for the report."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from orbitwin.geometry import raster
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import look_at, unit
from orbitwin.surface.texturing import TexturedMesh

_PAPER = 244
_GREEN = (40, 220, 110)


def colour_and_normals(mesh: TexturedMesh, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    drawn = raster.render(mesh.vertices, mesh.faces, camera.resized(2))
    colour, normals = np.full((2, *drawn.face.shape, 3), _PAPER, np.uint8)
    texels = (drawn.blend(mesh.faces, mesh.uv) * len(mesh.texture) - 0.5).T[::-1]
    for channel in range(3):
        colour[drawn.covered, channel] = map_coordinates(
            mesh.texture[..., channel], texels, order=1, mode="nearest"
        )
    facing = unit(drawn.blend(mesh.faces, mesh.normals)) @ camera.world_from_camera[:3, :3]
    normals[drawn.covered] = 127.5 + facing * (127, -127, -127)
    return _fitted(colour, camera), _fitted(normals, camera)


def mask_overlay(image: np.ndarray, mesh: TexturedMesh, camera: Camera) -> np.ndarray:
    covered = raster.render(mesh.vertices, mesh.faces, camera).covered
    picture = _fitted(image, camera)
    picture[~covered] //= 2
    picture[(cv2.dilate(covered.astype(np.uint8), np.ones((3, 3))) > 0) & ~covered] = _GREEN
    return picture


def discovery_overlay(
    image: np.ndarray, points: np.ndarray, box: Box, camera: Camera
) -> np.ndarray:
    picture = _fitted(image, camera)
    pixels, depth = camera.project(points)
    column, row = pixels[camera.contains(pixels, depth)].astype(int).T
    picture[row, column] = _GREEN
    corners, depth = camera.project(box.corners)
    for a, b in ((a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit):
        if min(depth[a], depth[b]) > 0.01:
            cv2.line(
                picture,
                corners[a].astype(int),
                corners[b].astype(int),
                (255, 210, 0),
                1,
                cv2.LINE_AA,
            )
    return picture


def four_sides(box: Box, side: int) -> Sequence[Camera]:
    """Cameras in front, to the right, behind and to the left, a little above."""
    bearings = np.radians([-70, 20, 110, 200])
    eyes = box.centre + 2 * box.diagonal * unit(
        np.column_stack([np.cos(bearings), np.sin(bearings), np.full(4, 0.35)])
    )
    size = np.array([side, side])
    return [
        Camera(look_at(eye, box.centre), 2.1 * size, size / 2, np.zeros(2), size) for eye in eyes
    ]


def _fitted(image: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA)
