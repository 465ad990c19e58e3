"""PatchMatch stereo for one picture at one scale.

Each cell of 2x2 pixels holds a slanted plane, as inverse depth and its slopes across the picture.
Sweeps propagate the neighbours' planes and try random changes. The cost is 1 - NCC, with bilateral
weights, in the two best source views; a plane that matches well is challenged only in those two.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.runtime.threads import f32, inlined, kernel
from orbitwin.vision import pictures

_STEPS = (-4.5, -2.5, -0.5, 0.5, 2.5, 4.5)
# 32 pixels, which fill whole vector registers.
_PATCH = np.array([(x, y) for y in _STEPS for x in _STEPS if abs(x) + abs(y) < 9], f32).T.copy()
_EDGE_CONTRAST = 60.0  # summed over RGB; pixels this far from the middle's colour count half
_NOISE_VARIANCE = 0.15  # grey levels squared; flatter patches correlate with nothing
_WORST = f32(1.0)
_SETTLED = f32(0.25)  # the cost below which a plane keeps its two source views
_ALL_SOURCES = 255


@dataclass(frozen=True)
class Planes:
    """Of a picture's cells."""

    values: np.ndarray  # [H/2, W/2, 3]
    cost: np.ndarray  # 1 - NCC; negative until it is measured
    pairs: np.ndarray  # the source views that match best, a bit for each

    @staticmethod
    def facing(inverse: np.ndarray) -> "Planes":
        values = np.dstack([inverse, 0 * inverse, 0 * inverse]).astype(f32)
        pairs = np.full(inverse.shape, _ALL_SOURCES, np.uint8)
        return Planes(values, np.full(inverse.shape, -1, f32), pairs)

    def doubled(self, wanted: np.ndarray) -> "Planes":
        """For the next scale. Only the `wanted` cells there are left to be measured."""
        pairs = np.where(self.cost < _SETTLED, self.pairs, _ALL_SOURCES)
        values, cost, pairs = (pictures.enlarged(a, 2) for a in (self.values, self.cost, pairs))
        values[..., 1:] /= 2
        rows, columns = (2 * (np.arange(count, dtype=f32) % 2) - 1 for count in cost.shape)
        values[..., 0] += values[..., 1] * columns + values[..., 2] * rows[:, None]
        return Planes(values, np.where(wanted, f32(-1), cost), pairs)


def packed(grey: np.ndarray) -> np.ndarray:
    """Each pixel with its right and lower neighbours in one word: a bilinear read is one load."""
    g = np.pad(grey, ((0, 1), (0, 1)), mode="edge").astype(np.int32)
    return g[:-1, :-1] | g[:-1, 1:] << 8 | g[1:, :-1] << 16 | g[1:, 1:] << 24


@inlined
def bilinear(texels: np.ndarray, start: int, width: int, u: float, v: float) -> float:
    """The grey at column `u` and row `v` of the `packed` picture that begins at `start`."""
    column, row = np.int32(u), np.int32(v)
    word = texels[np.uint32(start + row * width + column)]
    du, dv = u - f32(column), v - f32(row)
    a, b = f32(np.int32(word & 255)), f32(np.int32(word >> 8 & 255))
    c, d = f32(np.int32(word >> 16 & 255)), f32(np.int32(word >> 24 & 255))
    upper = a + du * (b - a)
    return upper + dv * (c + du * (d - c) - upper)


def refine_planes(
    planes: Planes,
    image: np.ndarray,
    camera: Camera,
    sources: Sequence[tuple[np.ndarray, Camera]],
    inverse_range: tuple[float, float],
    sweeps: int,
    from_scratch: bool,
    seed: int,
) -> None:
    """Improves the `planes` whose cost is not yet measured."""
    warps, layout, start = [], [], 0
    for texels, source in sources:
        relative = source.matrix @ (source.camera_from_world @ camera.world_from_camera)[:3]
        relative[:2] -= 0.5 * relative[2]  # to texel indices
        warps.append(np.c_[relative[:, :3] @ np.linalg.inv(camera.matrix), relative[:, 3]])
        layout.append((start, *source.size))
        start += texels.size
    warp = np.array(warps, f32)
    # The change of inverse depth that moves a match by about a pixel.
    pixel = camera.focal[0] * np.mean(
        [np.linalg.norm(s.position - camera.position) for _, s in sources]
    )
    cells, state = np.flatnonzero(planes.cost < 0), (planes.values, planes.cost, planes.pairs)
    texels = np.concatenate([texels.ravel() for texels, _ in sources])
    limits = np.array([*inverse_range, 1 / pixel, camera.focal[0]], f32)
    padded = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).view("<i4")[..., 0]
    padded = np.pad(padded, 5, mode="edge")
    rng = np.random.default_rng(seed)
    noise = rng.uniform(-1, 1, 8191).astype(f32)
    inputs = padded, texels, np.array(layout, np.int32), warp, _PATCH, limits, cells
    for sweep in range(sweeps):
        noise = np.roll(noise, rng.integers(8191))
        _sweep(*inputs, noise, sweep, from_scratch and sweep < sweeps - 1, *state)


