"""First guesses at a carried object with a joint, each from one view that shows much of it.

The object is taken to be flat, and face on there or tilted one of several ways. Straight cuts
share it out: two that cross at a hinge, as in scissors or tongs, or one across a slider.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.points import farthest_points
from orbitwin.geometry.transforms import axes_around, compose, unit
from orbitwin.motion.silhouettes.outlines import Outlines
from orbitwin.motion.silhouettes.primitives import Primitives
from orbitwin.motion.silhouettes.rig import NOISE, Rig, adjust

_VIEWS, _HINGES = 3, 3  # that are tried for each kind of joint; in each
_LEAST_PART = 0.3  # of the mask
_PIVOTS = 150
# A shape that is taken for face on, and is not, is too skewed to be followed.
_TILTS = np.radians(50) * np.exp(2j * np.pi * np.arange(8) / 8)
_LEAST_PX = 100
_SLICES = 32  # across a mask's length
_COPIES = 3  # of the view, the fewest that a rig is fitted to
_HUB = 0.035  # lengths: so near a joint, the mask belongs to both parts


@dataclass(frozen=True)
class _Cut:
    pivot: np.ndarray  # a pixel
    along: np.ndarray | None  # a slider's direction in the picture; a hinge has none
    sides: np.ndarray  # for each of `_sample`'s pixels, whether it is the child's


def lay_out(outlines: Outlines, times: np.ndarray) -> Iterator[tuple[int, Rig]]:
    """Views, each with a rig that fits it."""
    for merit, find_cuts in (_merit, _hinges), (lambda mask: _waist(mask)[0], _sliders):
        merits = np.array(
            [merit(mask) if mask.sum() > _LEAST_PX else -1 for mask in outlines.masks]
        )
        for _ in range(_VIEWS):
            if merits[view := int(merits.argmax())] < 0:
                break
            merits[np.abs(np.arange(len(merits)) - view) < len(merits) / 8] = -1
            mask, copies = outlines.masks[view], outlines.in_views(np.full(_COPIES, view))
            cuts = find_cuts(mask)
            for cut, tilt in [*product(cuts, [0j]), *product(cuts[:1], _TILTS)]:
                rig = _flat_rig(mask, outlines.window(view), cut, tilt)
                rig = adjust(rig, copies, 8, 2 * NOISE)[0]
                yield view, replace(rig.in_views(np.zeros(len(times), int)), times=times)


def stoutness(mask: np.ndarray) -> float:
    """The radius of the widest disc within a mask, over the mask's length."""
    if not mask.any():
        return 1
    pixels = mask.astype(np.uint8)
    widest = cv2.distanceTransform(pixels, cv2.DIST_L2, 3).max()
    return float(widest / (2 * cv2.minEnclosingCircle(cv2.findNonZero(pixels))[1] + 1))


def _merit(mask: np.ndarray) -> float:
    """High if it is spread out, in one piece, and has no clutter to make it stout."""
    pieces = ndimage.label(ndimage.maximum_filter(mask, 5))[0]
    whole = np.bincount(pieces[mask]).max() / mask.sum()
    narrow, wide = np.linalg.eigvalsh(np.cov(np.argwhere(mask).T))
    return float(np.sqrt(narrow / wide) * whole**8 / stoutness(mask) ** 1.5)


def _sample(mask: np.ndarray) -> tuple[np.ndarray, float]:
    """Some of its pixels, and its length."""
    pixels = 2 * np.argwhere(mask.T[::2, ::2]) + 0.5
    return pixels, 2 * cv2.minEnclosingCircle(pixels.astype(np.float32))[1]


