"""Bounds on where an object can be: a convex polytope round its points, and its visual hull."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime.threads import in_parallel

_NORMALS = unit(np.array([d for d in product((-1, 0, 1), repeat=3) if any(d)], np.float32))


@dataclass(frozen=True)
class Hull:
    """The half-spaces of a bevelled box (26-DOP), along the world's axes and the principal ones."""

    normals: np.ndarray  # [S, 3]: outward
    offsets: np.ndarray  # [S]

    @staticmethod
    def around(points: np.ndarray, margin: float, share: float = 1) -> "Hull":
        """Each side has this `share` of the points within it."""
        principal = np.linalg.eigh(np.cov(points.T))[1]
        normals = np.vstack([_NORMALS, _NORMALS @ principal.T]).astype(np.float32)
        along = normals @ points.T
        return Hull(
            normals, margin + (along.max(1) if share == 1 else np.quantile(along, share, 1))
        )

    def grown(self, margin: float) -> "Hull":
        return Hull(self.normals, self.offsets + margin)

    def open_below(self) -> "Hull":
        kept = self.normals[:, 2] >= -0.1
        return Hull(self.normals[kept], self.offsets[kept])

    def contains(self, points: np.ndarray) -> np.ndarray:
        inside = np.ones(len(points), bool)
        for normal, limit in zip(self.normals, self.offsets, strict=True):
            inside &= points @ normal <= limit
        return inside

    def exits(self, origin: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """The multiple of each ray from `origin` at which it leaves the hull."""
        room, rates = self.offsets - self.normals @ origin, rays @ self.normals.T
        return (room / np.maximum(rates, 1e-9)).min(1, initial=np.inf, where=rates > 0)


def share_outside(points: np.ndarray, masks: Iterable[tuple[Camera, np.ndarray]]) -> np.ndarray:
    """[N]: of the masks whose frames hold a point, the share that miss it by over 2 pixels."""

    def look(view: tuple[Camera, np.ndarray]) -> np.ndarray:
        camera, mask = view
        seen = Projection.of(points, camera.at_size(np.array(mask.shape[::-1])))
        is_missed = ~seen.sample(ndimage.binary_dilation(mask, iterations=2))
        return np.array([seen.in_frame & is_missed, seen.in_frame])

    misses, framed = sum(in_parallel(look, masks), np.zeros((2, len(points)), np.int16))
    return misses / np.maximum(framed, 1)
