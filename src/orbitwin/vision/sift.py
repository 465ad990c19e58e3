"""RootSIFT features, their matching, and which pairs of frames are worth matching."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2

from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import kernel

_RATIO = 0.85
_VISUAL_WORDS = 48
_TILES = 6


@dataclass(frozen=True)
class Features:
    pixels: np.ndarray  # [N, 2]
    descriptors: np.ndarray  # [N, 128], unit length
    central: np.ndarray  # [N]: near the middle of the frame


def detect(image: np.ndarray, count: int, longest_side: int) -> Features:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    scale = min(longest_side / max(grey.shape), 1.5)
    size = np.round(np.array(grey.shape[::-1]) * scale).astype(int)
    scaled = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    sift = cv2.SIFT.create(4 * count, contrastThreshold=0.006, enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(scaled, None)
    if not points:
        return Features(
            np.zeros((0, 2), np.float32), np.zeros((0, 128), np.float32), np.zeros(0, bool)
        )
    pixels = np.array([point.pt for point in points]) + 0.5
    strength = np.array([point.response * np.sqrt(point.size) for point in points])
    kept = _strong_and_spread(pixels / size, strength, count)
    descriptors = np.sqrt(descriptors[kept] / (descriptors[kept].sum(1, keepdims=True) + 1e-6))
    places = pixels[kept] / size
    return Features(
        (places * grey.shape[::-1]).astype(np.float32), descriptors, _centrality(places) > 0.25
    )


def detect_within(mask: np.ndarray, image: np.ndarray, count: int, longest_side: int) -> Features:
    """`mask` may be smaller than the picture. What lies outside it is blanked, or it would enter
    the descriptors."""
    inside = cv2.resize(mask.astype(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    left, top, width, height = cv2.boundingRect(cv2.dilate(inside, np.ones((17, 17))))
    window = np.s_[top : top + max(height, 16), left : left + max(width, 16)]
    blanked = np.where(
        inside[window][..., None], image[window], np.uint8(cv2.mean(image, inside)[:3])
    )
    found = detect(blanked, count, longest_side)
    column, row = found.pixels.astype(int).T
    kept = cv2.erode(inside[window], np.ones((5, 5)))[row, column] > 0
    pixels = found.pixels[kept] + np.array([left, top], np.float32)
    return Features(pixels, found.descriptors[kept], found.central[kept])


def _strong_and_spread(places: np.ndarray, strength: np.ndarray, count: int) -> np.ndarray:
    """The best of each tile in turn, and more near the middle, where the object is.

    Busy distant trees would otherwise take every feature, and they say little about position.
    """
    tile = np.floor(places * _TILES) @ [1, _TILES]
    order = np.lexsort((-strength, tile))
    rank = np.arange(len(order)) - np.searchsorted(tile[order], tile[order])
    merit = np.sqrt(strength) * (1 + 4 * _centrality(places))
    return order[np.argsort((rank + 1) / merit[order])[:count]]


def _centrality(places: np.ndarray) -> np.ndarray:
    return np.exp(-(((places - 0.5) / 0.25) ** 2).sum(1))


def match(first: Features, second: Features) -> np.ndarray:
    """[M, 2]: mutual nearest neighbours that pass the ratio test."""
    if min(len(first.pixels), len(second.pixels)) < 2:
        return np.zeros((0, 2), np.uint32)
    return _mutual_best(first.descriptors @ second.descriptors.T)


@kernel
def _mutual_best(similarity: np.ndarray) -> np.ndarray:
    rows, columns = similarity.shape
    bits = similarity.view(np.int32)  # none is negative, so these sort alike, and vectorise
    column_best = np.zeros(columns, np.int32)
    partner = np.full(rows, -1)
    for i in range(rows):
        row, best = bits[i], np.int32(0)
        for j in range(columns):
            best = max(best, row[j])
            column_best[j] = max(column_best[j], row[j])
        top = np.int32(best).view(np.float32)
        rival = np.float32(1 - (1 - top) / _RATIO**2).view(np.int32)
        rivals, where = np.int32(0), np.int32(0)
        for j in range(columns):
            rivals = np.int32(rivals + (row[j] >= rival))
            where = np.int32(where + (np.int32(j) if row[j] >= rival else np.int32(0)))
        if rivals == 1 and top > 0.75:
            partner[i] = where
    matches, count = np.empty((rows, 2), np.uint32), 0
    for i in range(rows):
        if partner[i] >= 0 and bits[i, partner[i]] == column_best[partner[i]]:
            matches[count, 0], matches[count, 1] = i, partner[i]
            count += 1
    return matches[:count]


def likeness(frames: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """[V, V]: how alike sets of descriptors are, by VLAD. It finds loops and neighbours."""
    pool = np.concatenate([descriptors[::8] for descriptors in frames])
    if len(pool) < 10 * _VISUAL_WORDS:
        return np.zeros((len(frames), len(frames)))
    words = kmeans2(pool, _VISUAL_WORDS, iter=5, minit="points", rng=rng)[0]
    summaries = np.zeros((len(frames), *words.shape), np.float32)
    for summary, descriptors in zip(summaries, frames, strict=True):
        word = (descriptors @ words.T - (words**2).sum(1) / 2).argmax(1)
        np.add.at(summary, word, descriptors - words[word])
    flat = unit(summaries).reshape(len(frames), -1)
    flat = unit(flat - flat.mean(0))
    return flat @ flat.T


def choose_pairs(alike: np.ndarray, gaps: tuple[int, ...], retrieved: int) -> set[tuple[int, int]]:
    """Each frame with those `gaps` after it, and with the most alike of the frames beyond them."""
    count = len(alike)
    pairs = {(i, i + gap) for i in range(count) for gap in gaps if i + gap < count}
    for i in range(count):
        beyond = [int(j) for j in np.argsort(-alike[i]) if abs(j - i) > 2 * max(gaps) - 1]
        pairs |= {(min(i, j), max(i, j)) for j in beyond[:retrieved]}
    return pairs
