"""A closed mesh as a thin plate, whose vertices move along their normals. Lengths are in pixels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial import KDTree

from orbitwin.geometry.transforms import unit
from orbitwin.geometry.triangles import Triangles, vertex_areas
from orbitwin.runtime.threads import WORKERS, f32, kernel

_FILTER_RADIUS = 3.5
_CREASE = 0.35  # radians between neighbours that count half in the filter
_TIGHT = 40.0  # the radius of a rod that keeps half of its curvature at rest
_REACH = 9.0  # two sides that are further apart cannot meet in one round
_THINNEST, _PUSHES = 2.0, 4  # of a wall or a gap; the tries at keeping it so


@dataclass(frozen=True)
class Plate:
    vertices: np.ndarray  # [N, 3], in their parts' frames
    faces: np.ndarray  # [F, 3]
    parts: np.ndarray  # [N], in order
    on_ground: np.ndarray  # [N]: in the flat cut that a part stands on
    mean: sparse.csr_array  # [N, N]: the mean over a vertex and its neighbours

    @staticmethod
    def of(
        vertices: np.ndarray, faces: np.ndarray, parts: np.ndarray, on_ground: np.ndarray
    ) -> "Plate":
        count, faces = len(vertices), np.ascontiguousarray(faces, np.int32)
        ends = faces.ravel(), np.roll(faces, 1, 1).ravel()
        linked = sparse.csr_array((np.ones(faces.size, f32), ends), (count, count))
        linked += sparse.eye_array(count, dtype=f32)
        mean = sparse.csr_array(sparse.diags_array(1 / linked.sum(1)) @ linked)
        return Plate(vertices.astype(f32), faces, parts.astype(np.int32), on_ground, mean)

    @cached_property
    def normals(self) -> np.ndarray:
        """Bilaterally filtered, so that noise goes and edges stay."""
        normals = unit(vertex_areas(self.vertices, self.faces) + f32(1e-9))
        for _ in range(self.rings(_FILTER_RADIUS)):
            normals = _filtered(self.mean.indptr, self.mean.indices, normals)
        return normals

    @cached_property
    def edge(self) -> float:
        """The mean length of the edges."""
        first, second = self.vertices[self.faces[::7, :2].T]
        return float(np.linalg.norm(first - second, axis=1).mean())

    @cached_property
    def rest_bends(self) -> np.ndarray:
        """The normals' bends, where those are tight: so an edge, a crease or a rod keeps its
        shape, while whatever is nearly flat wants to be flat."""
        # Half the mean over the neighbours of (x' - x) . (n' - n), multiplied out.
        rest = self.mean @ np.einsum("ni,ni->n", self.vertices, self.normals)
        rest -= self._heights(self.mean @ self.vertices)
        rest = (rest - np.einsum("ni,ni->n", self.vertices, self.mean @ self.normals)) / 2
        return -(rest**3) / (rest**2 + f32(self.edge**2 / (4 * _TIGHT)) ** 2)

    def rings(self, radius: float) -> int:
        """How often to take the mean, for a Gaussian of this `radius`."""
        return max(round(2.3 * (radius / self.edge) ** 2), 1)

    def blurred(self, values: np.ndarray, rings: int) -> np.ndarray:
        for _ in range(rings):
            values = self.mean @ values
        return values

    def _heights(self, points: np.ndarray) -> np.ndarray:
        """Of a point for each vertex, along its normal."""
        return np.einsum("ni,ni->n", points - self.vertices, self.normals)

    def relaxed(self) -> "Plate":
        """The same shape in more even triangles."""
        vertices = self.vertices.copy()
        for _ in range(2):
            move = self.mean @ vertices - vertices
            move -= self.normals * np.einsum("ni,ni->n", move, self.normals)[:, None]
            move[self.on_ground, 2] = 0
            vertices += f32(0.7) * ~self._is_rim[:, None] * move
        return replace(self, vertices=vertices)

    def subdivided(self) -> "Plate":
        """With each triangle split in four. Vertices stay near their neighbours in memory."""
        upper = sparse.triu(self.mean, format="csr")  # an entry for each vertex and each edge
        upper.sort_indices()
        first, second = upper.tocoo().coords
        upper.data = np.arange(upper.nnz)

        def between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return upper[np.minimum(a, b), np.maximum(a, b)]

        corners = self.faces.T
        a, b, c = (between(own, own) for own in corners)
        ab, bc, ca = (between(*pair) for pair in zip(corners, np.roll(corners, -1, 0), strict=True))
        faces = np.column_stack([a, ab, ca, b, bc, ab, c, ca, bc, ab, bc, ca]).reshape(-1, 3)
        vertices = (self.vertices[first] + self.vertices[second]) / 2
        on_ground = self.on_ground[first] & self.on_ground[second]
        return Plate.of(vertices, faces, self.parts[first], on_ground)

    def split(self) -> list[Triangles]:
        """A mesh for each part."""
        starts = np.searchsorted(self.parts, np.arange(self.parts[-1] + 1))
        owners = self.parts[self.faces[:, 0]]
        return [
            Triangles(self.vertices[self.parts == part], self.faces[owners == part] - start)
            for part, start in enumerate(starts.tolist())
        ]

    def moved(self, offsets: np.ndarray) -> "Plate":
        return replace(self, vertices=self.vertices + offsets[:, None] * self._directions)

    def bends(self, offsets: np.ndarray) -> np.ndarray:
        """The mean curvature after moving by `offsets`, times edge^2 / 2; positive in a dent."""
        return self._bending[0] @ offsets + self._bending[2]

    def solve(
        self,
        pulls: np.ndarray,
        weights: np.ndarray,
        stiffness: np.ndarray,
        rest: np.ndarray,
        start: np.ndarray,
        iterations: int,
    ) -> np.ndarray:
        """The offsets d that minimise weights d^2 - 2 pulls d + stiffness (bends(d) - rest)^2."""
        bend, transposed, bends = self._bending
        stiffness, weights = (stiffness * ~self.on_ground).astype(f32), weights.astype(f32)
        system = LinearOperator(
            bend.shape, lambda d: transposed @ (stiffness * (bend @ d)) + weights * d, dtype=f32
        )
        jacobi = sparse.diags_array(1 / (transposed.power(2) @ stiffness + weights))
        forces = (pulls - transposed @ (stiffness * (bends - rest))).astype(f32)
        return cg(system, forces, start, maxiter=iterations, M=jacobi)[0]

    def kept_apart(self, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The `offsets`, changed so that no wall wears through and no gap shuts. Of two sides
        that come too close, the one with less weight yields."""
        places = np.column_stack([self.vertices, 2 * _REACH * self.parts])
        tree = KDTree(np.hstack([places, _REACH * self.normals]), balanced_tree=False)
        distance, other = tree.query(
            np.hstack([places, -_REACH * self.normals]),
            eps=0.5,
            distance_upper_bound=_REACH,
            workers=WORKERS,
        )
        near = np.flatnonzero(np.isfinite(distance))
        other, normals = other[near], self.normals[near]
        thickness = np.einsum("ni,ni->n", self.vertices[near] - self.vertices[other], normals)
        # Sides that have just crossed look like a hairline gap.
        side = np.where(thickness > -_THINNEST / 2, 1, -1)
        least = np.where(side > 0, _THINNEST, np.minimum(-thickness, _THINNEST))
        share, pushes = weights[other] / (weights[near] + weights[other]), np.zeros_like(offsets)
        for _ in range(_PUSHES):
            after = side * (thickness + offsets[near] + offsets[other])
            pushes[near] = side * share * np.maximum(least - after, 0)
            offsets = offsets + self.blurred(pushes, 3)  # or the pairing's noise would show
        return offsets

    @cached_property
    def _is_rim(self) -> np.ndarray:
        return self.on_ground & (self.mean @ ~self.on_ground > 0)

    @cached_property
    def _directions(self) -> np.ndarray:
        """The normals; what is on the ground stays on it."""
        directions = self.normals.copy()
        directions[self.on_ground, 2] = 0
        return directions

    @cached_property
    def _bending(self) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """The umbrella operator on offsets, its transpose, and the bends as they are."""
        bend = self.mean.copy()
        _to_bending(bend.indptr, bend.indices, self.normals, self._directions, bend.data)
        return bend, bend.T.tocsr(), self._heights(self.mean @ self.vertices)


