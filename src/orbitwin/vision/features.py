"""Kinds of thing in the frames, by their DINOv2 tokens, and which kinds reach in from outside.

A hand comes in from the frame's edge, as the table and the wall do; the object's own surfaces stay
within the frame. That tells a hand from the lid that it holds, whatever its colour.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans2

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit

_COMPONENTS = 16
_KINDS = 14
_LEAST_PATCHES = 4
_LEAST_SHARE = 0.7


@dataclass(frozen=True)
class Patches:
    """What DINOv2 says of a whole picture."""

    keys: np.ndarray  # [h, w, 384]: 6 heads of 64. They also tell where in the picture a patch is.
    tokens: np.ndarray  # [h, w, 384]: they tell what it shows
    summary: np.ndarray  # [384]: the [CLS] key


@dataclass(frozen=True)
class FeatureMap:
    """A frame, patch by patch."""

    camera: Camera
    features: np.ndarray  # [h, w, 16]: the tokens' principal components
    reaching_in: np.ndarray  # [h, w]

    def cover(self, points: np.ndarray) -> np.ndarray:
        """Whether each point lies in a patch that reaches in, or outside the frame."""
        pixels, depth = self.camera.project(points)
        column, row = (
            (np.clip(pixels / self.camera.size, 0, 0.999) * self.reaching_in.shape[::-1])
            .astype(int)
            .T
        )
        return self.reaching_in[row, column] | ~self.camera.contains(pixels, depth)


def feature_maps(
    cameras: Sequence[Camera], grids: Sequence[np.ndarray], seed: int
) -> list[FeatureMap]:
    """`grids` are the frames' tokens, [h, w, C]."""
    tokens = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    middle = tokens.mean(0)
    axes = np.linalg.eigh(np.cov(unit(tokens - middle).T))[1][:, -_COMPONENTS:].astype(np.float32)
    features = [unit(grid - middle) @ axes for grid in grids]
    return [
        FeatureMap(*own)
        for own in zip(cameras, features, _reaching_in(features, seed), strict=True)
    ]


def _reaching_in(grids: Sequence[np.ndarray], seed: int) -> list[np.ndarray]:
    """For each grid, the patches of a kind that mostly touches the frame's edge."""
    features = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a kind may stay empty
        labels = kmeans2(unit(features), _KINDS, minit="++", rng=np.random.default_rng(seed))[1]
    ends = np.cumsum([grid[..., 0].size for grid in grids])[:-1]
    kinds = [
        own.reshape(grid.shape[:2]) for own, grid in zip(np.split(labels, ends), grids, strict=True)
    ]
    present, touching = np.zeros((2, _KINDS))
    for picture in kinds:
        for kind in range(_KINDS):
            regions = ndimage.label(picture == kind, np.ones((3, 3)))[0]
            sizes = np.bincount(regions.ravel())[1:]
            if sizes.max(initial=0) >= _LEAST_PATCHES:
                largest = regions == sizes.argmax() + 1
                present[kind] += 1
                touching[kind] += largest.sum() > largest[1:-1, 1:-1].sum()
    return [(touching > _LEAST_SHARE * present)[picture] for picture in kinds]
