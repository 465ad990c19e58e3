"""Pictures of a result, for the report."""

from collections.abc import Sequence
from itertools import cycle

import cv2
import numpy as np

from orbitwin.geometry import raster
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import look_at, transform_points, unit
from orbitwin.mesh.drawing import sample_map, shading_normals
from orbitwin.mesh.model import Model
from orbitwin.mesh.texture import TexturedMesh

_PAPER = 244
_TINTS = (255, 210, 0), (0, 200, 255), (255, 80, 200), (255, 110, 40), (150, 110, 255)
_GREEN = (40, 220, 110)


def colour_and_normals(mesh: TexturedMesh, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    drawn = raster.render(mesh.vertices, mesh.faces, camera.resized(2))
    colour, normals = np.full((2, *drawn.face.shape, 3), _PAPER, np.uint8)
    colour[drawn.covered] = sample_map(mesh.texture, mesh, drawn)
    facing = shading_normals(mesh, drawn) @ camera.world_from_camera[:3, :3]
    normals[drawn.covered] = 127.5 + facing * (127, -127, -127)
    return _fitted(colour, camera), _fitted(normals, camera)


def mask_overlay(image: np.ndarray, model: Model, view: int, camera: Camera) -> np.ndarray:
    """The object's outline, with each moving part tinted and its joint's axis drawn."""
    mesh, picture = model.in_view(view), _fitted(image, camera)
    drawn = raster.render(mesh.vertices, mesh.faces, camera)
    mask = model.mask(view, camera)
    picture[~mask] //= 2
    picture[(cv2.dilate(mask.astype(np.uint8), np.ones((3, 3))) > 0) & ~mask] = _GREEN
    for part, (joint, tint) in enumerate(zip(model.joints, cycle(_TINTS)), 1):
        own = mask & (mesh.parts[mesh.faces[drawn.face, 0]] == part)
        picture[own] = 0.6 * picture[own] + 0.4 * np.array(tint)
        ends = transform_points(
            model.world_from_parts[part, view], joint.pivot + np.outer([-0.5, 0.5], joint.axis)
        )
        _line(picture, ends, camera, tint)
    return picture


def _line(
    picture: np.ndarray, ends: np.ndarray, camera: Camera, colour: tuple[int, int, int]
) -> None:
    pixels, depth = camera.project(ends)
    if depth.min() > 0.01:
        cv2.line(picture, *pixels.astype(int).tolist(), colour, 2, cv2.LINE_AA)


def discovery_overlay(
    image: np.ndarray, points: np.ndarray, box: Box, camera: Camera
) -> np.ndarray:
    picture = _fitted(image, camera)
    pixels, depth = camera.project(points)
    column, row = pixels[camera.contains(pixels, depth)].astype(int).T
    picture[row, column] = _GREEN
    for a, b in ((a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit):
        _line(picture, box.corners[[a, b]], camera, _TINTS[0])
    return picture


def four_sides(box: Box, side: int) -> Sequence[Camera]:
    """Cameras in front, to the right, behind and to the left, a little above."""
    bearings = np.radians([-70, 20, 110, 200])
    centres = box.centre + 2 * box.diagonal * unit(
        np.column_stack([np.cos(bearings), np.sin(bearings), np.full(4, 0.35)])
    )
    size = np.array([side, side])
    return [
        Camera(look_at(eye, box.centre), 1.9 * size, size / 2, np.zeros(2), size) for eye in centres
    ]


def _fitted(image: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA)
