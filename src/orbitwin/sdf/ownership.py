"""No two parts may fill one spot in any filmed pose: the bone with the greater weight keeps it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime.threads import f32, in_ranges, kernel
from orbitwin.sdf import band
from orbitwin.sdf.field import Part, SdfGrid
from orbitwin.sdf.grid import lookup
from orbitwin.sdf.skinning import Bone

_COARSER = 2  # claims are smooth, and are worked out on every other voxel


def surface_points(field: SdfGrid) -> list[np.ndarray]:
    """For each part, in its frame."""
    return [
        (np.argwhere(np.abs(field.values[field.cells(part)][..., 0]) < 0.5) + first) * field.voxel
        + origin
        for part, (origin, (first, _)) in enumerate(zip(field.origins, field.bounds, strict=True))
    ]


def share_out(field: SdfGrid, parts: Sequence[Part], bones: Sequence[Bone]) -> None:
    """Cut from each part what another part sweeps with a better claim."""
    claims = _claims(field, bones)
    for low, high in combinations(range(len(parts)), 2):
        paths = [field.grid_from_part(k) @ np.linalg.inv(parts[k].path) for k in (low, high)]
        low_from_high = paths[0] @ np.linalg.inv(paths[1])
        for own, other, poses in (
            (high, low, low_from_high),
            (low, high, np.linalg.inv(low_from_high)),
        ):
            cells = np.argwhere(field.values[field.cells(own)][..., 0] < 1) + field.bounds[own, 0]
            theirs = (
                np.argwhere(field.values[field.cells(other)][..., 0] < 0) + field.bounds[other, 0]
            )
            if len(cells) and len(theirs):
                poses = _distinct(poses, cells if own else theirs, own > 0)
                reach = np.clip(
                    [theirs.min(0) - 1, theirs.max(0) + 1], 0, np.array(field.values.shape[:3]) - 2
                )
                in_ranges(
                    _yield,
                    len(cells),
                    cells,
                    poses.astype(f32),
                    reach.astype(f32),
                    claims,
                    field.values,
                )


def _claims(field: SdfGrid, bones: Sequence[Bone]) -> np.ndarray:
    claims = np.zeros((*(np.array(field.values.shape[:3]) // _COARSER + 1), 4), f32)
    for part, bone in enumerate(bones):
        cells = field.cells(part)
        near = ndimage.binary_dilation(
            field.values[cells][::_COARSER, ::_COARSER, ::_COARSER, 0] < band.WIDTH, iterations=1
        )
        places = np.argwhere(near) + field.bounds[part, 0] // _COARSER
        points = transform_points(np.linalg.inv(field.grid_from_part(part)), _COARSER * places)
        claims[(*places.T, 0)] = bone.claim(points)
    return claims


def _distinct(poses: np.ndarray, cells: np.ndarray, are_own: bool) -> np.ndarray:
    """One of the poses for each voxel that the moving part's corners travel."""
    moving = poses if are_own else np.linalg.inv(poses)
    corners = np.array([[*cells.min(0), 1], [*cells.max(0), 1], [*cells[len(cells) // 2], 1]])
    places = np.round((moving @ corners.T).reshape(len(poses), -1) / 1.5)
    return poses[np.sort(np.unique(places, axis=0, return_index=True)[1])]


@kernel
def _yield(
    first: int,
    last: int,
    cells: np.ndarray,
    poses: np.ndarray,
    reach: np.ndarray,
    claims: np.ndarray,
    values: np.ndarray,
) -> None:
    step = f32(1 / _COARSER)
    for n in range(first, last):
        i, j, k = cells[n, 0], cells[n, 1], cells[n, 2]
        a, b, c = f32(i), f32(j), f32(k)
        own = lookup(claims, a * step, b * step, c * step)[0]
        for p in range(len(poses)):
            x = poses[p, 0, 0] * a + poses[p, 0, 1] * b + poses[p, 0, 2] * c + poses[p, 0, 3]
            y = poses[p, 1, 0] * a + poses[p, 1, 1] * b + poses[p, 1, 2] * c + poses[p, 1, 3]
            z = poses[p, 2, 0] * a + poses[p, 2, 1] * b + poses[p, 2, 2] * c + poses[p, 2, 3]
            if not (
                reach[0, 0] < x < reach[1, 0]
                and reach[0, 1] < y < reach[1, 1]
                and reach[0, 2] < z < reach[1, 2]
            ):
                continue
            depth = -lookup(values, x, y, z)[0]
            if depth > values[i, j, k, 0] and lookup(claims, x * step, y * step, z * step)[0] > own:
                values[i, j, k, 0] = depth
