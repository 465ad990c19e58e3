"""The axes that a shape's flat faces agree on: a Manhattan frame, as the mode of its normals."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from orbitwin.geometry.transforms import axes_around, unit

_SCATTER_RAD = np.radians(4)  # of the normals of a scanned plane
_STEP_RAD = np.radians(3)  # of the search; under the scatter, so that it misses no mode
_FARTHEST_RAD = np.radians(55)  # any direction is this near to one of a box's axes
_TILT_COST = 0.15  # the share of the area that must become square for each radian of tilt
_CLEAR_MODE = 1.5  # times the mean density; round things reach 1.3, and a bust on a plinth 2
_ELONGATED = 1.1  # a footprint's spread along over that across, below which it has no direction


def level_up(normals: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The direction near `up` for which most faces are level or plumb; with no flat faces, `up`.

    The `normals` [N, 3] are of either sign, and each stands for the same area.
    """
    axes = axes_around(up)

    def tilted(tilts: np.ndarray) -> np.ndarray:
        angle = np.linalg.norm(tilts, axis=-1, keepdims=True)
        return (np.sinc(angle / np.pi) * tilts) @ axes[:, :2].T + np.cos(angle) * up

    def cost(tilts: np.ndarray) -> np.ndarray:
        cosines = ((tilted(tilts) @ normals.T) ** 2).astype(np.float32)
        square = np.exp(np.minimum(cosines, 1 - cosines) / np.float32(-2 * _SCATTER_RAD**2))
        return _TILT_COST * np.linalg.norm(tilts, axis=-1) - square.mean(-1)

    steps = _STEP_RAD * np.arange(-(count := round(_FARTHEST_RAD / _STEP_RAD)), count + 1)
    tilts = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    start = tilts[cost(tilts).argmin()]
    simplex = start + _STEP_RAD * np.array([[0, 0], [1, 0], [0, 1]])
    return tilted(
        minimize(cost, start, method="Nelder-Mead", options={"initial_simplex": simplex}).x
    )


def square_axes(
    points: np.ndarray, normals: np.ndarray, up: np.ndarray, away: np.ndarray
) -> np.ndarray:
    """A rotation with the rows X, Y and `up`, where Y is the level axis that is nearest to `away`.

    The axes are the flat faces', else the footprint's. A round shape has Y along `away`.
    """
    ground = axes_around(up)[:, :2]
    wanted, bearing = _bearing(away @ ground), _commonest_bearing(normals @ ground)
    if bearing is None:
        spreads, directions = np.linalg.eigh(np.cov((points @ ground).T))
        bearing = _bearing(directions[:, 1]) if spreads[1] > _ELONGATED**2 * spreads[0] else wanted
    bearing += np.round((wanted - bearing) / (np.pi / 2)) * np.pi / 2
    y = ground @ [np.cos(bearing), np.sin(bearing)]
    return np.array([unit(np.cross(y, up)), y, up])


def _commonest_bearing(level_parts: np.ndarray) -> float | None:
    """Of the normals seen from above, up to quarter turns, so that a sloping roof votes too."""
    bearings, weights = np.arctan2(*level_parts.T[::-1]), (level_parts**2).sum(1)

    def density(bearing: float) -> float:
        return float(
            weights @ np.exp((np.cos(4 * (bearings - bearing)) - 1) / (4 * _SCATTER_RAD) ** 2)
        )

    tried = np.arange(0, np.pi / 2, _STEP_RAD)
    densities = np.array([density(bearing) for bearing in tried])
    if densities.max() <= _CLEAR_MODE * densities.mean():
        return None
    bounds = tried[densities.argmax()] + np.array([-_STEP_RAD, _STEP_RAD])
    return float(minimize_scalar(lambda bearing: -density(bearing), bounds=bounds).x)


def _bearing(direction: np.ndarray) -> float:
    return float(np.arctan2(direction[1], direction[0]))
