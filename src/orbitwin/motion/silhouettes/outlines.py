"""The masks' outlines, and how far primitives are from them.

There are two kinds of residual, in pixels: how far a point of a mask lies outside the nearest
primitive's rim, and how far a point of a rim lies outside the mask. Both are differentiated as if
the rim's point were fixed on its primitive, which is exact, since it is an extreme one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit
from orbitwin.motion.silhouettes.primitives import SHAPE, Primitives
from orbitwin.motion.tracks import Tracks
from orbitwin.runtime.threads import kernel
from orbitwin.vision import pictures

SIDE = 384  # pixels of each view's window, which the largest masks nearly fill
_SPACING, _INNER_SPACING = 5, 20  # pixels between points: along an outline, and within it
_OCCLUDER_PX = 4  # nearer than this to an occluder, an outline may be the occluder's
_CORNERS = 16  # of a rim


# Kinds of point: on the outline, within it, and where a moving part covers the root.
EDGE, INNER, COVERED = 1, 0, -1
_COVERED_SPACING, _COVERED_REACH = 8, 40.0  # pixels; further from any part, it is a reflection


@dataclass(frozen=True)
class Comparison:
    costs: np.ndarray  # [B]
    grams: np.ndarray  # [B, N, 14, 14]: of derivatives by each primitive, with the residual last
    gaps: np.ndarray  # [B, K]: how far each of the masks' points lies outside the primitives
    owners: np.ndarray  # [B, K]: its nearest primitive
    depths: np.ndarray  # [B, K]: of that primitive's rim there


@dataclass(frozen=True)
class Outlines:
    lenses: np.ndarray  # [V, 3]: each window's focal length and centre
    # [V, K, 5]: a pixel, its weight, its kind, and the gap that it has anyway
    points: np.ndarray
    distances: np.ndarray  # [V, SIDE, SIDE]: outside all that may be the object, signed
    masks: np.ndarray  # [V, SIDE, SIDE]
    spacing: float = _SPACING
    tracks: Tracks | None = None  # within the masks, each ray in its camera's frame

    @staticmethod
    def of(
        masks: np.ndarray,
        occluders: np.ndarray,
        cameras: Sequence[Camera],
        covered: np.ndarray | None = None,
    ) -> "Outlines":
        """All [V, H, W], of the `cameras`' whole frames."""
        cameras = [camera.at_size(np.array(masks.shape[:0:-1])) for camera in cameras]
        boxes = np.array([cv2.boundingRect(mask.astype(np.uint8)) for mask in masks])
        extents = boxes[:, 2:] / [camera.focal for camera in cameras]
        focal = 0.9 * SIDE / max(np.quantile(extents.max(1), 0.95), 1e-3)
        lenses, points, distances, insides = [], [], [], []
        for mask, occluder, camera, box in zip(masks, occluders, cameras, boxes, strict=True):
            middle = (box[:2] + box[2:] / 2 - camera.centre) / camera.focal
            lenses.append([focal, *(SIDE / 2 - focal * middle)])
            window = _window(lenses[-1])
            beyond = np.pad(occluder[2:-2, 2:-2], 2, constant_values=True)
            inside, hidden = (
                pictures.resampled(np.uint8(255) * own, camera, window) for own in (mask, beyond)
            )
            inside *= hidden <= 127
            insides.append(inside > 127)
            points.append(_sample(inside, hidden > 127))
            if covered is not None:
                moved = pictures.resampled(np.uint8(255) * covered[len(points) - 1], camera, window)
                moved = _grid(
                    np.minimum(moved, inside) > 127, _COVERED_SPACING, COVERED, _COVERED_REACH
                )
                points[-1] = np.vstack([points[-1], moved])
            distances.append(_signed_distance(np.maximum(inside, hidden) > 127))
        most = max(map(len, points))
        padded = np.array([np.pad(own, ((0, most - len(own)), (0, 0))) for own in points])
        return Outlines(np.array(lenses), padded, np.array(distances), np.array(insides))

    @property
    def middles(self) -> np.ndarray:
        """[V, 2]: of the masks, in normalised coordinates."""
        pixels, weights = self.points[..., :2], self.points[..., 2:3] + 1e-9
        return ((pixels * weights).sum(1) / weights.sum(1) - self.lenses[:, 1:]) / self.lenses[
            :, :1
        ]

    def window(self, view: int) -> Camera:
        return _window(self.lenses[view])

    def in_views(self, views: np.ndarray) -> "Outlines":
        lenses, points, distances = self.lenses[views], self.points[views], self.distances[views]
        tracks = self.tracks.in_views(views) if self.tracks and all(np.diff(views) > 0) else None
        return Outlines(lenses, points, distances, self.masks[views], self.spacing, tracks)

    def without_covered(self) -> "Outlines":
        points = self.points.copy()
        points[..., 2] *= points[..., 3] != COVERED
        return replace(self, points=points)

    def thinned(self, stride: int) -> "Outlines":
        points = self.points[:, ::stride] * (1, 1, stride, 1, 1)
        return replace(self, points=points, spacing=stride * self.spacing)

    def unexplained(self, gaps: np.ndarray, least: float) -> "Outlines":
        """With the points to which other primitives leave `gaps` [V, K] over the `least`."""
        chosen, points = gaps > least, np.dstack([self.points[..., :4], gaps])
        order = np.argsort(~chosen, 1, kind="stable")[:, : chosen.sum(1).max()]
        points[..., 2] *= chosen
        return replace(self, points=np.take_along_axis(points, order[..., None], 1))

    def compare(
        self,
        vectors: np.ndarray,
        shape: Primitives,
        views: np.ndarray,
        noise: float,
        differentiate: bool = True,
    ) -> Comparison:
        """The `shape`'s `vectors` [B, N, 4, 3], in the cameras of the `views` [B]. The loss is
        Cauchy's, with `noise` in pixels."""
        grams = np.zeros((len(views) * differentiate, len(shape), SHAPE + 1, SHAPE + 1))
        matches = np.zeros((len(views), self.points.shape[1], 3))
        seen = self.lenses, self.points, self.distances, float(self.spacing), float(noise)
        costs = _compare(vectors, shape.roundness, shape.parts, views, *seen, grams, matches)
        return Comparison(
            costs, grams, matches[..., 0], matches[..., 1].astype(int), matches[..., 2]
        )


