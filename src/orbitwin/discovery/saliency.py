"""A first word on which points of the cloud are the object's: by the Normalized Cut, the point
Transformer or the user's prompts. It need only be good enough to prompt SAM."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from orbitwin.discovery import normalized_cut
from orbitwin.discovery.elsewhere import eludes_stereo, is_elsewhere
from orbitwin.discovery.picks import under_pixel, without_neighbours
from orbitwin.discovery.planes import Plane, backdrops, has_turntable
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.points import clusters, farthest_points, neighbour_distance
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.runtime.devices import torch_device
from orbitwin.settings import SEGMENTERS
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.prompts import Prompts

LINK = 2.2  # voxels between points of one piece
_HIDDEN_LINK = 0.12  # of the diagonal
_CUT_POINTS = 6000
_MIN_POINTS = 60
WATCHED = 0.4  # the attention that some of an object's points have
_NO_DEPTH = (
    "The frames' cameras give no depth where they look. Walk round the object in smaller steps and "
    "in good light; a patterned mat helps.",
    "The object moves before the camera, and its poses give no depth. Turn it more slowly, or put "
    "it down and walk round it.",
)


@dataclass(frozen=True)
class Saliency:
    weights: np.ndarray  # [N]: 0 off the object, and up to 1 where it is surely meant
    segmenter: str  # ncut, transformer or user
    root_moves: bool = False  # what the frames show does not stand still, so no point is its own
    is_masked: bool = False  # there are masks already, which will vote


def find_salient(
    footage: Footage,
    trajectory: Trajectory,
    foreground: Foreground | None,
    cloud: Cloud,
    prompts: Prompts,
    segmenter: str,
    seed: int,
) -> Saliency:
    name = "user" if prompts.any else segmenter if segmenter in SEGMENTERS else "transformer"
    if len(cloud.points) < _MIN_POINTS:
        raise ScanError(_NO_DEPTH[foreground is not None])
    rng, kept = np.random.default_rng(seed), is_dense(cloud)
    # A foreground takes in the turntable or the sheet that turns with the object.
    is_masked = foreground and (
        trajectory.joints
        or prompts.masks
        or not has_turntable(cloud.points, cloud.cameras, cloud.voxel, rng)
    )
    if is_masked or (prompts.masks and not prompts.points):
        return Saliency(np.ones(len(cloud.points)), name, is_masked=True)
    if kept.sum() < _MIN_POINTS:
        raise ScanError(_NO_DEPTH[False])
    points, features = cloud.points[kept].astype(float), cloud.features[kept]
    attention = orbit.attention(points, trajectory.cameras) ** 3
    planes = backdrops(points, attention, trajectory.cameras, cloud.voxel, rng)
    on_plane = np.zeros(len(points), bool)
    for plane in planes:
        on_plane |= np.abs(plane.height(points)) < plane.thickness(points, cloud.voxel)
    weights = np.zeros(len(cloud.points))
    if prompts.points:
        cameras = dict(zip(trajectory.frames.tolist(), trajectory.cameras, strict=True))
        picked = np.zeros(len(points), bool)
        for frame, place in prompts.points:
            if frame not in cameras:
                index = footage.keys.frames[frame].source_index
                raise ScanError(f"Frame {index} has no camera. Point in another frame.")
            picked |= under_pixel(points, cameras[frame], place * cameras[frame].size, cloud.voxel)
        seeds = grow(points, picked, ~on_plane, cloud.voxel)
        need_points(seeds.sum())
        heights = points[seeds] @ (planes[0].normal if planes else orbit.gravity_up(cloud.cameras))
        seeds[seeds] = without_neighbours(
            points[seeds], features[seeds], picked[seeds], heights, cloud.voxel
        )
        weights[kept] = seeds
        return Saliency(weights, name)
    if (~on_plane).sum() < _MIN_POINTS:
        salient = ~on_plane
    elif segmenter == "ncut":
        salient = _cut(points, features, on_plane, attention, rng)
    else:
        from orbitwin.discovery.transformer import PointTransformer

        network = PointTransformer.load(None if segmenter in SEGMENTERS else Path(segmenter))
        network.to(torch_device(footage.networks.device))
        salient = network.salient(cloud.points, cloud.features, cloud.summary, cloud.cameras)[kept]
    salient &= ~on_plane
    if (attention[salient] > WATCHED**3).sum() < _MIN_POINTS and eludes_stereo(footage, cloud):
        return Saliency(weights, name, root_moves=True)
    weights[kept] = attention * _watched_clusters(points, salient, attention, cloud.voxel)
    if is_elsewhere(footage, cloud, cloud.points[weights > 0]) and eludes_stereo(footage, cloud):
        return Saliency(0 * weights, name, root_moves=True)
    return Saliency(weights / max(weights.max(), 1e-12), name)


def is_dense(cloud: Cloud) -> np.ndarray:
    """[N]: not stereo's stray points."""
    return neighbour_distance(cloud.points, 8) < 2.5 * cloud.voxel


