"""Close the sides that no frame shows with the least surface, like a soap film.

Carving leaves a wedge under every overhang, which no ray can wear away. One that a few frames graze
may be real, so it is only pressed inwards, and stays where the frames push back.
"""

import numpy as np
from scipy import ndimage

from orbitwin.geometry.transforms import unit
from orbitwin.sdf import band
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.proxy import ProxyMesh, Visibility
from orbitwin.sdf.scene import Scene

_LEAST_FACING, _SURE_FACING = 0.25, 0.9
_UPWARDS = 0.4
_LEAST_VIEWS = 2
_WALL, _SURE_WALL = 1, 2  # voxels that stay behind a seen surface
_ROUNDS = 60
_BLUR = 1.6  # of the doubled voxels that the film settles on


def retract_unseen(field: SdfGrid, scene: Scene) -> None:
    distance = field.values[..., 0]
    solid = distance < 0
    if not solid.any():
        return
    proxy = ProxyMesh.of(field)
    removed = _outside_film(solid, seen_vertices(proxy, scene), proxy, field, _WALL)
    changed = ndimage.binary_dilation(removed)
    smooth = band.WIDTH * (
        1 - 2 * ndimage.gaussian_filter((solid & ~removed).astype(np.float32), 0.6)
    )
    distance[changed] = np.maximum(distance, smooth)[changed]


def doubtful_cells(field: SdfGrid, scene: Scene) -> np.ndarray:
    """What the film would lose if only the surface that is seen well held it."""
    solid, proxy = field.values[..., 0] < 0, ProxyMesh.of(field)
    removed = _outside_film(
        solid, seen_vertices(proxy, scene, _SURE_FACING), proxy, field, _SURE_WALL
    )
    return ndimage.binary_dilation(removed, iterations=2) & (removed | ~solid)


def _outside_film(
    solid: np.ndarray, held: np.ndarray, proxy: ProxyMesh, field: SdfGrid, wall: int
) -> np.ndarray:
    """The `solid` cells beyond the least surface that spans the sketch's `held` vertices."""
    pins = np.zeros_like(solid)
    pins[tuple(np.round(proxy.cells_in(field)[held]).astype(int).T)] = True
    kept = solid & ndimage.maximum_filter(pins, 2 * wall + 1)
    most, least = _halved(solid), _halved(kept)
    film = most
    for _ in range(_ROUNDS):
        # Blurring and sharpening moves a surface by its mean curvature. Cells with seen surface
        # count as full, or thin walls would not hold the film.
        blurred = ndimage.gaussian_filter(np.maximum(film, least > 0), _BLUR, truncate=3)
        film = np.clip(0.5 + 3 * (blurred - 0.5), least, most)
    within = ndimage.zoom(film, 2, order=1, grid_mode=True, mode="nearest") > 0.4
    return solid & ~kept & ~within


def _halved(mask: np.ndarray) -> np.ndarray:
    x, y, z = mask.shape
    return mask.reshape(x // 2, 2, y // 2, 2, z // 2, 2).mean((1, 3, 5), np.float32)


def seen_vertices(proxy: ProxyMesh, scene: Scene, squarely: float = _LEAST_FACING) -> np.ndarray:
    """Those that face some cameras with nothing between: `squarely`, unless stereo found them
    or they face up, as no wedge does."""
    faces_up = unit(proxy.areas)[:, 2] > _UPWARDS

    def shows(visibility: Visibility) -> np.ndarray:
        found = (np.abs(visibility.off_stereo) < 1) & (
            visibility.under(visibility.view.support) >= 2
        )
        least = np.where(found | faces_up, _LEAST_FACING, squarely)
        return (visibility.hidden_by < 2) & (visibility.facing > least)

    return proxy.count(scene, shows) >= _LEAST_VIEWS
