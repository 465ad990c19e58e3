"""A flat tool's surface. Each part starts as its footprint, as thick as its blobs, and is then
fitted like any other. Where the two sweep over each other, each keeps one side of the plane.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly, median_of_known
from orbitwin.geometry.transforms import transform_points
from orbitwin.geometry.triangles import Triangles
from orbitwin.mesh.extraction import extract
from orbitwin.motion.silhouettes.blob_fit import Fitted
from orbitwin.motion.silhouettes.blobs import Blobs
from orbitwin.motion.silhouettes.footprints import TEXELS, footprints, on_plane
from orbitwin.motion.silhouettes.slender import HAND, OBJECT
from orbitwin.sdf import band
from orbitwin.sdf.backdrop import Backdrop
from orbitwin.sdf.descent import Descent
from orbitwin.sdf.field import Part, SdfGrid
from orbitwin.sdf.fit import refine_surface
from orbitwin.sdf.scene import Scene
from orbitwin.vision import pictures
from orbitwin.vision.stereo import DepthView

_STEPS = 96
# In texels.
_THINNEST, _GROWTH = 3.0, 5
_SMOOTHING = 0.7
_TOUCH = 5  # an overlap less wide than this is two parts that touch


def fit_slabs(
    fitted: Fitted,
    labels: np.ndarray,
    images: Sequence[np.ndarray],
    camera: Camera,
    seed: int,
    descend: Descent,
) -> list[Triangles]:
    """Each part's mesh, in the blobs' frame."""
    filled = footprints(fitted, labels == OBJECT, labels == HAND, camera)
    clouds = [np.pad(np.argwhere(own.T) / TEXELS - 1, ((0, 0), (0, 1)))[::5] for own in filled]
    reach = np.array([0, 0, fitted.blobs.sizes[:, 1].max()])
    boxes = [
        Box.around(np.vstack([own - reach, own + reach])).grown(2 * _GROWTH / TEXELS)
        for own in clouds
    ]
    field = SdfGrid.empty(boxes, 1 / TEXELS, band.WIDTH)
    angles, upper = fitted.joint.values, _upper_part(fitted, filled, images, camera)
    least = np.full(field.values.shape[:3], band.WIDTH, np.float32)
    for part in 0, 1:
        others = [
            _other(filled, part, angle) for angle in np.linspace(min(angles), max(angles), 40)
        ]
        swept = ndimage.binary_opening(np.any(others, 0) & filled[part], np.ones((_TOUCH, _TOUCH)))
        places = (
            np.arange(*ends) + TEXELS * start
            for ends, start in zip(field.bounds[part].T, field.origins[part], strict=True)
        )
        slab, beyond = _slab(
            filled[part], fitted.blobs.of_part(part), swept, 1 if part == upper else -1, *places
        )
        field.values[field.cells(part)][..., 0] = np.clip(slab, -band.WIDTH, band.WIDTH)
        least[field.cells(part)] = np.maximum(slab - _GROWTH, beyond)
    scene = _scene(fitted, clouds, labels, images, camera)
    refine_surface(field, Backdrop.of(scene, np.random.default_rng(seed)), _STEPS, seed, descend)
    field.values[..., 0] = np.maximum(
        ndimage.gaussian_filter(field.values[..., 0], _SMOOTHING), least
    )
    return [extract(field, part, points, on_ground=False) for part, points in enumerate(clouds)]


def _scene(
    fitted: Fitted,
    clouds: list[np.ndarray],
    labels: np.ndarray,
    images: Sequence[np.ndarray],
    lens: Camera,
) -> Scene:
    """The views are enlarged, since masks are kept at half their size and a blade is thin."""
    used = np.flatnonzero(fitted.costs < 3 * np.median(fitted.costs))
    parts = Part.from_joints([fitted.joint], clouds, used, np.ones(len(labels), bool))
    views, masks, holders = [], list[np.ndarray | None](), []
    for place, view in enumerate(used.tolist()):
        camera = replace(lens, world_from_camera=np.linalg.inv(fitted.poses[view].camera_from_base))
        placed = np.vstack(
            [transform_points(part.world_from_part[place], part.points) for part in parts]
        )
        pixels, margin = np.clip(camera.project(placed)[0], 0, lens.size), 0.04 * lens.size.max()
        scale = min(2, 2 * TEXELS * np.linalg.norm(camera.position) / lens.focal[0])
        window = pictures.window(camera, pixels.min(0) - margin, pixels.max(0) + margin, scale)
        small, nothing = window.resized(0.5), np.zeros(window.resized(0.5).shape, np.uint8)
        views.append(
            DepthView(
                window,
                pictures.resampled(images[view], camera, window),
                nothing.astype(np.float32),
                nothing,
            )
        )
        masks.append(pictures.mask_for(labels[view] == OBJECT, camera, small, 0.5))
        holders.append(pictures.mask_for(labels[view] == HAND, camera, small))
    return Scene(views, holders, parts, [], False, np.zeros((0, 3)), 1 / TEXELS, masks)


def _other(filled: np.ndarray, part: int, angle: float) -> np.ndarray:
    """The other part's footprint, on this one's."""
    turn = cv2.getRotationMatrix2D((TEXELS, TEXELS), np.degrees(angle) * (2 * part - 1), 1)
    return cv2.warpAffine(filled[1 - part].astype(np.uint8), turn, filled.shape[1:]) > 0


def _upper_part(
    fitted: Fitted, filled: np.ndarray, images: Sequence[np.ndarray], camera: Camera
) -> int:
    """The one on the side of +Z. The nearer part keeps its colours while the two overlap."""
    views, lead = evenly(len(images), 24).tolist(), 0.0
    poses = [fitted.poses[view] for view in views]
    sides = np.sign([-pose.rotation[:, 2] @ pose.shift for pose in poses])
    for part, side in ((part, side) for part in (0, 1) for side in set(sides)):
        inner, own = (
            ndimage.binary_erosion(filled[part], iterations=2),
            np.flatnonzero(sides == side),
        )
        colours = np.array(
            [on_plane(images[views[k]], poses[k], part, camera)[inner] for k in own], np.float32
        )
        covered = np.array([_other(filled, part, poses[k].angle)[inner] for k in own])
        usual = median_of_known(np.where(covered[..., None], np.nan, colours))
        lead += side * (1 - 2 * part) * np.nansum(np.linalg.norm(colours - usual, axis=2)[covered])
    return int(lead > 0)


def _slab(
    filled: np.ndarray,
    blobs: Blobs,
    swept: np.ndarray,
    side: int,
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """On a grid, in texels from the hinge: the distance to the slab, and how far a place is into
    the side that the other part sweeps."""
    places = np.stack(np.meshgrid(x, y, indexing="ij"), -1)
    inland, into = (
        ndimage.map_coordinates(
            _inland(own), np.moveaxis(places + TEXELS, -1, 0)[::-1], order=1, mode="nearest"
        )[..., None]
        for own in (filled, swept)
    )
    nearest = KDTree(TEXELS * blobs.table[:, :2]).query(places)[1]
    half = ndimage.gaussian_filter(TEXELS * blobs.sizes[nearest, 1], 4)[..., None]
    top = np.maximum(half, _THINNEST)
    beyond = np.minimum(into + _TOUCH, -side * z)
    return np.maximum(np.maximum(-inland, np.abs(z) - top), beyond), beyond


def _inland(mask: np.ndarray) -> np.ndarray:
    inland = ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)
    return ndimage.gaussian_filter(inland - np.sign(inland) / 2, 1.5)
