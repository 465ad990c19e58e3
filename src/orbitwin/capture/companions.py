"""Pictures that other tools keep beside the photos: scaled copies, masks, depth maps, thumbnails.

Pictures are judged by series, those of one folder whose names differ only in digits, from a few
samples each. Equal numbers alone prove nothing: two laps may both count from 0001.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from orbitwin.capture.photos import DamagedPhotoError, Photo
from orbitwin.capture.source import Shot
from orbitwin.geometry.points import evenly

MASKS, _MAPS, _COPIES = "masks", "depth or other maps", "copies of the photos"
_WORDS = {
    MASKS: r"masks?|masked|mattes?|alphas?|seg|segmentations?|silhouettes?|labels?",
    _MAPS: r"depths?|depthmaps?|disparity|conf|confidences?|normals?",
    _COPIES: r"thumbs?|thumbnails?",
}
_SAMPLES = 3
_SIDE = 32  # pixels, of the pictures that are compared
_THUMBNAIL_SIDE = 640  # pixels; a larger one is found as a copy, whatever its name
_NOISE = 12  # grey levels that compression and resampling leave between copies, at worst
_TRIMMED, _LEAST_NCC = 0.1, 0.9  # an undistorted copy's change of size; how alike it still is


def find_companions(shots: Sequence[Shot]) -> dict[str, list[Photo]]:
    """By kind."""
    series, by_number = defaultdict(list), defaultdict(list)
    for photo in (shot for shot in shots if isinstance(shot, Photo) and shot.sides[0]):
        series[photo.name.parent, re.sub(r"\d+", "0", photo.name.name)].append(photo)
        by_number[_number(photo)].append(photo)
    has_clips = not all(isinstance(shot, Photo) for shot in shots)
    glance, kept, found = cache(_glance), set[Photo](), defaultdict(list)

    def is_grey(photo: Photo) -> bool:
        return bool(np.ptp(glance(photo), axis=2).max() < 2)

    def is_copy(photo: Photo, twin: Photo) -> bool:
        a, b = (cv2.blur(glance(own).mean(2), (3, 3)) for own in (photo, twin))
        if 0 < np.abs(np.log(np.divide(photo.sides, twin.sides))).max() < _TRIMMED:
            return bool(cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED)[0, 0] > _LEAST_NCC)
        return bool(np.abs(a - b).max() < _NOISE)  # two laps may share all but the object

    def rank(photos: list[Photo]) -> tuple[bool, bool, int]:
        first = photos[0]
        has_twins = len(by_number[_number(first)]) > 1
        return bool(_named_kind(first)), has_twins and is_grey(first), -first.sides[1]

    def judge(photo: Photo) -> str:
        twins, named = [p for p in by_number[_number(photo)] if p in kept], _named_kind(photo)
        if named == _COPIES and photo.sides[1] <= _THUMBNAIL_SIDE:
            return named
        if named in (MASKS, _MAPS) and (is_grey(photo) or (twins and not photo.is_lossy)):
            return named
        if twins and is_grey(photo) and not is_grey(twins[0]):
            return MASKS if np.mean(np.abs(glance(photo) - 127.5) > 120) > 0.7 else _MAPS
        return _COPIES if any(is_copy(photo, twin) for twin in twins) else ""

    for photos in sorted(series.values(), key=rank):
        kinds = [judge(photos[k]) for k in evenly(len(photos), _SAMPLES)]
        if all(kinds) and (kept or has_clips):
            # A photo whose original is gone is no copy.
            is_named = kinds[0] != _COPIES or _named_kind(photos[0])
            for photo in photos:
                if is_named or not kept.isdisjoint(by_number[_number(photo)]):
                    found[kinds[0]].append(photo)
        else:
            kept.update(photos)
    return dict(found)


def _number(photo: Photo) -> str:
    """What its name has in common with its companions' names."""
    stem = photo.name.name.partition(".")[0]
    return " ".join(str(int(digits)) for digits in re.findall(r"\d+", stem)) or strip_kind(stem)


def strip_kind(stem: str) -> str:
    """`front` from `front_mask`."""
    words = "|".join(_WORDS.values())
    return re.sub(rf"(?i)^({words})[\W_]+|[\W_]+({words})$", "", stem)


def _named_kind(photo: Photo) -> str:
    words = re.findall(r"[a-z]+", photo.name.as_posix().lower())
    named = (k for k, pattern in _WORDS.items() if any(re.fullmatch(pattern, w) for w in words))
    return next(named, "")


def _glance(photo: Photo) -> np.ndarray:
    try:
        picture = photo.read(8 * _SIDE)
    except DamagedPhotoError:
        picture = np.zeros((1, 1, 3), np.uint8) + np.array([0, 0, 255], np.uint8)  # like no other
    return cv2.resize(picture.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
