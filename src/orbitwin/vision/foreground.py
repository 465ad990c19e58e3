"""Object and hand masks from the pictures alone, for an object whose cameras are not yet known.

1. Saliency: by DINOv2's tokens, the background is what most of the frames' borders look like.
2. In a few probe frames, SAM proposes segments at salient patches. Those that cross the border with
   their whole width are a hand; the other salient ones are the object.
3. Those segments label tokens. In every frame, the patches most like them prompt SAM, so a probe
   that went wrong is outvoted.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from scipy.special import softmax

from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import with_progress
from orbitwin.vision import pictures
from orbitwin.vision.masks import Encode, Mask, Promptable, pixel_places, spread

_PROBES, _PROPOSALS, _PROMPTS = 8, 20, 5  # frames; points in each; points for a known thing
_TYPICAL_BORDER = 0.8  # quantile: what fills under a fifth of the border is not the background
_CLEARLY, _FAINTLY = 0.4, 0.62  # of the way from the oddest patches to the usual ones
_LEAST_HELD = 0.25  # share of the probes that show a hand
_HAND_VOTES = 3  # of a hand's segment; a finger is also a segment by itself
_SHARPNESS = 30.0  # log odds for a unit of cosine, between a patch and a labelled token
_MOST_LIMBS = 12  # prompts for what a mask lacks
_CONFIDENT = 0.6  # the IoU that SAM expects of a segment
_FINE = 4  # pixels across a patch, where segments are compared
_WHOLE, _NOWHERE = np.array([[0.0, 0], [1, 1]]), np.zeros((0, 2))


@dataclass(frozen=True)
class Foreground:
    objects: list[Mask]
    hands: list[Mask]


def segment_foreground(
    tokens: Sequence[np.ndarray],
    read: Callable[[int], np.ndarray],
    encode: Encode,
    pointed: Mapping[int, np.ndarray],
) -> Foreground:
    """`tokens` are each frame's [h, w, C]. `pointed` has a place on the object in some frames."""
    grids = [unit(grid.astype(np.float32)) for grid in tokens]
    probes = sorted(pointed) or evenly(len(grids), _PROBES).tolist()
    borders = np.concatenate([grid[_border(grid.shape[:2])] for grid in grids])
    labels = with_progress(
        lambda k: _probe(_saliency(grids[k], borders, pointed.get(k)), read(k), encode),
        probes,
        "looking for the object",
    )
    examples = [
        (grids[k].reshape(len(own), -1), own) for k, own in zip(probes, labels, strict=True)
    ]
    return _segment_alike(examples, grids, read, encode)


def _segment_alike(
    examples: Sequence[tuple[np.ndarray, np.ndarray]],
    grids: Sequence[np.ndarray],
    read: Callable[[int], np.ndarray],
    encode: Encode,
) -> Foreground:
    """Each probe's `examples` are tokens [N, C], and how much each is the object and a hand [N, 2].
    All tokens have unit length."""
    is_held = np.array([labels[:, 1].any() for _, labels in examples])
    is_held &= is_held.mean() >= _LEAST_HELD

    def segment(view: int) -> tuple[Mask, Mask]:
        grid, votes, nearness = grids[view], [], []
        for tokens, labels in examples:
            # A softmax in fewer passes than SciPy's; cosines cannot overflow it.
            odds = np.exp(_SHARPNESS * (cosines := grid @ tokens.T))
            votes.append(odds @ labels / odds.sum(-1, keepdims=True))
            # A probe that shows the same side has more say, but not a probe on itself.
            nearness.append(_SHARPNESS / 6 * np.minimum(cosines.max(-1), 0.8))
        weights = softmax(nearness, 0)
        weighted = weights[..., None] * votes
        hand = weighted[is_held, ..., 1].sum(0) / (weights[is_held].sum(0) + 1e-9)
        thing = weighted.sum((0, -1)) * np.maximum(1 - 2 * hand, 0)
        return _segment(thing, hand, read(view), encode)

    masks = with_progress(segment, range(len(grids)), "masks")
    return Foreground(*map(list, zip(*masks, strict=True)))


