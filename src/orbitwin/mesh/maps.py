"""The normal map and the occlusion map, which make a light mesh shade like the full surface."""

from collections.abc import Sequence

import cv2
import numpy as np
import trimesh

from orbitwin.geometry import raster
from orbitwin.geometry.transforms import axes_around, unit
from orbitwin.mesh.tessellation import FullSurface, Tessellation
from orbitwin.mesh.texels import Texels

_DIRECTIONS, _SHADOW_PX = 64, 192  # of the sky; the side of each one's depth buffer
_SHADOW_BIAS = 1.5  # of its pixels, by which a point is lifted off its own surface
_LEAST_UP = 0.1  # a normal map cannot point into its surface


def bake_normals(texels: Texels, fine: Tessellation, surfaces: Sequence[FullSurface]) -> np.ndarray:
    """[M, M, 3] bytes: the full surface's normal in the light mesh's tangent frame."""
    places = texels.interpolate(np.column_stack([fine.vertices, fine.parts])[fine.welded])
    axes = _tangent_axes(texels.interpolate(fine.frames))
    full = axes[2].copy()
    for part, surface in enumerate(surfaces):
        own = np.flatnonzero(np.round(places[:, 3]) == part)
        full[own] = surface.normals_at(places[own, :3], full[own])
    local = np.column_stack([np.einsum("nc,nc->n", full, axis) for axis in axes])
    local[:, 2] = np.maximum(local[:, 2], _LEAST_UP)
    # Texels that share their nearest vertex form a patch, which half its width of blur removes.
    patch = np.sqrt(len(local) / sum(len(surface.normals) for surface in surfaces))
    blurred = cv2.GaussianBlur(texels.image(local), (0, 0), max(patch / 2, 0.5))
    return np.round(127.5 + 127.5 * unit(blurred)).astype(np.uint8)


def bake_occlusion(texels: Texels, fine: Tessellation) -> np.ndarray:
    """[M, M] bytes: the cosine-weighted share of the sky that is open. A part is shaded only by
    itself, since the others move."""
    heights = 1 - (2 * np.arange(_DIRECTIONS) + 1) / _DIRECTIONS
    turns = np.pi * (3 - np.sqrt(5)) * np.arange(_DIRECTIONS)
    rings = np.sqrt(1 - heights**2)
    sky = np.column_stack([rings * np.cos(turns), rings * np.sin(turns), heights])
    lit, facing = np.zeros((2, len(fine.vertices)))
    for part in np.unique(fine.parts):
        own = np.flatnonzero(fine.parts == part)
        faces = np.searchsorted(own, fine.faces[fine.parts[fine.faces[:, 0]] == part])
        points, normals = fine.vertices[own] - fine.vertices[own].mean(0), fine.normals[own]
        points *= (_SHADOW_PX / 2 - 2 * _SHADOW_BIAS) / np.linalg.norm(points, axis=1).max()
        for direction in sky:
            axes, middle = axes_around(-direction), (_SHADOW_PX / 2, _SHADOW_PX / 2, _SHADOW_PX)
            local, turned = points @ axes + middle, normals @ axes
            depth = raster.rasterise(local[:, :2], local[:, 2], faces, (_SHADOW_PX,) * 2).depth
            x, y, z = (local + _SHADOW_BIAS * turned).T
            cosines = np.maximum(-turned[:, 2], 0)
            lit[own] += cosines * (z < depth[y.astype(int), x.astype(int)] + _SHADOW_BIAS)
            facing[own] += cosines
    openness = fine.smoothed((lit / np.maximum(facing, 1e-9))[:, None], 2)
    image = texels.image(texels.interpolate(openness[fine.welded]))
    return np.round(255 * image[..., 0]).astype(np.uint8)


def compute_tangents(
    vertices: np.ndarray, normals: np.ndarray, uv: np.ndarray, faces: np.ndarray
) -> np.ndarray:
    """[N, 4], as in glTF: the direction of u, and the sign that makes normal x tangent point up
    the image. They are averaged as in MikkTSpace, so tools that compute their own agree."""
    edges, steps = (values[faces[:, 1:]] - values[faces[:, :1]] for values in (vertices, uv))
    signs = np.sign(np.linalg.det(steps))
    along_u = signs[:, None] * (steps[:, 1, 1:] * edges[:, 0] - steps[:, 0, 1:] * edges[:, 1])
    at_corners = _across(along_u[:, None], normals[faces])
    angles = trimesh.triangles.angles(vertices[faces])
    sums, handedness = np.zeros((len(vertices), 3)), np.zeros(len(vertices))
    np.add.at(sums, faces, at_corners * angles[..., None])
    np.add.at(handedness, faces, signs[:, None] * angles)
    # A vertex of faces with no area takes any direction across its normal.
    any_axis = np.eye(3)[np.abs(normals).argmin(1)]
    tangents = _across(np.where(sums.any(1, keepdims=True), sums, any_axis), normals)
    return np.column_stack([tangents, np.where(handedness > 0, -1, 1)])


def decode_normals(frames: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """[N, 3], from the mesh's normal and tangent [N, 7] and the normal map's colour there."""
    return unit(np.einsum("nk,knc->nc", colours / 127.5 - 1, _tangent_axes(frames)))


def _tangent_axes(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    normal, tangent = unit(frames[:, :3]), unit(frames[:, 3:6])
    return tangent, np.cross(normal, tangent) * np.sign(frames[:, 6:]), normal


def _across(vectors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return unit(vectors - (vectors * normals).sum(-1, keepdims=True) * normals)
