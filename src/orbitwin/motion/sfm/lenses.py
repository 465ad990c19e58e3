"""Self-calibration: a robust bundle adjustment under the simplest lens model that fits.

It starts from a focal length and one radial term for each lens. Each further freedom is tried on a
sample of the points, and kept if it clearly lowers the reprojection error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import rank_within, shuffled
from orbitwin.geometry.transforms import compose, transform_points, unit
from orbitwin.motion.bundle import Bundle, Observations, adjusted
from orbitwin.motion.sfm.problem import Solution

_SAMPLED = 100  # points for each view
# Each term of a lens must take away this share of the error, times the root of how many values it
# has. Free terms also absorb some of what gloss, a moving part or a rolling shutter does.
_TERM_COST = 0.01
_FISHEYE_TERMS = 5  # fewer programs can read that model, so it must be clearly better
_SETTLED = 0.995  # of the error before a round of adjustment
_FROM_AFAR = 0.4  # radius of the points over their distance, under which depth may be reversed
_BARREL = -0.1  # k1 beyond which a lens may be a fisheye, whose own is -1/3


def calibrate(solution: Solution, devices: np.ndarray, scales: np.ndarray) -> Solution:
    """For each key frame, `devices` are equal where one camera may have taken it, and `scales` are
    its size over that of its source."""
    solution = _normalise(solution)
    devices, scales = devices[solution.placed], scales[solution.placed, None]
    lenses = np.unique([camera.focal[0] for camera in solution.cameras], return_inverse=True)[1]
    each, held = np.arange(len(lenses)), np.full(len(lenses), -1)
    start = _sample(solution)
    best = _Fit.of(start, {"f": lenses, "k1": lenses, "k2": held, "cx": held, "cy": held})

    def attempt(start: Solution, **freed: np.ndarray) -> _Fit:
        return min(best, _Fit.of(start, best.groups | freed), key=lambda fit: fit.cost)

    if np.median([camera.radial[0] for camera in best.solution.cameras]) < _BARREL:
        cameras = [replace(c, radial=np.zeros(2), is_fisheye=True) for c in best.solution.cameras]
        best = attempt(replace(best.solution, cameras=cameras, error_px=np.inf))
    bent = attempt(best.solution, k2=devices)
    best = best if any(map(_folds, bent.solution.cameras)) else bent
    best = attempt(best.solution, cx=devices, cy=devices)
    if len(set(lenses)) > len(set(devices)):  # one lens that zooms, or is cropped to several sizes
        start = _tie(start, devices, "radial", 1)
        best = attempt(start, k1=devices)
        start = _tie(start, devices, "focal", scales)
        best = attempt(start, f=devices, k1=devices, k2=held, cx=each, cy=each)
    # A zoom and a wandering crop can each stand in for some of the other, so the better goes first.
    per_view = [attempt(best.solution, f=each), attempt(best.solution, cx=each, cy=each)]
    if (better := min(per_view, key=lambda fit: fit.cost)) is not best:
        best = better
        best = attempt(best.solution, f=each, cx=each, cy=each)
    solution = _adjust(replace(solution, cameras=best.solution.cameras), hold_cameras=True)
    return _adjust(solution, best.groups)


def calibrate_outside(solution: Solution, masks: Sequence[np.ndarray]) -> Camera:
    """One lens for a clip, by the points that lie in none of its key frames' `masks`. What moves in
    those can pass for a zoom."""
    (points, frames), inside = solution.observations.T, np.zeros(len(solution.pixels), bool)
    for frame, camera in zip(solution.placed.tolist(), solution.cameras, strict=True):
        columns, rows = camera.nearest_indices(solution.pixels[frames == frame])
        inside[frames == frame] = masks[frame][rows, columns]
    kept, one = ~np.isin(points, points[inside]), np.zeros(len(solution.cameras), int)
    still = replace(
        solution, observations=solution.observations[kept], pixels=solution.pixels[kept]
    )
    for term in "focal", "centre", "radial":
        still = _tie(still, one, term, 1)
    return _adjust(_adjust(_normalise(still))).cameras[0]


@dataclass(frozen=True)
class _Fit:
    solution: Solution
    groups: dict[str, np.ndarray]  # for each term of the lens, as a bundle takes them

    @staticmethod
    def of(solution: Solution, groups: dict[str, np.ndarray]) -> "_Fit":
        before = solution.error_px
        while (solution := _adjust(solution, groups)).error_px < _SETTLED * before:
            before = solution.error_px
        return _Fit(solution, groups)

    @property
    def cost(self) -> float:
        values = [len(set(group) - {-1}) for group in self.groups.values()]
        terms = np.sqrt(values).sum() + _FISHEYE_TERMS * self.solution.cameras[0].is_fisheye
        return float(np.log(self.solution.error_px) + _TERM_COST * terms)


def _folds(camera: Camera) -> bool:
    """Whether the polynomial turns back near the corners, as one fitted to the middle can."""
    r2 = ((camera.size / camera.focal) ** 2).sum() / 3
    return bool(1 + 3 * camera.radial[0] * r2 + 5 * camera.radial[1] * r2**2 < 0.3)


def _tie(solution: Solution, lenses: np.ndarray, term: str, units: np.ndarray | float) -> Solution:
    """Each camera takes its lens's median of `term`, measured in its `units`."""
    values = np.array([getattr(camera, term) for camera in solution.cameras]) / units
    medians = units * np.array([np.median(values[lenses == lens], 0) for lens in lenses])
    cameras = [replace(c, **{term: m}) for c, m in zip(solution.cameras, medians, strict=True)]
    return replace(solution, cameras=cameras)


