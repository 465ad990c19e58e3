"""Volume rendering of the SDF grid, with its loss and gradient, in one kernel.

As in NeuS, the transmittance after sample i is T_i = T_(i-1) min(Phi(f_i) / Phi(f_(i-1)), 1), where
f is the SDF. Here Phi is a smooth step over [-1/s, 1/s], not a sigmoid, so that only samples in
the narrow band count. `inv_s` is that 1/s, in voxels. A ray's loss is

    sum_i (T_(i-1) - T_i) c_i + T_last b + beta (log O + log(1 - O)),   O = 1 - T_last

where c_i is the photometric error plus the depth loss of sample i, and the background cost b is
that of leaving the pixel to the ground and background. The last term, the Beta prior, drives the
opacity O to 0 or 1. With several parts, f is the least of their SDFs.
"""

import math
from dataclasses import dataclass

import numpy as np

from orbitwin.runtime.threads import f32, in_ranges, inlined, kernel
from orbitwin.sdf.grid import BLOCK, RECORD, VIEW_COLOUR_BLOCK, add, emit, lookup, u32

TILE = 4  # rays go in squares of this side, so that they share cache lines
COLOUR_NOISE = 0.06  # RGB from 0 to 1: an error beyond this costs only its logarithm
COLOUR_FLOOR = 0.02  # likewise: rounds off the error's norm, which has no gradient at 0
BETA_CLAMP = 0.1  # of opacity: the Beta prior is infinite at 0 and 1
SAMPLES_PER_INV_S = 2
MAX_SAMPLES = 40  # in the band, for each ray; only one that grazes the surface reaches it

RED, GREEN, BLUE, BACKGROUND_COST, DEPTH, TRUST, FAR, WEIGHT, FRONT, BACK = range(10)
# Columns of the sample buffer, which the backward pass reads. The last two are three wide.
_X, _Y, _Z, _PHI, _LAST_PHI, _PHI_SLOPE, _TRANSMITTANCE, _COST, _COST_SLOPE, _COLOUR = *range(9), 11
SAMPLE_WIDTH, PATH_WIDTH = _COLOUR + 3, 5  # a path: direction, entry and exit


@dataclass(frozen=True)
class Rays:
    tiles: np.ndarray  # [T, 3]: view, left, top
    # [T, TILE * TILE, 10], with the channels above. Lengths are in voxels along the ray. DEPTH is
    # stereo's; TRUST weighs its loss, and FRONT and BACK are its noise on either side. The ray
    # ends at FAR, so one with FAR = 0 is ignored. WEIGHT scales its whole loss.
    pixels: np.ndarray
    # [V, P, 3, 4]: takes (x, y, 1, 0) to a ray's direction; the last column is the camera centre.
    grid_from_pixel: np.ndarray
    order: np.ndarray  # [T]: the tiles, with those that meet the same cells together


@dataclass(frozen=True)
class Rendered:
    loss: float
    field_records: list[np.ndarray]
    view_records: list[np.ndarray]
    gain_gradient: np.ndarray  # [V, 4]


def colour_cost(squared_difference: np.ndarray) -> np.ndarray:
    """The robust photometric error that `trace_ray` gives a sample."""
    return np.log1p(np.sqrt(squared_difference + COLOUR_FLOOR**2) / COLOUR_NOISE)


def render_loss(
    rays: Rays,
    batch: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    clearance: np.ndarray,
    view_colour: np.ndarray,
    gains: np.ndarray,
    inv_s: float,
    beta: float,
    scale: float,
    phase: float,
) -> Rendered:
    """The loss of the tiles in `batch`, times `scale`. Samples lie at (k + phase) steps."""
    constants = np.array([inv_s, beta, scale, phase], f32)
    results = in_ranges(
        _render,
        len(batch),
        batch,
        rays.tiles,
        rays.pixels,
        rays.grid_from_pixel,
        values,
        bounds.astype(f32),
        clearance,
        view_colour,
        gains,
        constants,
    )
    losses, field_records, view_records, gain_gradients = zip(*results, strict=True)
    return Rendered(sum(losses), list(field_records), list(view_records), np.sum(gain_gradients, 0))


@inlined
def _intersect_parts(
    grid_from_pixel: np.ndarray,
    view: int,
    x: float,
    y: float,
    bounds: np.ndarray,
    paths: np.ndarray,
) -> tuple[float, float]:
    """Fill `paths` with the ray in each part's box. Returns the first entry and the last exit."""
    first, last = f32(np.inf), f32(0)
    for part in range(len(bounds)):
        squared = f32(0)
        for axis in range(3):
            paths[part, axis] = (
                grid_from_pixel[view, part, axis, 0] * x
                + grid_from_pixel[view, part, axis, 1] * y
                + grid_from_pixel[view, part, axis, 2]
            )
            squared += paths[part, axis] * paths[part, axis]
        length, enter, leave = math.sqrt(squared), f32(0), f32(np.inf)
        for axis in range(3):
            paths[part, axis] /= length
            centre = grid_from_pixel[view, part, axis, 3]
            low = (bounds[part, 0, axis] + f32(0.5) - centre) / paths[part, axis]
            high = (bounds[part, 1, axis] - f32(1.5) - centre) / paths[part, axis]
            enter, leave = max(enter, min(low, high)), min(leave, max(low, high))
        paths[part, 3], paths[part, 4] = enter, leave
        if enter < leave:
            first, last = min(first, enter), max(last, leave)
    return first, last


