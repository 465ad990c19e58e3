"""Which pixels of the frames show a thing that is held up, and which show what holds it.

By DINOv2's tokens, the background is what most of the frames' edges look like. What stands out from
it in the middle is the object and its holder: the holder's end reaches the edge, and the object's
does not. Colours learned from those patches then give the outlines.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import in_parallel

BACKGROUND, OBJECT, HOLDER = range(3)
_TYPICAL_EDGE = 0.8  # quantile: a kind on less than a fifth of the edge is not the background
_CLEARLY, _FAINTLY = 0.4, 0.62  # of the way from the oddest patches to the usual ones
_LEAST_HELD = 0.4  # of the frames, in which a holder reaches the edge
_LEAST_CROSSING = 0.15
_SHARPNESS = 20.0  # log odds for a unit of cosine
_BINS = 24
_MARGIN = 2.0  # times its usual share, that a known kind may have of a colour
_SHADING = 0.8, 0.8, 3.5  # bins, by which a holder varies: most in brightness
_EDGE = 2.2  # grey levels for each pixel
_AROUND = np.ones((3, 3), bool)


def cut_out(
    tokens: Sequence[np.ndarray],
    images: Sequence[np.ndarray],
    pointed: Mapping[int, np.ndarray],
    is_fixed: bool,
) -> np.ndarray:
    """[V, H, W], by the names above. `pointed` has a place on the object in some views, and a
    camera that `is_fixed` has one background, which tells it from an object of its own colour."""
    grids = unit(np.array(tokens, np.float32))
    faint = _standing_out(grids, pointed)
    bins = np.array(list(in_parallel(_colour_bins, images)))
    front = _in_front(faint, images, bins, is_fixed)
    holding = _holding(grids, _entries(faint), front, bins)
    labels = front * (OBJECT + holding.astype(np.uint8))
    if not is_fixed:  # the background shows through holes that no flood reaches
        own, near = labels == OBJECT, _spread(faint, bins) > 0
        theirs, others = (_density(bins, side) * side.sum() for side in (own, near & ~own))
        rare = theirs < 0.3 * others
        labels[own & (_blurred(rare[bins].astype(np.float32)) > 0.5)] = BACKGROUND
    return np.array([_tidied(own) for own in labels])


def held_patches(tokens: Sequence[np.ndarray]) -> np.ndarray | None:
    """[V, h, w]: what stands out in the middle, if an arm reaches in to it."""
    faint = _standing_out(unit(np.array(tokens, np.float32)), {})
    return faint if _entries(faint).any() else None


def redrawn(labels: np.ndarray, images: Sequence[np.ndarray], drawn: np.ndarray) -> np.ndarray:
    """The labels again, from the colours within and beside a model's outlines, `drawn`."""
    bins, bare = np.array(list(in_parallel(_colour_bins, images))), labels != HOLDER
    inside, outside = (
        np.array([cv2.distanceTransform(own.astype(np.uint8), cv2.DIST_L2, 3) for own in side])
        for side in (drawn, ~drawn)
    )
    own, beside = (
        _density(bins, bare & (inside > 1)),
        _density(bins, bare & (outside > 2) & (outside < 12)),
    )
    odds = np.clip(np.log((own + 1e-7) / (beside + 1e-7)), -4, 4).astype(np.float32)[bins]
    is_object = _blurred(odds) + np.minimum(inside, 3) - outside > 0
    return np.where(bare, is_object * np.uint8(OBJECT), np.uint8(HOLDER))


def _standing_out(grids: np.ndarray, pointed: Mapping[int, np.ndarray]) -> np.ndarray:
    """[V, h, w]: the patches in the middle that are clearly no background, and those hanging on
    them that are faintly so. The `grids` of tokens have unit length."""
    usual = _likeness(grids, grids[:, _edge(grids, 1)], _TYPICAL_EDGE)
    oddest, middling = np.quantile(usual, [0.01, 0.5])
    usual = (usual - oddest) / (middling - oddest + 1e-6)
    clear = np.array([_middle_piece(odd, pointed.get(k)) for k, odd in enumerate(usual < _CLEARLY)])
    sides = ndimage.generate_binary_structure(2, 1)[None]
    return ndimage.binary_propagation(clear, sides, usual < _FAINTLY)


