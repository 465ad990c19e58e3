"""Surface that the masks show and stereo missed: a plain bottle's side, a dark cap."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from orbitwin.discovery.planes import Plane
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.raster import silhouette
from orbitwin.geometry.visibility import Projection
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask

_CELLS = 110  # across the diagonal of the space that is searched, at most
_LEAST_INSIDE, _LEAST_FRAMED = 0.92, 0.5  # shares of the masks
_LEAST_VIEWS = 3


def missing_points(
    points: np.ndarray,
    masked: Sequence[tuple[Camera, Mask, np.ndarray]],
    cloud: Cloud,
    support: Plane | None,
) -> np.ndarray:
    """For each pixel of a mask that no point covers, the cell of the visual hull on its ray that is
    nearest to the `points`. The whole hull would be far too large where the arc is short. With
    each mask come the points that cover it: those, and any moving part's."""
    box = Box.around(points)
    box = box.grown(0.5 * box.size.max())
    step = max(cloud.voxel, box.diagonal / _CELLS)
    cells = box.low + step * np.indices((box.size / step).astype(int) + 1).reshape(3, -1).T
    cells = cells[support.height(cells) > 2 * cloud.voxel] if support else cells
    views = [(camera, mask.at(camera.size), covering) for camera, mask, covering in masked]
    misses, framed = np.zeros((2, len(cells)))
    for camera, mask, _ in views:
        seen = Projection.of(cells, camera)
        misses, framed = misses + seen.in_frame * ~seen.sample(mask), framed + seen.in_frame
        alive = misses <= (1 - _LEAST_INSIDE) * len(views)
        cells, misses, framed = cells[alive], misses[alive], framed[alive]
    cells = cells[framed > _LEAST_FRAMED * len(views)]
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
