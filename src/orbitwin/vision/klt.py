"""A KLT tracker that does not drift (Shi and Tomasi's affine check, used as a correction).

Pyramidal Lucas-Kanade carries each point from frame to frame. It is then aligned with the patch
that it started as, under an affine warp; a track ends when their NCC falls.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import cv2
import numpy as np

from orbitwin.capture.source import Frame, Source
from orbitwin.runtime import progress
from orbitwin.runtime.threads import ahead, f32, in_ranges, kernel

LONGEST_SIDE = 960
_MOST_LIVE = 1500  # tracks
_MOST_BETWEEN_KEYS = 5  # frames that are tracked from one key frame to the next
_RADIUS = 6  # pixels, of a patch
_LEAST_NCC = 0.8
_LEAST_ROUNDNESS = 0.04  # the structure tensor's eigenvalue ratio; an edge's points would slide


def follow(
    source: Source, frames: Sequence[Frame], longest_side: int, tracker: "KltTracker"
) -> Iterator[tuple[int, np.ndarray]]:
    """Take `tracker` through the clips, stopping at each of `frames` with its view and size.
    Every track ends at a cut."""
    view_of = {frame.source_index: view for view, frame in enumerate(frames)}
    wanted, previous = set(view_of), None
    for a, b in pairwise(frames):
        if b.continues(a):
            between = np.linspace(a.source_index, b.source_index, _MOST_BETWEEN_KEYS + 1)
            wanted.update(between.round().astype(int).tolist())
    greys = (
        (frame, cv2.cvtColor(read(min(LONGEST_SIDE, longest_side)), cv2.COLOR_RGB2GRAY))
        for frame, read in source.frames(wanted)
    )
    for frame, grey in progress.track(ahead(greys), "tracking", len(wanted)):
        if previous and not frame.continues(previous):
            tracker.end_tracks()
        tracker.advance(grey)
        previous = frame
        if frame.source_index in view_of:
            yield view_of[frame.source_index], np.array(grey.shape[::-1])


class KltTracker:
    def __init__(self, spacing: int) -> None:
        self._spacing = spacing  # pixels between points
        self.names = np.zeros(0, int)
        self._warps = np.zeros((0, 2, 3), f32)  # from a patch's offsets to pixel indices
        self._patches = np.zeros((0, 2 * _RADIUS + 3, 2 * _RADIUS + 3), f32)
        self.grey = np.zeros((0, 0), np.uint8)
        self._smooth = np.zeros((0, 0), f32)
        self._next_id = 0

    @property
    def pixels(self) -> np.ndarray:
        return self._warps[:, :, 2] + 0.5

    def advance(self, grey: np.ndarray) -> None:
        self._smooth = cv2.GaussianBlur(grey.astype(f32), (3, 3), 0.7)
        if len(self.names):
            before = self._warps[:, :, 2].copy()
            self._warps[:, :, 2] = after = cv2.calcOpticalFlowPyrLK(
                self.grey, grey, before, None, winSize=(15, 15), maxLevel=3
            )[0]
            ncc = np.zeros(len(before))
            in_ranges(_align, len(before), self._smooth, self._patches, self._warps, ncc)
            (a, b), (c, d) = self._warps[:, :, :2].transpose(1, 2, 0)
            scale, shear = np.hypot(a + d, b - c) / 2, np.hypot(a - d, b + c) / 2
            kept = (ncc > _LEAST_NCC) & (scale + shear < 2.2) & (scale - shear > 0.4)
            kept &= np.linalg.norm(self._warps[:, :, 2] - after, axis=1) < 2
            self._keep(kept)
        self.grey = grey

    def end_tracks(self) -> None:
        self._keep(np.zeros(len(self.names), bool))

    def keep_within(self, allowed: np.ndarray) -> None:
        self._keep(allowed[tuple(self._warps[:, ::-1, 2].astype(int).T)] > 0)

    def _keep(self, kept: np.ndarray) -> None:
        self.names, self._warps = self.names[kept], self._warps[kept]
        self._patches = self._patches[kept]

    def add_points(self, allowed: np.ndarray) -> None:
        reach = _RADIUS + 1
        taken = np.zeros_like(allowed)
        taken[tuple(self._warps[:, ::-1, 2].astype(int).T)] = 1
        free = allowed & ~cv2.dilate(taken, np.ones((2 * self._spacing - 1,) * 2))
        free = np.pad(free[reach + 2 : -reach - 2, reach + 2 : -reach - 2], reach + 2)
        room = _MOST_LIVE - int(allowed[taken > 0].sum())
        corners = cv2.goodFeaturesToTrack(
            self.grey, max(room, 1), 0.0002, self._spacing, mask=free, blockSize=5
        )
        if corners is None:
            return
        x, y = corners.reshape(-1, 2).astype(int).T
        windows = np.lib.stride_tricks.sliding_window_view(self._smooth, self._patches.shape[1:])
        gradients = np.stack(np.gradient(windows[y - reach, x - reach], axis=(1, 2)), -1)
        gradients = gradients.reshape(len(x), -1, 2)
        weak, strong = np.linalg.eigvalsh(gradients.transpose(0, 2, 1) @ gradients).T
        x, y = (values[weak > _LEAST_ROUNDNESS * strong] for values in (x, y))
        warps = np.tile(np.eye(2, 3, dtype=f32), (len(x), 1, 1))
        warps[:, 0, 2], warps[:, 1, 2] = x, y
        self.names = np.concatenate([self.names, self._next_id + np.arange(len(x))])
        self._warps = np.concatenate([self._warps, warps])
        self._patches = np.concatenate([self._patches, windows[y - reach, x - reach]])
        self._next_id += len(x)


@kernel
def _align(
    first: int,
    last: int,
    image: np.ndarray,
    patches: np.ndarray,
    warps: np.ndarray,
    ncc: np.ndarray,
) -> None:
    """Inverse compositional alignment, invariant to gain and offset."""
    side = 2 * _RADIUS + 1
    count = side * side
    jacobian = np.empty((6, count), f32)
    template, warped = np.empty(count, f32), np.empty(count, f32)
    for n in range(first, last):
        for k in range(count):
            i, j = k // side + 1, k % side + 1
            gx = (patches[n, i, j + 1] - patches[n, i, j - 1]) / 2
            gy = (patches[n, i + 1, j] - patches[n, i - 1, j]) / 2
            x, y = j - 1 - _RADIUS, i - 1 - _RADIUS
            jacobian[0, k], jacobian[1, k], jacobian[2, k] = gx * x, gx * y, gx
            jacobian[3, k], jacobian[4, k], jacobian[5, k] = gy * x, gy * y, gy
            template[k] = patches[n, i, j]
        template -= template.mean()
        contrast = np.sqrt((template * template).sum()) + f32(1e-3)
        normal = jacobian @ jacobian.T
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
                    warped[k] = np.nan
                    continue
                j, i = int(u), int(v)
                upper = image[i, j] + (u - j) * (image[i, j + 1] - image[i, j])
                lower = image[i + 1, j] + (u - j) * (image[i + 1, j + 1] - image[i + 1, j])
                warped[k] = upper + (v - i) * (lower - upper)
            warped -= warped.mean()
            warped *= contrast / (np.sqrt((warped * warped).sum()) + f32(1e-3))
            ncc[n] = (warped * template).sum() / contrast**2
            if not ncc[n] > 0:
                break
            warped -= template
            step = inverse @ (jacobian @ warped)
            for row in range(2):
                a, b = w[row, 0], w[row, 1]
                for column in range(3):
                    w[row, column] -= a * step[column] + b * step[3 + column]
            if abs(step[2]) + abs(step[5]) < 0.02:
                break