def _edge(grids: np.ndarray, width: int) -> np.ndarray:
    inner = np.zeros(np.maximum(np.array(grids.shape[1:3]) - 2 * width, 0), bool)
    return np.pad(inner, width, constant_values=True)[: grids.shape[1], : grids.shape[2]]


def _likeness(grids: np.ndarray, examples: np.ndarray, quantile: float) -> np.ndarray:
    examples = examples.reshape(-1, grids.shape[-1])
    examples = examples[:: len(examples) // 700 + 1]
    rank = int(quantile * (len(examples) - 1))
    return np.array([np.partition(grid @ examples.T, rank)[..., rank] for grid in grids])


def _middle_piece(odd: np.ndarray, place: np.ndarray | None) -> np.ndarray:
    labels = ndimage.label(odd, _AROUND)[0]
    places = (np.moveaxis(np.indices(odd.shape)[::-1], 0, -1) + 0.5) / odd.shape[::-1]
    middle, reach = (0.5, 0.22) if place is None else (place, 0.03)
    attention = np.exp(-(((places - middle) / reach) ** 2).sum(-1))
    return odd & (labels == np.bincount(labels.ravel(), (attention * odd).ravel()).argmax())


def _entries(faint: np.ndarray) -> np.ndarray:
    """Where an arm comes in: at the same place again and again, as stray clutter does not."""
    touching = faint & _edge(faint, 3)
    often = ndimage.gaussian_filter(touching.astype(float), (len(faint) / 8, 1.5, 1.5)) * touching
    entries = often > np.maximum(0.5 * often.max((1, 2), keepdims=True), 0.12)
    return entries & (entries.any((1, 2)).mean() > _LEAST_HELD)


def _spread(patches: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.array([cv2.resize(own.astype(np.float32), like.shape[:0:-1]) for own in patches])


def _colour_bins(image: np.ndarray) -> np.ndarray:
    """By two axes of hue, which are finest near grey, and by brightness."""
    red, green, blue = cv2.split(np.log(image + np.float32(10)))
    hues = (
        (_BINS / 2 * (1 + 0.999 * np.tanh(1.4 * own))).astype(np.int16)
        for own in (red - green, green - blue)
    )
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.int16) * _BINS // 256
    return (next(hues) * _BINS + next(hues)) * _BINS + grey


def _density(
    bins: np.ndarray, chosen: np.ndarray, blur: tuple[float, ...] = (0.5, 0.5, 1)
) -> np.ndarray:
    counts = np.bincount(bins[chosen], minlength=_BINS**3).reshape(_BINS, _BINS, _BINS)
    return ndimage.gaussian_filter(counts / max(counts.sum(), 1), blur).ravel()


def _odds_beyond(mixed: np.ndarray, pure: np.ndarray) -> np.ndarray:
    """For each colour, the log odds that it is not from the `pure` kind, which is part of a mix."""
    share = np.quantile(mixed / (pure + 1e-12), 0.5, weights=pure + 1e-15, method="inverted_cdf")
    rest = np.maximum(mixed - _MARGIN * share * pure, 0)
    return np.clip(np.log((rest + 1e-9) / (share * pure + 1e-8)), -4, 4).astype(np.float32)


def _blurred(odds: np.ndarray) -> np.ndarray:
    return np.array([cv2.GaussianBlur(own, (0, 0), 1) for own in odds])


def _in_front(
    faint: np.ndarray, images: Sequence[np.ndarray], bins: np.ndarray, is_fixed: bool
) -> np.ndarray:
    inside, near, beside = (
        _spread(ndimage.binary_dilation(faint, _AROUND[None], k) if k else faint, bins)
        for k in (0, 1, 4)
    )
    bare = np.array(
        list(in_parallel(lambda k: _flooded(images[k], near[k] < 0.1), range(len(bins))))
    )
    own, around = _density(bins, (inside > 0.5) & ~bare), _density(bins, (beside > 0.5) & bare)
    odds = _odds_beyond(own, around)[bins] + 8 * (near - 1) + 1.5 * (inside - 1) - 3 * bare
    if is_fixed:
        plate = _plate(images, _blurred(odds) > 0)
        odds += (
            np.array(list(in_parallel(lambda image: _unlike_plate(image, plate), images))) * near
        )
    return _blurred(odds) > 0


def _flooded(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The `known` background, and what it reaches without crossing an edge."""
    slopes = np.gradient(cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.2), axis=(0, 1))
    even = np.maximum.reduce(cv2.split(np.hypot(*slopes))) < _EDGE
    pieces = cv2.connectedComponents(
        cv2.erode(even.astype(np.uint8), np.ones((3, 3))), connectivity=4
    )[1]
    reached = (np.bincount(pieces[known], minlength=pieces.max() + 1) > 0)[pieces] & (pieces > 0)
    return known | (cv2.dilate(reached.astype(np.uint8), np.ones((3, 3))) > 0)


def _holding(
    grids: np.ndarray, entries: np.ndarray, front: np.ndarray, bins: np.ndarray
) -> np.ndarray:
    """Of the pixels in `front`, those that are of the arm's hue and kind, and hang on it."""
    arm = front & (_spread(entries, bins) > 0.5)
    # An object may come near the frame's edge, but only an arm crosses it.
    crossing = (front & _edge(front, front.shape[1] // 60)).any((1, 2)).mean()
    if not arm.any() or crossing < _LEAST_CROSSING:
        return np.zeros_like(arm)
    holding, by_kind = arm, np.zeros(1, np.float32)
    for _ in range(2):
        by_hue = _odds_beyond(_density(bins, front, _SHADING), _density(bins, holding, _SHADING))
        alike = front & (_blurred(front * (by_kind - by_hue[bins])) > 0)
        holding = np.array(list(map(_touching, alike, arm | (by_kind > 2))))
        theirs, own = (grids[_patches_of(side, grids)] for side in (holding, front & ~holding))
        if not (len(theirs) and len(own)):
            break
        nearer = _likeness(grids, theirs, 0.9) - _likeness(grids, own, 0.9)
        by_kind = _SHARPNESS * _spread(nearer, bins)
    return holding


def _patches_of(masks: np.ndarray, grids: np.ndarray) -> np.ndarray:
    size = grids.shape[2:0:-1]
    shares = [cv2.resize(m.astype(np.float32), size, interpolation=cv2.INTER_AREA) for m in masks]
    return np.array(shares) > 0.3


def _touching(mask: np.ndarray, seed: np.ndarray) -> np.ndarray:
    pieces = cv2.connectedComponents(cv2.dilate(mask.astype(np.uint8), np.ones((9, 9))))[1]
    return mask & np.isin(pieces, np.unique(pieces[seed & mask]))


def _tidied(labels: np.ndarray) -> np.ndarray:
    """Less the holder's blurred fringe, specks of the object's colour, and pinholes in it."""
    own, brush = (labels == OBJECT).astype(np.uint8), np.ones((5, 5))
    thin = own & ~cv2.morphologyEx(own, cv2.MORPH_OPEN, brush)
    labels[(thin & cv2.dilate((labels == HOLDER).astype(np.uint8), brush)) > 0] = HOLDER
    own = (labels == OBJECT).astype(np.uint8)
    reach = labels.shape[1] // 60
    pieces = cv2.connectedComponents(cv2.dilate(own, np.ones((reach, reach))))[1]
    sizes = np.bincount(pieces[own > 0], minlength=pieces.max() + 1)
    small = cv2.connectedComponents(own)[1]
    is_speck = (np.bincount(small.ravel()) < reach**2 / 3)[small]
    is_speck |= (sizes < 0.1 * sizes.max())[pieces]
    labels[(own > 0) & is_speck] = BACKGROUND
    gaps = cv2.connectedComponents((labels != OBJECT).astype(np.uint8), connectivity=4)[1]
    labels[(np.bincount(gaps.ravel()) < reach**2 / 4)[gaps]] = OBJECT
    return labels


def _plate(images: Sequence[np.ndarray], front: np.ndarray) -> np.ndarray:
    """The median of the frames in which each pixel is bare, or of all where it never is."""
    step = len(images) // 20 + 1
    bare = ~front[::step] | front[::step].all(0)
    ordered = np.sort(np.where(bare[..., None], np.array(images[::step], np.int16), 256), 0)
    return np.take_along_axis(ordered, bare.sum(0)[None, ..., None] // 2, 0)[0].astype(np.float32)


def _unlike_plate(image: np.ndarray, plate: np.ndarray) -> np.ndarray:
    """As log odds. A plain object is like itself, so a likeness says less than a difference."""
    gain = np.median((image[::8, ::8] + 9.0) / (plate[::8, ::8] + 9), (0, 1))
    unlike = np.linalg.norm(image - gain.astype(np.float32) * plate, axis=2)
    return np.clip(unlike / 2 - 7, -3, 8)
