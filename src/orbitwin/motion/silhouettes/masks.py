"""Masks that take in a plain moving part, which has no points to prompt SAM with.

What is known to be the object or not, in any of the frames, teaches which DINOv2 tokens and which
colours are the object's. That gives rough masks from the root's points, which prompt SAM. SAM's
masks then teach in turn, so a frame in which it took in the table is outvoted.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.vision.likeness import token_odds
from orbitwin.vision.masks import Encode, Mask, pixel_places, spread, with_limbs

_BINS = 24
_MOST_ODDS = 3.0  # of tokens or of colours alone
_SURE = 1.5  # SAM's log odds
_CROP_MARGIN, _BOX_MARGIN = 0.15, 0.04  # of a rough mask's extent, which may lack a glossy face
_PROMPTS = 5


def colour_odds(images: Sequence[np.ndarray], on: np.ndarray, off: np.ndarray) -> np.ndarray:
    """[V, H, W]: the log odds that a colour is that of the pixels `on` the object."""
    bins = np.array([_colour_bins(image) for image in images])
    odds = np.log(_density(bins[on]) / _density(bins[off])).astype(np.float32)
    odds = np.clip(odds, -_MOST_ODDS, _MOST_ODDS)
    return np.array([cv2.GaussianBlur(odds[own], (0, 0), 0.7) for own in bins])


def grow_by_likeness(
    tokens: Sequence[np.ndarray], images: Sequence[np.ndarray], known: np.ndarray
) -> np.ndarray:
    """[V, H, W]: rough masks of all that is like the `known` pixels; see `token_odds`."""
    odds = token_odds(tokens, known)
    # Tokens spread the object by a patch. Well inside it, though, its colours do not matter.
    masks = core = ndimage.minimum_filter(odds, (1, 15, 15)) > 0
    near, on = ndimage.maximum_filter(odds > 0, (1, 25, 25)), (known > 0) | (odds > _MOST_ODDS)
    for _ in range(3):
        by_colour = colour_odds(images, on, near & ~on)
        on = masks = core | (np.minimum(odds, _MOST_ODDS) / 2 + by_colour > 1.5) & (odds > -1)
    return masks


def outline_with_sam(rough: np.ndarray, image: np.ndarray, encode: Encode) -> Mask:
    """SAM's best reading of a rough mask, and the thin limbs that it finds only if asked."""
    if not rough.any():
        return Mask.empty()
    size = np.array(rough.shape[::-1])
    places = pixel_places(rough.shape)
    box = np.array([places[rough].min(0), places[rough].max(0)])
    extent = np.outer([-1, 1], (np.ptp(box, axis=0) * size).max() / size)
    crop = encode(image, box + _CROP_MARGIN * extent)
    inland = ndimage.distance_transform_edt(rough)
    points = spread(places, inland > 0.4 * inland.max(), inland, _PROMPTS)
    proposals = crop.prompt(points[:1], points[:0], box)
    proposals += crop.prompt(points, points[:0], np.clip(box + _BOX_MARGIN * extent, 0, 1))

    def rate(proposal: tuple[Mask, float]) -> float:
        return proposal[1] * proposal[0].stability ** 0.25 * proposal[0].at(size)[rough].mean()

    return with_limbs(max(proposals, key=rate)[0], crop, rough, rough)


def reconcile(
    tokens: Sequence[np.ndarray], images: Sequence[np.ndarray], logits: np.ndarray
) -> np.ndarray:
    """[V, H, W]: SAM's log odds, and what its sure pixels in all the frames say."""
    on, off = logits > _SURE, logits < -_SURE
    by_token = token_odds(tokens, on.astype(np.float32) - off)
    near = ndimage.maximum_filter(on, (1, 25, 25))
    # A patch is wider than a thin limb, so tokens count only where SAM is in doubt.
    doubt = ndimage.uniform_filter((~on & ~off).astype(np.float32), (1, 15, 15))
    blurred = ndimage.uniform_filter(logits, (1, 9, 9))
    return logits + doubt * (blurred - logits + 2 * by_token) + colour_odds(images, on, off & near)


def relabel(
    images: Sequence[np.ndarray], drawn: np.ndarray, masks: np.ndarray, hands: np.ndarray
) -> np.ndarray:
    """The `masks` again, by the colours within and beside a model's silhouettes `drawn`. SAM loses
    a blade that is seen edge on, and takes in clutter."""
    inside, outside = (
        np.array([cv2.distanceTransform(own.astype(np.uint8), cv2.DIST_L2, 3) for own in side])
        for side in (drawn, ~drawn)
    )
    odds = colour_odds(
        images, (inside > 1) & masks, (outside > 2) & (outside < 12) & ~masks & ~hands
    )
    return (1.3 * odds + np.minimum(inside, 3) - np.where(masks, outside / 2, outside) > 0) & ~hands


def _colour_bins(image: np.ndarray) -> np.ndarray:
    """By two axes of hue, which are finest near grey, and by brightness."""
    red, green, blue = cv2.split(np.log(image + np.float32(10)))
    first, second = (
        (_BINS / 2 * (1 + 0.999 * np.tanh(1.4 * hue))).astype(np.int16)
        for hue in (red - green, green - blue)
    )
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.int16) * _BINS // 256
    return (first * _BINS + second) * _BINS + grey


def _density(bins: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins, minlength=_BINS**3).reshape(_BINS, _BINS, _BINS)
    return ndimage.gaussian_filter(counts / max(counts.sum(), 1), (0.5, 0.5, 1)).ravel() + 1e-6
