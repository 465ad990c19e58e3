"""Bending each frame onto the others, to a fraction of a pixel.

Errors of camera, shutter and surface put a point a pixel or two apart from frame to frame, and an
average is then blurred. As in Zhou and Koltun (2014), each frame gets a smooth warp, found by turns
with the surface's colour. Here the warp is Lucas-Kanade flow, on band-passed pictures so that light
and gloss do not count.
"""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from orbitwin.mesh.views import Sighting
from orbitwin.runtime.threads import f32, in_parallel
from orbitwin.vision.pictures import sample_bilinear

_BLURS_PX = 1.6, 1.0, 0.7, 0.6  # from step to step
_CELL, _WINDOW = 1.5, 0.8  # of the tessellation's edge; cells
_LEAST_CELL_PX = 10  # fewer pixels would let the flow follow noise and aliasing
_LEAST_WEIGHT = 0.01  # of the best frame's, for a vertex to take part
_NOISE = 0.5  # grey levels after the band-pass, which leaves plain surface unmoved
_MOST_CONTRAST = 1.3  # beyond it lies a highlight, not sharpness
_PULL = 0.03  # of the flow towards none, which holds it along a straight edge


def align(sightings: Sequence[Sighting], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's flow at the vertices [V, N, 2], and its contrast there against the frames'
    mean [V, N]: above 1 where it is sharper, and near 0 where it shows something else."""
    is_used = weights > _LEAST_WEIGHT * weights.max(0)
    warps = [_Warp(s, np.flatnonzero(used)) for s, used in zip(sightings, is_used, strict=True)]
    weights = weights * is_used / np.maximum((weights * is_used).sum(0), 1e-20)
    for blur in _BLURS_PX:
        mean = np.zeros(weights.shape[1], np.float32)
        samples = in_parallel(partial(_Warp.sample, blur=blur), warps)
        for warp, own, greys in zip(warps, weights, samples, strict=True):
            mean[warp.used] += own[warp.used] * greys
        list(in_parallel(partial(_Warp.step, mean=mean, most=blur), warps))
    found = np.array(list(in_parallel(_Warp.at_vertices, warps)))
    return found[..., :2], found[..., 2]


class _Warp:
    def __init__(self, sighting: Sighting, used: np.ndarray) -> None:
        self.sighting, self.used = sighting, used
        self.cell = max(_CELL * sighting.edge_px, _LEAST_CELL_PX)
        self.pixels = sighting.pixels[used] - sighting.corner
        shape = (np.array(sighting.grey.shape) / self.cell).astype(int) + 1
        self.cells = (self.pixels / self.cell).astype(int) @ (1, shape[1])
        self.grid = np.zeros((*shape, 3), np.float32)  # flow and contrast

    def sample(self, blur: float) -> np.ndarray:
        narrow = cv2.GaussianBlur(self.sighting.grey.astype(np.float32), (0, 0), blur)
        band = narrow - cv2.blur(narrow, (2 * round(3 * blur) + 1,) * 2)
        at = self.pixels + sample_bilinear(self.grid, self.pixels / self.cell)[:, :2]
        offsets = f32([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])
        left, right, above, below = (sample_bilinear(band, at + offset)[:, 0] for offset in offsets)
        self.greys, self.slopes = (left + right + above + below) / 4, (right - left, below - above)
        return self.greys

    def step(self, mean: np.ndarray, most: float) -> None:
        (x, y), mean = self.slopes, mean[self.used]
        error = mean - self.greys
        terms = x * x, x * y, y * y, x * error, y * error, mean * self.greys, mean**2, self.greys**2
        # The band-pass reaches across depth edges, to what lies behind.
        clear = np.clip(self.sighting.to_edge[self.used] / (2 * most) - 1, 0, 1)
        sums = [np.bincount(self.cells, clear * term, self.grid[..., 0].size) for term in terms]
        grids = f32(sums).T.reshape(*self.grid.shape[:2], -1)
        xx, xy, yy, xe, ye, both, expected, seen = cv2.split(
            cv2.GaussianBlur(grids, (0, 0), _WINDOW)
        )
        floor = _NOISE**2 * max(len(self.used), 1) / max(len(np.unique(self.cells)), 1)
        # What the mean does not explain, such as a highlight, must not move the frame.
        pull = _PULL * (xx + yy) + (floor + 0.1 * (seen + expected - 2 * both)) / most**2
        xx, yy = xx + pull, yy + pull
        xe, ye = xe - pull * self.grid[..., 0], ye - pull * self.grid[..., 1]
        step = np.dstack([yy * xe - xy * ye, xx * ye - xy * xe]) / (xx * yy - xy**2)[..., None]
        self.grid[..., :2] += np.clip(step, -most, most)
        floor *= 4
        correlation = (both + floor).clip(0) / np.sqrt((seen + floor) * (expected + floor))
        self.grid[..., 2] = correlation * np.minimum(
            (both + floor) / (expected + floor), _MOST_CONTRAST
        )

    def at_vertices(self) -> np.ndarray:
        return sample_bilinear(self.grid, (self.sighting.pixels - self.sighting.corner) / self.cell)