def _hinges(mask: np.ndarray) -> list[_Cut]:
    """Those whose lines cut least of the mask for the hub's size, and share it out fairly."""
    pixels, length = _sample(mask)
    room = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5)
    ridge = np.argwhere((mask & (room > ndimage.maximum_filter(room, 3) - 0.6)).T)
    ridge = ridge[farthest_points(np.pad(ridge, ((0, 0), (0, 1))), _PIVOTS)]
    places, pivots = pixels @ (1, 1j), (ridge + 0.5) @ (1, 1j)
    bearings = np.exp(1j * np.radians(np.arange(0, 90, 3)))
    lines = np.outer([1, -1, 1j, -1j], np.arange(0, length, 2)).ravel()
    cuts = pivots[:, None, None] + bearings[:, None] * lines
    costs = ndimage.map_coordinates(mask.astype(np.uint8), [cuts.imag, cuts.real], order=0).sum(2)
    costs = costs / (room.T[tuple(ridge.T)][:, None] + 0.02 * length)
    chosen: list[_Cut] = []
    for p, b in zip(*np.unravel_index(np.argsort(costs, None), costs.shape), strict=True):
        pivot = np.array([pivots[p].real, pivots[p].imag])
        if all(np.linalg.norm(pivot - other.pivot) > 0.06 * length for other in chosen):
            sides = (((places - pivots[p]) / bearings[b]) ** 2).imag > 0
            if _LEAST_PART < sides.mean() < 1 - _LEAST_PART:
                chosen.append(_Cut(pivot, None, sides))
        if len(chosen) == _HINGES:
            break
    return chosen


def _waist(mask: np.ndarray) -> tuple[float, np.ndarray, float]:
    """How much narrower the mask gets than it is to both sides; its direction; and where."""
    pixels = _sample(mask)[0]
    along = np.linalg.eigh(np.cov(pixels.T))[1][:, 1]
    widths, edges = np.histogram(pixels @ along, _SLICES)
    ahead, behind = np.maximum.accumulate(widths), np.maximum.accumulate(widths[::-1])[::-1]
    # A stray piece has a deep waist too, so one near an end counts less.
    share = np.cumsum(widths) / len(pixels)
    dents = (np.minimum(ahead, behind) - widths + 1) / widths.max() * share * (1 - share)
    return float(dents.max()), along, float(edges[dents.argmax() :][:2].mean())


def _sliders(mask: np.ndarray) -> list[_Cut]:
    """Along the mask, and cut at its waist."""
    pixels, (_, along, cut) = _sample(mask)[0], _waist(mask)
    places = pixels @ along
    along *= np.sign(cut - np.median(places)) or 1  # the smaller piece slides
    pivot = pixels[np.argsort(np.abs(places - cut))[:50]].mean(0)
    return [_Cut(pivot, along, (pixels - pivot) @ along > 0)]


def _flat_rig(mask: np.ndarray, window: Camera, cut: _Cut, tilt: complex) -> Rig:
    """In the plane z = 0, which is square to the ray through the pivot, but for the `tilt`: a
    rotation vector in the picture's plane."""
    (pixels, length), pivot, along = _sample(mask), cut.pivot, cut.along
    ray, distance = window.directions(pivot[None])[0], window.focal[0] / length
    rotation = cv2.Rodrigues(np.array([tilt.real, tilt.imag, 0]))[0] @ axes_around(ray)
    eye = -distance * ray @ rotation

    def on_plane(pixels: np.ndarray) -> np.ndarray:
        local = window.directions(pixels) @ rotation
        return eye - eye[2] * local / np.maximum(local[:, 2:], 0.2)

    points = on_plane(pixels)
    # The mean distance to a strip's edge is a quarter of its width.
    width = 4 * cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 3)[mask].mean()
    at_hub, shapes = np.linalg.norm(points, axis=1) < _HUB, []
    for part in 0, 1:
        own = points[(cut.sides == part) | at_hub]
        shape = Primitives.around(
            own, int(np.clip(1.8 * len(own) / width**2, 2, 12)), 1 / length, part
        )
        shape.vectors[:, 1] = 0, 0, 0.2 * width / length
        shapes.append(shape)
    axis = np.array([0.0, 0, 1]) if along is None else unit(on_plane((pivot + along)[None])[0])
    joint = Joint(along is None, axis, np.zeros(3), np.zeros(_COPIES))
    poses = np.tile(compose(rotation, distance * ray), (_COPIES, 1, 1))
    return Rig(shapes[0] + shapes[1], [joint], poses, np.arange(float(_COPIES)), True, 1)
