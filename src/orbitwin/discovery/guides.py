"""How far the object goes on beyond its points, by DINOv2's tokens.

Stereo misses what is plain, glossy or seen by few photos, and SAM, boxed in by the points, would
then cut the object there too. The points teach which tokens are the object's instead.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.discovery.cloud_view import CloudView, Guide
from orbitwin.geometry.box import Box
from orbitwin.geometry.raster import silhouette
from orbitwin.runtime.threads import in_parallel
from orbitwin.vision.likeness import token_odds
from orbitwin.vision.stereo import DepthView

_SIZE = np.array([160, 160])  # pixels, whatever the frames' shape: about six for a patch
_BORDER = 5  # pixels
_SPREAD = np.ones((5, 5), np.uint8)  # tokens spread a thing by about half a patch
_LEAST_BARE = 0.03  # of the silhouette; smaller pieces are as often a halo on a plain wall
_JOINED = 0.8  # of the views that hold a point
ALIKE, _UNLIKE = 1.5, -1.0  # log odds


def find_guides(
    tokens: Sequence[np.ndarray],
    views: Sequence[tuple[CloudView, DepthView]],
    on: np.ndarray,
    possible: np.ndarray,
    off: np.ndarray,
) -> list[Guide]:
    """Of the cloud's points [N], some are `on` the object, more are `possible`, and some `off`."""
    points, voxel = views[0][0].points, views[0][0].voxel
    box = Box.around(points[possible])
    border = np.pad(np.zeros(_SIZE - 2 * _BORDER, bool), _BORDER, constant_values=True)

    def label(view: tuple[CloudView, DepthView]) -> tuple[np.ndarray, ...]:
        (seen, depths), found = view, np.abs(view[0].beyond) < 2
        whole, own, near, other = (
            _small(silhouette(points[among], seen.camera, voxel, 0))
            for among in (on, on & found, possible, off & found)
        )
        is_far = np.linalg.norm(depths.points() - box.centre, axis=-1) > box.diagonal
        other |= _small(is_far & (depths.support > 1))
        clear = cv2.dilate(near.astype(np.uint8), _SPREAD) == 0
        return own.astype(np.float32) - ((other | border) & clear), whole, other, clear

    known, *drawn = zip(*in_parallel(label, views), strict=True)
    return list(map(_guide, token_odds(tokens, np.array(known)), *drawn))


def _guide(odds: np.ndarray, drawn: np.ndarray, other: np.ndarray, clear: np.ndarray) -> Guide:
    """Stereo found something else in the `other` pixels; no possible point is near `clear` ones."""
    joined = ndimage.binary_propagation(drawn, mask=drawn | (odds > ALIKE) & ~other)
    bare = cv2.morphologyEx((joined & ~drawn).astype(np.uint8), cv2.MORPH_OPEN, _SPREAD)
    pieces = ndimage.label(bare & cv2.erode(joined.astype(np.uint8), _SPREAD))[0]
    bare = (pieces > 0) & (np.bincount(pieces.ravel()) > _LEAST_BARE * drawn.sum())[pieces]
    bare = joined & (cv2.dilate(bare.astype(np.uint8), _SPREAD, iterations=2) > 0)
    return Guide(drawn, bare, (odds < _UNLIKE) & clear, joined, odds)


def point_odds(guides: Sequence[Guide], views: Sequence[CloudView]) -> np.ndarray:
    """[N]: the mean of the guides' odds, in the views whose stereo found each point. A neighbour
    may be like the object too, but some views show a gap between them, and its odds end at 0."""
    found = np.array([np.abs(seen.beyond) < 2 for seen in views])
    framed = np.array([seen.projection.in_frame for seen in views])
    pictures = (np.dstack([guide.odds, guide.joined]) for guide in guides)
    pairs = zip(pictures, views, strict=True)
    sampled = np.array([v.projection.sample(cv2.resize(own, v.camera.size)) for own, v in pairs])
    odds, joined = np.moveaxis(sampled, -1, 0)
    mean = (found * odds).sum(0) / np.maximum(found.sum(0), 1)
    is_joined = (framed * joined).sum(0) > _JOINED * np.maximum(framed.sum(0), len(views) / 2)
    return np.where(is_joined, mean, np.minimum(mean, 0))


def _small(inside: np.ndarray) -> np.ndarray:
    return cv2.resize(inside.astype(np.float32), _SIZE, interpolation=cv2.INTER_AREA) > 0.5
