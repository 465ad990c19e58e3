"""Silhouettes that take in a plain moving part, which has no points to prompt SAM with.

DINOv2's tokens say which patches are like the root's; colours learned from them give the edges.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from orbitwin.geometry.transforms import unit
from orbitwin.vision.features import FeatureMap

_BINS = 16
_SHARPNESS = 12.0  # of the patches' verdict, for a unit of cosine


def grow_by_likeness(
    looks: Sequence[FeatureMap], images: Sequence[np.ndarray], known: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """All of the object that hangs on the pixels `known` to be its, at the images' size."""
    inside, outside = [], []
    for look, pixels in zip(looks, known, strict=True):
        share = cv2.resize(
            pixels.astype(np.float32), look.reaching_in.shape[::-1], interpolation=cv2.INTER_AREA
        )
        edge = np.pad(np.zeros(np.array(share.shape) - 4, bool), 2, constant_values=True)
        inside.append((share > 0.95 * share.max()) & ~look.reaching_in)
        outside.append((edge | look.reaching_in) & ~ndimage.binary_dilation(share > 0))
    if not (np.any(inside) and np.any(outside)):
        return list(known)
    masks = _sharpened(_likeness(looks, inside, outside), images)
    return [
        ndimage.binary_propagation(mask & ndimage.binary_erosion(pixels), mask=mask)
        for mask, pixels in zip(masks, known, strict=True)
    ]


def _likeness(
    looks: Sequence[FeatureMap], inside: Sequence[np.ndarray], outside: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """[h, w] for each look: the log odds that a patch is the object's, given some that are or not.

    A lid that only some frames show lies `outside` the still points, and must not teach that it is
    no part. So the outside is known by few, large groups of patches: the frames' edges.
    """
    own, other = (
        unit(
            np.concatenate(
                [look.features[chosen] for look, chosen in zip(looks, side, strict=True)]
            )
        )
        for side in (inside, outside)
    )
    own, other = (examples[:: len(examples) // 1500 + 1] for examples in (own, other))

    def nearness(features: np.ndarray, examples: np.ndarray) -> np.ndarray:
        rank = len(examples) // 100 + 1
        return np.partition(unit(features) @ examples.T, -rank, axis=-1)[..., -rank]

    return [
        _SHARPNESS * (nearness(look.features, own) - nearness(look.features, other))
        for look in looks
    ]


def _sharpened(odds: Sequence[np.ndarray], images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Masks at the size of the `images`, from the patches' log odds."""
    bins = [(image // (256 // _BINS)).astype(int) @ [_BINS**2, _BINS, 1] for image in images]
    priors = [
        cv2.resize(np.clip(own, -3, 3), b.shape[::-1]) for own, b in zip(odds, bins, strict=True)
    ]
    near = [
        cv2.resize(ndimage.binary_dilation(own > 0, iterations=3).astype(np.float32), b.shape[::-1])
        for own, b in zip(odds, bins, strict=True)
    ]
    beliefs = [expit(prior) for prior in priors]
    for _ in range(3):
        counts = np.zeros((2, _BINS**3))
        for belief, colours, weight in zip(beliefs, bins, near, strict=True):
            for row, share in zip(counts, (belief > 0.9, (belief < 0.1) * weight), strict=True):
                row += np.bincount(colours.ravel(), share.ravel(), _BINS**3)
        counts = ndimage.gaussian_filter(counts.reshape(2, _BINS, _BINS, _BINS), (0, 0.5, 0.5, 0.5))
        own, other = counts.reshape(2, -1) / (counts.sum((1, 2, 3))[:, None] + 1) + 1e-6
        by_colour = np.clip(logit(own / (own + other)), -5, 2.8).astype(np.float32)
        beliefs = [
            expit(prior + cv2.GaussianBlur(by_colour[colours], (0, 0), 1))
            for prior, colours in zip(priors, bins, strict=True)
        ]
    # Well inside the object, a colour that the background also has says nothing.
    cores = [
        cv2.resize(ndimage.grey_erosion(own, 3), b.shape[::-1])
        for own, b in zip(odds, bins, strict=True)
    ]
    return [(belief > 0.5) | (core > 0) for belief, core in zip(beliefs, cores, strict=True)]