def _sample(solution: Solution) -> Solution:
    points, views = solution.observations.T
    is_twice_seen = np.bincount(points)[points] < 3  # and so says little of a lens
    chosen = np.unique(points[rank_within(views, is_twice_seen, shuffled(points)) < _SAMPLED])
    kept = np.isin(points, chosen)
    observations = np.column_stack([np.searchsorted(chosen, points[kept]), views[kept]])
    fewer = solution.points[chosen], observations, solution.pixels[kept]
    return Solution(solution.placed, solution.cameras, *fewer, np.inf)


def _normalise(solution: Solution) -> Solution:
    """Round the origin, at the scale that the bundle's priors are for."""
    gaze = orbit.gaze_point(solution.cameras)
    scale = 2 / orbit.distance_to(solution.cameras, gaze)
    return solution.moved(compose(scale * np.eye(3), -scale * gaze))


def resolve_depth_reversal(solution: Solution) -> Solution:
    """From afar, an object looks the same as its inside-out twin turning the other way. Both are
    adjusted, and perspective decides."""
    middle, flip, cameras = np.median(solution.points, 0), np.array([1, 1, -1]), []
    radius = np.quantile(np.linalg.norm(solution.points - middle, axis=1), 0.75)
    if radius > _FROM_AFAR * orbit.distance_to(solution.cameras, middle):
        return solution
    for camera in solution.cameras:
        local = transform_points(camera.camera_from_world, middle)
        along_ray = np.eye(3) - 2 * np.outer(unit(local), unit(local))
        rotation = flip[:, None] * camera.world_from_camera[:3, :3] @ along_ray
        cameras.append(
            replace(camera, world_from_camera=compose(rotation, middle - rotation @ local))
        )
    twin = replace(solution, cameras=cameras, points=middle + flip * (solution.points - middle))
    both = [_normalise(start) for start in (solution, twin)]
    return _adjust(min(both, key=lambda start: _adjust(_adjust(_sample(start))).error_px))


def _adjust(
    solution: Solution, groups: dict[str, np.ndarray] | None = None, hold_cameras: bool = False
) -> Solution:
    table = np.column_stack(list(groups.values())) if groups else None
    start = Bundle.of(
        solution.cameras, [], solution.points, np.zeros(len(solution.points), int), table
    )
    focal = float(np.median([camera.focal for camera in solution.cameras]))
    bundle, error = adjusted(start, Observations.of(solution), focal, hold_cameras)
    return replace(solution, cameras=bundle.cameras, points=bundle.points, error_px=error)
