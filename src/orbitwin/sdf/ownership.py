"""Remove interpenetration: where parts overlap in any filmed pose, the heavier bone keeps it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from orbitwin.geometry.kinematics import transform
from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime.threads import f32, in_ranges, kernel
from orbitwin.sdf import band
from orbitwin.sdf.field import Part, SdfGrid
from orbitwin.sdf.grid import lookup
from orbitwin.sdf.skinning import Bone

_COARSER = 2  # claims (the bones' logits) are smooth, so every other voxel will do


def surface_points(field: SdfGrid) -> list[np.ndarray]:
    """For each part, in its frame."""
    return [
        (np.argwhere(np.abs(field.values[field.cells(part)][..., 0]) < 0.5) + first) * field.voxel
        + origin
        for part, (origin, (first, _)) in enumerate(zip(field.origins, field.bounds, strict=True))
    ]


def resolve_overlaps(field: SdfGrid, parts: Sequence[Part], bones: Sequence[Bone]) -> None:
    """Cut from each part what another part sweeps with a better claim."""
    claims, last_cell = _claims(field, bones), np.array(field.values.shape[:3]) - 2

    def cells_below(part: int, distance: float) -> np.ndarray:
        return (
            np.argwhere(field.values[field.cells(part)][..., 0] < distance) + field.bounds[part, 0]
        )

    grid_from_world = [field.grid_from_part(k) @ np.linalg.inv(p.path) for k, p in enumerate(parts)]
    for pair in combinations(range(len(parts)), 2):
        for part, rival in pair[::-1], pair:
            cells, rivals = cells_below(part, 1), cells_below(rival, 0)
            if len(cells) and len(rivals):
                poses = grid_from_world[rival] @ np.linalg.inv(grid_from_world[part])
                poses = _distinct(poses, cells if part else rivals, part > 0).astype(f32)
                bounds = np.clip([rivals.min(0) - 1, rivals.max(0) + 1], 0, last_cell).astype(f32)
                in_ranges(_cut_overlaps, len(cells), cells, poses, bounds, claims, field.values)


def _claims(field: SdfGrid, bones: Sequence[Bone]) -> np.ndarray:
    claims = np.zeros((*(np.array(field.values.shape[:3]) // _COARSER + 1), 4), f32)
    for part, bone in enumerate(bones):
        coarse = field.values[field.cells(part)][::_COARSER, ::_COARSER, ::_COARSER, 0]
        near = ndimage.binary_dilation(coarse < band.WIDTH)
        indices = np.argwhere(near) + field.bounds[part, 0] // _COARSER
        points = transform_points(np.linalg.inv(field.grid_from_part(part)), _COARSER * indices)
        claims[(*indices.T, 0)] = bone.claim(points)
    return claims


def _distinct(poses: np.ndarray, cells: np.ndarray, are_source: bool) -> np.ndarray:
    """One of the poses for each voxel that the moving part's `cells` travel. They are in the
    poses' source frame, or else in their target frame."""
    moving = poses if are_source else np.linalg.inv(poses)
    corners = np.array([[*cells.min(0), 1], [*cells.max(0), 1], [*cells[len(cells) // 2], 1]])
    indices = np.round((moving @ corners.T).reshape(len(poses), -1) / 1.5)
    return poses[np.sort(np.unique(indices, axis=0, return_index=True)[1])]


@kernel
def _cut_overlaps(
    first: int,
    last: int,
    cells: np.ndarray,
    poses: np.ndarray,
    bounds: np.ndarray,
    claims: np.ndarray,
    values: np.ndarray,
) -> None:
    step = f32(1 / _COARSER)
    for n in range(first, last):
        i, j, k = cells[n, 0], cells[n, 1], cells[n, 2]
        a, b, c = f32(i), f32(j), f32(k)
        claim = lookup(claims, a * step, b * step, c * step)[0]
        for p in range(len(poses)):
            x, y, z = transform(poses, p, (a, b, c))
            if not (
                bounds[0, 0] < x < bounds[1, 0]
                and bounds[0, 1] < y < bounds[1, 1]
                and bounds[0, 2] < z < bounds[1, 2]
            ):
                continue
            depth = -lookup(values, x, y, z)[0]
            if (
                depth > values[i, j, k, 0]
                and lookup(claims, x * step, y * step, z * step)[0] > claim
            ):
                values[i, j, k, 0] = depth
