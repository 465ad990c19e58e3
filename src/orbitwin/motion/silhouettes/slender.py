"""A plain, slender tool on one hinge, carried in a hand: its shape and poses from outlines alone.

The frame that shows most of it is taken to be face on, and gives the blobs. Two lines through the
hinge share them out, as they would scissors, pliers or tongs. A few such splits are followed
through the video, and the best is adjusted, as it is and mirrored.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from orbitwin.geometry.camera import Camera
from orbitwin.motion.silhouettes.blob_fit import Fitted, adjusted, followed
from orbitwin.motion.silhouettes.blobs import NOISE, Blobs, Outline, Pose, drawn
from orbitwin.motion.silhouettes.footprints import TEXELS, footprints, largest_piece
from orbitwin.motion.silhouettes.relabel import relabel
from orbitwin.runtime import progress
from orbitwin.vision.pictures import overlaps

OBJECT, HAND = 1, 2  # labels of pixels
_STOUTEST = 0.11  # the widest blob's radius, over the tool's length
_FIRST_VIEWS, _SPLITS, _LEAST_PART = 3, 3, 0.3
_BEAM = 4
_LEAST_OVERLAP = 0.7  # with the masks
_LEAST_SWING = np.radians(12)
_HINGE_GAIN = 1.5
_LEAST_BLOBS = 10


def find_tool(
    labels: np.ndarray, images: Sequence[np.ndarray], camera: Camera, times: np.ndarray
) -> tuple[Fitted, np.ndarray] | None:
    """Also gives better labels. None unless a slender tool on a hinge explains the silhouettes.
    `camera` is a pinhole."""
    holders = labels == HAND
    if (fitted := _searched(labels == OBJECT, holders, camera, times)) is None:
        return None
    for _ in range(2):
        outlined = np.array([drawn(fitted.blobs, pose, camera) for pose in fitted.poses])
        masks = relabel(images, outlined, holders)
        outlines = _outlines(masks, holders, camera, [_measured(mask)[0] for mask in masks])
        fitted = _refined(fitted, masks, holders, outlines, times)
    overlap = np.median(overlaps(outlined & ~holders, labels == OBJECT))
    swing = np.ptp(np.quantile(fitted.joint.values, [0.05, 0.95]))
    rigid = _cost(adjusted(_welded(fitted), outlines, times, 15))
    if overlap < _LEAST_OVERLAP or swing < _LEAST_SWING or rigid < _HINGE_GAIN * _cost(fitted):
        return None
    return fitted, np.uint8(OBJECT) * masks + np.uint8(HAND) * holders


def hinge_errors(fitted: Fitted) -> tuple[float, float]:
    """In degrees and lengths: by how much the blobs leave the hinge's plane, and the outlines."""
    centres = fitted.blobs.table[:, :3]
    off_plane = np.degrees(centres[:, 2].std() / np.linalg.norm(centres, axis=1).mean())
    return float(off_plane), NOISE * float(np.sqrt(np.expm1(_cost(fitted))))


def _welded(fitted: Fitted) -> Fitted:
    """With no hinge. A rigid thing that is not flat can pass for a flat one that has one."""
    blobs = fitted.blobs
    centres = blobs.centres(float(np.median(fitted.joint.values)))
    return replace(fitted, blobs=Blobs(np.hstack([centres, blobs.table[:, 3:]]), 0 * blobs.parts))


def _searched(
    masks: np.ndarray, holders: np.ndarray, camera: Camera, times: np.ndarray
) -> Fitted | None:
    lengths, stoutness, merits = np.transpose([_measured(mask) for mask in masks])
    if np.median(stoutness) > _STOUTEST:
        return None
    outlines, starts = _outlines(masks, holders, camera, lengths.tolist()), []
    # Clutter that touches the tool, or shows through it, makes it look fuller and stouter.
    merits *= np.minimum(np.quantile(stoutness, 0.3) / stoutness, 1) ** 3
    for _ in range(_FIRST_VIEWS):
        first = int(merits.argmax())
        merits[np.abs(np.arange(len(masks)) - first) < len(masks) / 8] = 0
        discs = _discs(masks[first], lengths[first])
        splits = (
            _splits(masks[first], discs, lengths[first]) if len(discs) > 2 * _LEAST_BLOBS else []
        )
        starts += [(first, *_laid_out(discs, split, camera, lengths[first])) for split in splits]
    tried = [
        (first, adjusted(followed(blobs, first, pose, outlines, 1), outlines, times, 4))
        for first, blobs, pose in progress.track(starts, "trying hinges")
    ]
    if not tried:
        return None
    first, best = min(tried, key=lambda own: _cost(own[1]))
    rivals = [best, best.mirrored()]
    for _ in progress.track(range(3), "following the parts"):
        again = [followed(own.blobs, first, own.poses[first], outlines, _BEAM) for own in rivals]
        rivals = [adjusted(own, outlines, times, 10) for own in (rivals[0], *again)]
        rivals = [_refined(min(rivals, key=_cost), masks, holders, outlines, times)]
    return rivals[0]


