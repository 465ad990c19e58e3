"""Depth maps for a set of pinhole views: PatchMatch from coarse to fine, kept where views agree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.runtime.threads import f32, in_parallel, kernel, with_progress
from orbitwin.vision import patch_match, pictures

_SOURCES = 4
_CHECKED_VIEWS = 8
_BEST_ANGLE_DEG = 13
LEAST_SPAN_DEG = 25  # of all the views: about twice that, so that a depth can be confirmed
_MAX_COST = 0.5
_UNKNOWN = f32(-1e9)  # as an inverse depth
_MAX_DISAGREEMENT = 1.25  # pixels of the picture that was matched


@dataclass(frozen=True)
class DepthView:
    camera: Camera  # a pinhole, of the image
    image: np.ndarray  # [H, W, 3], sRGB bytes
    depth: np.ndarray  # [H/2, W/2], along the optical axis; 0 where unknown
    support: np.ndarray  # [H/2, W/2]: how many other views found the same point

    @property
    def depth_camera(self) -> Camera:
        return self.camera.resized(0.5)

    def moved(self, new_from_world: np.ndarray) -> "DepthView":
        scale = np.float32(np.cbrt(np.linalg.det(new_from_world)))
        return replace(self, camera=self.camera.moved(new_from_world), depth=self.depth * scale)

    def small_image(self) -> np.ndarray:
        """[H/2, W/2, 3], from 0 to 1."""
        return pictures.shrunk(self.image, 2).astype(np.float32) / 255

    def points(self) -> np.ndarray:
        """[H/2, W/2, 3] in the world."""
        local = self.depth_camera.slopes() * self.depth[..., None]
        return transform_points(self.camera.world_from_camera.astype(np.float32), local)

    def beyond(self, points: np.ndarray) -> np.ndarray:
        """How far behind each world point stereo found a surface; NaN where it found none."""
        pixels, depth = self.depth_camera.project(points)
        column, row = self.depth_camera.nearest_indices(pixels)
        known = self.depth_camera.contains(pixels, depth) & (self.depth[row, column] > 0)
        return np.where(known, self.depth[row, column] - depth, np.nan)


def blank(image: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A picture for stereo, without what does not move with the object."""
    return np.where(inside[..., None], image, np.uint8(128))


def measure_depth(
    images: Sequence[np.ndarray],
    cameras: Sequence[Camera],
    target: np.ndarray,
    levels: int,
    seed: int,
    angle_deg: float = _BEST_ANGLE_DEG,
    details: Sequence[np.ndarray] = (),
) -> list[DepthView]:
    """`target` is the point that the cameras look at, and `angle_deg` the best one between two.
    With `details` [H/2, W/2] for each view, only those are matched at the full size."""
    partners = [_partners(cameras, target, view, angle_deg) for view in range(len(cameras))]
    factors = [2**level for level in reversed(range(levels))]

    def match(view: int) -> list[np.ndarray]:
        distance = np.linalg.norm(cameras[view].position - target)
        inverse_range = 0.02 / distance, 4 / distance
        chosen = [view, *partners[view][:_SOURCES]]
        greys = [cv2.cvtColor(images[k], cv2.COLOR_RGB2GRAY) for k in chosen[1:]]
        height, width = np.array(cameras[view].shape) // (2 * factors[0])
        inverse = np.random.default_rng(seed).uniform(0.3, 1.7, (height, width)) / distance
        planes = patch_match.Planes.facing(inverse)
        depths = []
        for factor in factors:
            first = factor == factors[0]
            if not first:
                planes = planes.doubled(
                    details[view] if details and factor == 1 else np.array(True)
                )
            own, *others = (cameras[k].resized(1 / factor) for k in chosen)
            texels = [patch_match.packed(pictures.shrunk(grey, factor)) for grey in greys]
            patch_match.refine_planes(
                planes,
                pictures.shrunk(images[view], factor),
                own,
                list(zip(texels, others, strict=True)),
                inverse_range,
                5 if first else 1 if factor == 1 else 2,
                first,
                seed + view,
            )
            inverse = planes.values[..., 0]
            depths.append(np.where((planes.cost < _MAX_COST) & (inverse > 0), inverse, _UNKNOWN))
        return depths

    matched = with_progress(match, range(len(images)), "depth")

    def confirm(view: int) -> DepthView:
        depth = np.zeros_like(matched[view][-1])
        support = np.zeros(depth.shape, np.uint8)
        for level, factor in reversed(list(enumerate(factors))):
            own = cameras[view].resized(0.5 / factor)
            agreeing = np.zeros(own.shape, np.uint8)
            for k in partners[view]:
                other = cameras[k].resized(0.5 / factor)
                relative = other.matrix @ (other.camera_from_world @ own.world_from_camera)[:3]
                relative[:, :3] = relative[:, :3] @ np.linalg.inv(own.matrix)
                baseline = np.linalg.norm(other.position - own.position)
                tolerance = _MAX_DISAGREEMENT / (2 * other.focal[0] * baseline)
                _count_agreement(
                    matched[view][level], matched[k][level], f32(relative), f32(tolerance), agreeing
                )
            if factor == 1:
                depth, support = (
                    np.where(agreeing >= 2, 1 / matched[view][level], 0),
                    agreeing * (agreeing >= 2),
                )
            else:
                # Plain surfaces match only in larger patches, which fill the gaps with less say.
                gap = (support == 0) & pictures.enlarged(agreeing >= 3, factor)
                inverse = np.where(matched[view][level] > 0, matched[view][level], np.nan)
                smooth = 1 / cv2.resize(inverse, depth.shape[::-1])
                gap &= np.abs(smooth / pictures.enlarged(1 / inverse, factor) - 1) < 0.005 * factor
                depth[gap], support[gap] = smooth[gap], 1
        return DepthView(cameras[view], images[view], depth, support)

    return list(in_parallel(confirm, range(len(images))))


