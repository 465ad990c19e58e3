"""Damped non-linear least squares (Levenberg-Marquardt), for states of any type."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

State = TypeVar("State")


def minimise(
    state: State,
    cost: Callable[[State], float],
    step: Callable[[State, float], State],
    steps: int,
    damping: float = 1e-4,
    tolerance: float = 1e-3,
) -> State:
    """Try at most `steps` of `step(state, damping)`, until the cost changes by less than the share
    `tolerance`. A step that raises the cost is tried again with more damping.

    With no damping this is Gauss-Newton and every step is taken, which suits a cost whose
    correspondences and weights change from one step to the next.
    """
    current = cost(state)
    for _ in range(steps):
        trial = step(state, damping)
        gain = current - (after := cost(trial))
        if gain > 0 or damping == 0:
            state, current, damping = trial, after, damping / 10
        else:
            damping = 30 * damping + 1e-4
        if abs(gain) < tolerance * current:
            break
    return state


def damped_step(
    normal: np.ndarray, gradient: np.ndarray, damping: float, floor: float | np.ndarray
) -> np.ndarray:
    """Solve (H + damping diag(H) + floor) x = -g. The floor holds what the data leave free."""
    return -np.linalg.solve(normal + np.diag(damping * np.abs(np.diag(normal)) + floor), gradient)
