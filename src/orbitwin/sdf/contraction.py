"""Rays through a density grid under AutoRecon's contraction (Eq. 5), with their loss and gradient.

With the box as the unit cube, x goes to x / alpha out to |x| = alpha, and beyond that to
(2 - alpha / |x|) x / |x|, in the maximum norm. The grid spans [-2, 2].
"""

import numpy as np

from orbitwin.runtime.threads import f32, in_ranges, inlined, kernel
from orbitwin.sdf.grid import RECORD, lookup, write

ALPHA = 5.0
SAMPLES = 48
SMOOTHING = 0.03  # of the colour loss, sqrt(difference^2 + this^2)


def colour_loss(
    values: np.ndarray, rays: np.ndarray, colours: np.ndarray, phase: float
) -> tuple[float, list[np.ndarray]]:
    shares = in_ranges(trace, len(rays), values, rays, colours, f32(phase))
    return sum(share[1] for share in shares), [share[2] for share in shares]


@inlined
def contracted(x: float, y: float, z: float, side: int) -> tuple[float, float, float]:
    norm = max(abs(x), abs(y), abs(z)) / f32(ALPHA)
    factor = (f32(1) if norm <= 1 else (f32(2) - f32(1) / norm) / norm) / f32(ALPHA)
    cell = f32((side - 1.01) / 4)
    return (x * factor + f32(2)) * cell, (y * factor + f32(2)) * cell, (z * factor + f32(2)) * cell


@kernel
def trace(
    first: int, last: int, values: np.ndarray, rays: np.ndarray, colours: np.ndarray, phase: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """The rays' colours; and if `colours` are given, the loss against them and its records."""
    seen = np.zeros((last - first, 3), f32)
    records = np.empty(((last - first) * SAMPLES if len(colours) else 0, RECORD), f32)
    buffer = np.empty((SAMPLES, 8), f32)
    loss, written = 0.0, 0
    for n in range(first, last):
        light, count, red, green, blue = f32(1), 0, f32(0), f32(0), f32(0)
        for k in range(SAMPLES):
            s = (f32(k) + phase) / f32(SAMPLES / 2 + 0.1)
            t = f32(ALPHA) * (s if s < 1 else f32(1) / (f32(2) - s))
            x, y, z = contracted(
                rays[n, 0] + t * rays[n, 3],
                rays[n, 1] + t * rays[n, 4],
                rays[n, 2] + t * rays[n, 5],
                len(values),
            )
            opacity, r, g, b = lookup(values, x, y, z)
            opacity = f32(1) if k == SAMPLES - 1 else min(opacity, f32(1))
            if opacity > 0:
                write(buffer, count, (x, y, z), (opacity, r, g, b))
                buffer[count, 7] = light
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
            opacity, light = buffer[i, 3], buffer[i, 7]
            own = red * buffer[i, 4] + green * buffer[i, 5] + blue * buffer[i, 6]
            share, slope = light * opacity, light * (own - behind) if opacity < 1 else f32(0)
            write(
                records,
                written,
                (buffer[i, 0], buffer[i, 1], buffer[i, 2]),
                (slope, share * red, share * green, share * blue),
            )
            written += 1
            behind += opacity * (own - behind)
    return seen, loss, records[:written]
