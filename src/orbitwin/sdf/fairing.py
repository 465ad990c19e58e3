"""Thin-plate fairing: smooth the surface, holding each vertex as firmly as the views confirm it.

On a plain or glossy patch, gradient descent leaves dents and lumps that are too broad for its
bending term to flatten. One sparse solve over the whole surface removes them.
"""

import cv2
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import cg
from scipy.spatial import KDTree

from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import WORKERS, in_parallel
from orbitwin.sdf import band, grid
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.proxy import ProxyMesh, Visibility
from orbitwin.sdf.scene import Scene

_SURE_SUPPORT = 5  # consistent views
_NEAR = 0.6  # voxels between a depth and the surface that it confirms
# In voxels. An image edge is an occluding contour only if the next surface lies far behind it, and
# stereo does not see through it; otherwise any printed pattern would count.
_BEHIND, _THROUGH = 12, 2
_EDGE = 0.08  # colour change for each pixel, summed over RGB
_CHANCE = 0.05  # the share of the views that may confirm a wrong surface
_HOLD, _LEAST_HOLD = 6.0, 1e-5  # weights of the data term, against the bending energy
_FOOT_HOLD = 0.1  # where a part stands on the ground
_MOST_MOVE, _WALL = 2.9, 3.0  # voxels
_OPEN_SHARE = 0.2  # of the views, for a patch to count as lying in the open
_SHADOW = 0.03  # of white: how much darker than its surroundings a shaded gap is
_RINGS = 30  # of neighbours, over which a gap's darkness is averaged
_PIT_WIDTH, _ENCLOSED = 15, 0.55  # voxels round a cell; the share of them that is solid in a pit
_PLUG_RADIUS = 0.9  # voxels: reaches a cell from any point
_ITERATIONS = 160  # enough for patches some 20 voxels wide


def fair(field: SdfGrid, scene: Scene, only_fills: bool = False) -> None:
    proxy = ProxyMesh.of(field)
    laplacian, cells = _laplacian(proxy), proxy.cells_in(field)
    normals = unit(proxy.areas + 0.7 * (laplacian @ proxy.areas))
    confirmed, shown = confirmed_and_shown(proxy, scene)
    holds = _LEAST_HOLD + _HOLD * np.maximum(confirmed - _CHANCE, 0)
    stands = np.array([scene.stands(part) for part in range(len(scene.parts))])
    holds[stands[proxy.parts] & (proxy.vertices[:, 2] < field.voxel)] += _FOOT_HOLD
    *moves, more_shown, brighter = _solve_plate(
        laplacian, holds, [*cells.T, shown, proxy.colours.mean(1)]
    )
    # A gap that few frames look into is real if it lies in shadow or among others of its kind.
    # Otherwise it is a pit that was dug to explain a highlight.
    brighter, seen = brighter * shown, shown + 1e-3  # only what is shown has a true colour
    for _ in range(_RINGS):
        brighter, seen = brighter + laplacian @ brighter, seen + laplacian @ seen
    is_lit = brighter < _SHADOW * seen
    may_fill = (shown > _OPEN_SHARE) | (is_lit & (shown + more_shown > _OPEN_SHARE))
    outwards = np.minimum(np.einsum("in,ni->n", moves, normals), _MOST_MOVE * may_fill)
    # Both sides of a wall may move in. One that is wearing through grows on its unseen side.
    spare = _thickness(field, cells, normals) - _WALL
    least = np.where(spare > 0, -np.minimum(spare / 2, _MOST_MOVE), -spare * (shown == 0))
    _move(field, cells, np.maximum(outwards, 0 if only_fills else least))
    is_deep = may_fill & (outwards > 0) & (np.linalg.norm(moves, axis=0) > _MOST_MOVE)
    _plug(field, cells[is_deep], np.transpose(moves)[is_deep])


