"""Rays through a density grid under AutoRecon's contraction (Eq. 5), with their loss and gradient.

With the box as the unit cube, x goes to x / alpha out to |x| = alpha, and beyond that to
(2 - alpha / |x|) x / |x|, in the maximum norm. The grid spans [-2, 2].
"""

import numpy as np

from orbitwin.runtime.threads import f32, in_ranges, inlined, kernel
from orbitwin.sdf.grid import RECORD, lookup, write

ALPHA = 5.0  # box radii that are not contracted
SAMPLES = 48  # a ray: half evenly spaced out to ALPHA, half evenly in inverse distance beyond
SMOOTHING = 0.03  # of the colour loss, sqrt(difference^2 + this^2)


def colour_loss(
    values: np.ndarray, rays: np.ndarray, colours: np.ndarray, phase: float
) -> tuple[float, list[np.ndarray]]:
    results = in_ranges(trace, len(rays), values, rays, colours, f32(phase))
    return sum(loss for _, loss, _ in results), [records for *_, records in results]


@inlined
def contract(x: float, y: float, z: float, side: int) -> tuple[float, float, float]:
    norm = max(abs(x), abs(y), abs(z)) / f32(ALPHA)
    factor = (f32(1) if norm <= 1 else (f32(2) - f32(1) / norm) / norm) / f32(ALPHA)
    cell = f32((side - 1.01) / 4)
    return (x * factor + f32(2)) * cell, (y * factor + f32(2)) * cell, (z * factor + f32(2)) * cell


@kernel
def trace(
    first: int, last: int, values: np.ndarray, rays: np.ndarray, colours: np.ndarray, phase: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """The rays' colours; and if `colours` are given, the loss against them and its records."""
    rendered = np.zeros((last - first, 3), f32)
    records = np.empty(((last - first) * SAMPLES if len(colours) else 0, RECORD), f32)
    samples = np.empty((SAMPLES, 8), f32)  # a record's columns, then the transmittance
    loss, written = 0.0, 0
    for n in range(first, last):
        transmittance, count, red, green, blue = f32(1), 0, f32(0), f32(0), f32(0)
        for k in range(SAMPLES):
            s = (f32(k) + phase) / f32(SAMPLES / 2 + 0.1)
            t = f32(ALPHA) * (s if s < 1 else f32(1) / (f32(2) - s))
            x, y, z = contract(
                rays[n, 0] + t * rays[n, 3],
                rays[n, 1] + t * rays[n, 4],
                rays[n, 2] + t * rays[n, 5],
                len(values),
            )
            opacity, r, g, b = lookup(values, x, y, z)
            opacity = f32(1) if k == SAMPLES - 1 else min(opacity, f32(1))
            if opacity > 0:
                write(samples, count, (x, y, z), (opacity, r, g, b))
                samples[count, 7] = transmittance
                red += transmittance * opacity * r
                green += transmittance * opacity * g
                blue += transmittance * opacity * b
                transmittance *= f32(1) - opacity
                count += 1
                if transmittance < 1e-3:
                    break
        rendered[n - first, 0], rendered[n - first, 1], rendered[n - first, 2] = red, green, blue
        if not len(colours):
            continue
        red, green, blue = red - colours[n, 0], green - colours[n, 1], blue - colours[n, 2]
        error = np.sqrt(red * red + green * green + blue * blue + f32(SMOOTHING**2))
        loss += error
        red, green, blue, behind = red / error, green / error, blue / error, f32(0)
        for i in range(count - 1, -1, -1):
            opacity, transmittance = samples[i, 3], samples[i, 7]
            colour_term = red * samples[i, 4] + green * samples[i, 5] + blue * samples[i, 6]
            weight = transmittance * opacity
            slope = transmittance * (colour_term - behind) if opacity < 1 else f32(0)
            write(
                records,
                written,
                (samples[i, 0], samples[i, 1], samples[i, 2]),
                (slope, weight * red, weight * green, weight * blue),
            )
            written += 1
            behind += opacity * (colour_term - behind)
    return rendered, loss, records[:written]
