"""Gradient descent on one level of the fit: what each step does, and the steps on the CPU.

This module and those it imports need only NumPy and Numba, so that a bare machine can time them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.surface import neus, priors
from orbitwin.surface.band import Band
from orbitwin.surface.grid import SHEEN_BLOCK, Adam, scatter

STEPS_PER_BAND = 8
# Weights, against a ray loss that is scaled to one ray for each voxel of surface.
BETA = 0.02
_EIKONAL, _COLOUR_SMOOTHNESS = 0.1, 0.6
_BENDING = (0.003, 0.007), (0.016, 0.03)  # on the first level, where gaps must open; on others
_POINTS = 0.3
_SOFTNESS = 1.4, 0.8  # voxels, at a level's start and end
_DISTANCE_RATE = (0.34, 0.02), (0.2, 0.015)  # voxels, likewise
_COLOUR_RATE = 0.03, 0.008
SHEEN_RATES, GAIN_RATES = (0.01,) * 4, (0.008,) * 4
_RAYS_PER_VOXEL = 0.55


@dataclass(frozen=True)
class Unknowns:
    field: Adam
    sheen: Adam
    gains: Adam  # [V, 4]: each view's exposure

    @staticmethod
    def over(values: np.ndarray, near: Band, gains: Adam) -> "Unknowns":
        sheen = np.zeros((*(np.array(values.shape[:3]) // SHEEN_BLOCK + 2), 4), np.float32)
        return Unknowns(Adam.over(values, 0.02, near.cells), Adam.over(sheen, 1.0), gains)


@dataclass(frozen=True)
class Evidence:
    """It holds for a few steps, until the surface has moved."""

    rays: neus.Rays
    bounds: np.ndarray  # [P, 2, 3]: of each part in the grid
    near: Band
    pressures: np.ndarray  # inwards, for each of the band's inner cells
    anchors: np.ndarray  # [N, 5]: a place in the grid, and the least and most distance there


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
        voxels = len(evidence.near.skin)
        count = int(_RAYS_PER_VOXEL * voxels / neus.TILE**2) + 500
        return Step(
            evidence.rays.order[np.sort(rng.integers(len(evidence.rays.tiles), size=count))],
            voxels / (count * neus.TILE**2),
            _between(_SOFTNESS, done),
            rng.random(),
            _POINTS * max(1 - 2 * done, 0) * (level == 0),
            (_EIKONAL, _between(_BENDING[level > 0], done**3), _COLOUR_SMOOTHNESS),
            (_between(_DISTANCE_RATE[level > 0], done**2), *[_between(_COLOUR_RATE, done)] * 3),
        )


# Takes the steps, and gives the loss before each.
Descent = Callable[[Unknowns, Evidence, Sequence[Step]], list[float]]


def descend(unknowns: Unknowns, evidence: Evidence, steps: Sequence[Step]) -> list[float]:
    field, sheen, gains, near = unknowns.field, unknowns.sheen, unknowns.gains, evidence.near
    losses = []
    for step in steps:
        rendered = neus.render_loss(
            evidence.rays,
            step.batch,
            field.values,
            evidence.bounds,
            near.clearance,
            sheen.values,
            gains.values,
            step.softness,
            BETA,
            step.scale,
            step.phase,
        )
        anchors = evidence.anchors if step.point_weight else evidence.anchors[:0]
        loss, pulls = priors.point_records(field.values, anchors, step.point_weight)
        scatter([*rendered.field_records, pulls], field.gradient)
        scatter(rendered.sheen_records, sheen.gradient)
        loss += priors.add_smoothness(
            field.values, near.inner, evidence.pressures, step.smoothness, field.gradient
        )
        field.step(step.rates)
        sheen.step(SHEEN_RATES)
        step_gains(gains, rendered.gain_gradient)
        losses.append(loss + rendered.loss)
    return losses


def step_gains(gains: Adam, gradient: np.ndarray) -> None:
    gains.gradient += gradient
    gains.step(GAIN_RATES)
    gains.values /= gains.values.mean(0)


def _between(ends: tuple[float, float], done: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** done)
