"""Close the sides that no view shows with a minimal surface, pinned to the visible ones.

Carving leaves a wedge under every overhang, which no ray can wear away. One that a few views graze
may be real, so it only gets an inward balloon force, and stays where the images push back.
"""

import numpy as np
from scipy import ndimage

from orbitwin.geometry.transforms import unit
from orbitwin.sdf import band
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.proxy import ProxyMesh, Visibility
from orbitwin.sdf.scene import Scene

_LEAST_FACING, _SURE_FACING = 0.25, 0.9  # cosines between a normal and the direction to a camera
_UPWARDS = 0.4  # a normal's Z
_LEAST_VIEWS = 2
_WALL, _SURE_WALL = 1, 2  # voxels that stay behind a seen surface
_ROUNDS, _BLUR = 60, 1.6  # of mean curvature flow; in voxels of the half-resolution grid


def retract_unseen(field: SdfGrid, scene: Scene) -> None:
    distance, proxy = field.values[..., 0], ProxyMesh.of(field)
    pinned = proxy.cells_in(field)[seen_vertices(proxy, scene)]
    removed = _beyond_minimal_surface(solid := distance < 0, pinned, _WALL)
    changed = ndimage.binary_dilation(removed)
    occupancy = ndimage.gaussian_filter((solid & ~removed).astype(np.float32), 0.6)
    distance[changed] = np.maximum(distance, band.WIDTH * (1 - 2 * occupancy))[changed]


def doubtful_cells(field: SdfGrid, scene: Scene) -> np.ndarray:
    """The cells that would go if only squarely seen surface counted, and the air round them."""
    solid, proxy = field.values[..., 0] < 0, ProxyMesh.of(field)
    up = unit(proxy.areas)[:, 2]

    def shows_and_faces(seen: Visibility) -> np.ndarray:
        # A glance will do for what stereo found, or what faces up, as no wedge does.
        found = (np.abs(seen.stereo_error) < 1) & (seen.support >= 2)
        least = np.where(found | (up > _UPWARDS), _LEAST_FACING, _SURE_FACING)
        return np.array([_shows(seen, least), seen.facing > _LEAST_FACING])

    shown, faced = proxy.count(scene, shows_and_faces)
    # Nothing would push back on the far side of a short arc.
    is_far_side = (faced == 0) & (up > -_UPWARDS)
    pinned = proxy.cells_in(field)[is_far_side | (shown >= _LEAST_VIEWS)]
    removed = _beyond_minimal_surface(solid, pinned, _SURE_WALL)
    return ndimage.binary_dilation(removed, iterations=2) & (removed | ~solid)


def _beyond_minimal_surface(solid: np.ndarray, pinned: np.ndarray, wall: int) -> np.ndarray:
    """The `solid` cells outside the least area that spans the `pinned` points."""
    pins = np.zeros_like(solid)
    pins[tuple(np.round(pinned).astype(int).T)] = True
    kept = solid & ndimage.maximum_filter(pins, 2 * wall + 1)
    most, least = _halve(solid), _halve(kept)
    occupancy = most
    # As matrices, which BLAS applies several times as fast as a filter runs.
    x, y, z = (
        ndimage.gaussian_filter1d(np.eye(n, dtype=np.float32), _BLUR, 0, truncate=3)
        for n in most.shape
    )
    for _ in range(_ROUNDS):
        # Blurring and sharpening moves a surface by its mean curvature. Cells with seen surface
        # count as full, or thin walls would not pin it.
        blurred = np.tensordot(x, y @ np.maximum(occupancy, least > 0) @ z.T, 1)
        occupancy = np.clip(0.5 + 3 * (blurred - 0.5), least, most)
    loose = np.nonzero(solid & ~kept)
    within = ndimage.map_coordinates(occupancy, np.divide(loose, 2) - 0.25, order=1, mode="nearest")
    removed = np.zeros_like(solid)
    removed[loose] = within <= 0.4
    return removed


def _halve(mask: np.ndarray) -> np.ndarray:
    corners = [mask[i::2, j::2, k::2] for i, j, k in np.ndindex(2, 2, 2)]
    return np.asarray(np.mean(corners, 0, np.float32))


def seen_vertices(proxy: ProxyMesh, scene: Scene) -> np.ndarray:
    """Those that face some cameras with nothing between."""
    return proxy.count(scene, _shows) >= _LEAST_VIEWS


def _shows(seen: Visibility, least_facing: np.ndarray | float = _LEAST_FACING) -> np.ndarray:
    return (seen.behind < 2) & (seen.facing > least_facing)
