"""A soft mask of one frame, kept at the resolution of the crop that it was found in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import farthest_points
from orbitwin.vision import pictures

SURE = 8.0  # log odds
_LIMBS = 3  # prompts for what a mask lacks


@dataclass(frozen=True)
class Mask:
    logits: np.ndarray  # [h, w]: log odds of being inside
    window: np.ndarray  # [2, 2]: the corners that they span, as shares of the frame's size

    @staticmethod
    def of(inside: np.ndarray) -> "Mask":
        """From a binary mask of the whole frame."""
        return Mask(np.where(inside, SURE, -SURE).astype(np.float16), np.array([[0.0, 0], [1, 1]]))

    @staticmethod
    def empty() -> "Mask":
        return Mask.of(np.zeros((1, 1), bool))

    @property
    def is_cropped(self) -> bool:
        """Whether it runs into a side of its window that is not the frame's."""
        inside = self.logits > 0
        reached = [
            side.mean() > 0.03 for side in (inside[:, 0], inside[0], inside[:, -1], inside[-1])
        ]
        return bool((reached & (self.window != [[0, 0], [1, 1]]).ravel()).any())

    @property
    def stability(self) -> float:
        """Near 1 for a clear edge, and low for a speckled mask."""
        return float((self.logits > 1).sum() / max((self.logits > -1).sum(), 1))

    def joined(self, other: "Mask") -> "Mask":
        """With another of the same crop."""
        return Mask(np.maximum(self.logits, other.logits), self.window)

    def logits_at(self, size: np.ndarray) -> np.ndarray:
        """Over the whole frame, at any `size` (width, height)."""
        logits, (low, high) = self.logits.astype(np.float32), np.round(self.window * size)
        (left, top), (right, bottom) = low.astype(int), np.maximum(high, low + 1).astype(int)
        whole = np.full((size[1] + 1, size[0] + 1), -SURE, np.float32)
        method = cv2.INTER_AREA if right - left < logits.shape[1] else cv2.INTER_LINEAR
        whole[top:bottom, left:right] = cv2.resize(
            logits, (right - left, bottom - top), interpolation=method
        )
        return whole[:-1, :-1]

    def in_window(self, camera: Camera, pinhole: Camera) -> np.ndarray:
        """As the `pinhole` shows it, where `camera` took the frame."""
        return pictures.mask_for(self.at(camera.size), camera, pinhole, 0.5)

    def at(self, size: np.ndarray) -> np.ndarray:
        return self.logits_at(size) > 0


class Promptable(Protocol):
    """An encoded crop. All places are shares of the frame's size."""

    @property
    def window(self) -> np.ndarray: ...

    def prompt(
        self, inside: np.ndarray, outside: np.ndarray, box: np.ndarray | None = None
    ) -> list[tuple[Mask, float]]:
        """Masks, with the IoU that is expected of each: three readings of the points [N, 2], or
        one with a `box` [2, 2]."""


def spread(places: np.ndarray, chosen: np.ndarray, merit: np.ndarray, count: int) -> np.ndarray:
    """Prompts: some of the `chosen` places, far apart, starting with the one of most `merit`."""
    ranked = places[chosen][np.argsort(-merit[chosen])]
    return ranked[farthest_points(np.pad(ranked, ((0, 0), (0, 1))), count)]


def pixel_places(shape: tuple[int, ...]) -> np.ndarray:
    """[h, w, 2]: the centres of a picture's pixels, as shares of its size."""
    return (np.moveaxis(np.indices(shape)[::-1], 0, -1) + 0.5) / shape[::-1]


def with_limbs(mask: Mask, crop: Promptable, wanted: np.ndarray, allowed: np.ndarray) -> Mask:
    """SAM drops the limbs of a thing of many colours, but finds each if it is asked for it alone.
    It is asked for the `wanted` pixels, and its answer must keep to the `allowed` ones."""
    size, places, lacking = np.array(wanted.shape[::-1]), pixel_places(wanted.shape), wanted.copy()
    for _ in range(_LIMBS):
        inside = mask.at(size)
        room = pictures.inland(lacking & ~ndimage.binary_dilation(inside))
        if room.max() < 1.4:
            break
        seed = places[np.unravel_index(room.argmax(), room.shape)]
        lacking &= np.linalg.norm((places - seed) * size, axis=-1) > 4 * room.max() + 4
        for limb, score in crop.prompt(seed[None], np.zeros((0, 2))):
            added = limb.at(size) & ~inside
            if min(score, limb.stability) > 0.7 and allowed[added].sum() > 0.7 * added.sum():
                mask = mask.joined(limb)
    return mask


# Takes a picture and a window of it.
Encode = Callable[[np.ndarray, np.ndarray], Promptable]
