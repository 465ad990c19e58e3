"""The masks' visual hull: which masks it explains, and the surface in it that stereo missed."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from orbitwin.discovery.planes import Plane
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.raster import silhouette
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime.threads import in_parallel
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask

_CELLS = 110  # across the diagonal of the space that is searched, at most
_LEAST_INSIDE, _MAJORITY, _LEAST_FRAMED = 0.92, 0.85, 0.5  # shares of the masks
_LEAST_VIEWS = 3


def explained_shares(
    points: np.ndarray, voxel: float, masked: Sequence[tuple[Camera, Mask]]
) -> list[float]:
    """Of each mask, what the hull of most masks covers. A plain table has no points that could
    speak against a mask that takes it in, but the other masks do."""
    views = [(camera, mask.at(camera.size)) for camera, mask in masked]
    cells, step = _cells_around(points, voxel)
    cells = np.vstack([points[:: len(points) // 3000 + 1], _within(cells, views, _MAJORITY)])
    drawn = in_parallel(lambda view: silhouette(cells, view[0], step, 0), views)
    return [
        1 - (mask & ~own).sum() / max(mask.sum(), 1)
        for own, (_, mask) in zip(drawn, views, strict=True)
    ]


def missing_points(
    points: np.ndarray,
    masked: Sequence[tuple[Camera, Mask, np.ndarray]],
    cloud: Cloud,
    support: Plane | None,
) -> np.ndarray:
    """For each pixel of a mask that no point covers, the cell of the visual hull on its ray that is
    nearest to the `points`. The whole hull would be far too large where the arc is short. With
    each mask come the points that cover it: those, and any moving part's."""
    cells, step = _cells_around(points, cloud.voxel)
    cells = cells[support.height(cells) > 2 * cloud.voxel] if support else cells
    views = [(camera, mask.at(camera.size), covering) for camera, mask, covering in masked]
    cells = _within(cells, [view[:2] for view in views], _LEAST_INSIDE)
    through = sum(view.beyond(cells) > 3 * cloud.voxel for view in cloud.views.values())
    cells = cells[through < 0.1 * len(cloud.views)]
    cells = cells[np.argsort(KDTree(points).query(cells)[0])]
    wanted = np.zeros(len(cells), int)
    for camera, mask, covering in views if len(cells) else ():
        bare = mask & ~silhouette(covering, camera, cloud.voxel, 0.5)
        seen = Projection.of(cells, camera)
        on_bare = np.flatnonzero(seen.in_frame & seen.sample(bare))
        width = step * camera.focal[0] / np.median(np.abs(seen.depth))
        rays = np.floor(seen.pixels[on_bare] / width) @ [1, 1e5]
        wanted[on_bare[np.unique(rays, return_index=True)[1]]] += 1
    return cells[wanted >= _LEAST_VIEWS]


def _cells_around(points: np.ndarray, voxel: float) -> tuple[np.ndarray, float]:
    """Their centres, and their size."""
    box = Box.around(points)
    box = box.grown(0.5 * box.size.max())
    step = max(voxel, box.diagonal / _CELLS)
    return box.low + step * np.indices((box.size / step).astype(int) + 1).reshape(3, -1).T, step


def _within(
    cells: np.ndarray, views: Sequence[tuple[Camera, np.ndarray]], share: float
) -> np.ndarray:
    """Those that this `share` of the masks do not miss."""
    misses, framed = np.zeros((2, len(cells)))
    for camera, mask in views:
        seen = Projection.of(cells, camera)
        misses, framed = misses + seen.in_frame * ~seen.sample(mask), framed + seen.in_frame
        alive = misses <= (1 - share) * len(views)
        cells, misses, framed = cells[alive], misses[alive], framed[alive]
    return cells[framed > _LEAST_FRAMED * len(views)]
