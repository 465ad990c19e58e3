"""A tool's masks again, from the colours within and beside its fitted silhouettes.

SAM loses a blade that is seen edge on, and its edges are good to only a few pixels.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

_BINS = 24


def relabel(images: Sequence[np.ndarray], drawn: np.ndarray, hands: np.ndarray) -> np.ndarray:
    """[V, H, W], like the model's silhouettes `drawn`."""
    bins = np.array([_colour_bins(image) for image in images])
    inside, outside = (
        np.array([cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3) for mask in side])
        for side in (drawn, ~drawn)
    )
    tool, beside = (
        _density(bins[chosen & ~hands]) + 1e-7
        for chosen in (inside > 1, (outside > 2) & (outside < 12))
    )
    odds = np.clip(np.log(tool / beside), -4, 4).astype(np.float32)[bins]
    odds = np.array([cv2.GaussianBlur(view, (0, 0), 1) for view in odds])
    return (odds + np.minimum(inside, 3) - outside > 0) & ~hands


def _colour_bins(image: np.ndarray) -> np.ndarray:
    """By two axes of hue, which are finest near grey, and by brightness."""
    red, green, blue = cv2.split(np.log(image + np.float32(10)))
    first, second = (
        (_BINS / 2 * (1 + 0.999 * np.tanh(1.4 * hue))).astype(np.int16)
        for hue in (red - green, green - blue)
    )
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.int16) * _BINS // 256
    return (first * _BINS + second) * _BINS + grey


def _density(bins: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins, minlength=_BINS**3).reshape(_BINS, _BINS, _BINS)
    return ndimage.gaussian_filter(counts / max(counts.sum(), 1), (0.5, 0.5, 1)).ravel()
