"""The mesh cut into small, even triangles and laid on the full surface.

Frames are weighed and aligned at its vertices, so the texture's quality does not depend on how
many triangles the mesh has, and nothing changes across a seam of the atlas.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import trimesh
from scipy import sparse
from scipy.spatial import KDTree

from orbitwin.geometry.transforms import unit
from orbitwin.geometry.triangles import Triangles, vertex_areas
from orbitwin.runtime.threads import WORKERS

_EDGES_ACROSS = 90  # the longest edge is the root of the surface's area over this
_REACH = 0.015  # of a part's diagonal: a mesh that is further from its surface was edited there
_DENOISING_STEPS, _NOISE_RAD = 12, 0.04  # between neighbours' normals
_SIDE_WEIGHT = 0.3  # of that reach, for a unit of difference in normal: keeps to a wall's own side


@dataclass(frozen=True)
class FullSurface:
    """Points all over a part as it was extracted, before simplification."""

    points: np.ndarray
    normals: np.ndarray

    @staticmethod
    def of(mesh: Triangles) -> "FullSurface":
        # Only a flat cut, as by a crop box, has faces this large.
        most = _REACH / 2 * float(np.linalg.norm(np.ptp(mesh.vertices, axis=0)))
        edges = np.linalg.norm(np.subtract(*mesh.vertices[mesh.faces.T[:2]]), axis=1)
        mesh = Triangles(*_bisect(mesh.vertices, mesh.faces, max(most, 2 * np.median(edges))))
        # Marching cubes leaves terraces in the normals, one ring of vertices wide.
        links = _averaging(mesh.faces, len(mesh.vertices))
        normals, counts = (
            unit(links @ vertex_normals(mesh).astype(np.float32)),
            np.diff(links.indptr),
        )
        # A bilateral filter then takes out the fit's noise, and keeps creases.
        for step in range(_DENOISING_STEPS):
            if step % 3 == 0:
                turns = normals.repeat(counts, 0) - normals.take(links.indices, 0)
                links.data = np.exp(-np.einsum("nc,nc->n", turns, turns) / _NOISE_RAD**2)
            normals = unit(links @ normals)
        return FullSurface(mesh.vertices, normals)

    @cached_property
    def reach(self) -> float:
        return _REACH * float(np.linalg.norm(np.ptp(self.points, axis=0)))

    def laid_on(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest points of the surface that face the same way, and their normals. Those
        that are out of its reach stay as they are."""
        keys = np.hstack([self.points, _SIDE_WEIGHT * self.reach * self.normals])
        nearest = _nearest(keys, np.hstack([points, _SIDE_WEIGHT * self.reach * normals]))[1]
        steps, found = self.points[nearest] - points, self.normals[nearest]
        share = np.clip(2 - 2 * np.linalg.norm(steps, axis=1, keepdims=True) / self.reach, 0, 1)
        moved = points + share * found * (steps * found).sum(1, keepdims=True)
        return moved, unit(normals + share * (found - normals))

    def normals_at(self, points: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """At points that were laid on it."""
        distance, nearest = _nearest(self.points, points, self.reach / 2)
        found = self.normals.take(nearest, 0, mode="clip")
        return np.where(np.isfinite(distance)[:, None], found, otherwise)


@dataclass(frozen=True)
class Tessellation:
    """N vertices, which are M in the atlas, where seams repeat them."""

    vertices: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3]
    parts: np.ndarray  # [N]
    welded: np.ndarray  # [M]: which of the N
    atlas_faces: np.ndarray  # [F, 3], of the M
    uv: np.ndarray  # [M, 2]
    frames: np.ndarray  # [M, 7]: the light mesh's normal and tangent
    edge: float  # the longest

    @cached_property
    def faces(self) -> np.ndarray:
        return self.welded[self.atlas_faces].astype(np.int32)

    @cached_property
    def averaging(self) -> sparse.csr_array:
        return _averaging(self.faces, len(self.vertices))

    def smoothed(self, values: np.ndarray, rings: int) -> np.ndarray:
        """`values` [N, ...], averaged along the surface."""
        flat = values.reshape(len(values), -1)
        for _ in range(rings):
            flat = self.averaging @ flat
        return flat.reshape(values.shape)


def tessellate(
    mesh: Triangles,
    parts: np.ndarray,
    uv: np.ndarray,
    frames: np.ndarray,
    surfaces: Sequence[FullSurface],
) -> Tessellation:
    """The first of its M vertices are those of the `mesh`, which is cut along its seams."""
    edge = np.sqrt(trimesh.triangles.area(mesh.vertices[mesh.faces]).sum()) / _EDGES_ACROSS
    table, faces = _bisect(np.column_stack([mesh.vertices, parts, uv, frames]), mesh.faces, edge)
    places = np.ascontiguousarray(table[:, :4]).view("V32")[:, 0]
    _, first, welded = np.unique(places, True, True)
    vertices, normals, parts = (
        table[first, :3],
        unit(table[first, 6:9]),
        table[first, 3].astype(int),
    )
    for part, surface in enumerate(surfaces):
        own = parts == part
        vertices[own], normals[own] = surface.laid_on(vertices[own], normals[own])
    vertices, normals = vertices.astype(np.float32), normals.astype(np.float32)
    return Tessellation(vertices, normals, parts, welded, faces, table[:, 4:6], table[:, 6:], edge)


def vertex_normals(mesh: Triangles) -> np.ndarray:
    """Weighted by area, so that a large flat face stays flat beside a small bevel."""
    areas = vertex_areas(mesh.vertices.astype(float, "C"), mesh.faces.astype(np.int32, "C"))
    return unit(areas + 1e-11 * np.abs(areas).max())


def _bisect(table: np.ndarray, faces: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Halves faces across their longest edge until none is longer than `most`. Whether an edge is
    cut depends on its length alone, so the faces on its two sides agree."""
    done = []
    while len(faces):
        corners = table[faces, :3]
        squares = ((corners - np.roll(corners, -1, 1)) ** 2).sum(2)
        is_long = squares.max(1) > most**2
        done.append(faces[~is_long])
        turn = (squares[is_long].argmax(1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(faces[is_long].astype(int), turn, 1).T
        _, first, middle = np.unique(np.minimum(a, b) * len(table) + np.maximum(a, b), True, True)
        middle += len(table)
        table = np.vstack([table, (table[a[first]] + table[b[first]]) / 2])
        faces = np.hstack([[a, middle, c], [middle, b, c]]).T
    return table, np.vstack(done)


def _nearest(
    points: np.ndarray, queries: np.ndarray, within: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    return tree.query(queries, eps=0.5, distance_upper_bound=within, workers=WORKERS)


def _averaging(faces: np.ndarray, count: int) -> sparse.csr_array:
    """[N, N]: the mean of a vertex and its neighbours."""
    pairs = faces.ravel(), np.roll(faces, 1, 1).ravel()
    links = sparse.csr_array((np.ones(faces.size, np.float32), pairs), (count, count))
    links = (links + links.T + sparse.eye_array(count, dtype=np.float32)).sign()
    return (sparse.diags_array(1 / links.sum(1)) @ links).tocsr()
