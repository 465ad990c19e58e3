"""Close the sides that no frame shows with the least surface, like a soap film.

Carving leaves a wedge under every overhang, which no ray can wear away.
"""

import numpy as np
from scipy import ndimage

from orbitwin.geometry import raster
from orbitwin.geometry.transforms import transform_each, unit
from orbitwin.surface import band
from orbitwin.surface.field import Field
from orbitwin.surface.scene import Scene
from orbitwin.surface.sketch import Sketch
from orbitwin.threads import in_parallel

_LEAST_FACING = 0.25
_LEAST_VIEWS = 2
_WALL = 1  # voxels that stay behind a seen surface
_ROUNDS = 60
_BLUR = 1.6  # of the doubled voxels that the film settles on


def retract_unseen(field: Field, scene: Scene) -> None:
    distance = field.values[..., 0]
    solid = distance < 0
    if not solid.any():
        return
    kept = solid & ndimage.binary_dilation(_seen(field, scene), np.ones((3, 3, 3)), _WALL)
    most, least = _halved(solid), _halved(kept)
    film = most
    for _ in range(_ROUNDS):
        # Blurring and sharpening moves a surface by its mean curvature. Cells with seen surface
        # count as full, or thin walls would not hold the film.
        blurred = ndimage.gaussian_filter(np.maximum(film, least > 0), _BLUR, truncate=3)
        film = np.clip(0.5 + 3 * (blurred - 0.5), least, most)
    within = ndimage.zoom(film, 2, order=1, grid_mode=True, mode="nearest") > 0.4
    removed = solid & ~kept & ~within
    changed = ndimage.binary_dilation(removed)
    smooth = band.WIDTH * (
        1 - 2 * ndimage.gaussian_filter((solid & ~removed).astype(np.float32), 0.6)
    )
    distance[changed] = np.maximum(distance, smooth)[changed]


def _halved(mask: np.ndarray) -> np.ndarray:
    x, y, z = mask.shape
    return mask.reshape(x // 2, 2, y // 2, 2, z // 2, 2).mean((1, 3, 5), np.float32)


def _seen(field: Field, scene: Scene) -> np.ndarray:
    sketch, seen = Sketch.of(field), np.zeros(field.values.shape[:3], bool)
    cells = (sketch.vertices - field.origins[sketch.parts]) / field.voxel
    seen[tuple(np.round(cells[seen_vertices(sketch, scene)]).astype(int).T)] = True
    return seen


def seen_vertices(sketch: Sketch, scene: Scene) -> np.ndarray:
    """Those that face some cameras with nothing between."""
    normals = unit(sketch.areas)

    def look(view: int) -> np.ndarray:
        camera = scene.views[view].depth_camera
        poses = np.array([part.world_from_part[view] for part in scene.parts])
        world = sketch.placed(poses)
        eyes = transform_each(np.linalg.inv(poses), np.tile(camera.position, (len(poses), 1)))
        facing = (unit(eyes[sketch.parts] - sketch.vertices) * normals).sum(1)
        pixels, depth = camera.project(world)
        drawn = raster.rasterise(pixels, depth, sketch.faces, camera.shape).depth
        column, row = camera.nearest_indices(pixels)
        clear = (depth < drawn[row, column] + 2 * sketch.voxel) & ~scene.ignore[view][row, column]
        return camera.contains(pixels, depth) & clear & (facing > _LEAST_FACING)

    return np.sum(list(in_parallel(look, range(len(scene.views)))), 0) >= _LEAST_VIEWS
