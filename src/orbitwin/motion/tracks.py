"""Long point tracks through a video, noted at its key frames.

Optical flow carries each point from frame to frame. It is then aligned with the patch that it
started as, under an affine warp, so that errors do not add up; a point that no longer fits ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin import progress
from orbitwin.capture.source import Frame, Source
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.perception.depth import DepthView, view_from
from orbitwin.threads import f32, in_ranges, kernel

_LONGEST_SIDE = 960
_MOST_LIVE = 1500
_MOST_BETWEEN_KEYS = 8
_RADIUS = 6
_SPACING = 5
_MARGIN = 0.3  # of the object's longest side: a lid may swing out of the box
_LEAST_CORRELATION = 0.8
_LEAST_LENGTH = 3


@dataclass(frozen=True)
class Tracks:
    """Each track's observations stand together, in consecutive views."""

    starts: np.ndarray  # [N + 1]
    views: np.ndarray  # [O]
    directions: np.ndarray  # [O, 3], unit
    eyes: np.ndarray  # [V, 3]
    focal: float  # pixels, of the pictures that were tracked

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def first(self) -> np.ndarray:
        return self.views[self.starts[:-1]]

    @property
    def last(self) -> np.ndarray:
        return self.views[self.starts[1:] - 1]

    def direction_in(self, view: int, chosen: np.ndarray) -> np.ndarray:
        return self.directions[self.starts[chosen] + view - self.first[chosen]]

    def seen_from(self, world_from_part: np.ndarray) -> "Tracks":
        """The same rays in the frame of a part with these poses [V, 4, 4]."""
        undo = np.linalg.inv(world_from_part)
        directions = np.einsum("oij,oj->oi", undo[self.views, :3, :3], self.directions)
        eyes = np.einsum("vij,vj->vi", undo[:, :3, :3], self.eyes) + undo[:, :3, 3]
        return Tracks(self.starts, self.views, directions, eyes, self.focal)


def track_points(source: Source, frames: Sequence[Frame], cameras: Sequence[Camera], wide_views: Sequence[DepthView], box: Box) -> Tracks:
    """Follow points that start in or near `box`, but not where `wide_views` found other things."""
    view_of = {frame.source_index: view for view, frame in enumerate(frames)}
    keys = np.array(list(view_of))
    wanted = set(np.linspace(keys[:-1], keys[1:], _MOST_BETWEEN_KEYS + 1).round().astype(int).ravel())
    follower, noted, focal = _Follower(), [], 1.0
    for frame, read in progress.track(source, "tracking", source.expected_count):
        if frame.source_index not in wanted:
            continue
        grey = cv2.cvtColor(read(min(_LONGEST_SIDE, cameras[0].size.max())), cv2.COLOR_RGB2GRAY)
        follower.advance(grey)
        if (view := view_of.get(frame.source_index)) is not None:
            camera = cameras[view].at_size(np.array(grey.shape[::-1]))
            if wide := view_from(camera, wide_views):
                follower.add_points(_near_object(wide, box, camera))
            rays = camera.directions(follower.warps[:, :, 2] + 0.5)
            noted.append(np.column_stack([follower.names, np.full(len(rays), view), rays]))
            focal = float(camera.focal[0])
    table = np.concatenate(noted)
    names = table[:, 0].astype(int)
    table = table[np.argsort(names, kind="stable")]
    lengths = np.bincount(names)
    table = table[np.repeat(lengths >= _LEAST_LENGTH, lengths)]
    starts = np.cumsum([0, *lengths[lengths >= _LEAST_LENGTH]])
    return Tracks(starts, table[:, 1].astype(int), table[:, 2:].copy(), np.array([c.position for c in cameras]), focal)


def _near_object(wide: DepthView, box: Box, camera: Camera) -> np.ndarray:
    around = box.grown(_MARGIN)
    around.low[2] = 0.015  # the ground would take most of the points
    pixels = np.clip(camera.project(around.corners)[0], -1e4, 1e4).astype(np.int32)
    hull = cv2.fillConvexPoly(np.zeros(camera.shape, np.uint8), cv2.convexHull(pixels), 1)
    elsewhere = (wide.depth > 0) & ~around.contains(wide.points())
    elsewhere = cv2.erode(elsewhere.astype(np.uint8), np.ones((3, 3)))
    return hull & ~cv2.resize(elsewhere, camera.size, interpolation=cv2.INTER_NEAREST)


