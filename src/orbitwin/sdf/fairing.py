"""Span what the frames leave open with a thin plate, held by what they are sure of.

On a plain or glossy patch, descent leaves dents and lumps that are too broad for its own bending
term to flatten. One sparse solve over the whole surface does it at once.
"""

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from scipy.spatial import KDTree

from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import WORKERS, in_parallel
from orbitwin.sdf import band, grid
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.proxy import ProxyMesh, Visibility
from orbitwin.sdf.scene import Scene

_SURE_SUPPORT = 5
_NEAR = 0.6  # voxels between a depth and the surface that it confirms
# In voxels. Any pattern would pass for an outline, unless the surface goes on far behind it and
# stereo does not see through it.
_BEHIND, _THROUGH = 12, 2
_EDGE = 0.08  # colour change for each pixel, summed over RGB
_CHANCE = 0.05  # the share of the views that may confirm a wrong surface
_HOLD, _LEAST_HOLD = 6.0, 1e-5
_FOOT_HOLD = 0.1  # where a part stands on the ground
_MOST_MOVE, _WALL = 2.9, 3.0  # voxels
_OPEN_SHARE = 0.2  # of the views
_SHADOW = 0.03
_ITERATIONS = 160  # enough for patches some 20 voxels wide


def fair(field: SdfGrid, scene: Scene) -> None:
    proxy = ProxyMesh.of(field)
    bend, cells = _umbrella(proxy), proxy.cells_in(field)
    normals = unit(proxy.areas + 0.7 * (bend @ proxy.areas))
    confirmed, shown = confirmed_and_shown(proxy, scene)
    holds = _LEAST_HOLD + _HOLD * np.maximum(confirmed - _CHANCE, 0)
    stands = np.array([scene.stands(part) for part in range(len(scene.parts))])
    holds[stands[proxy.parts] & (proxy.vertices[:, 2] < field.voxel)] += _FOOT_HOLD
    *moves, more_shown, brighter = _changes(bend, holds, [*cells.T, shown, proxy.colours.mean(1)])
    # A gap that few frames look into is real if it lies in shadow or among others of its kind.
    # Otherwise it is a pit that was dug to explain a highlight.
    may_fill = (shown > _OPEN_SHARE) | ((brighter < _SHADOW) & (shown + more_shown > _OPEN_SHARE))
    outwards = np.minimum(np.einsum("in,ni->n", moves, normals), _MOST_MOVE * may_fill)
    # Both sides of a wall may move in. One that is wearing through grows on its unseen side.
    spare = _thickness(field, cells, normals) - _WALL
    least = np.where(spare > 0, -np.minimum(spare / 2, _MOST_MOVE), -spare * (shown == 0))
    _move(field, cells, np.maximum(outwards, least))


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


def _changes(
    bend: sparse.csr_array, holds: np.ndarray, channels: list[np.ndarray]
) -> list[np.ndarray]:
    """For each channel x, the change d with the least |bend (x + d)|^2 + sum of holds d^2."""
    stiffness = (bend.T @ bend).tocsr()
    plate = (stiffness + sparse.diags_array(holds)).astype(np.float32)
    easing = sparse.diags_array(1 / plate.diagonal())

    def solve(values: np.ndarray) -> np.ndarray:
        return cg(plate, -(stiffness @ values).astype(np.float32), maxiter=_ITERATIONS, M=easing)[0]

    return list(in_parallel(solve, channels))


def _move(field: SdfGrid, cells: np.ndarray, outwards: np.ndarray) -> None:
    """Each voxel of the band goes with the nearest vertex."""
    distance, tree = field.values[..., 0], KDTree(cells, balanced_tree=False)
    near = np.unravel_index(np.flatnonzero(np.abs(distance) < band.WIDTH), distance.shape)
    distance[near] -= outwards[tree.query(np.column_stack(near), eps=0.5, workers=WORKERS)[1]]


def _umbrella(proxy: ProxyMesh) -> sparse.csr_array:
    """From each vertex to the mean of its neighbours."""
    count, ends = len(proxy.vertices), (proxy.faces.ravel(), np.roll(proxy.faces, 1, 1).ravel())
    linked = sparse.csr_array((np.ones(proxy.faces.size), ends), (count, count))
    return sparse.diags_array(1 / np.maximum(linked.sum(1), 1)) @ linked - sparse.eye_array(count)


def _confirms_and_shows(visibility: Visibility) -> np.ndarray:
    """A view confirms the vertices that its stereo finds, or that lie on an outline in it."""
    facing, around = visibility.facing, np.ones((3, 3))
    shown = (facing > 0.25) & (visibility.hidden_by < 2)
    found = shown & (np.abs(visibility.off_stereo) * facing < _NEAR)
    is_sure = visibility.under(visibility.view.support) >= _SURE_SUPPORT
    red, green, blue = cv2.split(np.hypot(*np.gradient(visibility.view.small_image(), axis=(0, 1))))
    outline = (
        (np.abs(facing) < 0.2)
        & (visibility.hidden_by < 4)
        & ~(is_sure & (visibility.off_stereo > _THROUGH))
    )
    outline &= visibility.under(cv2.dilate(red + green + blue, around)) > _EDGE
    outline &= (
        visibility.under(cv2.dilate(np.minimum(visibility.drawn, 1e6), around))
        > visibility.depth + _BEHIND
    )
    return np.array([(found & is_sure) | outline, shown])
