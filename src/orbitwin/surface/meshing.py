"""From a part's field to a closed mesh with no floaters and no inner shells."""

from dataclasses import dataclass

import manifold3d
import numpy as np
import trimesh
from scipy import ndimage
from skimage.measure import marching_cubes

from orbitwin.errors import ScanError
from orbitwin.geometry.transforms import transform_points
from orbitwin.surface.field import Field

_LEAST_SHARE = 0.02  # of the part's points, for a separate piece to be kept
_SIMPLIFY_TRIES = 20
_OFF_ZERO = 0.02  # voxels; a corner on the surface would give vertices that coincide


@dataclass(frozen=True)
class Surface:
    vertices: np.ndarray  # [N, 3], in the part's frame
    faces: np.ndarray  # [F, 3]
    voxel: float


def extract(field: Field, part: int, points: np.ndarray, on_ground: bool) -> Surface:
    """A part `on_ground` is shut at z = 0."""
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
    return Surface(transform_points(np.linalg.inv(grid_from_part), vertices), faces, field.voxel)


def _supported(solid: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The pieces that discovery's points lie on; the rest is clutter or noise."""
    labels, count = ndimage.label(solid)
    around = points[:, None] + 2 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    cells = np.clip(np.round(around).astype(int), 0, np.array(solid.shape) - 1)
    votes = np.bincount(
        labels[cells[..., 0], cells[..., 1], cells[..., 2]].ravel(), minlength=count + 1
    )
    votes[0] = 0
    if not votes.any():
        raise ScanError(
            "The frames do not agree on any surface. Keep the object still, and walk round it."
        )
    return (votes >= min(_LEAST_SHARE * votes.sum(), votes.max()))[labels]


def simplified(surface: Surface, most: int) -> trimesh.Trimesh:
    """At most `most` triangles, and still closed and manifold."""
    solid = manifold3d.Manifold(
        manifold3d.Mesh(surface.vertices.astype(np.float32), surface.faces.astype(np.uint32))
    )
    tolerance, result = 0.02 * surface.voxel, solid
    for _ in range(_SIMPLIFY_TRIES):
        if result.num_tri() <= most:
            break
        # The count falls about as the tolerance's power of -1.3; a result far over the budget is
        # close enough to the surface to go on from.
        solid = result if result.num_tri() > 2 * most else solid
        tolerance *= np.clip((result.num_tri() / most) ** 0.8, 1.08, 5)
        result = solid.simplify(tolerance)
    pieces = [piece for piece in result.decompose() if piece.volume() > (4 * surface.voxel) ** 3]
    mesh = manifold3d.Manifold.compose(pieces).to_mesh()
    return trimesh.Trimesh(mesh.vert_properties, mesh.tri_verts, process=False)
