"""The fit's steps on an NVIDIA GPU: a thread for each ray, cell or point.

The mathematics is the CPU kernels' own source, compiled again. Only `add` and `emit` have other
bodies. Their atomic sums come in no fixed order, so two runs differ by rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda

from orbitwin.runtime.threads import f32
from orbitwin.sdf import descent, grid, neus, regularisers
from orbitwin.sdf.descent import Evidence, Parameters, Step
from orbitwin.sdf.neus import MAX_SAMPLES, PATH, SAMPLE_WIDTH, TILE
from orbitwin.settings import MAX_PARTS

_BLOCK = 64  # threads
_LOSSES = 256  # sums that the threads share out, since all adding to one would queue

_device: Callable[[Any], Any] = cuda.jit(device=True, fastmath=True)
_launched: Callable[[Any], Any] = cuda.jit(fastmath=True)


@_device
def _add(sums: Any, row: int, channel: int, value: float) -> None:
    cuda.atomic.add(sums, (row, channel), value)


@_device
def _emit(sums: Any, _row: int, place: tuple[float, ...], gradient: tuple[float, ...]) -> None:
    x, y, z = place
    for corner in range(8):
        i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
        share = f32(1) - abs(x - f32(i))
        share *= (f32(1) - abs(y - f32(j))) * (f32(1) - abs(z - f32(k)))
        for channel in range(4):
            cuda.atomic.add(sums, (i, j, k, channel), share * gradient[channel])


@cache
def _on_device(piece: Any) -> Any:
    """An `inlined` piece of a CPU kernel as a device function, with the pieces that it calls."""
    if piece in (grid.add, grid.emit):
        return _add if piece is grid.add else _emit
    source, names = piece.py_func, dict(piece.py_func.__globals__)
    for name in source.__code__.co_names:
        if hasattr(names.get(name), "py_func"):
            names[name] = _on_device(names[name])
    return _device(FunctionType(source.__code__, names))


_trace_ray, _smooth_cell, _constrain_point, _adam_cell = map(
    _on_device,
    (neus.trace_ray, regularisers.smooth_cell, regularisers.constrain_point, grid.adam_cell),
)


@_launched
def render(
    batch: Any,
    tiles: Any,
    pixels: Any,
    grid_from_pixel: Any,
    values: Any,
    bounds: Any,
    clearance: Any,
    view_colour: Any,
    gains: Any,
    constants: Any,
    gradient: Any,
    view_gradient: Any,
    gain_gradient: Any,
    losses: Any,
) -> None:
    ray = cuda.grid(1)
    paths = cuda.local.array((MAX_PARTS, PATH), f32)
    buffer = cuda.local.array((MAX_SAMPLES, SAMPLE_WIDTH), f32)
    if ray < len(batch) * TILE * TILE:
        loss = _trace_ray(
            ray,
            batch,
            tiles,
            pixels,
            grid_from_pixel,
            values,
            bounds,
            clearance,
            view_colour,
            gains,
            constants,
            paths,
            buffer,
            gradient,
            0,
            view_gradient,
            0,
            gain_gradient,
        )[0]
        cuda.atomic.add(losses, ray % _LOSSES, loss)


@_launched
def smooth(
    cells: Any,
    balloons: Any,
    plane: int,
    row: int,
    weights: Any,
    values: Any,
    gradient: Any,
    losses: Any,
) -> None:
    n = cuda.grid(1)
    if n < len(cells):
        loss = _smooth_cell(
            cells[n], balloons[n], 0, len(values), plane, row, weights, values, gradient
        )
        cuda.atomic.add(losses, n % _LOSSES, loss)


@_launched
def pull(constraints: Any, weight: float, values: Any, gradient: Any, losses: Any) -> None:
    n = cuda.grid(1)
    if n < len(constraints):
        cuda.atomic.add(
            losses, n % _LOSSES, _constrain_point(n, values, constraints, weight, gradient)
        )


@_launched
def adam(active: Any, rates: Any, epsilon: float, values: Any, gradient: Any, moments: Any) -> None:
    n = cuda.grid(1)
    if n < len(active):
        _adam_cell(n, active, rates, epsilon, values, gradient, moments)


def _launch(kernel: Any, threads: int, *arguments: Any) -> None:
    kernel[-(-threads // _BLOCK), _BLOCK](*arguments)


def _floats(*values: float) -> Any:
    return cuda.to_device(np.array(values, f32))


@dataclass(frozen=True)
class Mirror:
    """An `Adam`, copied to the device."""

    host: grid.Adam
    values: Any
    gradient: Any
    active: Any
    moments: Any

    @staticmethod
    def of(host: grid.Adam) -> "Mirror":
        arrays = host.values, host.gradient, host.active, host.moments
        return Mirror(host, *map(cuda.to_device, arrays))

    @property
    def flat(self) -> tuple[Any, Any]:
        cells = self.host.values.size // 4
        return self.values.reshape(cells, 4), self.gradient.reshape(cells, 4)

    def step(self, rates: Sequence[float]) -> None:
        constants = _floats(*rates), f32(self.host.epsilon)
        _launch(adam, len(self.host.active), self.active, *constants, *self.flat, self.moments)

    def fetch(self) -> None:
        self.values.copy_to_host(self.host.values)
        self.moments.copy_to_host(self.host.moments)


class Terms:
    """The evidence, copied to the device."""

    def __init__(self, evidence: Evidence) -> None:
        self._rays, near = evidence.rays, evidence.near
        self._warps = cuda.to_device(evidence.rays.grid_from_pixel)
        self._bounds = cuda.to_device(evidence.bounds.astype(f32))
        self._clearance, self._cells = cuda.to_device(near.clearance), cuda.to_device(near.inner)
        self._pressures = cuda.to_device(evidence.balloons)
        self._point_constraints = cuda.to_device(evidence.constraints)

    def add_gradients(
        self, step: Step, field: Mirror, view_colour: Mirror, gains: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Gives the loss, and the gains' gradient."""
        losses, gain_gradient = cuda.to_device(np.zeros(_LOSSES, f32)), cuda.to_device(0 * gains)
        # Only the step's own tiles are sent: most others are not drawn before the band moves.
        batch = (
            np.arange(len(step.batch)),
            self._rays.tiles[step.batch],
            self._rays.pixels[step.batch],
        )
        _launch(
            render,
            len(step.batch) * TILE**2,
            *map(cuda.to_device, batch),
            self._warps,
            field.values,
            self._bounds,
            self._clearance,
            view_colour.values,
            cuda.to_device(gains),
            _floats(step.softness, descent.BETA, step.scale, step.phase),
            field.gradient,
            view_colour.gradient,
            gain_gradient,
            losses,
        )
        if step.point_weight:
            pulled = self._point_constraints, f32(step.point_weight), field.values, field.gradient
            _launch(pull, len(self._point_constraints), *pulled, losses)
        rows, row = field.host.values.shape[1:3]
        smoothed = self._cells, self._pressures, rows * row, row, _floats(*step.smoothness)
        _launch(smooth, len(self._cells), *smoothed, *field.flat, losses)
        return float(losses.copy_to_host().sum()), gain_gradient.copy_to_host()


def descend(parameters: Parameters, evidence: Evidence, steps: Sequence[Step]) -> list[float]:
    field, view_colour, terms = (
        Mirror.of(parameters.field),
        Mirror.of(parameters.view_colour),
        Terms(evidence),
    )
    losses = []
    for step in steps:
        loss, gain_gradient = terms.add_gradients(step, field, view_colour, parameters.gains.values)
        field.step(step.rates)
        view_colour.step(descent.VIEW_COLOUR_RATES)
        descent.step_gains(parameters.gains, gain_gradient)
        losses.append(loss)
    field.fetch()
    view_colour.fetch()
    return losses
