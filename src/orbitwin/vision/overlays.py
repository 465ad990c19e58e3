"""Captions, logos and time stamps that are burnt into the frames.

They match perfectly in every pair, and would say that the camera never moved.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

Matches = dict[tuple[int, int], np.ndarray]

_CELLS = 32
_STILL = 0.001  # of the frame's width and height
_LEAST_SHARE = 0.3  # of the pairs


def without_overlays(matched: Matches, places: Sequence[np.ndarray]) -> Matches:
    """`places` are each frame's features, as shares of its width and height."""
    cells, counts = {}, np.zeros(_CELLS**2 + 1)
    for (i, j), matches in matched.items():
        here, there = places[i][matches[:, 0]], places[j][matches[:, 1]]
        cell = np.minimum(here * _CELLS, _CELLS - 1).astype(int) @ [_CELLS, 1]
        cells[i, j] = np.where(np.abs(here - there).max(1) < _STILL, cell, -1)
        counts[np.unique(cells[i, j])] += 1
    persistent = counts[:-1].reshape(_CELLS, _CELLS) > _LEAST_SHARE * len(matched)
    fixed = np.append(ndimage.binary_dilation(persistent, np.ones((3, 3))), False)
    if fixed.mean() > 0.2:  # no caption is so large: the camera itself is fixed
        return matched
    return {pair: matches[~fixed[cells[pair]]] for pair, matches in matched.items()}