def _thickness(field: SdfGrid, cells: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Behind each vertex, in voxels, as far as it matters."""
    thickness, inside = np.full(len(cells), 0.5), np.ones(len(cells))
    for depth in np.arange(1, _WALL + 2 * _MOST_MOVE):
        there = grid.sample(field.values, cells - depth * normals)[:, 0]
        inside = np.minimum(inside, np.clip(0.5 - there, 0, 1))
        thickness += inside
    return thickness


def confirmed_and_shown(proxy: ProxyMesh, scene: Scene) -> np.ndarray:
    """[2, N]: the shares of the views that confirm each vertex, and that show it."""
    return proxy.count(scene, _confirms_and_shows) / len(scene.views)


def _solve_plate(
    laplacian: sparse.csr_array, holds: np.ndarray, channels: list[np.ndarray]
) -> list[np.ndarray]:
    """For each channel x, the change d with the least |laplacian (x + d)|^2 + sum of holds d^2."""
    stiffness = (laplacian.T @ laplacian).tocsr()
    plate = (stiffness + sparse.diags_array(holds)).astype(np.float32)
    jacobi = sparse.diags_array(1 / plate.diagonal())

    def solve(values: np.ndarray) -> np.ndarray:
        return cg(plate, -(stiffness @ values).astype(np.float32), maxiter=_ITERATIONS, M=jacobi)[0]

    return list(in_parallel(solve, channels))


def _move(field: SdfGrid, cells: np.ndarray, outwards: np.ndarray) -> None:
    """Each voxel of the band goes with the nearest vertex."""
    distance, tree = field.values[..., 0], KDTree(cells, balanced_tree=False)
    near = np.unravel_index(np.flatnonzero(np.abs(distance) < band.WIDTH), distance.shape)
    distance[near] -= outwards[tree.query(np.column_stack(near), eps=0.5, workers=WORKERS)[1]]


def _plug(field: SdfGrid, cells: np.ndarray, moves: np.ndarray) -> None:
    """Fill what vertices pass through. A narrow pit's walls slide out along themselves, which
    moving by normals would never follow."""
    distance = field.values[..., 0]
    is_open = ndimage.uniform_filter((distance < 0).astype(np.float32), _PIT_WIDTH) < _ENCLOSED
    for share in np.linspace(0, 1, int(np.linalg.norm(moves, axis=1).max(initial=0)) + 2):
        points = cells + share * moves
        for corner in np.ndindex(2, 2, 2):
            near = np.clip(points.astype(int) + corner, 0, np.array(distance.shape) - 1)
            reach = np.linalg.norm(near - points, axis=1) - _PLUG_RADIUS
            reach[(reach > 0) | is_open[tuple(near.T)]] = np.inf
            np.minimum.at(distance, tuple(near.T), reach)


def _laplacian(proxy: ProxyMesh) -> sparse.csr_array:
    """The umbrella operator: from each vertex to the mean of its neighbours."""
    count, ends = len(proxy.vertices), (proxy.faces.ravel(), np.roll(proxy.faces, 1, 1).ravel())
    linked = sparse.csr_array((np.ones(proxy.faces.size), ends), (count, count))
    return sparse.diags_array(1 / np.maximum(linked.sum(1), 1)) @ linked - sparse.eye_array(count)


def _confirms_and_shows(seen: Visibility) -> np.ndarray:
    """A view confirms the vertices that its stereo finds, or that lie on an occluding contour."""

    def highest_nearby(picture: np.ndarray) -> np.ndarray:
        return seen.projection.sample(cv2.dilate(picture, np.ones((3, 3))))

    shown, is_sure = (seen.facing > 0.25) & (seen.behind < 2), seen.support >= _SURE_SUPPORT
    found = shown & is_sure & (np.abs(seen.stereo_error) * seen.facing < _NEAR)
    red, green, blue = cv2.split(np.hypot(*np.gradient(seen.view.small_image(), axis=(0, 1))))
    contour = (np.abs(seen.facing) < 0.2) & (seen.behind < 4)
    contour &= ~(is_sure & (seen.stereo_error > _THROUGH))
    contour &= highest_nearby(red + green + blue) > _EDGE
    contour &= highest_nearby(np.minimum(seen.depth_buffer, 1e6)) > seen.depth + _BEHIND
    return np.array([found | contour, shown])