def _refined(
    fitted: Fitted,
    masks: np.ndarray,
    holders: np.ndarray,
    outlines: Sequence[Outline],
    times: np.ndarray,
) -> Fitted:
    """With new blobs, which fill the parts' footprints."""
    tables = []
    for part, filled in enumerate(footprints(fitted, masks, holders, outlines[0].camera)):
        discs = _discs(filled, TEXELS) / TEXELS - (1 + 0.5 / TEXELS, 1 + 0.5 / TEXELS, 0)
        if len(discs) < _LEAST_BLOBS:
            return fitted
        own, radii = fitted.blobs.of_part(part).table, np.log(discs[:, 2])
        thickness = np.minimum(own[KDTree(own[:, :2]).query(discs[:, :2])[1], 4], radii + 0.5)
        tables.append(np.column_stack([discs[:, :2], 0 * radii, radii, thickness]))
    blobs = Blobs(np.vstack(tables), np.repeat([0, 1], [len(table) for table in tables]))
    return adjusted(replace(fitted, blobs=blobs), outlines, times, 8)


def _outlines(
    masks: np.ndarray, holders: np.ndarray, camera: Camera, lengths: list[float]
) -> list[Outline]:
    length = float(np.median(lengths))
    return [Outline.of(*pair, camera, length) for pair in zip(masks, holders, strict=True)]


def _cost(fitted: Fitted) -> float:
    return float(fitted.costs.mean())


def _measured(mask: np.ndarray) -> tuple[float, float, float]:
    """The tool's length in pixels, its stoutness, and how well the mask would do as a start."""
    if mask.sum() < 20:
        return 1, 1, 0
    own = largest_piece(mask)
    pixels = np.argwhere(own).astype(np.float32)
    length, (narrow, wide) = (
        2 * cv2.minEnclosingCircle(pixels)[1] + 1,
        np.linalg.eigvalsh(np.cov(pixels.T)),
    )
    widest = cv2.distanceTransform(own.astype(np.uint8), cv2.DIST_L2, 5).max()
    return length, widest / length, np.sqrt(max(narrow, 0) / wide) * (own.sum() / mask.sum()) ** 8


def _discs(mask: np.ndarray, length: float) -> np.ndarray:
    """[N, 3]: the pixel and radius of discs that fill the mask, the largest first."""
    room, discs = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5), []
    free = room * (room > cv2.dilate(room, np.ones((3, 3))) - 0.6)
    while free.max() > max(0.005 * length, 1.5):
        y, x = np.unravel_index(free.argmax(), free.shape)
        discs.append((x + 0.5, y + 0.5, room[y, x] - 0.4))
        cv2.circle(free, (int(x), int(y)), round(max(0.7 * room[y, x], 0.012 * length)), 0, -1)
    return np.reshape(discs, (-1, 3))


def _sides(discs: np.ndarray, split: np.ndarray) -> np.ndarray:
    """A split is a pivot's pixel, and the bearing of one of its two lines."""
    x, y = (discs[:, :2] - split[:2]).T
    return np.sin(2 * (np.arctan2(y, x) - split[2])) > 0


def _splits(mask: np.ndarray, discs: np.ndarray, length: float) -> list[np.ndarray]:
    """Those whose lines cut least of the mask, and leave two parts of a like size."""
    along, rated = np.outer([1, -1, 1j, -1j], np.arange(length)).ravel(), []
    for x, y, _ in discs:
        for bearing in np.radians(np.arange(0, 90, 3)):
            split, line = np.array([x, y, bearing]), x + 1j * y + along * np.exp(1j * bearing)
            if (
                abs(np.average(_sides(discs, split), weights=discs[:, 2] ** 2) - 0.5)
                < 0.5 - _LEAST_PART
            ):
                rows, columns = np.clip(
                    np.array([line.imag, line.real], int).T, 0, np.array(mask.shape) - 1
                ).T
                rated.append((int(mask[rows, columns].sum()), split))
    chosen: list[np.ndarray] = []
    for _, split in sorted(rated, key=lambda own: own[0]):
        if all(np.linalg.norm(split[:2] - other[:2]) > 0.06 * length for other in chosen):
            chosen.append(split)
    return chosen[:_SPLITS]


def _laid_out(
    discs: np.ndarray, split: np.ndarray, camera: Camera, length: float
) -> tuple[Blobs, Pose]:
    """The discs as blobs, square to the ray through the pivot."""
    parts = _sides(discs, split)
    at_pivot = np.linalg.norm(discs[:, :2] - split[:2], axis=1) < 1.5 * discs[:, 2]
    discs, parts = np.vstack([discs, discs[at_pivot]]), np.append(parts, ~parts[at_pivot])
    ray, distance = camera.directions(split[None, :2])[0], camera.focal[0] / length
    rotation = Rotation.align_vectors(ray, [0, 0, 1])[0].as_matrix()
    local = camera.directions(discs[:, :2]) @ rotation
    centres = distance * (local / local[:, 2:] - (0, 0, 1))
    radii = discs[:, 2] / length
    sizes = np.log([radii, np.minimum(radii, np.median(radii)) * 0.7]).T
    return Blobs(np.hstack([centres, sizes]), parts.astype(int)), Pose(
        rotation, distance * ray, 0.0
    )
