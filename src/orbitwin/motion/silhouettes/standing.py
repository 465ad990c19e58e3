"""The joints of a standing object whose parts are too plain to track, from its silhouettes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.discovery.located import Located
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.hull import share_outside
from orbitwin.geometry.kinematics import MovingPart
from orbitwin.geometry.points import median_of_known
from orbitwin.geometry.raster import silhouette, splat
from orbitwin.geometry.visibility import Projection
from orbitwin.motion.joints.growth import INLIER
from orbitwin.motion.silhouettes.masks import grow_by_likeness, outline_with_sam, reconcile
from orbitwin.motion.silhouettes.outlines import Outlines
from orbitwin.motion.silhouettes.parts import describe_parts
from orbitwin.motion.silhouettes.primitives import Primitives
from orbitwin.motion.silhouettes.reprojection import thin_out
from orbitwin.motion.silhouettes.rig import Rig
from orbitwin.motion.silhouettes.search import add_joints
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import triangulate_static
from orbitwin.runtime.threads import with_progress
from orbitwin.vision import pictures
from orbitwin.vision.features import feature_maps
from orbitwin.vision.masks import Mask

_ROUGH_SIDE, _SIDE = 240, 640  # pixels of the masks
_VOXELS, _ROOT_PRIMITIVES = 56, 5  # along the hull's diagonal; that fill it
_SURE, _DOUBT_PX = 2.5, 5  # log odds; a wider region that lacks them may be either
_HAND_PX = 19  # the narrowest occluder; the hull's own error is less
_ODD_COLOUR = 80  # levels
_MOST_MISSES = 0.1  # of the views: a hand may hide the object in some
_LEAST_SHARE, _LEAST_VIEWS = 0.03, 0.25  # of the object's pixels move, in this share of the views


@dataclass(frozen=True)
class PlainParts:
    parts: list[MovingPart]
    root_points: np.ndarray  # [N, 3]
    masks: dict[int, Mask]  # of the whole object, by view


def find_plain_parts(
    located: Located, cameras: Sequence[Camera], tracks: Tracks, wanted: int | None, seed: int
) -> PlainParts | None:
    """None if the silhouettes are a rigid object's. `wanted` is the number of joints, if the user
    gave it."""
    frames, found, footage = located.trajectory.frames, located.found, located.footage
    # The few views that have features tell whether the rest are worth a look.
    few = np.flatnonzero(np.isin(frames, located.cloud.glanced)).tolist()
    if (
        not wanted
        and np.quantile(_moving_shares(located, few, seed), 1 - _LEAST_VIEWS) < _LEAST_SHARE
    ):
        return None
    views, size = [*range(len(frames))], cameras[0].resized(_SIDE / cameras[0].size.max()).size
    rough = _rough_masks(located, views, seed)
    logits = with_progress(
        lambda k: outline_with_sam(rough[k], located.read(k), footage.encode).logits_at(size),
        views,
        "masks",
    )
    odds = reconcile(_tokens(located, views), _images(located, views, size), np.array(logits))
    masks = _hanging_on_root(located, views, odds > 0)
    doubtful = ndimage.grey_opening(np.abs(odds) < _SURE, (1, _DOUBT_PX, _DOUBT_PX))
    hull, voxel = _visual_hull(located, cameras, masks | doubtful)
    if len(hull) < 10 * _ROOT_PRIMITIVES:
        return None
    # Where a mask lacks a good piece of the root, something stands before it.
    still = np.array([silhouette(hull, camera.at_size(size), voxel, -0.3) for camera in cameras])
    hidden = ndimage.grey_opening(still & ~masks, (1, _HAND_PX, _HAND_PX)) | doubtful & ~masks
    # And what only SAM takes in, and only in some views, may be the table.
    extra = (
        masks
        & ~still
        & ~np.array([pictures.stretched(own, cameras[0].at_size(size)) for own in rough])
    )
    extra = ndimage.grey_opening(extra, (1, 2 * _DOUBT_PX, 2 * _DOUBT_PX))
    masks, hidden = masks & ~extra, hidden | extra
    # Stereo also found the parts wherever they rested.
    points = found.points[_always_inside(found.points, cameras, masks)]
    covered = _unlike_usual(points, found.spacing, cameras, _images(located, views, size // 3))
    outlines, rng = Outlines.of(masks, hidden, cameras, covered), np.random.default_rng(seed)
    root = Primitives.around(hull, _ROOT_PRIMITIVES, voxel / 2)
    poses = np.array([camera.camera_from_world for camera in cameras])
    times = np.array([footage.keys.frames[frame].time for frame in frames])
    moving = triangulate_static(tracks, found.box.centre).error > 2 * INLIER
    rays = tracks.selected(moving[tracks.owners])
    outlines = replace(outlines, tracks=thin_out(rays.in_frame_of(np.linalg.inv(poses)), 20))
    rig = add_joints(Rig(root, [], poses, times, False), outlines, wanted, rng)
    if not rig.joints:
        return None
    root_points, parts = describe_parts(rig, outlines)
    return PlainParts(parts, np.vstack([points, root_points]), dict(enumerate(map(Mask.of, masks))))


def _moving_shares(located: Located, views: list[int], seed: int) -> np.ndarray:
    """Of each view's mask, what no still shape explains."""
    found, masks, shares = located.found, _rough_masks(located, views, seed), []
    size = np.array(masks.shape[:0:-1])
    cameras = [located.trajectory.cameras[view].at_size(size) for view in views]
    hull, voxel = _visual_hull(located, cameras, masks)
    neighbours = found.scene_points[found.scene_points[:, 2] > 3 * found.spacing]
    for view, camera, mask in zip(views, cameras, masks, strict=True):
        moving = mask & ~silhouette(hull, camera, voxel, 0.2)
        moving &= ~silhouette(neighbours, camera, found.spacing, 0.5)
        if wide := located.cloud.views.get(located.trajectory.frames[view]):
            # Clutter can look like the object, but stereo finds it standing apart.
            apart = (wide.support >= 3) & ~found.box.grown(0.65).contains(wide.points())
            moving &= ~pictures.stretched(ndimage.binary_erosion(apart, iterations=2), camera)
        shares.append(ndimage.binary_opening(moving).sum() / max(mask.sum(), 1))
    return np.array(shares)


