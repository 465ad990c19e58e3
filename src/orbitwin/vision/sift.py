"""RootSIFT features, their matching, and which pairs of frames are worth matching."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2

from orbitwin.geometry.points import rank_within
from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import inlined, kernel

_RATIO = 0.8
_VISUAL_WORDS = 48
_TILES = 6
_REACH = 0.08  # of the features' extent: how far a surface is taken to be flat
_NEIGHBOURS, _SUPPORT = 8, 4  # of so many matches near one, so many must share an affine map


@dataclass(frozen=True)
class Features:
    pixels: np.ndarray  # [N, 2]
    axes: np.ndarray  # [N], complex: each one's size in pixels, and its orientation
    descriptors: np.ndarray  # [N, 128], unit length
    central: np.ndarray  # [N]: near the middle of the frame

    def __getitem__(self, chosen: slice | np.ndarray) -> "Features":
        return Features(*(values[chosen] for values in vars(self).values()))


def detect(image: np.ndarray, count: int, longest_side: int) -> Features:
    """The most useful come first."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    scale = min(longest_side / max(grey.shape), 1.5)
    size = np.round(np.array(grey.shape[::-1]) * scale).astype(int)
    scaled = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    sift = cv2.SIFT.create(4 * count, contrastThreshold=0.006, enable_precise_upscale=True)
    points = sift.detect(scaled)
    places = (np.reshape(cv2.KeyPoint.convert(points), (-1, 2)) + 0.5) / size
    sizes = np.array([point.size for point in points])
    strength = np.array([point.response for point in points]) * np.sqrt(sizes)
    kept = _strong_and_spread(places, strength, count)
    points, places = [points[k] for k in kept], places[kept]
    descriptors = sift.compute(scaled, points)[1] if points else np.zeros((0, 128), np.float32)
    return Features(
        (places * grey.shape[::-1]).astype(np.float32),
        (sizes[kept] / scale * np.exp(1j * np.radians([p.angle for p in points]))).astype(
            np.complex64
        ),
        np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-6)),
        _centrality(places) > 0.25,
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
    return replace(found, pixels=found.pixels + np.array([left, top], np.float32))[kept]


def _strong_and_spread(places: np.ndarray, strength: np.ndarray, count: int) -> np.ndarray:
    """The best of each tile in turn, and more near the middle, where the object is.

    Busy distant trees would otherwise take every feature, and they say little about position.
    """
    rank = rank_within(np.floor(places * _TILES) @ [1, _TILES], -strength)
    merit = np.sqrt(strength) * (1 + 4 * _centrality(places))
    return np.argsort((rank + 1) / merit)[:count]


def _centrality(places: np.ndarray) -> np.ndarray:
    return np.exp(-(((places - 0.5) / 0.25) ** 2).sum(1))


def match(first: Features, second: Features) -> np.ndarray:
    """[M, 2]: mutual nearest neighbours that are distinct, or that move as those around them do."""
    if min(len(first.pixels), len(second.pixels)) < 2:
        return np.zeros((0, 2), np.uint32)
    i, j, is_distinct = _mutual_nearest(first.descriptors, second.descriptors)
    here, there = (f.pixels[k].view(np.complex64)[:, 0] for f, k in ((first, i), (second, j)))
    reach = _REACH * np.hypot(*np.ptp(first.pixels, axis=0))
    kept = is_distinct | _locally_affine(here, there, second.axes[j] / first.axes[i], reach)
    return np.column_stack([i, j])[kept].astype(np.uint32)


@kernel
def _mutual_nearest(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """Indices into both, and which pass Lowe's ratio test."""
    column_best, row_best = np.zeros(len(second), np.int32), np.zeros(len(first), np.int32)
    partner, is_distinct = np.zeros(len(first), np.int32), np.zeros(len(first), np.bool_)
    for start in range(0, len(first), 256):  # a block that stays in the processor's cache
        # No similarity is negative, so their bits sort alike, and integer loops vectorise.
        block = (first[start : start + 256] @ second.T).view(np.int32)
        for i in range(start, start + len(block)):
            row, best = block[i - start], np.int32(0)
            for j in range(len(row)):
                best = max(best, row[j])
                column_best[j] = max(column_best[j], row[j])
            top = np.int32(best).view(np.float32)
            rival = np.float32(1 - (1 - top) / _RATIO**2).view(np.int32)
            rivals, where = np.int32(0), np.int32(0)
            for j in range(len(row)):
                rivals = np.int32(rivals + (row[j] >= rival))
                where = max(where, np.int32(j) if row[j] == best else np.int32(0))
            row_best[i], partner[i], is_distinct[i] = best, where, rivals == 1 and top > 0.75
    mutual = np.flatnonzero(row_best == column_best[partner])
    return mutual, partner[mutual], is_distinct[mutual]


@kernel
def _locally_affine(
    here: np.ndarray, there: np.ndarray, turns: np.ndarray, reach: float
) -> np.ndarray:
    """Which matches share an affine map with several near them (after AdaLAM). Places are complex,
    and `turns` are the similarities between the matched features' axes."""
    kept, order = np.zeros(len(here), np.bool_), np.argsort(here.real)
    xs = here.real[order]
    near = np.empty(len(here), np.int64)
    gaps = np.empty(len(here), np.float32)
    for m in range(len(here)):
        count = 0
        for n in order[
            np.searchsorted(xs, here[m].real - reach) : np.searchsorted(xs, here[m].real + reach)
        ]:
            step = here[n] - here[m]
            gap = _norm(step)
            slack = 0.4 * _norm(turns[m])
            if (
                9 < gap < reach**2
                and _norm(turns[n] - turns[m]) < slack
                and _norm(there[n] - there[m] - turns[m] * step) < slack * gap
            ):
                near[count], gaps[count] = n, gap
                count += 1
        if count < _SUPPORT:
            continue
        chosen = near[np.argsort(gaps[:count])[:_NEIGHBOURS]]
        u, v = here[chosen] - here[m], there[chosen] - there[m]
        for a in range(len(u)):
            for b in range(a):
                area = (u[a].conjugate() * u[b]).imag
                if kept[m] or area**2 < 0.05 * _norm(u[a]) * _norm(u[b]):
                    continue
                agreeing = 0
                for c in range(len(u)):
                    mapped = (
                        (u[c].conjugate() * u[b]).imag * v[a]
                        + (u[a].conjugate() * u[c]).imag * v[b]
                    ) / area
                    agreeing += _norm(mapped - v[c]) < 4 + 0.005 * _norm(v[c])
                kept[m] = agreeing >= _SUPPORT
    return kept


@inlined
def _norm(z: complex) -> float:
    return z.real**2 + z.imag**2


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
