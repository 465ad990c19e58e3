"""Where the pictures put the surface: two scores, swept along each vertex's normal.

Photo-consistency is the NCC of every pair of views that show the vertex, weighted by 1 - cos of the
angle between them. That is how much the pair says about depth, and it leaves out neighbouring
views, which agree on a reflection too. With patterns f, weights w and unit directions d,

    sum over pairs of w w' (1 - d.d') f f'  =  (sum w f)^2 - |sum w d f|^2,

so all pairs cost one pass over the views. The contour score is the share of the colour's change
that lies at each offset, in the views that see the vertex edge on. Both are averaged over the mesh,
so a patch has the surface's own shape.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.runtime.threads import f32, in_parallel, in_ranges, kernel
from orbitwin.sdf.refinement.plate import Plate
from orbitwin.sdf.refinement.views import GREY, UNIT, Shown, Views, project_line
from orbitwin.vision.patch_match import bilinear

_SAMPLES = 16  # which fill whole vector registers
_FEW_PAIRS = 3.0  # the sum of pair weights at which a score counts half
_FAINT_EDGE = 30.0  # grey levels, over RGB


@dataclass(frozen=True)
class Scores:
    values: np.ndarray  # [N, _SAMPLES]; sample _SAMPLES / 2 is at the vertex
    step: float  # pixels between samples

    def peaks(self, near: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """The best offsets within about `spread` of those `near`, and how sure each is: its
        height times its sharpness."""
        offsets, weights = _peaks(self.values, near / f32(self.step), f32(spread / self.step))
        return offsets * f32(self.step), weights / f32(self.step**2)


def score_consistency(plate: Plate, views: Views, shown: Shown, step: float, rings: int) -> Scores:
    count = len(plate.vertices)
    products, totals = np.empty((count, _SAMPLES), f32), np.empty(count, f32)
    mesh = plate.vertices, plate.normals * f32(step), plate.parts, shown.weights
    pictures = views.projections, views.centres, views.patterns, views.layout
    in_ranges(_correlate, count, *mesh, *pictures, products, totals)
    totals = plate.blurred(totals, rings) + f32(_FEW_PAIRS)
    return Scores(plate.blurred(products, rings) / totals[:, None], step)


def score_contours(
    plate: Plate, views: Views, shown: Shown, step: float, rings: int
) -> tuple[Scores, np.ndarray]:
    """Their mean, and how many views have a contour at each vertex."""
    between = step * (np.arange(_SAMPLES + 1, dtype=f32) - (_SAMPLES + 1) / 2)

    def profiles(view: int) -> np.ndarray:
        if not len(own := shown.contours[view]):
            return np.zeros((0, _SAMPLES), f32)
        points = plate.vertices[own, None] + between[:, None] * plate.normals[own, None]
        seen = views.project(view, points.reshape(-1, 3), plate.parts[own].repeat(len(between)))
        image, where = views.scene.views[view].image, seen[:, :2].reshape(len(own), -1, 2).copy()
        colours = cv2.remap(image, where, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        slopes = np.diff(colours.astype(f32), axis=1) / f32(step)
        energy = np.einsum("nkc,nkc->nk", slopes, slopes)
        return energy / (step * energy.sum(1, keepdims=True) + _FAINT_EDGE**2)

    sums = np.zeros((len(plate.vertices), _SAMPLES), f32)
    found = in_parallel(profiles, range(len(shown.contours)))
    for own, profile in zip(shown.contours, found, strict=True):
        sums[own] += profile
    counts = np.bincount(np.concatenate(shown.contours), minlength=len(sums)).astype(f32)
    counts = plate.blurred(counts, rings)
    return Scores(plate.blurred(sums, rings) / np.maximum(counts, 1e-6)[:, None], step), counts


@kernel
def _correlate(
    first: int,
    last: int,
    vertices: np.ndarray,
    steps: np.ndarray,
    parts: np.ndarray,
    weights: np.ndarray,
    projections: np.ndarray,
    centres: np.ndarray,
    patterns: np.ndarray,
    layout: np.ndarray,
    products: np.ndarray,
    totals: np.ndarray,
) -> None:
    """The sums over pairs: of their weighted products at each offset, and of their weights."""
    sums = np.empty((4, _SAMPLES), f32)
    for n in range(first, last):
        sums[:] = 0
        part, total, all_x, all_y, all_z = parts[n], f32(0), f32(0), f32(0), f32(0)
        for view in range(len(weights)):
            if weights[view, n] == 0:
                continue
            u0, v0, _, du, dv = project_line(projections[view, part], vertices, steps, n)
            x = centres[view, part, 0] - vertices[n, 0]
            y = centres[view, part, 1] - vertices[n, 1]
            z = centres[view, part, 2] - vertices[n, 2]
            weight = f32(weights[view, n]) / f32(255)
            scale = weight / math.sqrt(x * x + y * y + z * z)
            x, y, z = x * scale, y * scale, z * scale
            total, all_x, all_y, all_z = total + weight, all_x + x, all_y + y, all_z + z
            start, width = layout[view, 0], layout[view, 1]
            right, bottom = f32(width - 1), f32(layout[view, 2] - 1)
            for k in range(products.shape[1]):
                u = min(max(u0 + du * f32(k - _SAMPLES // 2), f32(0)), right)
                v = min(max(v0 + dv * f32(k - _SAMPLES // 2), f32(0)), bottom)
                value = (bilinear(patterns, start, width, u, v) - f32(GREY)) / f32(UNIT)
                sums[0, k] += weight * value
                sums[1, k] += x * value
                sums[2, k] += y * value
                sums[3, k] += z * value
        for k in range(_SAMPLES):
            products[n, k] = sums[0, k] ** 2 - sums[1, k] ** 2 - sums[2, k] ** 2 - sums[3, k] ** 2
        totals[n] = total * total - all_x * all_x - all_y * all_y - all_z * all_z


@kernel
def _peaks(scores: np.ndarray, near: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """In samples, by a parabola through the three round a local maximum."""
    offsets, weights = near.copy(), np.zeros(len(scores), f32)
    for n in range(len(scores)):
        best = f32(0)
        for k in range(1, _SAMPLES - 1):
            before, here, after = scores[n, k - 1], scores[n, k], scores[n, k + 1]
            merit = here / (1 + ((k - _SAMPLES // 2 - near[n]) / spread) ** 2)
            if here > max(before, after) and merit > best:
                best, sharpness = merit, 2 * here - before - after
                offsets[n] = k - _SAMPLES // 2 + (after - before) / (2 * sharpness)
                weights[n] = here * sharpness
    return offsets, weights