def need_points(count: int) -> None:
    if count < _MIN_POINTS:
        raise ScanError(
            "No object stands out where the camera looks. Walk round one object, close enough "
            "that it fills a third of the picture or more."
        )


def grow(points: np.ndarray, seeds: np.ndarray, free: np.ndarray, voxel: float) -> np.ndarray:
    """The seeds, and the `free` points that hang on them."""
    label = np.full(len(points), -1)
    label[free] = clusters(points[free], LINK * voxel)
    return free & np.isin(label, label[seeds & free])


def tucked_under(
    points: np.ndarray, chosen: np.ndarray, free: np.ndarray, support: Plane, voxel: float
) -> np.ndarray:
    """Pieces close beneath the object, such as a wheel whose strut no camera above it can see."""
    others, height = np.flatnonzero(free & ~chosen), support.height(points)
    tucked = np.zeros(len(points), bool)
    if not len(others):
        return tucked
    feet = points - np.outer(height, support.normal)
    aside, above = KDTree(feet[chosen]).query(feet[others])
    is_under = (aside < LINK * voxel) & (height[chosen][above] > height[others])
    reach = _HIDDEN_LINK * Box.around(points[chosen]).diagonal
    is_near = KDTree(points[chosen]).query(points[others], distance_upper_bound=reach)[0] < reach
    label = clusters(points[others], LINK * voxel)
    is_covered = np.bincount(label, is_under) > 0.8 * np.bincount(label)
    tucked[others] = (is_covered & (np.bincount(label, is_near) > 0))[label]
    return tucked


def _cut(
    points: np.ndarray,
    features: np.ndarray,
    on_plane: np.ndarray,
    attention: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The side of the cut that the cameras watch."""
    others, ground = np.flatnonzero(~on_plane), np.flatnonzero(on_plane)
    share = min(len(ground), len(others), _CUT_POINTS // 2)
    sample = np.concatenate(
        [
            ground[farthest_points(points[ground], share)],
            others[farthest_points(points[others], _CUT_POINTS - share)],
        ]
    )
    side = normalized_cut.bipartition(
        normalized_cut.affinity(points[sample], features[sample]), rng
    )
    watched = attention[sample] * ~on_plane[sample]
    if watched[side].sum() < watched[~side].sum():
        side = ~side
    return side[KDTree(points[sample]).query(points)[1]]


def _watched_clusters(
    points: np.ndarray, among: np.ndarray, attention: np.ndarray, voxel: float
) -> np.ndarray:
    """The most watched cluster, with any that is watched nearly as much."""
    need_points(among.sum())
    label = clusters(points[among], LINK * voxel)
    total = np.bincount(label, attention[among])
    mean = total / np.bincount(label)
    chosen = np.zeros(len(points), bool)
    chosen[among] = ((total > 0.15 * total.max()) & (mean > 0.5 * mean[total.argmax()]))[label]
    return chosen