@kernel
def _to_bending(
    starts: np.ndarray,
    neighbours: np.ndarray,
    normals: np.ndarray,
    directions: np.ndarray,
    shares: np.ndarray,
) -> None:
    for n in range(len(normals)):
        for entry in range(starts[n], starts[n + 1]):
            other, cosine = neighbours[entry], f32(0)
            for axis in range(3):
                cosine += normals[n, axis] * directions[other, axis]
            shares[entry] = cosine * (shares[entry] - (other == n))


@kernel
def _filtered(starts: np.ndarray, neighbours: np.ndarray, normals: np.ndarray) -> np.ndarray:
    filtered = np.empty_like(normals)
    for n in range(len(normals)):
        x, y, z = f32(0), f32(0), f32(0)
        for entry in range(starts[n], starts[n + 1]):
            other, apart = neighbours[entry], f32(0)
            for axis in range(3):
                apart += (normals[other, axis] - normals[n, axis]) ** 2
            weight = f32(1) / (f32(_CREASE**2) + apart)
            x += weight * normals[other, 0]
            y += weight * normals[other, 1]
            z += weight * normals[other, 2]
        length = np.sqrt(x * x + y * y + z * z) + f32(1e-9)
        filtered[n, 0], filtered[n, 1], filtered[n, 2] = x / length, y / length, z / length
    return filtered
