"""Everything far from the object: a coarse density field under AutoRecon's contraction (Eq. 5).

With the box as the unit cube, x goes to x / alpha out to |x| = alpha, and beyond that to
(2 - alpha / |x|) x / |x|, in the maximum norm. The grid spans [-2, 2].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit
from orbitwin.perception import pictures
from orbitwin.perception.depth import DepthView
from orbitwin.surface.grid import RECORD, Adam, lookup, scatter, write
from orbitwin.threads import f32, in_ranges, inlined, kernel

ALPHA = 5.0
SAMPLES = 48
SMOOTHING = 0.03  # of the colour loss, sqrt(difference^2 + this^2)
_SIDE = 96
_STEPS, _RAYS = 40, 16_000


@dataclass(frozen=True)
class Background:
    values: np.ndarray  # [S, S, S, 4]: a sample's opacity before clipping, red, green, blue
    centre: np.ndarray
    radius: float  # half the box's longest side

    def rays(self, camera: Camera) -> np.ndarray:
        """[H, W, 6]: start and direction in the box's units. Rays start level with the box."""
        directions = unit(camera.slopes() @ camera.world_from_camera[:3, :3].T.astype(f32))
        eye = ((camera.position - self.centre) / self.radius).astype(f32)
        start = np.maximum(-(directions @ eye) - 1, 0)
        return np.dstack([eye + start[..., None] * directions, directions])

    def picture(self, camera: Camera) -> np.ndarray:
        rays = self.rays(camera).reshape(-1, 6)
        return _trace(0, len(rays), self.values, rays, np.zeros((0, 3), f32), f32(0.5))[0].reshape(
            *camera.shape, 3
        )


def fit_background(
    views: Sequence[DepthView], hidden: Sequence[np.ndarray], box: Box, rng: np.random.Generator
) -> Background:
    """Fit to the pixels not `hidden` by the object, which is given at the depth maps' size."""
    background = Background(np.zeros((_SIDE, _SIDE, _SIDE, 4), f32), box.centre, box.size.max() / 2)
    rays, colours, places = [], [], []
    for view, covered in zip(views, hidden, strict=True):
        rays.append(background.rays(view.depth_camera)[~covered][::3])
        colours.append(pictures.shrunk(view.image, 2)[~covered][::3].astype(f32) / 255)
        points = (view.points()[~covered][::3] - background.centre.astype(f32)) / f32(
            background.radius
        )
        places.append(np.where(view.depth[~covered][::3, None] > 0, points, 1e4 * rays[-1][:, 3:]))
    all_rays, all_colours = np.concatenate(rays), np.concatenate(colours)
    if not len(all_rays):
        return background
    _start(background.values, np.concatenate(places), all_colours)
    adam = Adam.over(background.values, 0.01)
    for step in range(_STEPS):
        batch = np.sort(rng.integers(len(all_rays), size=_RAYS))
        scatter(
            colour_loss(background.values, all_rays[batch], all_colours[batch], rng.random())[1],
            adam.gradient,
        )
        adam.step(np.array([0.1, 0.04, 0.04, 0.04]) * (1 - 0.7 * step / _STEPS))
    return background


def colour_loss(
    values: np.ndarray, rays: np.ndarray, colours: np.ndarray, phase: float
) -> tuple[float, list[np.ndarray]]:
    shares = in_ranges(_trace, len(rays), values, rays, colours, f32(phase))
    return sum(share[1] for share in shares), [share[2] for share in shares]


@inlined
def _contracted(x: float, y: float, z: float, side: int) -> tuple[float, float, float]:
    norm = max(abs(x), abs(y), abs(z)) / f32(ALPHA)
    factor = (f32(1) if norm <= 1 else (f32(2) - f32(1) / norm) / norm) / f32(ALPHA)
    cell = f32((side - 1.01) / 4)
    return (x * factor + f32(2)) * cell, (y * factor + f32(2)) * cell, (z * factor + f32(2)) * cell


@kernel
def _start(values: np.ndarray, points: np.ndarray, colours: np.ndarray) -> None:
    """Opaque, and of their mean colour, where stereo found many points."""
    for n in range(len(points)):
        x, y, z = _contracted(points[n, 0], points[n, 1], points[n, 2], len(values))
        for corner in range(8):
            i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
            values[i, j, k, 0] += 1
            for channel in range(3):
                values[i, j, k, channel + 1] += colours[n, channel]
    flat = values.reshape(-1, 4)
    for cell in range(len(flat)):
        count = flat[cell, 0]
        for channel in range(1, 4):
            flat[cell, channel] = (flat[cell, channel] + 0.05) / (count + 0.1)
        flat[cell, 0] = 0.8 * count / (count + 30) - 0.05


@kernel
def _trace(
    first: int, last: int, values: np.ndarray, rays: np.ndarray, colours: np.ndarray, phase: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """The rays' colours; and if `colours` are given, the loss against them and its records."""
    seen = np.zeros((last - first, 3), f32)
    records = np.empty(((last - first) * SAMPLES if len(colours) else 0, RECORD), f32)
    trail = np.empty((SAMPLES, 8), f32)
    loss, written = 0.0, 0
    for n in range(first, last):
        light, count, red, green, blue = f32(1), 0, f32(0), f32(0), f32(0)
        for k in range(SAMPLES):
            s = (f32(k) + phase) / f32(SAMPLES / 2 + 0.1)
            t = f32(ALPHA) * (s if s < 1 else f32(1) / (f32(2) - s))
            x, y, z = _contracted(
                rays[n, 0] + t * rays[n, 3],
                rays[n, 1] + t * rays[n, 4],
                rays[n, 2] + t * rays[n, 5],
                len(values),
            )
            opacity, r, g, b = lookup(values, x, y, z)
            opacity = f32(1) if k == SAMPLES - 1 else min(opacity, f32(1))
            if opacity > 0:
                write(trail, count, (x, y, z), (opacity, r, g, b))
                trail[count, 7] = light
                red, green, blue = (
                    red + light * opacity * r,
                    green + light * opacity * g,
                    blue + light * opacity * b,
                )
                light *= f32(1) - opacity
                count += 1
                if light < 1e-3:
                    break
        seen[n - first, 0], seen[n - first, 1], seen[n - first, 2] = red, green, blue
        if not len(colours):
            continue
        red, green, blue = red - colours[n, 0], green - colours[n, 1], blue - colours[n, 2]
        unlike = np.sqrt(red * red + green * green + blue * blue + f32(SMOOTHING**2))
        loss += unlike
        red, green, blue, behind = red / unlike, green / unlike, blue / unlike, f32(0)
        for i in range(count - 1, -1, -1):
            opacity, light = trail[i, 3], trail[i, 7]
            own = red * trail[i, 4] + green * trail[i, 5] + blue * trail[i, 6]
            share, slope = light * opacity, light * (own - behind) if opacity < 1 else f32(0)
            write(
                records,
                written,
                (trail[i, 0], trail[i, 1], trail[i, 2]),
                (slope, share * red, share * green, share * blue),
            )
            written += 1
            behind += opacity * (own - behind)
    return seen, loss, records[:written]
