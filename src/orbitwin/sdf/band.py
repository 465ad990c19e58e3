"""The narrow band: the voxels near the surface, which are the only ones that the fit changes."""

from dataclasses import dataclass

import numpy as np

from orbitwin.runtime.threads import f32, kernel
from orbitwin.sdf.grid import BLOCK

WIDTH = 3.0  # voxels on each side; beyond it the field holds this distance
_KEPT_LAYERS = 2
_MOST_RINGS = 8  # blocks that a ray skips at once
_FREE, _FIXED = 254, 255


@dataclass(frozen=True)
class Band:
    cells: np.ndarray  # [B]: sorted flat indices
    inner: np.ndarray  # those of them whose six neighbours are in the band too
    skin: np.ndarray  # those of them just inside the surface
    clearance: np.ndarray  # [X, Y, Z] / BLOCK: voxels that a ray can go from there and meet nothing


def rebuild(values: np.ndarray, editable: np.ndarray, old: Band | None = None) -> Band:
    """Find the band round the surface of `values`, and make true distances of its outer layers."""
    flat = values.reshape(-1, 4)
    layers = np.where(editable, np.uint8(_FREE), np.uint8(_FIXED)).ravel()
    if old is None:
        values[~editable, 0] = WIDTH
    candidates = np.flatnonzero(editable).astype(np.int32) if old is None else old.cells
    steps = np.array([values.shape[1] * values.shape[2], values.shape[2], 1])
    _grow(flat, layers, candidates, steps)
    cells = np.flatnonzero(layers < _FREE).astype(np.int32)
    empty = np.ones(np.array(editable.shape) // BLOCK, bool)
    inner, skin = _classify(flat, layers, cells, steps, empty)
    return Band(cells, inner, skin, _clearance(empty))


def in_thin_walls(values: np.ndarray, near: Band) -> np.ndarray:
    """Positions among the inner cells: those in a wall of one or two voxels."""
    distance, thin = values.reshape(-1), np.zeros(len(near.skin), bool)
    for step in values.shape[1] * values.shape[2], values.shape[2], 1:
        # Clear on both sides, as the ridge between two pits is not.
        far_back, back, on, far_on = (
            distance.take(4 * (near.skin + k * step), mode="clip") > 1.2 for k in (-3, -2, 2, 3)
        )
        thin |= (back & far_on) | (far_back & on)
    places = np.searchsorted(near.inner, near.skin[thin])
    return places[near.inner.take(places, mode="clip") == near.skin[thin]]


def _clearance(empty: np.ndarray) -> np.ndarray:
    """Not by SciPy, which a bare GPU machine lacks."""
    rings, clear = np.zeros(empty.shape, np.uint8), empty.copy()
    for _ in range(_MOST_RINGS):
        for along in (clear.swapaxes(0, axis) for axis in range(3)):
            along[1:] &= along[:-1]
            along[:-1] &= along[1:]
        rings += clear
    return np.maximum(BLOCK * rings, empty)


@kernel
def _grow(flat: np.ndarray, layers: np.ndarray, candidates: np.ndarray, steps: np.ndarray) -> None:
    queue, end = np.empty(len(layers), np.int32), 0
    for cell in candidates:
        inside, crossed = flat[cell, 0] < 0, False
        for step in steps:
            crossed |= ((flat[cell - step, 0] < 0) != inside) | (
                (flat[cell + step, 0] < 0) != inside
            )
        if crossed:
            flat[cell, 0] = min(max(flat[cell, 0], f32(-1)), f32(1))
            layers[cell], queue[end] = 0, cell
            end += 1
    head = 0
    while head < end:
        parent = queue[head]
        head += 1
        for side in range(6):
            cell = parent + steps[side >> 1] * (2 * (side & 1) - 1)
            if layers[cell] != _FREE:
                continue
            # The upwind solution of |grad f| = 1 from the neighbours that are settled.
            a, b, c = f32(9), f32(9), f32(9)
            for step in steps:
                near = f32(9)
                for other in cell - step, cell + step:
                    if layers[other] < _FREE:
                        near = min(near, abs(flat[other, 0]))
                a, b, c = min(a, near), min(b, max(a, near)), min(c, max(b, near))
            distance = a + f32(1)
            if distance > b:
                distance = f32(0.5) * (a + b + np.sqrt(f32(2) - (a - b) ** 2))
            if distance > c:
                total = a + b + c
                distance = (total + np.sqrt(max(total**2 - 3 * (a * a + b * b + c * c - 1), 0))) / 3
            if distance >= WIDTH:
                continue
            held = abs(flat[cell, 0])
            if held >= WIDTH:
                flat[cell, 1], flat[cell, 2], flat[cell, 3] = (
                    flat[parent, 1],
                    flat[parent, 2],
                    flat[parent, 3],
                )
            if layers[parent] >= _KEPT_LAYERS or abs(held - distance) > 0.5 or held >= WIDTH:
                flat[cell, 0] = -distance if flat[cell, 0] < 0 else distance
            layers[cell], queue[end] = layers[parent] + 1, cell
            end += 1
    for cell in candidates:
        if layers[cell] == _FREE:
            flat[cell, 0] = -WIDTH if flat[cell, 0] < 0 else WIDTH


@kernel
def _classify(
    flat: np.ndarray, layers: np.ndarray, cells: np.ndarray, steps: np.ndarray, empty: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    inner, skin = np.empty_like(cells), np.empty_like(cells)
    inner_count, skin_count = 0, 0
    plane, row = np.uint32(steps[0]), np.uint32(steps[1])
    for cell in cells:
        deepest = 0
        for step in steps:
            deepest = max(deepest, layers[cell - step], layers[cell + step])
        if deepest < _FREE:
            inner[inner_count] = cell
            inner_count += 1
        if layers[cell] == 0 and flat[cell, 0] < 0:
            skin[skin_count] = cell
            skin_count += 1
        at = np.uint32(cell)
        empty[at // plane // BLOCK, at % plane // row // BLOCK, at % row // BLOCK] = False
    return inner[:inner_count], skin[:skin_count]
