"""The points under a pixel that the user gave, and the thing that they belong to."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree

from orbitwin.errors import ScanError
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import clusters, group_means, voxel_groups

_AIM = 2.0  # voxels round a pointed ray
_LEAST_SIDE = 0.15  # of the points, for something to count as a thing of its own
_THIN_NECK = 0.6  # the neck's girth over the root of the area beyond it; a ball's equator has 2.5


def under_pixel(points: np.ndarray, camera: Camera, pixel: np.ndarray, voxel: float) -> np.ndarray:
    ray, offsets = camera.directions(pixel[None])[0], points - camera.position
    along = offsets @ ray
    hit = (along > 0) & (np.linalg.norm(np.cross(offsets, ray), axis=1) < _AIM * voxel)
    if hit.sum() < 3:
        raise ScanError(
            "Stereo found nothing under one of the points, or it is far from where the camera "
            "looks. Point at a patterned spot in the middle of the object."
        )
    return hit & (along < np.sort(along[hit])[2] + _AIM * voxel)


def without_neighbours(
    points: np.ndarray, keys: np.ndarray, picked: np.ndarray, heights: np.ndarray, voxel: float
) -> np.ndarray:
    """The points less any thing that is not `picked`, stands by itself, and only just touches."""
    kept = np.ones(len(points), bool)
    while (side := _beyond_neck(points[kept], voxel)) is not None:
        side = _by_looks(side, points[kept], keys[kept].astype(np.float32), voxel)
        side = side if not picked[kept][side].any() else ~side
        lowest = [heights[kept][own].min() for own in (side, ~side)]
        if picked[kept][side].any() or max(lowest) > heights.min() + 3 * voxel:
            break
        kept[kept] = ~side
    return kept


def _by_looks(side: np.ndarray, points: np.ndarray, keys: np.ndarray, voxel: float) -> np.ndarray:
    """The thinnest neck may be a leg, beside the real join; the features tell whose leg it is."""
    near = KDTree(points).query(points, 24)[1]
    first, second = keys[side].mean(0), keys[~side].mean(0)
    likeness = (
        (keys - (first + second) / 2) @ (first - second) / ((first - second) ** 2 + 1e-9).sum()
    )
    alike = (likeness + 0.05 * (2 * side - 1))[near].mean(1) > 0
    for own in True, False:  # each side is one piece
        label = clusters(points[alike == own], 2.2 * voxel)
        alike[alike == own] = (label == np.bincount(label, minlength=1).argmax()) == own
    return alike if 0 < alike.mean() < 1 else side


def _beyond_neck(points: np.ndarray, voxel: float) -> np.ndarray | None:
    groups = voxel_groups(points, 2 * voxel)
    nodes = group_means(groups, points)
    if len(nodes) < 100 or clusters(nodes, 3.6 * voxel).any():
        return None
    first, second = KDTree(nodes).query_pairs(3.6 * voxel, output_type="ndarray").T
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), (len(nodes),) * 2)
    order = eigsh(laplacian((graph + graph.T).tocsc()).tocsc(), 2, sigma=-1e-4, v0=nodes[:, 0])[1][
        :, 1
    ]

    def girth(side: np.ndarray) -> float:
        cut = side[first] != side[second]
        return (
            len(np.union1d(first[cut], second[cut])) / 4 / np.sqrt(min(side.sum(), (~side).sum()))
        )

    sides = [
        order > level
        for level in np.quantile(order, np.linspace(_LEAST_SIDE, 1 - _LEAST_SIDE, 120))
    ]
    best = min(sides, key=girth)
    return best[groups] if girth(best) < _THIN_NECK else None
