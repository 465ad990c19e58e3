"""A hinged part too plain to track, from outlines alone.

A box on a hinge stands in for the part. In each view it is turned to where it covers most of the
object's unexplained pixels and least of the background, and differential evolution looks for the
hinge and the box that do so best.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import differential_evolution
from scipy.spatial.transform import Rotation

from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, MovingPart
from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import axes_around, unit
from orbitwin.motion.silhouettes.residual import SilhouetteResidual
from orbitwin.motion.viterbi import cheapest_path
from orbitwin.runtime.threads import in_ranges, inlined, kernel

# A design is an axis (3), the middle of the hinge (3), and the box's width along the axis, length
# from it, thickness, and offset across it.
_SIZES = (0.03, 1.3), (0.1, 1.3), (0.01, 0.3), (-0.15, 0.15)
_SEARCH_VIEWS, _SEARCH_ANGLES, _ANGLES = 16, 36, 180
_POPULATION, _GENERATIONS = 120, 70
_JUMP_COST = 0.6  # of a turn by one radian, against a typical view's unexplained pixels
_LEAST_EXPLAINED = 0.45
_RIVAL_SHARE = 0.98  # a quite different hinge that does so well leaves the choice open
_LEAST_SWING = np.radians(20)
_CLEARLY_BEHIND = 0.04
_POINTS = 4000
_CORNERS = np.indices((2, 2, 2)).reshape(3, 8).T - (0, 0.5, 0.5)


@dataclass(frozen=True)
class _Evidence:
    projections: np.ndarray  # [V, 3, 4]
    rewards: np.ndarray  # [V, H, W + 1]: summed along each row
    depths: np.ndarray  # [V, H, W]

    def gains(self, designs: np.ndarray, angles: int) -> np.ndarray:
        """[D, V, angles]"""
        frames = np.array([_frame(design) for design in designs])
        gains = np.zeros((len(designs), len(self.rewards), angles), np.float32)
        in_ranges(
            _cover,
            len(designs),
            designs,
            frames,
            self.projections,
            self.rewards,
            self.depths,
            _CORNERS,
            gains,
        )
        return gains

    def evolved(
        self, start: np.ndarray, bounds: np.ndarray, angles: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The last generation, the best first."""
        result = differential_evolution(
            lambda designs: -self.gains(designs.T.copy(), angles).max(2).sum(1),
            bounds,
            strategy="currenttobest1bin",
            maxiter=_GENERATIONS,
            init=np.clip(start, *bounds.T),
            recombination=0.9,
            tol=0,
            polish=False,
            vectorized=True,
            updating="deferred",
            rng=rng,
        )
        return result.population[np.argsort(result.population_energies)]


