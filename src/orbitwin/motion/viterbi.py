"""The cheapest way through a table of costs, one choice for each view."""

from collections.abc import Sequence

import numpy as np


def cheapest_path(costs: np.ndarray, changes: Sequence[np.ndarray]) -> np.ndarray:
    """A column of `costs` [V, S] for each view. `changes` [S, S] are the costs between views."""
    total, choices = costs[0], []
    for cost, change in zip(costs[1:], changes, strict=True):
        options = total + change
        choices.append(options.argmin(1))
        total = options.min(1) + cost
    path = [total.argmin()]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return np.array(path[::-1])