class _Follower:
    def __init__(self) -> None:
        self.names = np.zeros(0, int)
        self.warps = np.zeros((0, 2, 3), f32)  # from a patch's offsets to pixel indices
        self._patches = np.zeros((0, 2 * _RADIUS + 3, 2 * _RADIUS + 3), f32)
        self._grey = np.zeros((0, 0), np.uint8)
        self._smooth = np.zeros((0, 0), f32)
        self._named = 0

    def advance(self, grey: np.ndarray) -> None:
        self._smooth = cv2.GaussianBlur(grey.astype(f32), (3, 3), 0.7)
        if len(self.names):
            before = self.warps[:, :, 2].copy()
            self.warps[:, :, 2] = after = cv2.calcOpticalFlowPyrLK(self._grey, grey, before, None, winSize=(15, 15), maxLevel=3)[0]
            correlation = np.zeros(len(before))
            in_ranges(_align, len(before), self._smooth, self._patches, self.warps, correlation)
            stretch = np.linalg.svd(np.nan_to_num(self.warps[:, :, :2]), compute_uv=False)
            kept = (correlation > _LEAST_CORRELATION) & (stretch[:, 0] < 2.2) & (stretch[:, 1] > 0.4)
            kept &= np.linalg.norm(self.warps[:, :, 2] - after, axis=1) < 2
            self.names, self.warps, self._patches = self.names[kept], self.warps[kept], self._patches[kept]
        self._grey = grey

    def add_points(self, allowed: np.ndarray) -> None:
        reach = _RADIUS + 1
        taken = np.zeros_like(allowed)
        taken[tuple(self.warps[:, ::-1, 2].astype(int).T)] = 1
        free = allowed & ~cv2.dilate(taken, np.ones((2 * _SPACING - 1,) * 2))
        free = np.pad(free[reach + 2 : -reach - 2, reach + 2 : -reach - 2], reach + 2)
        room = _MOST_LIVE - int(allowed[taken > 0].sum())
        corners = cv2.goodFeaturesToTrack(self._grey, max(room, 1), 0.0002, _SPACING, mask=free, blockSize=5)
        if corners is None:
            return
        x, y = corners.reshape(-1, 2).astype(int).T
        windows = np.lib.stride_tricks.sliding_window_view(self._smooth, self._patches.shape[1:])
        warps = np.tile(np.eye(2, 3, dtype=f32), (len(x), 1, 1))
        warps[:, 0, 2], warps[:, 1, 2] = x, y
        self.names = np.concatenate([self.names, self._named + np.arange(len(x))])
        self.warps = np.concatenate([self.warps, warps])
        self._patches = np.concatenate([self._patches, windows[y - reach, x - reach]])
        self._named += len(x)


@kernel
def _align(first: int, last: int, image: np.ndarray, patches: np.ndarray, warps: np.ndarray, correlation: np.ndarray) -> None:
    """Inverse compositional alignment, blind to gain and offset."""
    side = 2 * _RADIUS + 1
    count = side * side
    slopes, pattern, seen = np.empty((6, count), f32), np.empty(count, f32), np.empty(count, f32)
    for n in range(first, last):
        for k in range(count):
            i, j = k // side + 1, k % side + 1
            gx, gy = (patches[n, i, j + 1] - patches[n, i, j - 1]) / 2, (patches[n, i + 1, j] - patches[n, i - 1, j]) / 2
            x, y = j - 1 - _RADIUS, i - 1 - _RADIUS
            slopes[0, k], slopes[1, k], slopes[2, k] = gx * x, gx * y, gx
            slopes[3, k], slopes[4, k], slopes[5, k] = gy * x, gy * y, gy
            pattern[k] = patches[n, i, j]
        pattern -= pattern.mean()
        contrast = np.sqrt((pattern * pattern).sum()) + f32(1e-3)
        normal = slopes @ slopes.T
        for k in (0, 1, 3, 4):  # the warp changes slowly where the patch says little of it
            normal[k, k] += 2 * (normal[2, 2] + normal[5, 5]) + 1
        normal[2, 2] += 1
        normal[5, 5] += 1
        inverse, w = np.linalg.inv(normal), warps[n]
        for _ in range(6):
            for k in range(count):
                x, y = k % side - _RADIUS, k // side - _RADIUS
                u, v = w[0, 0] * x + w[0, 1] * y + w[0, 2], w[1, 0] * x + w[1, 1] * y + w[1, 2]
                if not (0 <= u < image.shape[1] - 1 and 0 <= v < image.shape[0] - 1):
                    seen[k] = np.nan
                    continue
                j, i = int(u), int(v)
                upper = image[i, j] + (u - j) * (image[i, j + 1] - image[i, j])
                lower = image[i + 1, j] + (u - j) * (image[i + 1, j + 1] - image[i + 1, j])
                seen[k] = upper + (v - i) * (lower - upper)
            seen -= seen.mean()
            seen *= contrast / (np.sqrt((seen * seen).sum()) + f32(1e-3))
            correlation[n] = (seen * pattern).sum() / contrast**2
            if not correlation[n] > 0:
                break
            seen -= pattern
            step = inverse @ (slopes @ seen)
            for row in range(2):
                a, b = w[row, 0], w[row, 1]
                for column in range(3):
                    w[row, column] -= a * step[column] + b * step[3 + column]
            if abs(step[2]) + abs(step[5]) < 0.02:
                break