def find_plain_part(residual: SilhouetteResidual, seed: int) -> MovingPart | None:
    """None if no hinge explains the leftovers."""
    if len(residual.still) < 20:
        return None
    rng, box = np.random.default_rng(seed), Box.around(residual.still).grown(0.1)
    reward = (residual.moving | residual.covered).astype(np.float32) - ~residual.masks
    evidence = _Evidence(
        np.array([camera.matrix @ camera.camera_from_world[:3] for camera in residual.cameras]),
        np.pad(reward.cumsum(2), ((0, 0), (0, 0), (1, 0))),
        residual.depths * residual.masks,
    )
    areas = (reward > 0).sum((1, 2))
    telling = evenly(len(areas), _SEARCH_VIEWS)
    few = _Evidence(
        evidence.projections[telling], evidence.rewards[telling], evidence.depths[telling]
    )
    bounds = np.array([*[(-1, 1)] * 3, *zip(box.low, box.high, strict=True), *_SIZES])
    finalists = []
    up = orbit.gravity_up(residual.cameras)
    level = unit(np.cross(up, [1, 0, 0]))
    for axis in up, level, np.cross(up, level):
        start = rng.uniform(bounds[:, 0], bounds[:, 1], (_POPULATION // 2, len(bounds)))
        start[:, :3] = 0.7 * axis + rng.normal(0, 0.15, (len(start), 3))
        start[:, 3:6] = rng.choice(residual.still, len(start))
        finalists.append(few.evolved(start, bounds, _SEARCH_ANGLES, rng)[0])
    totals = evidence.gains(np.array(finalists), _ANGLES).max(2).sum(1)
    best = finalists[totals.argmax()]
    rivals = np.abs(unit(np.array(finalists)[:, :3]) @ unit(best[:3])) < 0.8
    if (totals[rivals] > _RIVAL_SHARE * totals.max()).any():
        return None
    for spread, views in (0.06, few), (0.02, evidence):
        start = best + rng.normal(0, spread, (_POPULATION // 3, len(best)))
        start[0] = best
        best = (last := views.evolved(start, bounds, _ANGLES // 2, rng))[0]

    gains = evidence.gains(last[:1], _ANGLES)[0] / np.quantile(areas, 0.75)
    turns = np.arange(_ANGLES) * 2 * np.pi / _ANGLES
    jumps = np.abs(np.angle(np.exp(1j * (turns[:, None] - turns))))
    path = cheapest_path(-gains, [_JUMP_COST * jumps**2] * (len(areas) - 1))
    explained = gains[np.arange(len(path)), path].sum() * np.quantile(areas, 0.75) / areas.sum()
    values = np.unwrap(turns[path])
    if explained < _LEAST_EXPLAINED or np.ptp(values) < _LEAST_SWING:
        return None
    return _part(last, values, rng)


def _frame(design: np.ndarray) -> np.ndarray:
    """Columns: along the box at angle 0, across it, and the axis."""
    return axes_around(unit(design[:3]))


def _part(designs: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> MovingPart:
    """The spread of the last generation stands in for the hinge's uncertainty."""
    best, axes = designs[0], unit(designs[:, :3])
    width, length, thickness, offset = best[6:]
    local = rng.uniform((0, -0.5, -0.5), (1, 0.5, 0.5), (_POINTS, 3))
    local[:, 1] = np.sign(local[:, 1]) / 2
    points = best[3:6] + (local * (length, thickness, width) + (0, offset, 0)) @ _frame(best).T
    # With 0 at the usual value, a change of the axis leaves the part where most views show it.
    usual = np.median(values)
    points = best[3:6] + Rotation.from_rotvec(usual * axes[0]).apply(points - best[3:6])
    tilts, shifts = np.cross(axes, axes[0]), np.cross(designs[:, 3:6] - best[3:6], axes[0])
    tilt, shift = (float(np.sqrt((own**2).sum(1).mean())) for own in (tilts, shifts))
    joint = Joint(True, axes[0], best[3:6], values - usual)
    return MovingPart(joint, points, np.arange(len(values)), float(np.degrees(tilt)), shift, False)


@inlined
def _seen_through(pixels: np.ndarray, depths: np.ndarray, view: int) -> float:
    """The share of a box's two large faces behind which stereo found something."""
    count = 0
    for sample in range(24):
        face, along, across = (
            2 * (sample & 1),
            (sample >> 3) / 3 + 1 / 6,
            (sample >> 1 & 3) / 4 + 1 / 8,
        )
        x, y, z = 0.0, 0.0, 0.0
        for c in face, face + 1, face + 4, face + 5:
            share = (
                (across if c & 4 else 1 - across) * (along if c & 1 else 1 - along) * pixels[c, 2]
            )
            x, y, z = x + share * pixels[c, 0], y + share * pixels[c, 1], z + share
        if 0 <= x < depths.shape[2] * z and 0 <= y < depths.shape[1] * z:
            count += depths[view, int(y / z), int(x / z)] > z + _CLEARLY_BEHIND
    return count / 24


@kernel
def _cover(
    first: int,
    last: int,
    designs: np.ndarray,
    frames: np.ndarray,
    projections: np.ndarray,
    rewards: np.ndarray,
    depths: np.ndarray,
    corners: np.ndarray,
    gains: np.ndarray,
) -> None:
    """The reward within the box's outline, row by row between the ends of its edges."""
    height, width = rewards.shape[1], rewards.shape[2] - 1
    world, pixels, spans = np.empty((8, 3)), np.empty((8, 3)), np.empty((height, 2))
    for d in range(first, last):
        for step in range(gains.shape[2]):
            cos, sin = (
                np.cos(2 * np.pi * step / gains.shape[2]),
                np.sin(2 * np.pi * step / gains.shape[2]),
            )
            for c in range(8):
                x, y = corners[c, 0] * designs[d, 7], corners[c, 1] * designs[d, 8] + designs[d, 9]
                x, y, z = cos * x - sin * y, sin * x + cos * y, corners[c, 2] * designs[d, 6]
                for k in range(3):
                    world[c, k] = (
                        designs[d, 3 + k]
                        + frames[d, k, 0] * x
                        + frames[d, k, 1] * y
                        + frames[d, k, 2] * z
                    )
            for v in range(len(rewards)):
                top, bottom = float(height), 0.0
                for c in range(8):
                    x, y, z = world[c, 0], world[c, 1], world[c, 2]
                    w = (
                        projections[v, 2, 0] * x
                        + projections[v, 2, 1] * y
                        + projections[v, 2, 2] * z
                    )
                    w = max(w + projections[v, 2, 3], 0.05)
                    for k in range(2):
                        u = (
                            projections[v, k, 0] * x
                            + projections[v, k, 1] * y
                            + projections[v, k, 2] * z
                        )
                        pixels[c, k] = (u + projections[v, k, 3]) / w
                    pixels[c, 2] = w
                    top, bottom = min(top, pixels[c, 1]), max(bottom, pixels[c, 1])
                rows = range(max(int(top + 0.5), 0), min(int(bottom + 0.5), height))
                for i in rows:
                    spans[i, 0], spans[i, 1] = width, 0
                for edge in range(24):
                    a, b = edge & 7, (edge & 7) ^ (1 << (edge >> 3))
                    if pixels[a, 1] >= pixels[b, 1]:
                        continue
                    slope = (pixels[b, 0] - pixels[a, 0]) / (pixels[b, 1] - pixels[a, 1])
                    for i in range(
                        max(int(pixels[a, 1] + 0.5), 0), min(int(pixels[b, 1] + 0.5), height)
                    ):
                        u = min(max(pixels[a, 0] + (i + 0.5 - pixels[a, 1]) * slope, 0), width)
                        spans[i, 0], spans[i, 1] = min(spans[i, 0], u), max(spans[i, 1], u)
                total, area = 0.0, 0
                for i in rows:
                    left, right = int(spans[i, 0] + 0.5), int(spans[i, 1] + 0.5)
                    total += rewards[v, i, max(left, right)] - rewards[v, i, left]
                    area += max(right - left, 0)
                gains[d, v, step] = total - area * _seen_through(pixels, depths, v)
