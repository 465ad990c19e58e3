"""Texture coordinates: few, compact charts, each laid flat with little stretch.

Faces are merged into charts by their normals and their perimeter (after Garland, Willmott and
Heckbert, 2001). Each chart is flattened as rigidly as possible (Liu et al., 2008). One that then
overlaps itself or is crushed is cut into smaller ones.
"""

import numpy as np
import trimesh
from scipy import sparse
from scipy.sparse.linalg import splu

from orbitwin.geometry import raster
from orbitwin.geometry.transforms import unit
from orbitwin.geometry.triangles import Triangles, planar_areas
from orbitwin.mesh.packing import pack

_LARGEST = 0.06  # of the surface, for one chart; larger ones leave gaps in the atlas
_FLATNESS = 0.62  # the least length of a chart's mean normal; half a cylinder has 0.64
_SLENDERNESS = 70  # the most perimeter^2 / area; a strip of 15 by 1 has 68
_PERIMETER_WEIGHT = 0.01
_FOLD = 0.003  # of the root of the area: a sliver that folds over by less does no harm
_MOST_SHARED = 2e-4  # of the surface, in a UV map of the user's
_SMALLER = 0.9  # of a chart that failed, the largest piece that it is cut into
_ARAP_STEPS = 16
_CRUSHED, _MOST_CRUSHED = 0.35, 0.01  # of a face's width; of a chart's area
_CHART_PX, _ATLAS_PX = 192, 1024  # at which overlaps are looked for
_FINEST_PACKING = 1024  # cells across the atlas


