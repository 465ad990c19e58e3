"""Grids of four channels, [X, Y, Z, 4], read by trilinear interpolation and fitted by Adam.

A kernel does not add to a grid's gradient itself. It writes records (x, y, z, four gradients),
and `scatter` adds them, each thread to one slab: no locks, and the same sums on every run.
On a GPU, `cuda.py` gives `emit` and `add` other bodies, which add at once and atomically.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.runtime.threads import WORKERS, f32, in_parallel, in_ranges, inlined, kernel

u32 = np.uint32

RECORD = 7  # floats
BLOCK = 4  # voxels across a cell of the occupancy grid, by which rays skip empty space
VIEW_COLOUR_BLOCK = 8  # voxels across a cell of the view-dependent colour
_MOMENTUM, _SQUARE_MOMENTUM = 0.8, 0.98  # Adam's beta 1 and beta 2
_FEW_CELLS = 10_000  # that one thread steps in less time than it takes to wake the others


@inlined
def lookup(grid: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float, float]:
    i, j, k = u32(x), u32(y), u32(z)
    dx, dy, dz = f32(x) - f32(i), f32(y) - f32(j), f32(z) - f32(k)
    a, b, c, d = f32(0), f32(0), f32(0), f32(0)
    for corner in range(4):
        p, q, r = u32(i + u32(corner >> 1)), u32(j + u32(corner & 1)), u32(k + u32(1))
        weight = (dx if corner >> 1 else f32(1) - dx) * (dy if corner & 1 else f32(1) - dy)
        upper = weight * dz
        lower = weight - upper
        a += lower * grid[p, q, k, 0] + upper * grid[p, q, r, 0]
        b += lower * grid[p, q, k, 1] + upper * grid[p, q, r, 1]
        c += lower * grid[p, q, k, 2] + upper * grid[p, q, r, 2]
        d += lower * grid[p, q, k, 3] + upper * grid[p, q, r, 3]
    return a, b, c, d


@inlined
def write(
    records: np.ndarray, row: int, point: tuple[float, ...], gradient: tuple[float, ...]
) -> None:
    records[row, 0], records[row, 1], records[row, 2] = point
    records[row, 3], records[row, 4], records[row, 5], records[row, 6] = gradient


@inlined
def emit(sink: np.ndarray, row: int, point: tuple[float, ...], gradient: tuple[float, ...]) -> None:
    """Hand on the gradient of a `lookup` at `point`."""
    write(sink, row, point, gradient)


@inlined
def add(sums: np.ndarray, row: int, channel: int, value: float) -> None:
    sums[np.uint64(row), channel] += value


def sample(grid: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[N, 4] at `points` in the grid's coordinates; outside it, the nearest value."""
    inside = np.clip(points, 0, np.array(grid.shape[:3]) - 1.001).astype(f32)
    return _sample(grid, inside)


@kernel
def _sample(grid: np.ndarray, points: np.ndarray) -> np.ndarray:
    values = np.empty((len(points), 4), f32)
    for n in range(len(points)):
        values[n] = lookup(grid, points[n, 0], points[n, 1], points[n, 2])
    return values


def scatter(batches: Sequence[np.ndarray], gradient: np.ndarray) -> None:
    """Add the records of each batch to `gradient`, in slabs that get about as many each."""
    some = np.concatenate([[0], *(batch[::97, 0] for batch in batches)])
    edges = [0, *np.quantile(some, np.arange(1, WORKERS) / WORKERS).astype(int), len(gradient)]

    def add_slab(slab: int) -> None:
        for batch in batches:
            _scatter(int(edges[slab]), int(edges[slab + 1]), batch, gradient)

    list(in_parallel(add_slab, range(WORKERS)))


