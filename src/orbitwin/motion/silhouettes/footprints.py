"""What the frames agree on in the plane of each of a flat tool's two parts.

A footprint is a picture of that plane, with the hinge at its middle texel.
"""

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit
from orbitwin.motion.silhouettes.blob_fit import Fitted
from orbitwin.motion.silhouettes.blobs import Pose, drawn

TEXELS = 400  # along the tool, and so from the hinge to each side
PLANE_FROM_TEXEL = np.array([[1, 0, -TEXELS], [0, 1, -TEXELS], [0, 0, TEXELS]]) / TEXELS
_MOST_EMPTY, _LEAST_SHOWN, _LEAST_ALONE = 0.3, 0.25, 0.12  # of the frames


def footprints(
    fitted: Fitted, masks: np.ndarray, holders: np.ndarray, camera: Camera
) -> np.ndarray:
    """[2, S, S]. A part has what always moves with it, and is not always the other's."""
    views = np.flatnonzero(fitted.costs <= 2 * np.median(fitted.costs)).tolist()
    votes = np.zeros((2, 2 * TEXELS, 2 * TEXELS, 4), np.float32)
    # From the side, a thick part covers more of its plane than it has, and a thin one is lost.
    facing = np.array([(p.rotation[:, 2] @ unit(p.shift)) ** 2 for p in fitted.poses]) + 0.02
    for view in views:
        pose, mask = fitted.poses[view], masks[view]
        both = [drawn(fitted.blobs.of_part(part), pose, camera) for part in (0, 1)]
        for part in 0, 1:
            said = np.dstack([~(mask | holders[view]), mask, mask & ~both[1 - part], both[part]])
            votes[part] += facing[view] * on_plane(said.astype(np.float32), pose, part, camera)
    empty, shown, alone, before = np.moveaxis(votes / facing[views].sum(), -1, 0)
    possible = (empty < _MOST_EMPTY) & (shown > _LEAST_SHOWN)
    sure = possible & ((alone > _LEAST_ALONE) | (before > 0.95))
    return np.array(
        [largest_piece(own) for own in sure | (possible & [_spokes(own) for own in sure])]
    )


def on_plane(picture: np.ndarray, pose: Pose, part: int, camera: Camera) -> np.ndarray:
    turned = pose.rotation @ cv2.Rodrigues(np.array([0, 0, part * pose.angle]))[0]
    warp = camera.index_matrix @ np.column_stack([turned[:, :2], pose.shift]) @ PLANE_FROM_TEXEL
    return cv2.warpPerspective(
        picture, warp, (2 * TEXELS,) * 2, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )


def _spokes(sure: np.ndarray) -> np.ndarray:
    """From the hinge to each sizeable piece. Round the hinge, the parts always cover each other."""
    labels, spokes = (
        cv2.connectedComponents(sure.astype(np.uint8))[1],
        np.zeros(sure.shape, np.uint8),
    )
    sizes = np.bincount(labels[sure], minlength=1)
    for label in np.flatnonzero(sizes > 0.08 * sizes.max()):
        piece = np.argwhere(labels == label)
        y, x = piece[np.abs(piece - TEXELS).sum(1).argmin()]
        cv2.line(spokes, (TEXELS, TEXELS), (int(x), int(y)), 1, TEXELS // 16)
    return spokes > 0


def largest_piece(mask: np.ndarray) -> np.ndarray:
    pieces = cv2.connectedComponents(cv2.dilate(mask.astype(np.uint8), np.ones((7, 7))))[1]
    return mask & (pieces == np.bincount(pieces[mask], minlength=1).argmax())
