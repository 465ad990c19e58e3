"""The terms of the fit that need no rays: a true distance field, smoothness, and known points."""

import numpy as np

from orbitwin.surface import grid
from orbitwin.threads import WORKERS, f32, in_parallel, kernel

u64 = np.uint64

CREASE = 0.07  # curvature, in 1/voxel, beyond which bending costs only in proportion


def add_smoothness(
    values: np.ndarray,
    cells: np.ndarray,
    eikonal: float,
    bending: float,
    colour: float,
    gradient: np.ndarray,
) -> float:
    """Sum over `cells` of eikonal (|grad f| - 1)^2, bending sqrt((Laplace f)^2 + crease^2) and
    colour |grad c|^2. Adds its gradient to `gradient`."""
    plane, row = values.shape[1] * values.shape[2], values.shape[2]
    edges = [0, *(cells[len(cells) * k // WORKERS] for k in range(1, WORKERS)), values.size // 4]
    weights = np.array([eikonal, bending, colour], f32)

    def add(slab: int) -> float:
        # Each thread writes only to its own cells, and so also visits those just outside them.
        low, high = int(edges[slab]), int(edges[slab + 1])
        first, last = np.searchsorted(cells, np.array([low - plane, high + plane], cells.dtype))
        return _smoothness(
            cells[first:last],
            low,
            high,
            plane,
            row,
            weights,
            values.reshape(-1, 4),
            gradient.reshape(-1, 4),
        )

    return sum(in_parallel(add, range(WORKERS)))


@kernel
def _smoothness(
    cells: np.ndarray,
    low: int,
    high: int,
    plane: int,
    row: int,
    weights: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
) -> float:
    eikonal, bending, colour, loss = weights[0], weights[1], weights[2], 0.0
    for cell in cells:
        x0, x1, y0, y1 = (
            values[u64(cell - plane), 0],
            values[u64(cell + plane), 0],
            values[u64(cell - row), 0],
            values[u64(cell + row), 0],
        )
        z0, z1 = values[u64(cell - 1), 0], values[u64(cell + 1), 0]
        gx, gy, gz = f32(0.5) * (x1 - x0), f32(0.5) * (y1 - y0), f32(0.5) * (z1 - z0)
        length = np.sqrt(gx * gx + gy * gy + gz * gz + f32(1e-6))
        curvature = x0 + x1 + y0 + y1 + z0 + z1 - f32(6) * values[u64(cell), 0]
        bend = np.sqrt(curvature * curvature + f32(CREASE**2))
        stretch, flatten = eikonal * (length - f32(1)) / length, bending * curvature / bend
        own = low <= cell < high
        cost = eikonal * (length - f32(1)) * (length - f32(1)) + bending * bend
        for step, slope in (plane, gx), (row, gy), (1, gz):
            if low <= cell - step < high:
                gradient[u64(cell - step), 0] += flatten - stretch * slope
            ahead = low <= cell + step < high
            if ahead:
                gradient[u64(cell + step), 0] += flatten + stretch * slope
            for channel in range(1, 4):
                change = values[u64(cell + step), channel] - values[u64(cell), channel]
                cost += colour * change * change
                if ahead:
                    gradient[u64(cell + step), channel] += f32(2) * colour * change
                if own:
                    gradient[u64(cell), channel] -= f32(2) * colour * change
        if own:
            gradient[u64(cell), 0] -= f32(6) * flatten
            loss += cost
    return loss


def point_records(
    values: np.ndarray, points: np.ndarray, least: np.ndarray, most: np.ndarray, weight: float
) -> tuple[float, np.ndarray]:
    """How far the distance at each point lies outside [least, most], and that loss's records.

    This is both of AutoRecon's point terms: a point on the object wants |f| within the cloud's
    spacing, and a point on the ground wants f at least its distance from the object.
    """
    distance = grid.sample(values, points)[:, 0]
    excess = distance - np.clip(distance, least, most)
    records = np.zeros((len(points), grid.RECORD), f32)
    records[:, :3], records[:, 3] = points, weight * np.sign(excess)
    return weight * float(np.abs(excess).sum()), records[excess != 0]
