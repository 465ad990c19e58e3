"""The fit's steps on an NVIDIA GPU: a thread for each ray, cell or point.

The mathematics is the CPU kernels' source, compiled again. Only `add` and `emit` have other
bodies. Their atomic sums come in no fixed order, so two runs differ by rounding.
"""

from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda

from orbitwin.runtime.jit import KernelCache
from orbitwin.runtime.threads import f32
from orbitwin.sdf import descent, grid, neus, regularisers
from orbitwin.sdf.descent import Evidence, Parameters, Step
from orbitwin.sdf.neus import MAX_SAMPLES, PATH_WIDTH, SAMPLE_WIDTH, TILE
from orbitwin.settings import MAX_PARTS

_BLOCK = 64  # threads
_LEAST_BLOCKS = 128  # CUDA refuses an empty launch, and Numba warns of one smaller than this
_LOSSES = 256  # partial sums of the loss, since threads that all add to one would queue

# Without fast maths, which would promise that nothing is infinite: a ray's far end may be.
_device_function: Callable[[Any], Any] = cuda.jit(device=True)


def _kernel(function: Any) -> Any:
    """Cached on disk, under a key that also covers the functions and constants that it uses."""
    compiled = cuda.jit(cache=True)(function)
    if hasattr(compiled, "_cache"):  # the simulator has none
        keys = compiled._cache._index_key, KernelCache(compiled)._index_key
        compiled._cache._index_key = lambda *arguments: tuple(key(*arguments) for key in keys)
    return compiled


@_device_function
def _add(sums: Any, row: int, channel: int, value: float) -> None:
    cuda.atomic.add(sums, (row, channel), value)


@_device_function
def _emit(sums: Any, _row: int, point: tuple[float, ...], gradient: tuple[float, ...]) -> None:
    x, y, z = point
    for corner in range(8):
        i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
        weight = f32(1) - abs(x - f32(i))
        weight *= (f32(1) - abs(y - f32(j))) * (f32(1) - abs(z - f32(k)))
        for channel in range(4):
            cuda.atomic.add(sums, (i, j, k, channel), weight * gradient[channel])


@cache
def _recompile(function: Any) -> Any:
    """An `inlined` function of a CPU kernel as a device function, with those that it calls."""
    if function in (grid.add, grid.emit):
        return _add if function is grid.add else _emit
    source, names = function.py_func, dict(function.py_func.__globals__)
    for name in source.__code__.co_names:
        if hasattr(names.get(name), "py_func"):
            names[name] = _recompile(names[name])
    return _device_function(FunctionType(source.__code__, names))


_trace_ray, _smooth_cell, _constrain_point, _adam_cell = map(
    _recompile,
    (neus.trace_ray, regularisers.smooth_cell, regularisers.constrain_point, grid.adam_cell),
)


@_kernel
def _render(count: int, first: int, inputs: Any, gradients: Any, losses: Any) -> None:
    ray, (field, view_colour, gains) = first + cuda.grid(1), gradients
    paths = cuda.local.array((MAX_PARTS, PATH_WIDTH), f32)
    samples = cuda.local.array((MAX_SAMPLES, SAMPLE_WIDTH), f32)
    if ray < first + count:
        loss = _trace_ray(ray, *inputs, paths, samples, field, 0, view_colour, 0, gains)[0]
        cuda.atomic.add(losses, ray % _LOSSES, loss)


@_kernel
def _smooth(count: int, cells: Any, balloons: Any, arguments: Any, losses: Any) -> None:
    n = cuda.grid(1)
    if n < count:
        cuda.atomic.add(losses, n % _LOSSES, _smooth_cell(cells[n], balloons[n], *arguments))


@_kernel
def _constrain(count: int, arguments: Any, losses: Any) -> None:
    n = cuda.grid(1)
    if n < count:
        cuda.atomic.add(losses, n % _LOSSES, _constrain_point(n, *arguments))


@_kernel
def _adam(count: int, arguments: Any) -> None:
    n = cuda.grid(1)
    if n < count:
        _adam_cell(n, *arguments)


