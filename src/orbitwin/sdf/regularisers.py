"""The loss terms that need no rays: eikonal, smoothness, balloon and point constraints."""

import math

import numpy as np

from orbitwin.runtime.threads import WORKERS, f32, in_parallel, inlined, kernel
from orbitwin.sdf.grid import RECORD, add, emit, lookup

u64 = np.uint64

CREASE = 0.07  # curvature, in 1/voxel, beyond which bending costs only in proportion


def add_smoothness(
    values: np.ndarray,
    cells: np.ndarray,
    balloons: np.ndarray,
    weights: tuple[float, float, float],
    gradient: np.ndarray,
) -> float:
    """Sum over `cells` of (|grad f| - 1)^2, sqrt((Laplace f)^2 + crease^2) and |grad c|^2 by their
    `weights`, less f times the balloon force. Adds its gradient to `gradient`."""
    plane, row = values.shape[1] * values.shape[2], values.shape[2]
    edges = [0, *cells[:: len(cells) // WORKERS + 1][1:], values.size // 4]
    flat = values.reshape(-1, 4), gradient.reshape(-1, 4)

    def add_slab(slab: int) -> float:
        # Each thread writes only to its slab, and so also visits the cells just outside it.
        low, high = int(edges[slab]), int(edges[slab + 1])
        visited = slice(*np.searchsorted(cells, np.array([low - plane, high + plane], cells.dtype)))
        return _smoothness(
            cells[visited], balloons[visited], low, high, plane, row, np.array(weights, f32), *flat
        )

    return sum(in_parallel(add_slab, range(len(edges) - 1)))


@kernel
def _smoothness(
    cells: np.ndarray,
    balloons: np.ndarray,
    low: int,
    high: int,
    plane: int,
    row: int,
    weights: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
) -> float:
    loss = 0.0
    for n in range(len(cells)):
        loss += smooth_cell(cells[n], balloons[n], low, high, plane, row, weights, values, gradient)
    return loss


@inlined
def smooth_cell(
    cell: int,
    balloon: float,
    low: int,
    high: int,
    plane: int,
    row: int,
    weights: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Only the cells from `low` up to `high` get a gradient, or a loss."""
    eikonal, bending, colour, here = weights[0], weights[1], weights[2], u64(cell)
    x0, x1 = values[u64(cell - plane), 0], values[u64(cell + plane), 0]
    y0, y1 = values[u64(cell - row), 0], values[u64(cell + row), 0]
    z0, z1 = values[u64(cell - 1), 0], values[u64(cell + 1), 0]
    gx, gy, gz = f32(0.5) * (x1 - x0), f32(0.5) * (y1 - y0), f32(0.5) * (z1 - z0)
    length = math.sqrt(gx * gx + gy * gy + gz * gz + f32(1e-6))
    curvature = x0 + x1 + y0 + y1 + z0 + z1 - f32(6) * values[here, 0]
    bend = math.sqrt(curvature * curvature + f32(CREASE**2))
    stretch, flatten = eikonal * (length - f32(1)) / length, bending * curvature / bend
    cost = eikonal * (length - f32(1)) * (length - f32(1)) + bending * bend
    cost -= balloon * values[here, 0]
    red, green, blue, pull = f32(0), f32(0), f32(0), f32(2) * colour
    for axis in range(3):
        step = plane if axis == 0 else row if axis == 1 else 1
        slope, ahead = gx if axis == 0 else gy if axis == 1 else gz, u64(cell + step)
        r, g = values[ahead, 1] - values[here, 1], values[ahead, 2] - values[here, 2]
        b = values[ahead, 3] - values[here, 3]
        cost += colour * (r * r + g * g + b * b)
        red, green, blue = red + r, green + g, blue + b
        if low <= cell - step < high:
            add(gradient, cell - step, 0, flatten - stretch * slope)
        if low <= cell + step < high:
            add(gradient, cell + step, 0, flatten + stretch * slope)
            add(gradient, cell + step, 1, pull * r)
            add(gradient, cell + step, 2, pull * g)
            add(gradient, cell + step, 3, pull * b)
    in_slab = low <= cell < high
    if in_slab:
        add(gradient, cell, 0, -f32(6) * flatten - balloon)
        add(gradient, cell, 1, -pull * red)
        add(gradient, cell, 2, -pull * green)
        add(gradient, cell, 3, -pull * blue)
    return cost if in_slab else f32(0)


@kernel
def point_records(
    values: np.ndarray, constraints: np.ndarray, weight: float
) -> tuple[float, np.ndarray]:
    """The L1 loss of the SDF outside the bounds of each constraint (x, y, z, least, most), and
    the records of its gradient.

    This is both of AutoRecon's point terms: a point on the object wants |f| within the cloud's
    spacing, and a point on the ground wants f at least its distance from the object.
    """
    records, loss = np.empty((len(constraints), RECORD), f32), 0.0
    for n in range(len(constraints)):
        loss += constrain_point(n, values, constraints, f32(weight), records)
    return loss, records


@inlined
def constrain_point(
    n: int, values: np.ndarray, constraints: np.ndarray, weight: float, records: np.ndarray
) -> float:
    x, y, z = constraints[n, 0], constraints[n, 1], constraints[n, 2]
    distance = lookup(values, x, y, z)[0]
    excess = distance - min(max(distance, constraints[n, 3]), constraints[n, 4])
    slope = weight if excess > 0 else -weight if excess < 0 else f32(0)
    emit(records, n, (x, y, z), (slope, f32(0), f32(0), f32(0)))
    return slope * excess