def draw(vectors: np.ndarray, roundness: np.ndarray, camera: Camera) -> np.ndarray:
    """The mask of primitives whose `vectors` [N, 4, 3] are in the `camera`'s frame."""
    mask, rims = np.zeros(camera.shape, np.uint8), np.empty((len(vectors), _CORNERS + 1, 9))
    for own, rounded, rim in zip(vectors, roundness, rims, strict=True):
        _trace_rim(own, rounded, np.array([1.0, 0, 0]), rim)
    rims[..., 2] = 1
    pixels = replace(camera, world_from_camera=np.eye(4)).project(rims[..., :3].reshape(-1, 3))[0]
    for rim in (16 * np.clip(pixels - 0.5, -1e4, 1e4)).astype(np.int32).reshape(len(rims), -1, 2):
        cv2.fillConvexPoly(mask, rim, 1, shift=4)
    return mask > 0


def _window(lens: Sequence[float]) -> Camera:
    size = np.full(2, SIDE)
    return Camera(np.eye(4), np.full(2, lens[0]), np.array(lens[1:]), np.zeros(2), size)


def _sample(inside: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    mask, soft = (inside > 127).astype(np.uint8), cv2.GaussianBlur(inside / 255, (0, 0), 1)
    contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    x, y = np.concatenate([np.zeros((0, 1, 2), int), *contours])[::_SPACING, 0].T
    normals = -unit(np.column_stack([np.gradient(soft, axis=k)[y, x] for k in (1, 0)]))
    hidden = np.pad(hidden[1:-1, 1:-1], 1, constant_values=True)
    is_free = ~ndimage.maximum_filter(hidden, 2 * _OCCLUDER_PX + 1)[y, x]
    pixels, kinds = np.column_stack([x, y]) + 0.5 + normals / 2, np.where(is_free, EDGE, INNER)
    outline = np.column_stack([pixels, np.ones(len(x)), kinds, np.full(len(x), np.inf)])
    return np.vstack([outline, _grid(mask, _INNER_SPACING, INNER, np.inf)])


def _grid(mask: np.ndarray, spacing: int, kind: int, reach: float) -> np.ndarray:
    pixels = spacing * np.argwhere(mask.T[::spacing, ::spacing]) + 0.5
    return np.column_stack([pixels, np.tile([1, kind, reach], (len(pixels), 1))])


def _signed_distance(mask: np.ndarray) -> np.ndarray:
    outside, inside = (
        cv2.distanceTransform(own.astype(np.uint8), cv2.DIST_L2, 5) for own in (~mask, mask)
    )
    return cv2.GaussianBlur(np.minimum(outside - inside, SIDE) + mask - np.float32(0.5), (3, 3), 0)


@kernel
def _trace_rim(v: np.ndarray, roundness: float, lens: np.ndarray, rim: np.ndarray) -> None:
    """Each corner's pixel, its depth, its weights on the half axes, and theirs by the roundness."""
    z = max(v[0, 2], 1e-3)
    cx, cy, xx, xy, yy = v[0, 0] / z, v[0, 1] / z, 1e-12, 0.0, 1e-12
    for a in range(1, 4):
        x, y = v[a, 0] - cx * v[a, 2], v[a, 1] - cy * v[a, 2]
        xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
    root = np.sqrt(max(xx * yy - xy * xy, 0))
    for k in range(_CORNERS):  # directions that would be even if the primitive looked round
        cos, sin = _COS[k], _SIN[k]
        gx, gy, x, y = (yy + root) * cos - xy * sin, (xx + root) * sin - xy * cos, cx, cy
        for _ in range(2):  # the tangent plane goes through the eye and the point that it touches
            gz, length = -(gx * x + gy * y), 1e-60
            for a in range(3):
                rim[k, 3 + a] = gx * v[1 + a, 0] + gy * v[1 + a, 1] + gz * v[1 + a, 2]
                length += rim[k, 3 + a] ** 2
            x, y, z, length = v[0, 0], v[0, 1], v[0, 2], np.sqrt(length)
            for a in range(3):
                corner = np.sign(rim[k, 3 + a])
                rim[k, 6 + a] = rim[k, 3 + a] / length - corner
                rim[k, 3 + a] = w = corner + roundness * rim[k, 6 + a]
                x, y, z = x + w * v[1 + a, 0], y + w * v[1 + a, 1], z + w * v[1 + a, 2]
            z = max(z, 1e-3)
            x, y = x / z, y / z
        rim[k, 0], rim[k, 1], rim[k, 2] = lens[0] * x + lens[1], lens[0] * y + lens[2], z
    rim[_CORNERS] = rim[0]


_COS, _SIN = (f(2 * np.pi * (np.arange(_CORNERS) + 0.3) / _CORNERS) for f in (np.cos, np.sin))


@kernel
def _nearest_on_rim(
    rims: np.ndarray, n: int, x: float, y: float
) -> tuple[float, float, float, float]:
    """The signed distance, the place along the rim, and the outward direction."""
    least, place, gx, gy, sign = 1e30, 0.0, 1.0, 0.0, -1.0
    for k in range(_CORNERS):
        dx, dy = x - rims[n, k, 0], y - rims[n, k, 1]
        ex, ey = rims[n, k + 1, 0] - rims[n, k, 0], rims[n, k + 1, 1] - rims[n, k, 1]
        length = ex * ex + ey * ey + 1e-9
        if length > 0.25 and dx * ey > dy * ex:
            sign = 1.0
        t = min(max((dx * ex + dy * ey) / length, 0.0), 0.999)
        dx, dy = dx - t * ex, dy - t * ey
        if dx * dx + dy * dy < least:
            least, place, gx, gy = dx * dx + dy * dy, k + t, dx, dy
    gap = np.sqrt(least + 1e-12)
    gap *= (
        1.0
        if gap > abs(rims[n, 0, 0] - rims[n, 8, 0]) + abs(rims[n, 0, 1] - rims[n, 8, 1])
        else sign
    )
    return gap, place, gx / gap, gy / gap


@kernel
def _compare(
    vectors: np.ndarray,
    roundness: np.ndarray,
    parts: np.ndarray,
    views: np.ndarray,
    lenses: np.ndarray,
    points: np.ndarray,
    distances: np.ndarray,
    spacing: float,
    noise: float,
    grams: np.ndarray,
    matches: np.ndarray,
) -> np.ndarray:
    count, costs, row = len(roundness), np.zeros(len(views)), np.empty(SHAPE + 1)
    rims, bounds = np.empty((count, _CORNERS + 1, 9)), np.empty((count, 5))
    # A residual: its primitive and place on the rim, value, derivative by that pixel, and weight.
    found = np.empty((points.shape[1] + 4 * _CORNERS * count + 4000, 6))
    for b, view in enumerate(views):
        lens, total = lenses[view], 0
        for n in range(count):
            _trace_rim(vectors[b, n], roundness[n], lens, rims[n])
            for k in range(2):
                bounds[n, k], bounds[n, 2 + k] = rims[n, :, k].min(), rims[n, :, k].max()
        nearest = 0
        for p in range(points.shape[1]):
            x, y, weight = points[view, p, 0], points[view, p, 1], points[view, p, 2]
            if weight == 0:
                break
            is_covered, best, before = points[view, p, 3] == COVERED, (1e9, 0.0, 0.0, 0.0), -1
            if not is_covered:  # the last point's primitive is a good first bound
                best, before = _nearest_on_rim(rims, nearest, x, y), nearest
            for n in range(count):
                off = max(bounds[n, 0] - x, x - bounds[n, 2], bounds[n, 1] - y, y - bounds[n, 3])
                if off < best[0] and n != before and (parts[n] > 0 or not is_covered):
                    trial = _nearest_on_rim(rims, n, x, y)
                    if trial[0] < best[0]:
                        best, nearest = trial, n
            gap, place, gx, gy = best
            k, t = int(place), place - int(place)
            z = 1 / ((1 - t) / rims[nearest, k, 2] + t / rims[nearest, k + 1, 2])
            matches[b, p, 0], matches[b, p, 1], matches[b, p, 2] = (
                min(gap, points[view, p, 4]),
                nearest,
                z,
            )
            if gap > points[view, p, 4]:
                costs[b] += weight * np.log(1 + (points[view, p, 4] / noise) ** 2)
            elif gap > 0 or points[view, p, 3] == EDGE:
                found[total] = float(nearest), place, gap, -gx, -gy, weight
                total += 1
        for n in range(count):
            for k in range(_CORNERS):
                ex, ey = rims[n, k + 1, 0] - rims[n, k, 0], rims[n, k + 1, 1] - rims[n, k, 1]
                length = np.sqrt(ex * ex + ey * ey)
                samples = min(int(length / spacing) + 1, 24, len(found) - total)
                for sample in range(samples):
                    t = (sample + 0.5) / samples
                    x, y = rims[n, k, 0] + t * ex - 0.5, rims[n, k, 1] + t * ey - 0.5
                    u, v = min(max(x, 0.0), SIDE - 1.001), min(max(y, 0.0), SIDE - 1.001)
                    j, i = int(u), int(v)
                    first, right = distances[view, i, j], distances[view, i, j + 1]
                    gx, gy = float(right - first), float(distances[view, i + 1, j] - first)
                    gap, beyond = first + gx * (u - j) + gy * (v - i), abs(x - u) + abs(y - v)
                    if gap > 0:
                        gx, gy = gx + np.sign(x - u), gy + np.sign(y - v)
                        weight = min(length, SIDE) / samples / _SPACING
                        found[total] = float(n), k + t, gap + beyond, gx, gy, weight
                        total += 1
        for r in range(total):
            square, n, k = (found[r, 2] / noise) ** 2, int(found[r, 0]), int(found[r, 1])
            costs[b] += found[r, 5] * np.log(1 + square)
            if not len(grams):
                continue
            t = found[r, 1] - k
            x = (1 - t) * rims[n, k, 0] + t * rims[n, k + 1, 0] - lens[1]
            y = (1 - t) * rims[n, k, 1] + t * rims[n, k + 1, 1] - lens[2]
            z = 1 / ((1 - t) / rims[n, k, 2] + t / rims[n, k + 1, 2])
            t *= z / rims[n, k + 1, 2]
            row[0], row[1] = found[r, 3] * lens[0] / z, found[r, 4] * lens[0] / z
            row[2], row[12], row[13] = -(found[r, 3] * x + found[r, 4] * y) / z, 0, found[r, 2]
            for a in range(3):
                w = (1 - t) * rims[n, k, 3 + a] + t * rims[n, k + 1, 3 + a]
                by_roundness = (1 - t) * rims[n, k, 6 + a] + t * rims[n, k + 1, 6 + a]
                for c in range(3):
                    row[3 + 3 * a + c] = w * row[c]
                    row[12] += by_roundness * vectors[b, n, 1 + a, c] * row[c]
            weight = found[r, 5] / (1 + square) / noise**2
            for i in range(SHAPE + 1):
                for j in range(SHAPE + 1):
                    grams[b, n, i, j] += weight * row[i] * row[j]
    return costs
