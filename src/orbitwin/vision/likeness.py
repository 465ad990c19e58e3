"""A nearest-neighbour classifier of DINOv2 tokens, taught by the pixels whose label is known."""

from collections.abc import Sequence

import cv2
import numpy as np

from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import in_parallel

_EXAMPLES = 1500  # tokens, of the object and of the rest
_SHARPNESS = 12.0  # log odds for a unit of cosine


def token_odds(tokens: Sequence[np.ndarray], known: np.ndarray) -> np.ndarray:
    """[V, H, W]: the log odds of the object, like `known`, which is 1 on it, -1 off it, or 0."""
    grids = [unit(grid.astype(np.float32)) for grid in tokens]
    shares = [
        cv2.resize(own, grid.shape[1::-1], interpolation=cv2.INTER_AREA)
        for own, grid in zip(known, grids, strict=True)
    ]

    def nearness(side: int) -> np.ndarray:
        least = 0.7 * max(0, *((side * own).max() for own in shares))
        examples = np.vstack([g[side * own > least] for g, own in zip(grids, shares, strict=True)])
        examples = examples[:: len(examples) // _EXAMPLES + 1]
        if not len(examples):
            return np.zeros(known.shape, np.float32)
        rank = len(examples) // 100 + 1
        cosines = in_parallel(
            lambda g: np.partition(g @ examples.T, -rank)[..., -rank].copy(), grids
        )
        return np.array([cv2.resize(own, known.shape[:0:-1]) for own in cosines])

    return _SHARPNESS * (nearness(1) - nearness(-1))
