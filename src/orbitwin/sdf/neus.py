"""Volume rendering of the object's field, with its loss and gradient, in one kernel.

NeuS: light that reaches sample i is T_i = T_(i-1) min(Phi(f_i) / Phi(f_(i-1)), 1). Here Phi is a
smooth step over [-softness, softness], so only samples in the band count. A ray's loss is

    sum_i (T_(i-1) - T_i) cost_i + T_last miss + beta (log O + log(1 - O)),   O = 1 - T_last

where cost_i compares sample i with the pixel's colour and stereo depth, and `miss` is the cost of
leaving the pixel to the ground and background. With several parts, f is the least of their fields.
"""

import math
from dataclasses import dataclass

import numpy as np

from orbitwin.runtime.threads import f32, in_ranges, inlined, kernel
from orbitwin.sdf.grid import BLOCK, RECORD, VIEW_COLOUR_BLOCK, add, emit, lookup

TILE = 4  # rays go in squares of this side, so that they share cache lines
COLOUR_NOISE = 0.06  # a difference in RGB below this costs little
COLOUR_FLOOR = 0.02
BETA_CLAMP = 0.1
STEPS_IN_SOFTNESS = 2
MAX_SAMPLES = 40

RED, GREEN, BLUE, BACKGROUND_COST, DEPTH, TRUST, FAR, WEIGHT, FRONT, BACK = range(10)
# What the backward pass needs of each sample. The last two are three wide.
_X, _Y, _Z, _PHI, _BEFORE, _SLOPE, _LIGHT, _COST, _PULL, _COLOUR = *range(9), 11
SAMPLE_WIDTH, PATH = _COLOUR + 3, 5  # the widths of a ray's two scratch tables


@dataclass(frozen=True)
class Rays:
    tiles: np.ndarray  # [T, 3]: view, left, top
    # [T, TILE * TILE, 10], by the names above. DEPTH and FAR are distances in voxels. TRUST weighs
    # DEPTH, whose noise is FRONT before it and BACK behind it. The ray ends at FAR, and one whose
    # FAR is 0 is ignored. WEIGHT scales its loss.
    pixels: np.ndarray
    # [V, P, 3, 4]: times (x, y, 1, 0), a pixel's direction in the grid; its last column is the eye.
    grid_from_pixel: np.ndarray
    order: np.ndarray  # [T]: the tiles, with those that meet the same cells together


@dataclass(frozen=True)
class Rendered:
    loss: float
    field_records: list[np.ndarray]
    view_records: list[np.ndarray]
    gain_gradient: np.ndarray  # [V, 4]


def colour_cost(squared_difference: np.ndarray) -> np.ndarray:
    return np.log1p(np.sqrt(squared_difference + COLOUR_FLOOR**2) / COLOUR_NOISE)


