"""Feature-preserving mesh denoising: a bilateral filter of the faces' normals, and vertices that
follow them (Sun et al., 2007).

Simplification keeps the peaks of a surface's noise as vertices, so the facets of a flat face tilt
more than the full surface did. What this takes away is left to the normal map.
"""

import numpy as np
from scipy import sparse

from orbitwin.geometry.transforms import unit
from orbitwin.geometry.triangles import Triangles

_SIGMA = 0.1  # radians between neighbouring faces; a sharper bend is the shape's own
_FILTERINGS, _UPDATES = 2, 12


def denoised(mesh: Triangles) -> Triangles:
    """Within its old bounds, so that what stood on the ground still does."""
    vertices, faces = mesh.vertices, mesh.faces
    rows = np.repeat(np.arange(len(faces)), 3)
    corners = sparse.csr_array((np.ones(faces.size), (rows, faces.ravel())))  # [F, N]
    normals = _filtered_normals(mesh, (corners @ corners.T).tocoo())
    # Each vertex goes to the mean of its feet on the planes of its faces.
    mean = sparse.csr_array((corners / corners.sum(0)).T)
    projections = (mean @ np.einsum("fi,fj->fij", normals, normals).reshape(-1, 9)).reshape(
        -1, 3, 3
    )
    for _ in range(_UPDATES):
        heights = np.einsum("fi,fi->f", corners @ vertices / 3, normals)
        vertices = vertices - np.einsum("nij,nj->ni", projections, vertices)
        vertices += mean @ (heights[:, None] * normals)
    return Triangles(vertices.clip(mesh.vertices.min(0), mesh.vertices.max(0)), faces).unpinched()


def _filtered_normals(mesh: Triangles, touching: sparse.coo_array) -> np.ndarray:
    a, b, c = mesh.vertices[mesh.faces.T]
    normals, (own, other) = np.cross(b - a, c - a), touching.coords
    areas, normals = np.linalg.norm(normals, axis=1), unit(normals)
    for _ in range(_FILTERINGS):
        cosines = np.einsum("ei,ei->e", normals[own], normals[other])
        weights = areas[other] * np.exp((cosines - 1) / _SIGMA**2)
        normals = unit(sparse.csr_array((weights, (own, other))) @ normals)
    return normals
