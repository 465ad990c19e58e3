"""How the frames are mixed: tone from all that see a point, and detail from the best few.

    texel = sum over v of weight_v * (picture_v / gain_v + tone - low_v)

low_v is frame v's colour, smoothed along the surface. Gloss only ever adds light and moves with the
camera, so the tone is a robust mean of the low_v that leans to the darker ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from orbitwin.mesh.tessellation import Tessellation
from orbitwin.runtime.threads import f32
from orbitwin.vision.exposure import DARK, exposure_gain

_LOW_RINGS = 2  # of vertices, that the tone is smoothed over
_STEPS = 5
_BRIGHTER, _DARKER = 14.0, 60.0  # grey levels from the tone at which a frame counts a quarter
_DETAIL_VIEWS = 6
_NEIGHBOURS = [10, 20, 30]  # by rank, among every second vertex
_HUE_TOLERANCE, _SHADE_TOLERANCE = 0.05, 0.2  # in the logarithm of a colour
_SIDE_LIGHT = (
    1.5,
    2.0,
)  # lit side over dark side: up to the first it is left, from the second undone
_DOUBTED, _TRUSTED = 0.3, 0.7  # the best frame's sureness: below the first, a colour is guessed


@dataclass(frozen=True)
class Tone:
    colours: np.ndarray  # [N, 3]
    gains: np.ndarray  # [V, 3]: each frame's exposure and white balance
    offsets: np.ndarray  # [V, N, 3]: from each frame's levelled colour to the tone
    agreement: np.ndarray  # [V, N]: from 1 down to 0, as in a highlight


def find_tone(fine: Tessellation, colours: np.ndarray, clarity: np.ndarray) -> Tone:
    """From the frames' `colours` [V, N, 3] and `clarity` [V, N]."""
    mean = _mean(colours, clarity)
    tone = fine.smoothed(mean, _LOW_RINGS)
    tone /= np.maximum(fine.smoothed(f32(clarity.any(0)), _LOW_RINGS), 1e-9)[:, None]
    lows = np.empty(colours.shape, np.float32)
    for low, own, weights in zip(lows, colours, clarity[..., None], strict=True):
        # Differences are smoothed, so that it does not matter which neighbours a frame hides.
        sums = fine.smoothed(np.hstack([weights * (own - mean), weights]), _LOW_RINGS)
        low[:] = tone + sums[:, :3] / np.maximum(sums[:, 3:], 1e-20)
    agreement, gains = np.ones_like(clarity), np.ones((len(lows), 3), np.float32)
    shown = [np.flatnonzero(own) for own in clarity]
    for _ in range(_STEPS):
        for view, seen in enumerate(shown):
            low, expected = lows[view].take(seen, 0), tone.take(seen, 0)
            weights = clarity[view, seen] * agreement[view, seen]
            gains[view] = exposure_gain(low[::8], expected[::8], weights[::8], np.inf)
            excess = low / gains[view] - expected
            excess /= np.where(excess > 0, f32(_BRIGHTER), f32(_DARKER))
            agreement[view, seen] = 1 / (1 + np.einsum("nc,nc->n", excess, excess) / 3) ** 2
        gains /= np.median(gains, 0)
        tone = _mean(lows / gains[:, None], clarity * agreement)
    lows /= -gains[:, None]
    lows += tone
    return Tone(tone, gains, lows, agreement)


def choose_views(merits: np.ndarray) -> np.ndarray:
    """[V, N]: each vertex's best few frames, with weights that add up to 1."""
    if len(merits) > _DETAIL_VIEWS:
        # Less the first one left out, so that frames fade in and out with no seam.
        cut = np.partition(merits, -_DETAIL_VIEWS - 1, 0)[-_DETAIL_VIEWS - 1]
        merits = (merits - 0.95 * cut) * (merits > cut)
    return merits / np.maximum(merits.sum(0), 1e-30)


def trust(sureness: np.ndarray) -> np.ndarray:
    """[N], from 0 to 1. What is seen only at a glance, near the outline, may be background."""
    return np.clip((sureness.max(0) - _DOUBTED) / (_TRUSTED - _DOUBTED), 0, 1)


def fill_unseen(fine: Tessellation, colours: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """[N, 3]: the `colours`, spread along the surface into what is not `trusted`."""
    # The rim of what is seen is the least sure, so the colour comes from further in.
    hold = fine.smoothed(trusted, 4) ** 8 * trusted
    free = np.flatnonzero(hold < 0.9)
    overall = np.average(colours, 0, trusted + 1e-9)
    known = np.where(hold[:, None] < 0.9, 0, colours - overall)
    pull = sparse.diags_array(1 + 1e-5 + 0.2 * hold[free].astype(float))
    system = pull - fine.averaging[free][:, free]
    sources = fine.averaging[free] @ known + 0.2 * hold[free, None] * (colours[free] - overall)
    solver = splu(system.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    known[free] = solver.solve(sources)
    return known + overall


def even_backlight(fine: Tessellation, colours: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """[N]: factors that undo a strong light from one side, which left the other side dark.

    As in Retinex, neighbours of one hue differ by their shading, here exp(light . normal).
    """
    seen = np.flatnonzero(trusted == 1)[::2]
    if len(seen) < 2 * _NEIGHBOURS[-1]:
        return np.ones(len(colours), np.float32)
    a = seen[::2].repeat(len(_NEIGHBOURS))
    b = seen[KDTree(fine.vertices[seen]).query(fine.vertices[seen[::2]], _NEIGHBOURS)[1].ravel()]
    logs, turns = np.log(colours.clip(0) + DARK), fine.normals[a] - fine.normals[b]
    steps = (logs[a] - logs[b]).mean(1)
    weights = same_hue = 1 / (1 + ((logs[a] - logs[b]).std(1) / _HUE_TOLERANCE) ** 2)
    for _ in range(_STEPS):
        light = np.linalg.solve(
            (turns.T * weights) @ turns + np.eye(3), (turns.T * weights) @ steps
        )
        weights = same_hue / (1 + ((steps - turns @ light) / _SHADE_TOLERANCE) ** 2)
    share = np.interp(np.exp(2 * np.hypot(*light[:2])), _SIDE_LIGHT, (0, 1))
    return np.exp(-share * fine.smoothed(fine.normals, 1)[:, :2] @ light[:2]).astype(np.float32)


def _mean(colours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.zeros(colours.shape[1:], np.float32)
    for own, weight in zip(colours, weights, strict=True):
        sums += own * weight[:, None]
    return sums / np.maximum(weights.sum(0), 1e-20)[:, None]