@inlined
def _channels(word: int) -> tuple[float, float, float]:
    return (
        f32(np.int32(word & 255)),
        f32(np.int32(word >> 8 & 255)),
        f32(np.int32(word >> 16 & 255)),
    )


@inlined
def _reference_patch(
    padded: np.ndarray, x: int, y: int, patch: np.ndarray, weights: np.ndarray
) -> float:
    """Fills `weights` with each pixel's share, and that times its centred grey; gives variance."""
    middle_r, middle_g, middle_b = f32(0), f32(0), f32(0)
    words, width = padded.reshape(-1), padded.shape[1]
    for k in range(4):
        r, g, b = _channels(padded[y + 4 + k // 2, x + 4 + k % 2])
        middle_r, middle_g, middle_b = middle_r + r, middle_g + g, middle_b + b
    middle_r, middle_g, middle_b = middle_r / f32(4), middle_g / f32(4), middle_b / f32(4)
    total, mean = f32(0), f32(0)
    for k in range(patch.shape[1]):
        i, j = y + np.int32(patch[1, k] + f32(4.5)), x + np.int32(patch[0, k] + f32(4.5))
        r, g, b = _channels(words[np.uint32(i * width + j)])
        contrast = (abs(r - middle_r) + abs(g - middle_g) + abs(b - middle_b)) / f32(_EDGE_CONTRAST)
        weights[0, k] = f32(1) / (f32(1) + contrast * contrast)
        weights[1, k] = f32(0.299) * r + f32(0.587) * g + f32(0.114) * b
        total += weights[0, k]
        mean += weights[0, k] * weights[1, k]
    mean /= total
    variance = f32(0)
    for k in range(patch.shape[1]):
        weights[0, k] /= total
        centred = weights[1, k] - mean
        weights[1, k] = weights[0, k] * centred
        variance += weights[1, k] * centred
    weights[2, 0] = mean
    return variance


@inlined
def _plane_cost(
    texels: np.ndarray,
    layout: np.ndarray,
    warp: np.ndarray,
    patch: np.ndarray,
    weights: np.ndarray,
    variance: float,
    x: float,
    y: float,
    inverse: float,
    across: float,
    down: float,
    among: int,
) -> tuple[float, int]:
    """The cost in the two best sources `among` some, and which those are: a bit for each."""
    best, second, mean = _WORST, _WORST, weights[2, 0]
    best_bit, second_bit = 0, 0
    for s in range(len(warp)):
        if not among >> s & 1:
            continue
        hx = warp[s, 0, 0] * x + warp[s, 0, 1] * y + warp[s, 0, 2] + warp[s, 0, 3] * inverse
        hy = warp[s, 1, 0] * x + warp[s, 1, 1] * y + warp[s, 1, 2] + warp[s, 1, 3] * inverse
        hz = warp[s, 2, 0] * x + warp[s, 2, 1] * y + warp[s, 2, 2] + warp[s, 2, 3] * inverse
        start, width = layout[s, 0], layout[s, 1]
        right, bottom = f32(width - 1), f32(layout[s, 2] - 1)
        if not (0 < hx < right * hz and 0 < hy < bottom * hz):
            continue
        u0, v0 = hx / hz, hy / hz
        ax, ay = warp[s, 0, 3] - u0 * warp[s, 2, 3], warp[s, 1, 3] - v0 * warp[s, 2, 3]
        uu = (warp[s, 0, 0] - u0 * warp[s, 2, 0] + ax * across) / hz
        uv = (warp[s, 0, 1] - u0 * warp[s, 2, 1] + ax * down) / hz
        vu = (warp[s, 1, 0] - v0 * warp[s, 2, 0] + ay * across) / hz
        vv = (warp[s, 1, 1] - v0 * warp[s, 2, 1] + ay * down) / hz
        if not 0.25 < uu * vv - uv * vu < 4:
            continue
        total, squares, product = f32(0), f32(0), f32(0)
        for k in range(patch.shape[1]):
            u = min(max(u0 + uu * patch[0, k] + uv * patch[1, k], f32(0)), right)
            v = min(max(v0 + vu * patch[0, k] + vv * patch[1, k], f32(0)), bottom)
            grey = bilinear(texels, start, width, u, v) - mean
            total += weights[0, k] * grey
            squares += weights[0, k] * grey * grey
            product += weights[1, k] * grey
        spread = (squares - total * total + f32(_NOISE_VARIANCE)) * (
            variance + f32(_NOISE_VARIANCE)
        )
        cost = f32(1) - product / np.sqrt(spread)
        if cost < best:
            best, best_bit, second, second_bit = cost, 1 << s, best, best_bit
        elif cost < second:
            second, second_bit = cost, 1 << s
    return f32(0.5) * (best + second), best_bit | second_bit


@kernel
def _sweep(
    padded: np.ndarray,
    texels: np.ndarray,
    layout: np.ndarray,
    warp: np.ndarray,
    patch: np.ndarray,
    limits: np.ndarray,
    cells: np.ndarray,
    noise: np.ndarray,
    sweep: int,
    wide: bool,
    planes: np.ndarray,
    cost: np.ndarray,
    pairs: np.ndarray,
) -> None:
    rows, columns = cost.shape
    least, most, pixel, focal = limits[0], limits[1], limits[2], limits[3]
    weights = np.empty((3, 32), f32)
    heading, draw = 1 - 2 * (sweep % 2), 0
    for cell in cells[::heading]:
        i, j = cell // columns, cell % columns
        variance = _reference_patch(padded, 2 * j + 1, 2 * i + 1, patch, weights)
        if variance < _NOISE_VARIANCE:
            cost[i, j] = _WORST
            continue
        # Trials: the plane itself, two neighbours', a new depth, a new slant, two random planes.
        trials = 7 if wide and not 0 <= cost[i, j] < f32(0.4) * _SETTLED else 5
        for trial in range(0 if cost[i, j] < 0 else 1, trials):
            inverse, across, down = planes[i, j, 0], planes[i, j, 1], planes[i, j, 2]
            draw = (draw + 3) % (len(noise) - 3)
            if trial in (1, 2):
                ni, nj = i - heading * (trial == 1), j - heading * (trial == 2)
                if not (0 <= ni < rows and 0 <= nj < columns):
                    continue
                across, down = planes[ni, nj, 1], planes[ni, nj, 2]
                inverse = planes[ni, nj, 0] + f32(2 * heading) * (down if trial == 1 else across)
                if across == planes[i, j, 1] and abs(inverse - planes[i, j, 0]) < f32(0.02) * pixel:
                    continue
            elif trial == 3:
                inverse += pixel * noise[draw] * (f32(0.3) + f32(3) * cost[i, j])
            elif trial == 4:
                across += f32(0.5) * inverse / focal * noise[draw]
                down += f32(0.5) * inverse / focal * noise[draw + 1]
            elif trial > 4:
                if trial == 5:
                    inverse = least + (most - least) * abs(noise[draw + 2])
                across, down = (
                    f32(2) * inverse / focal * noise[draw],
                    f32(2) * inverse / focal * noise[draw + 1],
                )
            inverse = min(max(inverse, least), most)
            x, y = f32(2 * j + 1), f32(2 * i + 1)
            is_settled = cost[i, j] < _SETTLED and trial < 5
            among = int(pairs[i, j]) if is_settled else _ALL_SOURCES
            found, pair = _plane_cost(
                texels, layout, warp, patch, weights, variance, x, y, inverse, across, down, among
            )
            if trial == 0 or found < cost[i, j]:
                cost[i, j], pairs[i, j] = found, pair
                planes[i, j, 0], planes[i, j, 1], planes[i, j, 2] = inverse, across, down