def unwrap(mesh: Triangles, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With vertices repeated along the seams: each one's original [N], the faces, and uv [N, 2].
    In a texture of that `side`, charts lie two texels apart or more."""
    whole = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    charts, flat = np.zeros(len(mesh.faces), int), np.zeros((len(mesh.faces), 3, 2))
    waiting, largest = np.arange(len(mesh.faces)), np.full(len(charts), _LARGEST * whole.area)
    while len(waiting):
        piece = trimesh.Trimesh(mesh.vertices, mesh.faces[waiting], process=False)
        found = _cluster(piece, largest[waiting])
        flat[waiting], is_good = _flatten(piece, found, _FOLD * np.sqrt(whole.area))
        charts[waiting] = found + charts.max() + 1
        largest[waiting] = np.bincount(found, piece.area_faces)[found] * _SMALLER
        waiting = waiting[~is_good[found]]
    uv, charts = pack(flat, charts, min(side // 2, _FINEST_PACKING))
    first, faces = _cut(mesh.faces, charts)
    return mesh.faces.ravel()[first], faces, uv.reshape(-1, 2)[first]


def is_bakeable(mesh: Triangles, uv: np.ndarray) -> bool:
    """Whether nearly every face has texels of its own, in one square."""
    areas, corners = trimesh.triangles.area(mesh.vertices[mesh.faces]), uv[mesh.faces]
    if not (corners.min() >= 0 and corners.max() <= 1):
        return False
    shares = planar_areas(corners)
    starved = areas[shares < 0.01 * areas / areas.sum()].sum() / areas.sum()
    shared = _overlap(corners, mesh.vertices[mesh.faces], _ATLAS_PX, _FOLD * np.sqrt(areas.sum()))
    return bool(starved + shared < _MOST_SHARED)


def _cut(faces: np.ndarray, charts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives each chart its own vertices: a corner at which each occurs, and the new faces."""
    return np.unique(charts[:, None] * (faces.max() + 1) + faces, True, True)[1:]


def _cluster(mesh: trimesh.Trimesh, largest: np.ndarray) -> np.ndarray:
    """[F]: in each round, neighbours merge that are each other's cheapest choice."""
    lengths = np.linalg.norm(mesh.triangles - np.roll(mesh.triangles, 1, 1), axis=2)
    moments = np.column_stack([mesh.triangles_cross / 2, mesh.area_faces, lengths.sum(1)])
    pairs, charts = mesh.face_adjacency, np.arange(len(mesh.faces))
    shared = np.linalg.norm(np.subtract(*mesh.vertices[mesh.face_adjacency_edges.T]), axis=1)
    while len(pairs):
        a, b = pairs.T
        merged = moments[a] + moments[b]
        area, perimeter = merged[:, 3], merged[:, 4] - 2 * shared
        aligned, each = (np.linalg.norm(m[:, :3], axis=1) for m in (merged, moments))
        cost = each[a] + each[b] - aligned + _PERIMETER_WEIGHT * perimeter**2
        fills_a_bay = perimeter < np.maximum(moments[a, 4], moments[b, 4])
        is_allowed = (aligned >= _FLATNESS * area) & (area < np.minimum(largest[a], largest[b]))
        is_allowed &= fills_a_bay | (perimeter**2 < _SLENDERNESS * area)
        # A regular mesh has ties, which in their own order would merge one pair a round.
        order = np.random.default_rng(0).permutation(np.flatnonzero(is_allowed))
        order = order[np.argsort(cost[order].astype(np.float32), kind="stable")]
        if not len(order):
            break
        best = np.full(len(moments), len(pairs))
        np.minimum.at(best, pairs[order].ravel(), np.arange(len(order)).repeat(2))
        chosen = order[(best[pairs[order]] == np.arange(len(order))[:, None]).all(1)]
        moments[a[chosen]] = np.column_stack([merged[chosen, :4], perimeter[chosen]])
        into = np.arange(len(moments))
        into[b[chosen]] = a[chosen]
        kept, into = np.unique(into, return_inverse=True)
        moments, largest, charts, pairs = moments[kept], largest[kept], into[charts], into[pairs]
        apart = pairs[:, 0] != pairs[:, 1]
        borders = sparse.coo_array((shared[apart], np.sort(pairs[apart]).T), (len(kept),) * 2)
        borders = borders.tocsr().tocoo()
        pairs, shared = np.column_stack(borders.coords), borders.data
    return charts


def _flatten(
    mesh: trimesh.Trimesh, charts: np.ndarray, fold: float
) -> tuple[np.ndarray, np.ndarray]:
    """The corners [F, 3, 2] in their chart's plane, and whether each chart came out well.
    Points of a plane are complex numbers, so a face's turn is a number of length 1."""
    first, faces = _cut(mesh.faces, charts)
    means = np.zeros((charts.max() + 1, 3))
    np.add.at(means, charts, mesh.triangles_cross)
    means = np.where(means.any(1, keepdims=True), unit(means), (0, 0, 1))
    across = unit(np.cross(np.eye(3)[np.abs(means).argmin(1)], means))
    # Each face starts as turned the shortest way into its chart's plane.
    normals, up = unit(mesh.triangles_cross)[:, None], means[charts, None]
    edges = np.roll(mesh.triangles, 1, 1) - np.roll(mesh.triangles, -1, 1)
    halfway = unit(normals + up)
    edges -= 2 * (edges * halfway).sum(2, keepdims=True) * halfway
    edges = (edges * (across - 1j * np.cross(means, across))[charts, None]).sum(2)
    # A sliver's true area would give it a weight that swamps its neighbours'.
    areas = np.maximum(mesh.area_faces, 0.02 * np.abs(edges).max(1) ** 2 + 1e-12 * mesh.area)
    slopes = (1j * edges / (2 * np.sqrt(areas))[:, None]).ravel()
    gradient = sparse.csr_array((slopes, faces.ravel(), 3 * np.arange(len(faces) + 1)))
    stiffness = (gradient.conj().T @ gradient).real + 1e-9 * sparse.eye_array(len(first))
    solver = splu(stiffness.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    turns = np.ones(len(faces), complex)
    for _ in range(_ARAP_STEPS):
        pull = gradient.T @ (turns * mesh.area_faces / np.sqrt(areas))
        flat = solver.solve(np.column_stack([pull.real, pull.imag]))
        conformal = gradient.conj() @ (flat @ (1, 1j))
        turns = np.exp(1j * np.angle(conformal))
    narrowest = (np.abs(conformal) - np.abs(gradient @ (flat @ (1, 1j)))) * np.sqrt(areas) / 2
    crushed = np.bincount(charts, mesh.area_faces * (narrowest < _CRUSHED * mesh.area_faces))
    is_good = crushed <= _MOST_CRUSHED * np.bincount(charts, mesh.area_faces)
    for chart in np.flatnonzero(is_good):
        own = charts == chart
        is_good[chart] = not _overlap(flat[faces[own]], mesh.triangles[own], _CHART_PX, fold)
    return flat[faces], is_good | (np.bincount(charts) == 1)


def _overlap(corners: np.ndarray, triangles: np.ndarray, side: int, fold: float) -> float:
    """The share of a layout [F, 3, 2] that stands for two places of the surface [F, 3, 3] that
    are over `fold` apart. It is drawn in both orders."""
    points, places = corners.reshape(-1, 2), triangles.reshape(-1, 3)
    pixels = (points - points.min(0)) * side / (np.ptp(points, axis=0) + 1e-30)
    faces, order = np.arange(len(points)).reshape(-1, 3), np.arange(len(points)) // 3 + 1.0
    front, back = (raster.rasterise(pixels, z, faces, (side, side)) for z in (order, 1 / order))
    covered = max(front.covered.sum(), 1)
    is_single = front.face == back.face
    front.face[is_single] = back.face[is_single] = -1
    apart = np.linalg.norm(front.blend(faces, places) - back.blend(faces, places), axis=1)
    return float((apart > fold).sum() / covered)
