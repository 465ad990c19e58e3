"""The user's points, clicks and masks, by key frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.capture.choices import Click
from orbitwin.capture.hints import Hints
from orbitwin.errors import InputError
from orbitwin.vision.footage import Footage
from orbitwin.vision.masks import Mask

_MOST_BORDER = 0.8  # of a mask's border; an object that overfills the frame leaves more of it free


@dataclass(frozen=True)
class Prompts:
    points: list[tuple[int, np.ndarray]]  # a frame, and a place as shares of its size
    masks: dict[int, Mask]
    excluded: Sequence[tuple[int, np.ndarray]] = ()  # points on what is not the object

    @property
    def any(self) -> bool:
        return bool(self.points or self.masks)


def read_prompts(footage: Footage, hints: Hints, clicks: Sequence[Click]) -> Prompts:
    frames = footage.keys.frames
    points = [
        (k, point.place_in(frame))
        for point in hints.points
        for k, frame in enumerate(frames)
        if frame.source_index == point.source_index
    ]
    excluded: list[tuple[int, np.ndarray]] = []
    for k, frame in enumerate(frames):
        for click in (click for click in clicks if click.source_index == frame.source_index):
            (points if click.is_object else excluded).append((k, np.array(click.place)))
    found = ((k, hints.mask_of(frame, footage.source)) for k, frame in enumerate(frames))
    masks = {k: mask for k, mask in found if mask is not None}
    if masks and not any(mask.any() for mask in masks.values()):
        raise InputError("The masks are empty. Paint the object white, and all else black.")
    borders = [np.mean([*m[0], *m[-1], *m[:, 0], *m[:, -1]]) for m in masks.values()]
    if masks and np.median(borders) > _MOST_BORDER:
        raise InputError(
            "The masks are white all round their edges, so they seem to be inverted. Paint the "
            "object white, and all else black."
        )
    return Prompts(points, {k: Mask.of(mask) for k, mask in masks.items() if mask.any()}, excluded)