def _launch(kernel: Any, threads: int, *arguments: Any) -> None:
    kernel[max(-(-threads // _BLOCK), _LEAST_BLOCKS), _BLOCK](threads, *arguments)


def _floats(*values: float) -> tuple[float, ...]:
    return tuple(map(f32, values))


def _zeros(shape: tuple[int, ...]) -> Any:
    array = cuda.device_array(shape, f32)
    cuda.cudadrv.driver.device_memset(array, 0, array.nbytes)
    return array


class DeviceAdam:
    """An `Adam`, copied to the GPU."""

    def __init__(self, host: grid.Adam) -> None:
        self._host, cells = host, host.values.size // 4
        self.values, self.gradient = cuda.to_device(host.values), _zeros(host.values.shape)
        self._active, self._moments = cuda.to_device(host.active), cuda.to_device(host.moments)
        self.flat = self.values.reshape(cells, 4), self.gradient.reshape(cells, 4)

    def step(self, rates: Sequence[float]) -> None:
        constants = _floats(*rates), f32(self._host.epsilon)
        _launch(_adam, len(self._active), (self._active, *constants, *self.flat, self._moments))

    def copy_back(self) -> None:
        self.values.copy_to_host(self._host.values)
        self._moments.copy_to_host(self._host.moments)


class DeviceLoss:
    """The loss of each of the `steps`, with its data copied to the GPU."""

    def __init__(self, evidence: Evidence, steps: Sequence[Step]) -> None:
        self._steps, rays, band = steps, evidence.rays, evidence.band
        # Only the batches' tiles are sent, end to end: they are a small share of all.
        drawn = np.concatenate([step.batch for step in steps])
        tiles = np.arange(len(drawn)), rays.tiles[drawn], rays.pixels.take(drawn, 0)
        self._rays = tuple(map(cuda.to_device, (*tiles, rays.grid_from_pixel)))
        self._bounds = cuda.to_device(evidence.bounds.astype(f32))
        self._clearance, self._cells = cuda.to_device(band.clearance), cuda.to_device(band.inner)
        self._balloons = cuda.to_device(evidence.balloons)
        self._constraints = cuda.to_device(evidence.constraints)

    def add_gradients(
        self, index: int, field: DeviceAdam, view_colour: DeviceAdam, gains: np.ndarray
    ) -> tuple[Any, Any]:
        """Launch a step's kernels. Returns its partial losses and gain gradient, on the GPU."""
        step, losses, gain_gradient = self._steps[index], _zeros((_LOSSES,)), _zeros(gains.shape)
        first = TILE**2 * sum(len(earlier.batch) for earlier in self._steps[:index])
        grids = field.values, self._bounds, self._clearance, view_colour.values
        constants = _floats(step.inv_s, descent.BETA, step.scale, step.phase)
        inputs = *self._rays, *grids, cuda.to_device(gains), constants
        gradients = field.gradient, view_colour.gradient, gain_gradient
        _launch(_render, TILE**2 * len(step.batch), first, inputs, gradients, losses)
        if step.point_weight:
            points = field.values, self._constraints, f32(step.point_weight), field.gradient
            _launch(_constrain, len(self._constraints), points, losses)
        planes, rows, row = field.values.shape[:3]
        cells = 0, planes * rows * row, rows * row, row, _floats(*step.smoothness), *field.flat
        _launch(_smooth, len(self._cells), self._cells, self._balloons, cells, losses)
        return losses, gain_gradient


def descend(parameters: Parameters, evidence: Evidence, steps: Sequence[Step]) -> list[float]:
    terms, gains, losses = DeviceLoss(evidence, steps), parameters.gains, []
    with cuda.pinned(parameters.field.values):  # which is then copied three times as fast
        field, view_colour = DeviceAdam(parameters.field), DeviceAdam(parameters.view_colour)
        for index, step in enumerate(steps):
            loss, gain_gradient = terms.add_gradients(index, field, view_colour, gains.values)
            field.step(step.rates)
            view_colour.step(descent.VIEW_COLOUR_RATES)
            descent.step_gains(gains, gain_gradient.copy_to_host())
            losses.append(float(loss.copy_to_host().sum()))
        field.copy_back()
        view_colour.copy_back()
    return losses
