"""From a part's field to a closed mesh with no floaters and no inner shells."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from orbitwin.geometry.transforms import transform_points
from orbitwin.geometry.triangles import Triangles
from orbitwin.mesh.denoising import denoised
from orbitwin.sdf.field import SdfGrid, check_surface
from orbitwin.sdf.scene import Scene
from orbitwin.sdf.skinning import Bone

_LEAST_SHARE = 0.02  # of the part's points, for a separate piece to be kept
_OFF_ZERO = 0.02  # voxels; a corner on the surface would give vertices that coincide


@dataclass(frozen=True)
class Surfaces:
    meshes: list[Triangles]  # of each part, in its frame
    bones: list[Bone]  # none for a rigid object


def mesh_parts(field: SdfGrid, bones: list[Bone], scene: Scene) -> Surfaces:
    meshes = [extract(field, k, part.points, scene.stands(k)) for k, part in enumerate(scene.parts)]
    return Surfaces(meshes, bones)


def extract(field: SdfGrid, part: int, points: np.ndarray, on_ground: bool) -> Triangles:
    """In the part's frame. A part `on_ground` is shut at z = 0."""
    distance = field.values[field.cells(part)][..., 0].copy()
    grid_from_part = field.grid_from_part(part)
    grid_from_part[:3, 3] -= field.bounds[part, 0]
    if on_ground:
        distance = np.maximum(
            distance, grid_from_part[2, 3] - np.arange(distance.shape[2], dtype=np.float32)
        )
    solid = _supported(distance < 0, transform_points(grid_from_part, points))
    outside = ndimage.label(~solid)[0]
    solid = outside != outside[0, 0, 0]
    distance = np.where(solid, np.minimum(distance, -_OFF_ZERO), np.maximum(distance, _OFF_ZERO))
    vertices, faces = marching_cubes(distance, 0)[:2]
    return Triangles(transform_points(np.linalg.inv(grid_from_part), vertices), faces)


def _supported(solid: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The pieces that discovery's points lie on; the rest is clutter or noise."""
    labels, count = ndimage.label(solid)
    around = points[:, None] + 2 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    cells = np.clip(np.round(around).astype(int), 0, np.array(solid.shape) - 1)
    votes = np.bincount(
        labels[cells[..., 0], cells[..., 1], cells[..., 2]].ravel(), minlength=count + 1
    )
    votes[0] = 0
    check_surface(bool(votes.any()))
    return (votes >= min(_LEAST_SHARE * votes.sum(), votes.max()))[labels]


def within_budget(surfaces: list[Triangles], triangles: int) -> list[Triangles]:
    """The largest part goes last, and so makes up for a thin one that needs more than its share."""
    light, total = list(surfaces), sum(len(surface.faces) for surface in surfaces)
    for part, surface in sorted(enumerate(surfaces), key=lambda pair: len(pair[1].faces)):
        light[part] = denoised(surface.simplified(max(triangles * len(surface.faces) // total, 4)))
        triangles, total = triangles - len(light[part].faces), total - len(surface.faces)
    return light
