"""Reference implementations of the fit's losses: plain PyTorch, no skipping, and autograd.

The kernels are tested against these, in value and in gradient.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize, pad

from orbitwin.sdf import contraction, descent, neus, regularisers
from orbitwin.sdf.grid import VIEW_COLOUR_BLOCK


def lookup(grid: Tensor, points: Tensor) -> Tensor:
    """[..., 4] at `points` [..., 3] in the grid's coordinates."""
    normalised = (2 * points / (points.new_tensor(grid.shape[:3]) - 1) - 1).flip(-1)
    found = grid_sample(
        grid.permute(3, 0, 1, 2)[None],
        normalised.reshape(1, 1, 1, -1, 3),
        padding_mode="border",
        align_corners=True,
    )
    return found.reshape(4, -1).T.reshape(*points.shape[:-1], 4)


def render_loss(
    rays: neus.Rays,
    batch: np.ndarray,
    values: Tensor,
    bounds: np.ndarray,
    view_colour: Tensor,
    gains: Tensor,
    inv_s: float,
    beta: float,
    phase: float,
) -> Tensor:
    view, left, top = np.repeat(rays.tiles[batch], neus.TILE**2, 0).T
    down, across = np.divmod(np.arange(len(view)) % neus.TILE**2, neus.TILE)
    pixels = values.new_tensor(rays.pixels[batch]).flatten(0, 1)
    grid_from_pixel = values.new_tensor(rays.grid_from_pixel[view])  # [R, P, 3, 4]
    pixel = values.new_tensor(
        np.column_stack([left + across + 0.5, top + down + 0.5, np.ones(len(view))])
    )
    direction = normalize(torch.einsum("rpij,rj->rpi", grid_from_pixel[..., :3], pixel), dim=-1)
    step = inv_s / neus.SAMPLES_PER_INV_S
    longest = float(grid_from_pixel[..., 3].norm(dim=-1).max()) + float(
        np.linalg.norm(values.shape[:3])
    )
    t = (torch.arange(int(longest / step)).to(values) + phase) * step  # [S]
    points = (
        grid_from_pixel[:, None, :, :, 3] + t[:, None, None] * direction[:, None]
    )  # [R, S, P, 3]
    low, high = values.new_tensor(bounds).unbind(1)
    within = ((points >= low + 0.5) & (points < high - 1.5)).all(-1) & (
        t < pixels[:, neus.FAR, None]
    )[..., None]
    found = lookup(values, points)
    distance, owner = torch.where(within, found[..., 0], torch.inf).min(-1)
    colour = found[..., 1:].take_along_dim(owner[..., None, None], 2)[:, :, 0]

    ray = torch.arange(len(view), device=values.device)
    first = (distance < inv_s).int().argmax(1)
    heading = direction[ray, owner[ray, first]]
    basis = torch.cat([heading, heading[:, 2:] ** 2 - 1 / 3], 1)
    view_term = (
        lookup(view_colour, points[ray, first, owner[ray, first]] / VIEW_COLOUR_BLOCK) * basis
    ).sum(1)
    difference = gains[view, None, :3] * (colour + view_term[:, None, None]) - pixels[:, None, :3]
    error = (difference.square().sum(-1) + neus.COLOUR_FLOOR**2).sqrt()
    residual = t - pixels[:, neus.DEPTH, None]
    residual = residual / torch.where(
        residual < 0, pixels[:, neus.FRONT, None], pixels[:, neus.BACK, None]
    )
    depth_loss = pixels[:, neus.TRUST, None] * residual**2 / (residual**2 + 1)
    cost = torch.log1p(error / neus.COLOUR_NOISE) + depth_loss

    u = (distance / inv_s).clamp(-1, 1)
    phi = (1 + u) ** 2 * (2 - u) / 4
    last_phi = pad(phi, (1, -1), value=1.0)
    transmittance = (phi / last_phi.clamp(min=1e-12)).clamp(max=1).cumprod(1)
    weights = pad(transmittance, (1, -1), value=1.0) - transmittance
    interval = torch.where(last_phi < 1, (cost + pad(cost, (1, -1))) / 2, cost)
    through = transmittance[:, -1].clamp(neus.BETA_CLAMP, 1 - neus.BETA_CLAMP)
    prior = beta * (through * (1 - through)).log()
    return (
        (weights * interval).sum(1) + transmittance[:, -1] * pixels[:, neus.BACKGROUND_COST] + prior
    ) @ pixels[:, neus.WEIGHT]


def smoothness(
    values: Tensor, cells: np.ndarray, balloons: np.ndarray, weights: tuple[float, float, float]
) -> Tensor:
    eikonal, bending, colour = weights
    ahead = torch.stack([values.roll(-1, axis) for axis in range(3)])
    behind = torch.stack([values.roll(1, axis) for axis in range(3)])
    length = (((ahead - behind)[..., 0] / 2).square().sum(0) + 1e-6).sqrt()
    curvature = (ahead + behind - 2 * values)[..., 0].sum(0)
    change = (ahead - values)[..., 1:].square().sum((0, -1))
    cost = (
        eikonal * (length - 1) ** 2
        + bending * (curvature**2 + regularisers.CREASE**2).sqrt()
        + colour * change
    )
    return cost.flatten()[cells].sum() - values[..., 0].flatten()[cells] @ values.new_tensor(
        balloons
    )


def point_loss(values: Tensor, points: Tensor, least: Tensor, most: Tensor) -> Tensor:
    distance = lookup(values, points)[:, 0]
    return ((least - distance).relu() + (distance - most).relu()).sum()


def step_loss(
    values: Tensor,
    view_colour: Tensor,
    gains: Tensor,
    evidence: descent.Evidence,
    step: descent.Step,
) -> Tensor:
    """All terms of one step."""
    rendering = values, evidence.bounds, view_colour, gains, step.inv_s, descent.BETA, step.phase
    constraints = values.new_tensor(evidence.constraints)
    return (
        step.scale * render_loss(evidence.rays, step.batch, *rendering)
        + step.point_weight
        * point_loss(values, constraints[:, :3], constraints[:, 3], constraints[:, 4])
        + smoothness(values, evidence.band.inner, evidence.balloons, step.smoothness)
    )


def background_loss(values: Tensor, rays: Tensor, colours: Tensor, phase: float) -> Tensor:
    s = (torch.arange(contraction.SAMPLES).to(values) + phase) / (contraction.SAMPLES / 2 + 0.1)
    t = contraction.ALPHA * torch.where(s < 1, s, 1 / (2 - s))
    scaled = (rays[:, None, :3] + t[:, None] * rays[:, None, 3:]) / contraction.ALPHA
    norm = scaled.abs().amax(-1, keepdim=True)
    contracted = torch.where(norm <= 1, scaled, (2 - 1 / norm) * scaled / norm)
    found = lookup(values, (contracted + 2) * (len(values) - 1.01) / 4)
    opacity = pad(found[:, :-1, 0].clamp(0, 1), (0, 1), value=1.0)
    weights = opacity * pad(1 - opacity, (1, -1), value=1.0).cumprod(1)
    difference = (weights[..., None] * found[..., 1:]).sum(1) - colours
    return (difference.square().sum(1) + contraction.SMOOTHING**2).sqrt().sum()