@kernel
def _scatter(first: int, last: int, records: np.ndarray, gradient: np.ndarray) -> None:
    flat = gradient.reshape(-1)
    row_step, plane_step = 4 * gradient.shape[2], 4 * gradient.shape[2] * gradient.shape[1]
    for n in range(len(records)):
        i = int(records[n, 0])
        if i + 1 < first or i >= last:
            continue
        j, k = int(records[n, 1]), int(records[n, 2])
        dx, dy, dz = records[n, 0] - f32(i), records[n, 1] - f32(j), records[n, 2] - f32(k)
        a, b, c, d = records[n, 3], records[n, 4], records[n, 5], records[n, 6]
        for corner in range(4):
            plane = i + (corner >> 1)
            if first <= plane < last:
                weight = (dx if corner >> 1 else f32(1) - dx) * (dy if corner & 1 else f32(1) - dy)
                at = plane * plane_step + (j + (corner & 1)) * row_step + 4 * k
                for part, start in (weight - weight * dz, at), (weight * dz, at + 4):
                    flat[np.uint64(start)] += part * a
                    flat[np.uint64(start + 1)] += part * b
                    flat[np.uint64(start + 2)] += part * c
                    flat[np.uint64(start + 3)] += part * d


@dataclass
class Adam:
    """Steps only the `active` cells of a grid, and clears their gradient."""

    values: np.ndarray  # [..., 4]
    gradient: np.ndarray
    active: np.ndarray  # [B]: sorted flat indices
    moments: np.ndarray  # [B, 2, 4]
    epsilon: float  # gradients well below this move a cell in proportion, not by a whole step

    @staticmethod
    def over(values: np.ndarray, epsilon: float, active: np.ndarray | None = None) -> "Adam":
        active = np.arange(values.size // 4, dtype=np.int32) if active is None else active
        return Adam(
            values, np.zeros(values.shape, f32), active, np.zeros((len(active), 2, 4), f32), epsilon
        )

    def step(self, rates: Sequence[float]) -> None:
        flat = self.values.reshape(-1, 4), self.gradient.reshape(-1, 4)
        constants = np.array(rates, f32), f32(self.epsilon)
        count, arguments = len(self.active), (self.active, *constants, *flat, self.moments)
        if count < _FEW_CELLS:
            _adam(0, count, *arguments)
        else:
            in_ranges(_adam, count, *arguments)

    def activate(self, active: np.ndarray) -> None:
        """Cells that stay active keep their moments; new ones start from rest."""
        self.moments = _carry_over(self.active, self.moments, active, self.gradient.reshape(-1, 4))
        self.active = active


@kernel
def _adam(
    first: int,
    last: int,
    active: np.ndarray,
    rates: np.ndarray,
    epsilon: float,
    values: np.ndarray,
    gradient: np.ndarray,
    moments: np.ndarray,
) -> None:
    for n in range(first, last):
        adam_cell(n, active, rates, epsilon, values, gradient, moments)


@inlined
def adam_cell(
    n: int,
    active: np.ndarray,
    rates: np.ndarray,
    epsilon: float,
    values: np.ndarray,
    gradient: np.ndarray,
    moments: np.ndarray,
) -> None:
    slot, cell = u32(n), u32(active[n])
    for channel in range(4):
        g = gradient[cell, channel]
        mean = f32(_MOMENTUM) * moments[slot, 0, channel] + f32(1 - _MOMENTUM) * g
        square = (
            f32(_SQUARE_MOMENTUM) * moments[slot, 1, channel] + f32(1 - _SQUARE_MOMENTUM) * g * g
        )
        # The floor stands in for bias correction, since cells become active at any step.
        square = max(square, mean * mean, f32(1e-20))
        mean = mean if abs(mean) > f32(1e-12) else f32(0)  # denormal numbers are slow
        moments[slot, 0, channel], moments[slot, 1, channel] = mean, square
        values[cell, channel] -= rates[channel] * mean / (math.sqrt(square) + epsilon)
        gradient[cell, channel] = 0


@kernel
def _carry_over(
    before: np.ndarray, moments: np.ndarray, after: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    carried, old = np.zeros((len(after), 2, 4), f32), 0
    for new in range(len(after)):
        while old < len(before) and before[old] < after[new]:
            old += 1
        for channel in range(4):
            if old < len(before) and before[old] == after[new]:
                carried[new, 0, channel] = moments[old, 0, channel]
                carried[new, 1, channel] = moments[old, 1, channel]
            else:
                gradient[after[new], channel] = 0
    return carried
