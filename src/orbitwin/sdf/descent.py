"""Gradient descent on one level of the fit: what each step does, and the steps on the CPU.

This module and those it imports need only NumPy and Numba, so that a bare machine can time them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.sdf import neus, regularisers
from orbitwin.sdf.band import Band
from orbitwin.sdf.grid import VIEW_COLOUR_BLOCK, Adam, scatter

STEPS_PER_BAND = 8
# Weights, against a ray loss that is scaled to one ray for each voxel of surface.
BETA = 0.02
_EIKONAL, _COLOUR_SMOOTHNESS = 0.1, 0.6
_POINTS = 0.3
_COLOUR_RATE = 0.03, 0.008
VIEW_COLOUR_RATES, GAIN_RATES = (0.01,) * 4, (0.008,) * 4
_RAYS_PER_VOXEL = 0.55


@dataclass(frozen=True)
class Schedule:
    """Of one level. A pair is the value at its start and at its end."""

    bending: tuple[float, float]
    distance_rate: tuple[float, float]  # voxels
    softness: tuple[float, float]  # voxels
    emptiness: float  # where object and backdrop explain a pixel about equally, the backdrop has it
    least_noise: float  # of a depth, in voxels
    thickening: float = 0  # outwards, on the unseen side of a wall that would wear through
    balloon: float = 0  # on what the frames only graze: any evidence outweighs it

    @staticmethod
    def of(level: int, parts: int) -> "Schedule":
        return (_GENTLE if parts > 1 else _BOLD)[level > 0]


# For the first level, where gaps must open, and for the others. Moving parts are thin panels that
# the frames show from one side, and the bold pace would wear holes in them.
_BOLD = (
    Schedule((0.003, 0.007), (0.34, 0.02), (1.4, 0.8), 0.5, 0.6, balloon=0.02),
    Schedule((0.016, 0.03), (0.2, 0.015), (1.4, 0.8), 0.22, 0.6, thickening=0.08),
)
_GENTLE = (
    Schedule((0.01, 0.01), (0.2, 0.015), (1.7, 1.0), 0.35, 1.8),
    Schedule((0.022, 0.022), (0.2, 0.015), (1.7, 1.0), 0.1, 1.8),
)


@dataclass(frozen=True)
class Parameters:
    field: Adam
    view_colour: Adam
    gains: Adam  # [V, 4]: each view's exposure

    @staticmethod
    def over(values: np.ndarray, near: Band, gains: Adam) -> "Parameters":
        view_colour = np.zeros(
            (*(np.array(values.shape[:3]) // VIEW_COLOUR_BLOCK + 2), 4), np.float32
        )
        return Parameters(Adam.over(values, 0.02, near.cells), Adam.over(view_colour, 1.0), gains)


@dataclass(frozen=True)
class Evidence:
    """It holds for a few steps, until the surface has moved."""

    rays: neus.Rays
    bounds: np.ndarray  # [P, 2, 3]: of each part in the grid
    near: Band
    balloons: np.ndarray  # inwards, for each of the band's inner cells
    constraints: np.ndarray  # [N, 5]: a place in the grid, and the least and most distance there


@dataclass(frozen=True)
class Step:
    batch: np.ndarray  # indices of tiles
    scale: float  # of the rays' loss
    softness: float
    phase: float
    point_weight: float
    smoothness: tuple[float, float, float]
    rates: tuple[float, ...]  # of distance, red, green and blue

    @staticmethod
    def drawn(evidence: Evidence, level: int, done: float, rng: np.random.Generator) -> "Step":
        """`done` is the share of the level's steps that have been taken."""
        voxels, schedule = len(evidence.near.skin), Schedule.of(level, len(evidence.bounds))
        count = int(_RAYS_PER_VOXEL * voxels / neus.TILE**2) + 500
        return Step(
            evidence.rays.order[np.sort(rng.integers(len(evidence.rays.tiles), size=count))],
            voxels / (count * neus.TILE**2),
            _between(schedule.softness, done),
            rng.random(),
            _POINTS * max(1 - 2 * done, 0) * (level == 0),
            (_EIKONAL, _between(schedule.bending, done**3), _COLOUR_SMOOTHNESS),
            (_between(schedule.distance_rate, done**2), *[_between(_COLOUR_RATE, done)] * 3),
        )


# Takes the steps, and gives the loss before each.
Descent = Callable[[Parameters, Evidence, Sequence[Step]], list[float]]


def descend(parameters: Parameters, evidence: Evidence, steps: Sequence[Step]) -> list[float]:
    field, view_colour, gains, near = (
        parameters.field,
        parameters.view_colour,
        parameters.gains,
        evidence.near,
    )
    losses = []
    for step in steps:
        rendered = neus.render_loss(
            evidence.rays,
            step.batch,
            field.values,
            evidence.bounds,
            near.clearance,
            view_colour.values,
            gains.values,
            step.softness,
            BETA,
            step.scale,
            step.phase,
        )
        constraints = evidence.constraints if step.point_weight else evidence.constraints[:0]
        loss, pulls = regularisers.point_records(field.values, constraints, step.point_weight)
        scatter([*rendered.field_records, pulls], field.gradient)
        scatter(rendered.view_records, view_colour.gradient)
        loss += regularisers.add_smoothness(
            field.values, near.inner, evidence.balloons, step.smoothness, field.gradient
        )
        field.step(step.rates)
        view_colour.step(VIEW_COLOUR_RATES)
        step_gains(gains, rendered.gain_gradient)
        losses.append(loss + rendered.loss)
    return losses


def step_gains(gains: Adam, gradient: np.ndarray) -> None:
    gains.gradient += gradient
    gains.step(GAIN_RATES)
    gains.values /= gains.values.mean(0)


def _between(ends: tuple[float, float], done: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** done)
