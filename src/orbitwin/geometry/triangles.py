"""A bare triangle mesh, and its simplification."""

from collections.abc import Sequence
from dataclasses import dataclass

import manifold3d
import numpy as np
from scipy.spatial import KDTree

from orbitwin.runtime.threads import kernel

_TRIES = 30
_FIRST_TOLERANCE = 1e-4  # of the mesh's size
_COLLAPSED = 0.3  # of the volume
_APART = 1e-5
_LEAST_VOLUME = 1e-3  # of the whole, for a separate piece


@dataclass(frozen=True)
class Triangles:
    vertices: np.ndarray  # [N, 3]
    faces: np.ndarray  # [F, 3]

    def to_manifold(self) -> manifold3d.Manifold:
        """Raises ManifoldError unless the mesh is closed."""
        return manifold3d.Manifold(
            manifold3d.Mesh(self.vertices.astype(np.float32), self.faces.astype(np.uint32))
        )

    def simplified(self, most: int) -> "Triangles":
        """A closed, manifold mesh in at most `most` triangles, and still closed and manifold.
        One so thin that it would collapse keeps more."""
        solid = self.to_manifold()
        tolerance, result = _FIRST_TOLERANCE * np.ptp(self.vertices, axis=0).max(), solid
        for _ in range(_TRIES):
            if result.num_tri() <= most:
                break
            # The count falls about as the tolerance's power of -1.3; a result far over the budget
            # is close enough to the surface to go on from.
            solid = result if result.num_tri() > 1.5 * most else solid
            tolerance *= np.clip((result.num_tri() / most) ** 0.8, 1.08, 3)
            if (lighter := solid.simplify(tolerance)).volume() < _COLLAPSED * solid.volume():
                break
            result = lighter
        pieces = [
            piece
            for piece in result.decompose()
            if piece.volume() > _LEAST_VOLUME * result.volume()
        ]
        mesh = manifold3d.Manifold.batch_boolean(pieces, manifold3d.OpType.Add).to_mesh()
        return Triangles(
            np.array(mesh.vert_properties, float), np.array(mesh.tri_verts, int)
        ).unpinched()

    def unpinched(self) -> "Triangles":
        """With no two vertices in one spot: readers weld those, and the mesh is then not closed."""
        vertices, rng = self.vertices.copy(), np.random.default_rng(0)
        apart = _APART * np.ptp(vertices, axis=0).max()
        twins = np.unique(KDTree(vertices).query_pairs(apart, output_type="ndarray"))
        vertices[twins] += rng.normal(0, 3 * apart, (len(twins), 3))
        return Triangles(vertices, self.faces)


def planar_areas(corners: np.ndarray) -> np.ndarray:
    """[F] areas of the triangles whose corners are [F, 3, 2]."""
    return np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / 2


def joined(meshes: Sequence[Triangles]) -> Triangles:
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]
    return Triangles(np.vstack([mesh.vertices for mesh in meshes]), np.vstack(faces))


@kernel
def vertex_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """[N, 3]: the sum of the outward normals round each vertex, each twice its face's area."""
    areas = np.zeros(vertices.shape, vertices.dtype)
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            area = (vertices[b, u] - vertices[a, u]) * (vertices[c, v] - vertices[a, v])
            area -= (vertices[b, v] - vertices[a, v]) * (vertices[c, u] - vertices[a, u])
            for corner in a, b, c:
                areas[corner, axis] += area
    return areas
