"""A semi-dense cloud of the scene, with DINOv2 keys averaged over the views that see each point."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly, group_means, voxel_groups
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import scale_of, transform_points
from orbitwin.runtime.threads import in_parallel, in_ranges
from orbitwin.settings import CloudSettings
from orbitwin.vision import pictures
from orbitwin.vision.features import Patches
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground
from orbitwin.vision.stereo import DepthView, blank, measure_depth

_PIXELS = 480 * 360
_REACH = 0.9  # of the cameras' distance: the object that they circle lies within it
_VOXELS = 200  # across the frames' diagonal, at the object's distance
_MIN_VIEWS = 3
_GLANCED = 12  # frames


@dataclass(frozen=True)
class Cloud:
    points: np.ndarray  # [N, 3]
    features: np.ndarray  # [N, 384]
    summary: np.ndarray  # [384]: the views' mean [CLS] key
    voxel: float  # the points' spacing
    views: dict[int, DepthView]  # whole pictures, small, by key frame
    described: list[int] = field(default_factory=list)  # the frames that gave the features

    @property
    def cameras(self) -> list[Camera]:
        return [view.camera for view in self.views.values()]

    @property
    def glanced(self) -> list[int]:
        """A few of the `described` frames, for quick checks."""
        return [self.described[k] for k in evenly(len(self.described), _GLANCED)]

    def moved(self, similarity: np.ndarray) -> "Cloud":
        return replace(
            self,
            points=transform_points(similarity, self.points),
            voxel=self.voxel * scale_of(similarity),
            views={frame: view.moved(similarity) for frame, view in self.views.items()},
        )

    def views_along(self, before: Trajectory, after: Trajectory) -> dict[int, DepthView]:
        """By view, once the cameras that the depths were measured with have been adjusted."""
        views = {}
        for k, frame in enumerate(after.frames.tolist()):
            if view := self.views.get(frame):
                focal = view.camera.focal * after.cameras[k].focal / before.cameras[k].focal
                pose = after.cameras[k].world_from_camera
                views[k] = replace(
                    view, camera=replace(view.camera, world_from_camera=pose, focal=focal)
                )
        return views


def build_cloud(
    footage: Footage,
    trajectory: Trajectory,
    foreground: Foreground | None,
    known_points: np.ndarray,
    settings: CloudSettings,
    seed: int,
) -> Cloud:
    cameras, frames = trajectory.cameras, trajectory.frames.tolist()
    gaze = orbit.gaze_point(cameras)
    distance = orbit.distance_to(cameras, gaze)
    # Even in time, since a part may move while the camera rests.
    is_sampled = np.isin(frames, footage.sample(settings.feature_views))
    others = np.flatnonzero(~is_sampled)
    is_sampled[others[evenly(len(others), settings.feature_views - is_sampled.sum())]] = True
    sampled = np.flatnonzero(is_sampled).tolist()
    chosen = orbit.spread_out(cameras, settings.views, sampled).tolist()

    def shrink(view: int) -> tuple[np.ndarray, Camera]:
        camera, image = cameras[view], footage.read(frames[view])
        if foreground:
            image = blank(image, foreground.objects[frames[view]].at(camera.size))
        scale = min(1.0, np.sqrt(_PIXELS / camera.size.prod()))
        pinhole = pictures.window(camera, np.zeros(2), camera.size, scale)
        return pictures.resampled(image, camera, pinhole), pinhole

    images, pinholes = zip(*in_parallel(shrink, chosen), strict=True)
    views = measure_depth(images, pinholes, gaze, 2, seed)
    field_of_view = np.median([np.linalg.norm(camera.size / camera.focal) for camera in cameras])
    voxel = float(distance * field_of_view / _VOXELS)
    points = _pool(views, gaze, distance * min(_REACH, float(field_of_view)), voxel)
    points = np.vstack([points[~_seen_through(points, views, voxel)], known_points])

    sampled_frames = [frames[view] for view in sampled]
    described = footage.describe(sampled_frames)
    pairs = [(cameras[view], views[chosen.index(view)]) for view in sampled]
    features, counts = _mean_keys(points, voxel, pairs, described)
    kept = (counts > 0) | (np.arange(len(points)) >= len(points) - len(known_points))
    return Cloud(
        points[kept],
        features[kept],
        np.mean([patches.summary for patches in described], 0),
        voxel,
        {frames[view]: measured for view, measured in zip(chosen, views, strict=True)},
        sampled_frames,
    )


def _mean_keys(
    points: np.ndarray,
    voxel: float,
    views: list[tuple[Camera, DepthView]],
    described: list[Patches],
) -> tuple[np.ndarray, np.ndarray]:
    """Over the views whose stereo found each point; and how many those are."""
    keys = [own.keys.reshape(-1, own.keys.shape[2]) for own in described]
    starts = np.cumsum([0, *map(len, keys)])

    def look(k: int) -> np.ndarray:
        (camera, view), (height, width) = views[k], described[k].keys.shape[:2]
        camera = camera.at_size(np.array([width, height]))
        found = np.flatnonzero(np.abs(view.beyond(points)) < 2 * voxel)
        column, row = camera.nearest_indices(camera.project(points[found])[0])
        return np.array([found, starts[k] + row * width + column])

    owners, patches = np.hstack(list(in_parallel(look, range(len(views)))))
    counts, table = np.bincount(owners, minlength=len(points)), np.concatenate(keys)
    shares = (1 / counts[owners]).astype(np.float32)
    means = csr_array((shares, (owners, patches)), (len(points), len(table)))
    rows = in_ranges(lambda a, b: (means[a:b] @ table).astype(np.float16), len(points))
    return np.concatenate(rows), counts


def _pool(views: list[DepthView], gaze: np.ndarray, reach: float, voxel: float) -> np.ndarray:
    """One point for each voxel near the gaze that several views found."""

    def near_gaze(view: DepthView) -> np.ndarray:
        points = view.points()[view.support > 0]
        return points[np.linalg.norm(points - gaze, axis=1) < reach]

    found = list(in_parallel(near_gaze, views))
    points = np.concatenate(found)
    if not len(points):
        return points
    groups = voxel_groups(points, voxel)
    finders = np.zeros(groups.max() + 1, int)
    for own in np.split(groups, np.cumsum([len(points) for points in found])):
        finders[own] += 1
    return group_means(groups, points)[finders >= _MIN_VIEWS]


def _seen_through(points: np.ndarray, views: list[DepthView], voxel: float) -> np.ndarray:
    """The ghosts that a moving lid or hand leaves where it rested or seemed to."""
    beyond = np.array(list(in_parallel(lambda view: view.beyond(points) / voxel, views)))
    return (beyond > 4).sum(0) > 2 + 0.5 * (np.abs(beyond) < 1.5).sum(0)