def salient_patches(tokens: Sequence[np.ndarray]) -> list[np.ndarray]:
    """[h, w] for each frame: what stands out in its middle."""
    grids = [unit(grid) for grid in tokens]
    borders = np.concatenate([grid[_border(grid.shape[:2])] for grid in grids])
    return [_saliency(grid, borders, None) for grid in grids]


def _border(shape: tuple[int, ...]) -> np.ndarray:
    return np.pad(np.zeros(np.array(shape) - 2, bool), 1, constant_values=True)


def _bars(image: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The black bars of a letterboxed picture, at `size`."""
    black = cv2.resize(image, size).max(2) < 8
    return black.all(0) | black.all(1)[:, None]


def _attention(shape: tuple[int, ...], place: np.ndarray | None, reach: float) -> np.ndarray:
    return np.exp(
        -(((pixel_places(shape) - (0.5 if place is None else place)) / reach) ** 2).sum(-1)
    )


def _saliency(grid: np.ndarray, borders: np.ndarray, place: np.ndarray | None) -> np.ndarray:
    """[h, w]: the odd patches in the middle, or at `place`, and fainter ones that they touch."""
    usual = np.quantile(grid @ borders[:: len(borders) // 700 + 1].T, _TYPICAL_BORDER, -1)
    oddest, middling = np.quantile(usual, [0.01, 0.5])
    usual = (usual - oddest) / (middling - oddest + 1e-6)
    pieces = ndimage.label(usual < _CLEARLY, np.ones((3, 3)))[0]
    attention = _attention(usual.shape, place, 0.22 if place is None else 0.03) * (pieces > 0)
    best = pieces == np.bincount(pieces.ravel(), attention.ravel()).argmax()
    return ndimage.binary_propagation(best, mask=usual < _FAINTLY)


def _probe(salient: np.ndarray, image: np.ndarray, encode: Encode) -> np.ndarray:
    """[h * w, 2]: how much of each patch is the object, and how much a hand."""
    size, crop = _FINE * np.array(salient.shape[::-1]), encode(image, _WHOLE)
    inland = ndimage.distance_transform_edt(salient)
    seeds = spread(
        pixel_places(salient.shape), inland >= min(1.2, inland.max()), inland, _PROPOSALS
    )
    proposals = [found for seed in seeds for found in crop.prompt(seed[None], _NOWHERE)]
    fine = cv2.resize(salient.astype(np.float32), size)
    rim = ndimage.binary_dilation(_bars(image, size), border_value=1)
    middle = fine * _attention(fine.shape, None, 0.25)
    thing, hand = np.zeros((2, *fine.shape), int)
    for mask in (mask.at(size) for mask, score in proposals if score > _CONFIDENT):
        if (mask & _border(mask.shape)).sum() > 0.4 * sum(mask.shape):  # a table or a wall
            continue
        # An arm crosses the border with its whole width; a large object only grazes it.
        if (mask & rim).sum() <= ndimage.distance_transform_edt(mask).max():
            thing += mask & (fine[mask].sum() > 0.8 * mask.sum())
        elif fine[mask].mean() > 0.15 and middle[mask].sum() < 0.5 * middle.sum():
            hand += mask
    # One segment that runs from a turntable up into the object must not take that piece away.
    is_thing = thing > _HAND_VOTES * hand
    both = np.dstack([is_thing, (hand > 0) & ~is_thing]).astype(np.float32)
    return cv2.resize(both, salient.shape[::-1], interpolation=cv2.INTER_AREA).reshape(-1, 2)


def _segment(
    thing: np.ndarray, hand: np.ndarray, image: np.ndarray, encode: Encode
) -> tuple[Mask, Mask]:
    """From how much of each patch is likely to be the object, and a hand."""
    pieces = ndimage.label(thing > 0.2 * thing.max(), np.ones((3, 3)))[0]
    thing = thing * (pieces == np.bincount(pieces.ravel(), (thing * (pieces > 0)).ravel()).argmax())
    if thing.max() < 0.1:
        return Mask.empty(), Mask.empty()
    places, half = pixel_places(thing.shape), 0.5 / np.array(thing.shape[::-1])
    box = np.array([places[thing > 0].min(0) - half, places[thing > 0].max(0) + half])
    crop = encode(image, box + np.outer([-1, 1], 0.15 * np.ptp(box, axis=0) + 2 * half))
    in_crop = (places > crop.window[0]) & (places < crop.window[1])
    hand = hand * in_crop.all(-1)
    on_thing = spread(places, thing > 0.7 * thing.max(), thing, _PROMPTS)
    on_hand = spread(places, hand > max(0.75 * hand.max(), 0.3), hand, _PROMPTS)
    size = _FINE * np.array(thing.shape[::-1])

    def best(proposals: list[tuple[Mask, float]], wanted: np.ndarray) -> Mask:
        wanted = cv2.resize(wanted, size)
        overlaps = [
            wanted[m].sum() / np.maximum(wanted, m).sum()
            for m in (p.at(size) for p, _ in proposals)
        ]
        return proposals[
            np.argmax(
                np.multiply(overlaps, [score * mask.stability**0.25 for mask, score in proposals])
            )
        ][0]

    proposals = crop.prompt(on_thing[:1], on_hand, box) + crop.prompt(on_thing, on_hand, box)
    found = best(proposals + crop.prompt(on_thing, on_hand), thing)
    held = best(crop.prompt(on_hand, on_thing), hand) if len(on_hand) else Mask.empty()
    whole = _complete(found, held, crop, thing + hand, image)
    if (bars := _bars(image, 3 * size)).any():  # they hide the object, as a hand does
        held = Mask.of(held.at(3 * size) | bars)
    return whole, held


def _complete(
    mask: Mask, hand: Mask, crop: Promptable, votes: np.ndarray, image: np.ndarray
) -> Mask:
    """SAM drops the limbs of a thing of many colours, but finds each if it is asked for it alone.
    It finds gaps and fingers too, which have the colours of the background or of the hand."""
    size = 2 * _FINE * np.array(votes.shape[::-1])
    # A limb under a patch wide has few votes of its own.
    likely = cv2.resize(ndimage.maximum_filter(votes, 5), size)
    colours = cv2.resize(image, size, interpolation=cv2.INTER_AREA) // 24 @ [121, 11, 1]
    near, held = cv2.resize(ndimage.maximum_filter(votes, 2), size) > 0.1, hand.at(size)
    in_crop = Mask(np.ones((1, 1)), crop.window).at(size)
    own, *others = (
        np.bincount(colours[side], minlength=11**3) / max(side.sum(), 1)
        for side in (mask.at(size), in_crop & ~near, held)
    )
    is_foreign = (np.max(others, 0) > np.maximum(2 * own, 0.005))[colours]
    asked = ~in_crop | is_foreign | held
    for _ in range(_MOST_LIMBS):
        inside = mask.at(size)
        reach = pictures.inland(~inside)
        room = pictures.inland(~(asked | inside)) * (reach < 3 * _FINE)
        room *= likely
        if room.max() < 0.3:
            break
        seed = np.unravel_index(room.argmax(), room.shape)
        asked[tuple(slice(max(k - _FINE, 0), k + _FINE) for k in seed)] = True
        for limb, score in crop.prompt((np.array([seed[::-1]]) + 0.5) / size, _NOWHERE):
            added = limb.at(size) & ~inside
            is_limb = (likely[added] > 0.1).sum() > 0.9 * added.sum() and is_foreign[
                added
            ].sum() < 0.4 * added.sum()
            if score > _CONFIDENT and is_limb and reach[added].min() < 2 * _FINE:
                mask = mask.joined(limb)
    return mask
