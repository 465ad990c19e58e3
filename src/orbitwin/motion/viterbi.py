"""Viterbi's algorithm: the cheapest sequence of states, one for each view."""

from collections.abc import Sequence

import numpy as np


def cheapest_path(costs: np.ndarray, transitions: Sequence[np.ndarray]) -> np.ndarray:
    """A column of `costs` [V, S] for each view. `transitions` [S, S] lie between views."""
    total, choices = costs[0], []
    for cost, transition in zip(costs[1:], transitions, strict=True):
        options = total + transition
        choices.append(options.argmin(1))
        total = options.min(1) + cost
    path = [total.argmin()]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return np.array(path[::-1])