def _partners(
    cameras: Sequence[Camera], target: np.ndarray, view: int, best_deg: float
) -> list[int]:
    """Views at a useful angle and a like distance, on all sides of this one, the best first."""
    offsets = np.array([camera.position for camera in cameras]) - target
    angle = orbit.angles_deg(cameras, target)[view]
    distance = np.linalg.norm(offsets, axis=1)
    merit = -(np.log(np.maximum(angle, 0.01) / best_deg) ** 2)
    merit -= 4 * np.log(distance / distance[view]) ** 2 + (angle / 50) ** 4
    merit[view] = -np.inf
    side = unit(unit(offsets) - unit(offsets[view]))
    chosen = []
    for _ in range(min(_CHECKED_VIEWS, len(cameras) - 1)):
        chosen.append(best := int(np.argmax(merit)))
        twin = np.linalg.norm(unit(offsets) - unit(offsets[best]), axis=1) < np.radians(1.5)
        merit -= 0.4 * side @ side[best] + twin
        merit[best] = -np.inf
    return chosen


@kernel
def _count_agreement(
    own: np.ndarray, other: np.ndarray, warp: np.ndarray, tolerance: float, agreeing: np.ndarray
) -> None:
    """Of two maps of inverse depth."""
    for i in range(own.shape[0]):
        for j in range(own.shape[1]):
            z = f32(1) / own[i, j]
            x, y = (f32(j) + f32(0.5)) * z, (f32(i) + f32(0.5)) * z
            near = f32(1) / (warp[2, 0] * x + warp[2, 1] * y + warp[2, 2] * z + warp[2, 3])
            if z <= 0 or near <= 0:
                continue
            u = (warp[0, 0] * x + warp[0, 1] * y + warp[0, 2] * z + warp[0, 3]) * near - f32(0.5)
            v = (warp[1, 0] * x + warp[1, 1] * y + warp[1, 2] * z + warp[1, 3]) * near - f32(0.5)
            if not (0 <= u < other.shape[1] - 1 and 0 <= v < other.shape[0] - 1):
                continue
            column, row = np.uint32(u), np.uint32(v)
            du, dv, error, total = u - f32(column), v - f32(row), f32(0), f32(0)
            for k in range(4):
                apart = other[row + np.uint32(k // 2), column + np.uint32(k % 2)] - near
                share = (du if k % 2 else f32(1) - du) * (dv if k // 2 else f32(1) - dv)
                share = share if abs(apart) < f32(5) * tolerance else f32(0)
                error, total = error + share * apart, total + share
            agreeing[i, j] += (total > f32(0.3)) & (abs(error) < tolerance * total)
