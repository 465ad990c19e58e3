"""Gradient descent on one level of the fit: what each step does, and the steps on the CPU.

This module and those it imports need only NumPy and Numba, so that a bare machine can time them.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from orbitwin.sdf import neus, regularisers
from orbitwin.sdf.band import Band
from orbitwin.sdf.grid import VIEW_COLOUR_BLOCK, Adam, scatter

STEPS_PER_BAND = 8  # between rebuilds of the narrow band, so that the surface cannot leave it
# Loss weights, against a rendering loss that is scaled to one ray for each voxel of surface.
BETA = 0.02
_EIKONAL, _COLOUR_SMOOTHNESS = 0.1, 0.6
_COLOUR_RATE = 0.03, 0.008  # Adam's learning rate, at a level's start and end
VIEW_COLOUR_RATES, GAIN_RATES = (0.01,) * 4, (0.008,) * 4
_RAYS_PER_VOXEL = 0.28  # of surface, in each batch


@dataclass(frozen=True)
class Schedule:
    """The settings of one level. A pair is the value at its start and at its end."""

    bending: tuple[float, float]  # weight of the curvature term
    distance_rate: tuple[float, float]  # the SDF's learning rate, in voxels
    inv_s: tuple[float, float]  # NeuS's 1/s, in voxels
    emptiness: float  # taken off the background cost, so that the background wins a close call
    thickening: float = 0  # outward balloon force on thin walls, which would wear through
    balloon: float = 0  # inward force on what the views only graze; any evidence outweighs it
    points: float = 0  # weight of the point constraints, at the start

    @staticmethod
    def of(level: int, arc_deg: float = 360) -> "Schedule":
        """`arc_deg` is how far the views go round. Over a short arc, no other side's outline
        checks what the fit wears away, so it goes gently."""
        if level:
            return _FINE
        bold = np.interp(arc_deg, _ARCS_DEG, (0, 1))
        ends = zip(astuple(_GENTLE), astuple(_BOLD), strict=True)
        return Schedule(*(a + bold * np.subtract(b, a) for a, b in ends))


# Of the first level, where gaps must open. A higher rate would dig pits in gloss.
_GENTLE = Schedule((0.01, 0.02), (0.18, 0.015), (1.7, 1.0), 0.35, points=0.3)
_BOLD = Schedule((0.003, 0.025), (0.27, 0.02), (1.4, 0.8), 0.5, balloon=0.05, points=0.3)
_ARCS_DEG = 90, 300
_FINE = Schedule((0.016, 0.03), (0.2, 0.015), (1.4, 0.8), 0.22, thickening=0.08)


@dataclass(frozen=True)
class Parameters:
    field: Adam  # the SDF grid
    view_colour: Adam  # a coarse grid of coefficients for the view-dependent colour
    gains: Adam  # [V, 4]: each view's exposure in red, green and blue; the fourth is unused

    @staticmethod
    def over(values: np.ndarray, band: Band, gains: Adam) -> "Parameters":
        view_colour = np.zeros(
            (*(np.array(values.shape[:3]) // VIEW_COLOUR_BLOCK + 2), 4), np.float32
        )
        return Parameters(Adam.over(values, 0.02, band.cells), Adam.over(view_colour, 1.0), gains)


@dataclass(frozen=True)
class Evidence:
    """The data of the loss. It holds for a few steps, until the band is rebuilt."""

    rays: neus.Rays
    bounds: np.ndarray  # [P, 2, 3]: of each part in the grid
    band: Band
    balloons: np.ndarray  # inward force, for each of the band's inner cells
    constraints: np.ndarray  # [N, 5]: a point in the grid, and the least and most SDF there


@dataclass(frozen=True)
class Step:
    batch: np.ndarray  # indices of tiles
    scale: float  # of the rendering loss
    inv_s: float
    phase: float  # from 0 to 1: jitters the samples along the rays
    point_weight: float
    smoothness: tuple[float, float, float]  # weights: eikonal, curvature, colour
    rates: tuple[float, ...]  # learning rates of SDF, red, green and blue

    @staticmethod
    def drawn(
        evidence: Evidence, schedule: Schedule, done: float, rng: np.random.Generator
    ) -> "Step":
        """Draw a random batch. `done` is the share of the level's steps that have been taken."""
        voxels = len(evidence.band.skin)
        count = int(_RAYS_PER_VOXEL * voxels / neus.TILE**2) + 500
        # Stratified: independent draws would leave much of the surface out of each step.
        shares = (np.arange(count) + rng.random(count)) / count
        return Step(
            evidence.rays.order[(shares * len(evidence.rays.tiles)).astype(int)],
            voxels / (count * neus.TILE**2),
            _interpolate(schedule.inv_s, done),
            rng.random(),
            schedule.points * max(1 - 2 * done, 0),
            (_EIKONAL, _interpolate(schedule.bending, done**3), _COLOUR_SMOOTHNESS),
            (
                _interpolate(schedule.distance_rate, done**4),
                *[_interpolate(_COLOUR_RATE, done)] * 3,
            ),
        )


# Takes the steps, and gives the loss before each.
Descent = Callable[[Parameters, Evidence, Sequence[Step]], list[float]]


def descend(parameters: Parameters, evidence: Evidence, steps: Sequence[Step]) -> list[float]:
    field, view_colour, gains = parameters.field, parameters.view_colour, parameters.gains
    band, losses = evidence.band, []
    for step in steps:
        rendered = neus.render_loss(
            evidence.rays,
            step.batch,
            field.values,
            evidence.bounds,
            band.clearance,
            view_colour.values,
            gains.values,
            step.inv_s,
            BETA,
            step.scale,
            step.phase,
        )
        constraints = evidence.constraints if step.point_weight else evidence.constraints[:0]
        loss, point_records = regularisers.point_records(
            field.values, constraints, step.point_weight
        )
        scatter([*rendered.field_records, point_records], field.gradient)
        scatter(rendered.view_records, view_colour.gradient)
        loss += regularisers.add_smoothness(
            field.values, band.inner, evidence.balloons, step.smoothness, field.gradient
        )
        field.step(step.rates)
        view_colour.step(VIEW_COLOUR_RATES)
        step_gains(gains, rendered.gain_gradient)
        losses.append(loss + rendered.loss)
    return losses


def step_gains(gains: Adam, gradient: np.ndarray) -> None:
    gains.gradient += gradient
    gains.step(GAIN_RATES)
    gains.values /= gains.values.mean(0)  # or gains and colours could drift against each other


def _interpolate(ends: tuple[float, float], done: float) -> float:
    """Geometrically."""
    return float(ends[0] * (ends[1] / ends[0]) ** done)