def _rough_masks(located: Located, views: list[int], seed: int) -> np.ndarray:
    """The object is known where stereo confirms its points, and the rest at the frames' edges."""
    found, first, tokens = located.found, located.trajectory.cameras[0], _tokens(located, views)
    size, known = first.resized(_ROUGH_SIDE / first.size.max()).size, []
    cameras = [located.trajectory.cameras[view].at_size(size) for view in views]
    for view, features in zip(views, feature_maps(cameras, tokens, seed), strict=True):
        wide, camera = located.cloud.views.get(located.trajectory.frames[view]), features.camera
        points = (
            found.points[np.abs(wide.beyond(found.points)) < 2 * found.spacing]
            if wide
            else found.points[:0]
        )
        rest = np.pad(features.reaching_in[2:-2, 2:-2], 2, constant_values=True)
        rest = pictures.stretched(rest, camera) & ~silhouette(
            found.points, camera, found.spacing, 4
        )
        known.append(silhouette(points, camera, found.spacing, 0).astype(np.float32) - rest)
    masks = grow_by_likeness(tokens, _images(located, views, size), np.array(known))
    return _hanging_on_root(located, views, masks)


def _unlike_usual(
    points: np.ndarray, spacing: float, cameras: Sequence[Camera], images: Sequence[np.ndarray]
) -> np.ndarray:
    """[V, H, W]: where the root's `points` lack their usual colours."""
    colours, places = np.full((len(cameras), len(points), 3), np.nan, np.float32), []
    for own, camera, image in zip(colours, cameras, images, strict=True):
        camera = camera.at_size(np.array(image.shape[1::-1]))
        seen = Projection.of(points, camera)
        visible = seen.visible(splat(points, camera, spacing), 3 * spacing)
        own[visible] = seen.sample(image)[visible]
        places.append(seen.index)
    votes = np.zeros(np.shape(images)[:3], np.float32)
    for total, place, own in zip(votes, places, colours - median_of_known(colours), strict=True):
        np.add.at(total, place, np.nan_to_num(np.sign(np.linalg.norm(own, axis=1) - _ODD_COLOUR)))
    return ndimage.uniform_filter(votes, (0, 3, 3)) > 0.05


def _hanging_on_root(located: Located, views: list[int], masks: np.ndarray) -> np.ndarray:
    found, kept = located.found, []
    for view, mask in zip(views, masks, strict=True):
        camera = located.trajectory.cameras[view].at_size(np.array(mask.shape[::-1]))
        pieces = ndimage.label(ndimage.maximum_filter(mask, len(mask) // 80))[0]
        root = mask & silhouette(found.points, camera, found.spacing, 0)
        kept.append(mask & np.isin(pieces, np.unique(pieces[root])))
    return np.array(kept)


def _tokens(located: Located, views: list[int]) -> list[np.ndarray]:
    return located.footage.tokens(located.trajectory.frames[views].tolist())


def _images(located: Located, views: list[int], size: np.ndarray) -> list[np.ndarray]:
    return [cv2.resize(located.read(view), size, interpolation=cv2.INTER_AREA) for view in views]


def _visual_hull(
    located: Located, cameras: Sequence[Camera], masks: np.ndarray
) -> tuple[np.ndarray, float]:
    """Its voxels, and their size."""
    box = located.found.box.grown(0.05)
    voxel = box.diagonal / _VOXELS
    cells = np.indices(np.ceil(box.size / voxel).astype(int)).reshape(3, -1).T
    places = box.low + voxel * (cells + 0.5)
    return places[_always_inside(places, cameras, masks)], voxel


def _always_inside(points: np.ndarray, cameras: Sequence[Camera], masks: np.ndarray) -> np.ndarray:
    framed = np.mean([camera.contains(*camera.project(points)) for camera in cameras], 0)
    misses = share_outside(points, zip(cameras, masks, strict=True))
    return (misses <= _MOST_MISSES) & (framed > 0.3)
