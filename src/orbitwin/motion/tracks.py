"""Long point tracks, as rays from the cameras of the key frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from orbitwin.capture.source import Frame, Source
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_each
from orbitwin.geometry.visibility import Projection
from orbitwin.vision import pictures
from orbitwin.vision.klt import LONGEST_SIDE, KltTracker, follow
from orbitwin.vision.masks import Mask
from orbitwin.vision.stereo import DepthView

ABOVE_GROUND = 0.015  # of the object's longest side; lower points are taken for the ground's
_SPACING = 5  # pixels between tracks
_MARGIN = 0.3  # of the object's longest side: a lid may swing out of the box
_SAME_GREY = 16  # levels
_LEAST_LENGTH = 3  # views; any two rays nearly meet


@dataclass(frozen=True)
class Tracks:
    """Each track's observations stand together, in consecutive views."""

    starts: np.ndarray  # [N + 1]: each track's first observation
    views: np.ndarray  # [O]
    directions: np.ndarray  # [O, 3], unit
    centres: np.ndarray  # [V, 3], of the cameras
    focal: float  # pixels, of the pictures that were tracked

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def first(self) -> np.ndarray:
        return self.views[self.starts[:-1]]

    @property
    def last(self) -> np.ndarray:
        return self.views[self.starts[1:] - 1]

    @property
    def owners(self) -> np.ndarray:
        """[O]: each observation's track."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def links(self, chosen: np.ndarray) -> np.ndarray:
        """[V - 1]: how many of the `chosen` go from each view to the next."""
        each = np.arange(len(self.centres) - 1)[:, None]
        return ((self.first[chosen] <= each) & (each < self.last[chosen])).sum(1)

    def observations(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the `chosen` tracks' observations, and each one's place in `chosen`."""
        counts = np.diff(self.starts)[chosen]
        owners = np.repeat(np.arange(len(chosen)), counts)
        offsets = self.starts[chosen] - np.cumsum(counts) + counts
        return np.arange(len(owners)) + offsets[owners], owners

    def selected(self, kept: np.ndarray) -> "Tracks":
        """With the observations that are `kept` [O], less the tracks that become too short."""
        owners = self.owners
        lengths = np.bincount(owners[kept], minlength=len(self))
        kept = kept & (lengths[owners] >= _LEAST_LENGTH)
        starts = np.cumsum([0, *lengths[lengths >= _LEAST_LENGTH]])
        return Tracks(starts, self.views[kept], self.directions[kept], self.centres, self.focal)

    def in_views(self, views: np.ndarray) -> "Tracks":
        """`views` are in order."""
        some = self.selected(np.isin(self.views, views))
        return replace(some, views=np.searchsorted(views, some.views), centres=self.centres[views])

    def direction_in(self, view: int, chosen: np.ndarray) -> np.ndarray:
        return self.directions[self.starts[chosen] + view - self.first[chosen]]

    def in_frame_of(self, world_from_part: np.ndarray) -> "Tracks":
        """The same rays in the frame of a part with these poses [V, 4, 4]."""
        part_from_world = np.linalg.inv(world_from_part)
        directions = np.einsum("oij,oj->oi", part_from_world[self.views, :3, :3], self.directions)
        centres = transform_each(part_from_world, self.centres)
        return Tracks(self.starts, self.views, directions, centres, self.focal)


@dataclass(frozen=True)
class TrackedView:
    """The tracks in one view."""

    names: np.ndarray  # [K]: track ids, sorted
    places: np.ndarray  # [K, 2], as shares of the picture's width and height


def in_space(
    observations: Sequence[TrackedView], cameras: Sequence[Camera]
) -> tuple[Tracks, np.ndarray]:
    """The tracks as rays, and their ids."""
    names = np.concatenate([view.names for view in observations])
    views = np.repeat(np.arange(len(cameras)), [len(view.names) for view in observations])
    rays = np.concatenate(
        [c.directions(s.places * c.size) for s, c in zip(observations, cameras, strict=True)]
    )
    lengths = np.bincount(names)
    order = np.argsort(names, kind="stable")[np.repeat(lengths >= _LEAST_LENGTH, lengths)]
    kept = np.flatnonzero(lengths >= _LEAST_LENGTH)
    centres = np.array([camera.position for camera in cameras])
    focal = float(cameras[0].focal[0] * min(LONGEST_SIDE / cameras[0].size.max(), 1))
    return Tracks(np.cumsum([0, *lengths[kept]]), views[order], rays[order], centres, focal), kept


def track_object(
    source: Source,
    frames: Sequence[Frame],
    cameras: Sequence[Camera],
    wide_views: dict[int, DepthView],
    box: Box,
) -> Tracks:
    """Follow points that start in or near `box`, but not where `wide_views` found other things."""
    tracker, observations = KltTracker(_SPACING), []
    for view, size in follow(source, frames, cameras[0].size.max(), tracker):
        camera = cameras[view].at_size(size)
        wide = wide_views.get(view) or min(
            wide_views.values(), key=lambda w: np.linalg.norm(w.camera.position - camera.position)
        )
        tracker.add_points(_near_object(wide, box, camera, tracker.grey))
        observations.append(TrackedView(tracker.names, tracker.pixels / size))
    return in_space(observations, cameras)[0]


def track_within(
    source: Source, frames: Sequence[Frame], longest_side: int, masks: Sequence[Mask]
) -> list[TrackedView]:
    """Follow points while they are well inside each frame's mask."""
    tracker, observations = KltTracker(_SPACING), []
    for view, size in follow(source, frames, longest_side, tracker):
        inside = cv2.erode(masks[view].at(size).astype(np.uint8), np.ones((11, 11)))
        tracker.keep_within(inside)
        tracker.add_points(inside)
        observations.append(TrackedView(tracker.names, tracker.pixels / size))
    return observations


def _near_object(wide: DepthView, box: Box, camera: Camera, grey: np.ndarray) -> np.ndarray:
    """The `wide` view may be of another moment, so what it found counts only where it still shows:
    a door may have swung over the ground since."""
    around = box.grown(_MARGIN)
    around.low[2] = ABOVE_GROUND  # the ground would take most of the points
    around.high[2] = max(around.high[2], 1.0)  # a flat base may carry a tall lid
    pixels = np.clip(camera.project(around.corners)[0], -1e4, 1e4).astype(np.int32)
    hull = cv2.fillConvexPoly(np.zeros(camera.shape, np.uint8), cv2.convexHull(pixels), 1)
    points, small = wide.points(), camera.at_size(wide.depth_camera.size // 2)
    is_other = (wide.depth > 0) & ~around.contains(points)
    seen = Projection.of(points[is_other], small)
    then = cv2.cvtColor(pictures.shrunk(wide.image, 2), cv2.COLOR_RGB2GRAY)[is_other]
    at = tuple(small.nearest_indices(seen.pixels[seen.in_frame])[::-1])
    sums = np.zeros((*small.shape, 2))
    np.add.at(sums, at, np.column_stack([then, np.ones(len(then))])[seen.in_frame])
    now = cv2.resize(grey, small.size, interpolation=cv2.INTER_AREA)
    elsewhere = np.abs(sums[..., 0] - now * sums[..., 1]) < _SAME_GREY * sums[..., 1]
    elsewhere = cv2.erode(cv2.medianBlur(elsewhere.astype(np.uint8), 3), np.ones((2, 2)))
    return hull & ~cv2.resize(elsewhere, camera.size, interpolation=cv2.INTER_NEAREST)
