"""Bounds on where an object can be: a convex shell round its points, and its masks' cones."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit

_SIDES = unit(np.array([d for d in product((-1, 0, 1), repeat=3) if any(d)], np.float32))


@dataclass(frozen=True)
class Hull:
    """It has 52 sides: those of a box and its bevels, in two frames."""

    sides: np.ndarray  # [S, 3]: outward normals
    reach: np.ndarray  # [S]

    @staticmethod
    def around(points: np.ndarray, margin: float, share: float = 1) -> "Hull":
        """Each side has this `share` of the points within it."""
        principal = np.linalg.eigh(np.cov(points.T))[1]
        sides = np.vstack([_SIDES, _SIDES @ principal.T]).astype(np.float32)
        along = sides @ points.T
        return Hull(sides, margin + (along.max(1) if share == 1 else np.quantile(along, share, 1)))

    def grown(self, margin: float) -> "Hull":
        return Hull(self.sides, self.reach + margin)

    def open_below(self) -> "Hull":
        kept = self.sides[:, 2] >= -0.1
        return Hull(self.sides[kept], self.reach[kept])

    def contains(self, points: np.ndarray) -> np.ndarray:
        inside = np.ones(len(points), bool)
        for side, limit in zip(self.sides, self.reach, strict=True):
            inside &= points @ side <= limit
        return inside

    def exits(self, eye: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """The multiple of each ray at which it leaves."""
        return ((self.reach - self.sides @ eye) / np.maximum(rays @ self.sides.T, 1e-9)).min(
            1, initial=np.inf, where=rays @ self.sides.T > 0
        )


def share_outside(points: np.ndarray, masks: Iterable[tuple[Camera, np.ndarray]]) -> np.ndarray:
    """Of the masks whose frames hold each point. A mask may be of any size, and 2 pixels out."""
    misses, framed = np.zeros((2, len(points)))
    for whole, mask in masks:
        camera = whole.at_size(np.array(mask.shape[::-1]))
        pixels, depth = camera.project(points)
        (column, row), inside = camera.nearest_indices(pixels), camera.contains(pixels, depth)
        framed += inside
        misses += inside & ~ndimage.binary_dilation(mask, iterations=2)[row, column]
    return misses / np.maximum(framed, 1)