@kernel
def _render(
    first: int,
    last: int,
    batch: np.ndarray,
    tiles: np.ndarray,
    pixels: np.ndarray,
    grid_from_pixel: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    clearance: np.ndarray,
    view_colour: np.ndarray,
    gains: np.ndarray,
    constants: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    ray_count = (last - first) * TILE * TILE
    records = np.empty((ray_count * MAX_SAMPLES, RECORD), f32)  # only the pages used are paid for
    view_records = np.empty((ray_count, RECORD), f32)
    gain_gradient = np.zeros(gains.shape, f32)
    paths = np.empty((len(bounds), PATH_WIDTH), f32)
    samples = np.empty((MAX_SAMPLES, SAMPLE_WIDTH), f32)
    loss, written, view_rows = 0.0, 0, 0
    for ray in range(first * TILE * TILE, last * TILE * TILE):
        cost, emitted, hits = trace_ray(
            ray,
            batch,
            tiles,
            pixels,
            grid_from_pixel,
            values,
            bounds,
            clearance,
            view_colour,
            gains,
            constants,
            paths,
            samples,
            records,
            written,
            view_records,
            view_rows,
            gain_gradient,
        )
        loss, written, view_rows = loss + cost, written + emitted, view_rows + hits
    return loss, records[:written], view_records[:view_rows], gain_gradient


@inlined
def trace_ray(
    ray: int,
    batch: np.ndarray,
    tiles: np.ndarray,
    pixels: np.ndarray,
    grid_from_pixel: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    clearance: np.ndarray,
    view_colour: np.ndarray,
    gains: np.ndarray,
    constants: np.ndarray,
    paths: np.ndarray,
    samples: np.ndarray,
    records: np.ndarray,
    row: int,
    view_records: np.ndarray,
    view_row: int,
    gain_gradient: np.ndarray,
) -> tuple[float, int, int]:
    """One ray's loss, and the number of records emitted for the SDF grid and the view colour."""
    inv_s, beta, phase = constants[0], constants[1], constants[3]
    step = inv_s / f32(SAMPLES_PER_INV_S)
    tile, at = batch[ray // (TILE * TILE)], ray % (TILE * TILE)
    view, scale = tiles[tile, 0], constants[2] * pixels[tile, at, WEIGHT]
    px, py = f32(tiles[tile, 1] + at % TILE + 0.5), f32(tiles[tile, 2] + at // TILE + 0.5)
    enter, leave = _intersect_parts(grid_from_pixel, view, px, py, bounds, paths)
    leave = min(leave, pixels[tile, at, FAR])

    # Forward: skip empty space, and store each sample with f < 1/s until the ray is blocked.
    count, transmittance, last_phi, view_term = 0, f32(1), f32(1), f32(0)
    basis, first_hit = (f32(0), f32(0), f32(0), f32(0)), (f32(0), f32(0), f32(0))
    k = f32(math.ceil(min(enter, leave) / step - phase))
    while (k + phase) * step < leave and transmittance > 0 and count < MAX_SAMPLES:
        t = (k + phase) * step
        nearest, point, owner = (inv_s, f32(0), f32(0), f32(0)), first_hit, -1
        skip = f32(1e6)
        for part in range(len(bounds)):
            if t < paths[part, 3]:
                skip = min(skip, paths[part, 3] - t)
            elif t < paths[part, 4]:
                x = grid_from_pixel[view, part, 0, 3] + t * paths[part, 0]
                y = grid_from_pixel[view, part, 1, 3] + t * paths[part, 1]
                z = grid_from_pixel[view, part, 2, 3] + t * paths[part, 2]
                block = f32(BLOCK)
                clear = f32(clearance[u32(x / block), u32(y / block), u32(z / block)])
                if clear == 0:
                    found = lookup(values, x, y, z)
                    clear = found[0] - inv_s
                    if found[0] < nearest[0]:
                        nearest, point, owner = found, (x, y, z), part
                skip = min(skip, clear)
        k += max(f32(np.int32(skip / step)), f32(1))
        if owner < 0:
            last_phi = f32(1)
            continue
        if count == 0:  # the view-dependent colour is one brightness offset for the whole ray
            dx, dy, dz = paths[owner, 0], paths[owner, 1], paths[owner, 2]
            basis = dx, dy, dz, dz * dz - f32(1 / 3)
            side = f32(VIEW_COLOUR_BLOCK)
            first_hit = point[0] / side, point[1] / side, point[2] / side
            s = lookup(view_colour, first_hit[0], first_hit[1], first_hit[2])
            view_term = s[0] * basis[0] + s[1] * basis[1] + s[2] * basis[2] + s[3] * basis[3]
        u = max(nearest[0] / inv_s, f32(-1))
        phi = f32(0.25) * (f32(1) + u) * (f32(1) + u) * (f32(2) - u)
        r = gains[view, 0] * (nearest[1] + view_term) - pixels[tile, at, RED]
        g = gains[view, 1] * (nearest[2] + view_term) - pixels[tile, at, GREEN]
        b = gains[view, 2] * (nearest[3] + view_term) - pixels[tile, at, BLUE]
        error = math.sqrt(r * r + g * g + b * b + f32(COLOUR_FLOOR**2))
        residual = t - pixels[tile, at, DEPTH]
        residual /= pixels[tile, at, FRONT if residual < 0 else BACK]
        cost_slope = f32(1) / (error * (f32(COLOUR_NOISE) + error))
        samples[count, _X], samples[count, _Y], samples[count, _Z] = point
        samples[count, _PHI], samples[count, _PHI_SLOPE] = phi, f32(0.75) * (f32(1) - u * u) / inv_s
        samples[count, _TRANSMITTANCE] = transmittance
        depth_loss = pixels[tile, at, TRUST] * residual * residual / (residual * residual + f32(1))
        samples[count, _COST] = math.log(f32(1) + error / f32(COLOUR_NOISE)) + depth_loss
        samples[count, _COST_SLOPE] = cost_slope * r
        samples[count, _COST_SLOPE + 1] = cost_slope * g
        samples[count, _COST_SLOPE + 2] = cost_slope * b
        samples[count, _LAST_PHI] = last_phi
        samples[count, _COLOUR] = nearest[1] + view_term
        samples[count, _COLOUR + 1] = nearest[2] + view_term
        samples[count, _COLOUR + 2] = nearest[3] + view_term
        transmittance *= min(phi / last_phi, f32(1))
        last_phi = phi
        count += 1

    # Backward: `cost_behind` is the expected cost of a ray that gets past sample i.
    cost_behind = pixels[tile, at, BACKGROUND_COST]
    clamped = min(max(transmittance, f32(BETA_CLAMP)), f32(1 - BETA_CLAMP))
    loss = transmittance * cost_behind + beta * math.log(clamped * (f32(1) - clamped))
    if clamped == transmittance:
        cost_behind += beta * (f32(1) / transmittance - f32(1) / (f32(1) - transmittance))
    next_phi_gradient, carried_weight, view_term_gradient = f32(0), f32(0), f32(0)
    written = 0
    for i in range(count - 1, -1, -1):
        last_phi, transmittance = samples[i, _LAST_PHI], samples[i, _TRANSMITTANCE]
        passing = min(samples[i, _PHI] / last_phi, f32(1))  # 1 - alpha
        # An interval costs the mean of its ends, unless it starts outside the band.
        end_weight = f32(0.5) if last_phi < 1 else f32(1)
        start_cost = samples[max(i - 1, 0), _COST]
        cost = end_weight * samples[i, _COST] + (f32(1) - end_weight) * start_cost
        weight = transmittance * (f32(1) - passing)
        loss += weight * cost
        phi_gradient = transmittance * (cost_behind - cost) / last_phi if passing < 1 else f32(0)
        cost_gradient = scale * (end_weight * weight + carried_weight)
        distance_gradient = scale * (phi_gradient + next_phi_gradient) * samples[i, _PHI_SLOPE]
        next_phi_gradient = -phi_gradient * passing if last_phi < 1 else f32(0)
        carried_weight = (f32(1) - end_weight) * weight
        cost_behind = cost + passing * (cost_behind - cost)
        if cost_gradient == 0 and distance_gradient == 0:
            continue
        r = cost_gradient * samples[i, _COST_SLOPE]
        g = cost_gradient * samples[i, _COST_SLOPE + 1]
        b = cost_gradient * samples[i, _COST_SLOPE + 2]
        add(gain_gradient, view, 0, r * samples[i, _COLOUR])
        add(gain_gradient, view, 1, g * samples[i, _COLOUR + 1])
        add(gain_gradient, view, 2, b * samples[i, _COLOUR + 2])
        r, g, b = r * gains[view, 0], g * gains[view, 1], b * gains[view, 2]
        view_term_gradient += r + g + b
        point = samples[i, _X], samples[i, _Y], samples[i, _Z]
        emit(records, row + written, point, (distance_gradient, r, g, b))
        written += 1
    if count:
        s0 = view_term_gradient
        basis_gradient = s0 * basis[0], s0 * basis[1], s0 * basis[2], s0 * basis[3]
        emit(view_records, view_row, first_hit, basis_gradient)
    return scale * loss, written, min(count, 1)
