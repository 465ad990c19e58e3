"""The narrow band: the voxels near the surface, which are the only ones that the fit changes."""

from dataclasses import dataclass

import numpy as np

from orbitwin.runtime.threads import f32, in_ranges, kernel
from orbitwin.sdf.grid import BLOCK, u32

WIDTH = 3.0  # voxels on each side; beyond it the SDF is clamped to this
_KEPT_LAYERS = 2  # round the zero crossing keep their fitted values, unless those are far off
_MOST_RINGS = 8  # blocks that a ray skips at once
_FREE, _FIXED = 254, 255  # in place of a layer's number: outside the band, and not editable


@dataclass(frozen=True)
class Band:
    cells: np.ndarray  # [B]: sorted flat indices
    inner: np.ndarray  # those of them whose six neighbours are in the band too
    skin: np.ndarray  # those of them just inside the surface
    clearance: np.ndarray  # [X, Y, Z] / BLOCK: voxels that a ray can go from there and meet nothing


def rebuild(values: np.ndarray, editable: np.ndarray, old: Band | None = None) -> Band:
    """Find the band round the surface of `values`, and reinitialise the SDF in its outer layers.

    The surface is looked for only in the `old` band, if there is one.
    """
    flat = values.reshape(-1, 4)
    layers = np.uint8(_FIXED) - editable.ravel()
    if old is None:
        values[~editable, 0] = WIDTH
    candidates = np.flatnonzero(editable).astype(np.int32) if old is None else old.cells
    strides = np.array([values.shape[1] * values.shape[2], values.shape[2], 1])
    crossings = in_ranges(_find_crossings, len(candidates), flat, candidates, strides)
    _redistance(flat, layers, np.concatenate(crossings), strides)
    in_ranges(_clamp_outside, len(candidates), flat, layers, candidates)
    cells = np.flatnonzero(layers < _FREE).astype(np.int32)
    empty = np.ones(np.array(editable.shape) // BLOCK, bool)
    classes = in_ranges(_classify, len(cells), flat, layers, cells, strides, empty)
    inner, skin = map(np.concatenate, zip(*classes, strict=True))
    return Band(cells, inner, skin, _clearance(empty))


def in_thin_walls(values: np.ndarray, band: Band) -> np.ndarray:
    """Indices into `band.inner` of the cells in a wall that is one or two voxels thick."""
    distance, thin = values.reshape(-1), np.zeros(len(band.skin), bool)
    for stride in values.shape[1] * values.shape[2], values.shape[2], 1:
        # A wall has open space on both sides; the ridge between two pits has not.
        far_back, back, on, far_on = (
            distance.take(4 * (band.skin + k * stride), mode="clip") > 1.2 for k in (-3, -2, 2, 3)
        )
        thin |= (back & far_on) | (far_back & on)
    places = np.searchsorted(band.inner, band.skin[thin])
    return places[band.inner.take(places, mode="clip") == band.skin[thin]]


def _clearance(empty: np.ndarray) -> np.ndarray:
    """A Chebyshev distance transform of the `empty` blocks, by repeated erosion."""
    rings, clear = np.zeros(empty.shape, np.uint8), empty.copy()
    for _ in range(_MOST_RINGS):
        for along in (clear.swapaxes(0, axis) for axis in range(3)):
            along[1:] &= along[:-1]
            along[:-1] &= along[1:]
        rings += clear
    return np.maximum(BLOCK * rings, empty)


@kernel
def _find_crossings(
    first: int, last: int, flat: np.ndarray, cells: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """Those of the `cells` that have a neighbour on the other side of the surface."""
    found, count = np.empty(last - first, np.int32), 0
    for cell in cells[first:last]:
        inside, crossed = flat[u32(cell), 0] < 0, False
        for stride in strides:
            crossed |= (flat[u32(cell - stride), 0] < 0) != inside
            crossed |= (flat[u32(cell + stride), 0] < 0) != inside
        found[count] = cell
        count += crossed
    return found[:count]


@kernel
def _redistance(
    flat: np.ndarray, layers: np.ndarray, crossings: np.ndarray, strides: np.ndarray
) -> None:
    """March breadth first from the zero crossing, and number each cell's layer in `layers`."""
    queue, head, end = np.empty(len(layers), np.int32), 0, len(crossings)
    for n, cell in enumerate(crossings):
        flat[u32(cell), 0] = min(max(flat[u32(cell), 0], f32(-1)), f32(1))
        layers[u32(cell)], queue[n] = 0, cell
    while head < end:
        parent = u32(queue[head])
        head += 1
        for side in range(6):
            cell = u32(parent + strides[side >> 1] * (2 * (side & 1) - 1))
            if layers[cell] != _FREE:
                continue
            # The upwind solution of |grad f| = 1 from the neighbours that are settled.
            a, b, c = f32(9), f32(9), f32(9)
            for stride in strides:
                near = f32(9)
                for other in u32(cell - stride), u32(cell + stride):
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
            current = abs(flat[cell, 0])
            if current >= WIDTH:  # new to the band, so it has no colour yet
                for channel in range(1, 4):
                    flat[cell, channel] = flat[parent, channel]
            if layers[parent] >= _KEPT_LAYERS or abs(current - distance) > 0.5 or current >= WIDTH:
                flat[cell, 0] = -distance if flat[cell, 0] < 0 else distance
            layers[cell], queue[end] = layers[parent] + 1, cell
            end += 1


@kernel
def _clamp_outside(
    first: int, last: int, flat: np.ndarray, layers: np.ndarray, cells: np.ndarray
) -> None:
    for cell in cells[first:last]:
        if layers[cell] == _FREE:
            flat[cell, 0] = -WIDTH if flat[cell, 0] < 0 else WIDTH


@kernel
def _classify(
    first: int,
    last: int,
    flat: np.ndarray,
    layers: np.ndarray,
    cells: np.ndarray,
    strides: np.ndarray,
    empty: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The band's `inner` and `skin` cells. Clears `empty` for each block that holds a cell."""
    inner, skin = np.empty(last - first, np.int32), np.empty(last - first, np.int32)
    inner_count, skin_count = 0, 0
    plane, row = u32(strides[0]), u32(strides[1])
    for cell in cells[first:last]:
        at, deepest = u32(cell), 0
        for stride in strides:
            deepest = max(deepest, layers[u32(cell - stride)], layers[u32(cell + stride)])
        inner[inner_count] = skin[skin_count] = cell
        inner_count += deepest < _FREE
        skin_count += layers[at] == 0 and flat[at, 0] < 0
        empty[at // plane // BLOCK, at % plane // row // BLOCK, at % row // BLOCK] = False
    return inner[:inner_count], skin[:skin_count]