def render_loss(
    rays: Rays,
    batch: np.ndarray,
    values: np.ndarray,
    bounds: np.ndarray,
    clearance: np.ndarray,
    view_colour: np.ndarray,
    gains: np.ndarray,
    softness: float,
    beta: float,
    scale: float,
    phase: float,
) -> Rendered:
    """The loss of the tiles in `batch`, times `scale`. Samples lie at (k + phase) steps."""
    constants = np.array([softness, beta, scale, phase], f32)
    shares = in_ranges(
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
    losses, field_records, view_records, gain_gradients = zip(*shares, strict=True)
    return Rendered(sum(losses), list(field_records), list(view_records), np.sum(gain_gradients, 0))


@inlined
def _aim(
    grid_from_pixel: np.ndarray,
    view: int,
    x: float,
    y: float,
    bounds: np.ndarray,
    paths: np.ndarray,
) -> tuple[float, float]:
    """Fills `paths` with each part's direction, entry and exit; gives the first and the last."""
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
            eye = grid_from_pixel[view, part, axis, 3]
            low = (bounds[part, 0, axis] + f32(0.5) - eye) / paths[part, axis]
            high = (bounds[part, 1, axis] - f32(1.5) - eye) / paths[part, axis]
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
    paths, buffer = np.empty((len(bounds), PATH), f32), np.empty((MAX_SAMPLES, SAMPLE_WIDTH), f32)
    loss, written, view_rows = 0.0, 0, 0
    for ray in range(first * TILE * TILE, last * TILE * TILE):
        cost, samples, hits = trace_ray(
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
            buffer,
            records,
            written,
            view_records,
            view_rows,
            gain_gradient,
        )
        loss, written, view_rows = loss + cost, written + samples, view_rows + hits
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
    buffer: np.ndarray,
    records: np.ndarray,
    row: int,
    view_records: np.ndarray,
    view_row: int,
    gain_gradient: np.ndarray,
) -> tuple[float, int, int]:
    """One ray's loss, and how many gradients it emitted for the field and for the sheen."""
    softness, beta, phase = constants[0], constants[1], constants[3]
    step = softness / f32(STEPS_IN_SOFTNESS)
    tile, at = batch[ray // (TILE * TILE)], ray % (TILE * TILE)
    view, scale = tiles[tile, 0], constants[2] * pixels[tile, at, WEIGHT]
    px, py = f32(tiles[tile, 1] + at % TILE + 0.5), f32(tiles[tile, 2] + at // TILE + 0.5)
    enter, leave = _aim(grid_from_pixel, view, px, py, bounds, paths)
    leave = min(leave, pixels[tile, at, FAR])

    # Forward: note each sample within the step of Phi, and the first one after it.
    count, light, before, view_term = 0, f32(1), f32(1), f32(0)
    basis, anchor = (f32(0), f32(0), f32(0), f32(0)), (f32(0), f32(0), f32(0))
    k = f32(math.ceil(min(enter, leave) / step - phase))
    while (k + phase) * step < leave and light > 0 and count < MAX_SAMPLES:
        t = (k + phase) * step
        nearest, place, owner = (softness, f32(0), f32(0), f32(0)), anchor, -1
        room = f32(1e6)
        for part in range(len(bounds)):
            if t < paths[part, 3]:
                room = min(room, paths[part, 3] - t)
            elif t < paths[part, 4]:
                x = grid_from_pixel[view, part, 0, 3] + t * paths[part, 0]
                y = grid_from_pixel[view, part, 1, 3] + t * paths[part, 1]
                z = grid_from_pixel[view, part, 2, 3] + t * paths[part, 2]
                clear = f32(
                    clearance[
                        np.uint32(x / f32(BLOCK)),
                        np.uint32(y / f32(BLOCK)),
                        np.uint32(z / f32(BLOCK)),
                    ]
                )
                if clear == 0:
                    found = lookup(values, x, y, z)
                    clear = found[0] - softness
                    if found[0] < nearest[0]:
                        nearest, place, owner = found, (x, y, z), part
                room = min(room, clear)
        k += max(f32(np.int32(room / step)), f32(1))
        if owner < 0:
            before = f32(1)
            continue
        if count == 0:
            dx, dy, dz = paths[owner, 0], paths[owner, 1], paths[owner, 2]
            basis = dx, dy, dz, dz * dz - f32(1 / 3)
            anchor = (
                place[0] / f32(VIEW_COLOUR_BLOCK),
                place[1] / f32(VIEW_COLOUR_BLOCK),
                place[2] / f32(VIEW_COLOUR_BLOCK),
            )
            s = lookup(view_colour, anchor[0], anchor[1], anchor[2])
            view_term = s[0] * basis[0] + s[1] * basis[1] + s[2] * basis[2] + s[3] * basis[3]
        u = max(nearest[0] / softness, f32(-1))
        phi = f32(0.25) * (f32(1) + u) * (f32(1) + u) * (f32(2) - u)
        r = gains[view, 0] * (nearest[1] + view_term) - pixels[tile, at, RED]
        g = gains[view, 1] * (nearest[2] + view_term) - pixels[tile, at, GREEN]
        b = gains[view, 2] * (nearest[3] + view_term) - pixels[tile, at, BLUE]
        unlike = math.sqrt(r * r + g * g + b * b + f32(COLOUR_FLOOR**2))
        off = t - pixels[tile, at, DEPTH]
        off /= pixels[tile, at, FRONT if off < 0 else BACK]
        pull = f32(1) / (unlike * (f32(COLOUR_NOISE) + unlike))
        buffer[count, _X], buffer[count, _Y], buffer[count, _Z] = place
        buffer[count, _PHI], buffer[count, _SLOPE] = phi, f32(0.75) * (f32(1) - u * u) / softness
        buffer[count, _LIGHT] = light
        depth_loss = pixels[tile, at, TRUST] * off * off / (off * off + f32(1))
        buffer[count, _COST] = math.log(f32(1) + unlike / f32(COLOUR_NOISE)) + depth_loss
        buffer[count, _PULL], buffer[count, _PULL + 1], buffer[count, _PULL + 2] = (
            pull * r,
            pull * g,
            pull * b,
        )
        buffer[count, _BEFORE] = before
        buffer[count, _COLOUR], buffer[count, _COLOUR + 1], buffer[count, _COLOUR + 2] = (
            nearest[1] + view_term,
            nearest[2] + view_term,
            nearest[3] + view_term,
        )
        light *= min(phi / before, f32(1))
        before = phi
        count += 1

    # Backward: `behind` is what a unit of light that passes the sample goes on to cost.
    behind = pixels[tile, at, BACKGROUND_COST]
    clamped = min(max(light, f32(BETA_CLAMP)), f32(1 - BETA_CLAMP))
    loss = light * behind + beta * math.log(clamped * (f32(1) - clamped))
    if clamped == light:
        behind += beta * (f32(1) / light - f32(1) / (f32(1) - light))
    next_phi_gradient, next_share, view_term_gradient = f32(0), f32(0), f32(0)
    written = 0
    for i in range(count - 1, -1, -1):
        phi, before, arriving = buffer[i, _PHI], buffer[i, _BEFORE], buffer[i, _LIGHT]
        passed = min(phi / before, f32(1))
        own = f32(0.5) if before < 1 else f32(1)  # an interval costs the mean of its ends
        cost = own * buffer[i, _COST] + (f32(1) - own) * buffer[max(i - 1, 0), _COST]
        stopped = arriving * (f32(1) - passed)
        loss += stopped * cost
        slope = arriving * (behind - cost) / before if passed < 1 else f32(0)
        share = scale * (own * stopped + next_share)
        distance_gradient = scale * (slope + next_phi_gradient) * buffer[i, _SLOPE]
        next_phi_gradient = -slope * passed if before < 1 else f32(0)
        next_share = (f32(1) - own) * stopped
        behind = cost + passed * (behind - cost)
        if share == 0 and distance_gradient == 0:
            continue
        r, g, b = (
            share * buffer[i, _PULL],
            share * buffer[i, _PULL + 1],
            share * buffer[i, _PULL + 2],
        )
        add(gain_gradient, view, 0, r * buffer[i, _COLOUR])
        add(gain_gradient, view, 1, g * buffer[i, _COLOUR + 1])
        add(gain_gradient, view, 2, b * buffer[i, _COLOUR + 2])
        r, g, b = r * gains[view, 0], g * gains[view, 1], b * gains[view, 2]
        view_term_gradient += r + g + b
        emit(
            records,
            row + written,
            (buffer[i, _X], buffer[i, _Y], buffer[i, _Z]),
            (distance_gradient, r, g, b),
        )
        written += 1
    if count:
        s0 = view_term_gradient
        emit(
            view_records,
            view_row,
            anchor,
            (s0 * basis[0], s0 * basis[1], s0 * basis[2], s0 * basis[3]),
        )
    return scale * loss, written, min(count, 1)
