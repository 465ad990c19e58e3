"""Matches that say that the camera never moved: on captions, logos and time stamps that are burnt
into the frames, or on the room behind a turntable."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.vision import sift

Matches = dict[tuple[int, int], np.ndarray]

_CELLS = 32
_STILL = 0.001  # of the frame's width and height
_LEAST_SHARE = 0.3  # of the pairs
_TILES, _LEAST_TILES = 8, 12  # along a side; and how many of them a background fills
_SHIFTED = 0.005  # of the diagonal: how far a pan departs from a shift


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


def is_background_still(images: Sequence[np.ndarray]) -> bool:
    """Whether much of these frames, from all through a capture, differs by no more than a pan."""
    found, filled = [sift.detect(image, 900, 512) for image in images], []
    for i, j in itertools.combinations(range(len(images)), 2):
        matches, size = sift.match(found[i], found[j]), images[i].shape[1::-1]
        here, there = found[i].pixels[matches[:, 0]], found[j].pixels[matches[:, 1]]
        if len(matches) >= _LEAST_TILES:
            fits = cv2.estimateAffinePartial2D(
                here, there, None, cv2.RANSAC, _SHIFTED * np.hypot(*size)
            )[1]
            here = here[fits.ravel() > 0]
        filled.append(len(np.unique(np.floor(_TILES * here / size), axis=0)))
    return bool(np.quantile(filled, 0.25) >= _LEAST_TILES)
