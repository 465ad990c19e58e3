"""Each fused kernel against its PyTorch reference, in value and gradient."""

import numpy as np
import pytest
import torch
from fields import assert_close, bumpy_balls, random_rays, variable
from scipy.spatial.transform import Rotation

from orbitwin.geometry.box import Box
from orbitwin.sdf import band, contraction, grid, neus, reference, regularisers
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.grid import VIEW_COLOUR_BLOCK


def scattered(records, like):
    gradient = np.zeros_like(like)
    grid.scatter(records, gradient)
    return gradient


@pytest.mark.parametrize("parts", [1, 2])
def test_rendering(rng, parts):
    field, near = bumpy_balls(rng, parts)
    rays = random_rays(rng, field)
    batch = rays.order
    view_colour = rng.normal(
        0, 0.05, (*(np.array(field.values.shape[:3]) // VIEW_COLOUR_BLOCK + 2), 4)
    ).astype(np.float32)
    gains = rng.uniform(0.8, 1.2, (2, 4)).astype(np.float32)
    inv_s, phase = rng.uniform(1, 2), rng.random()

    fused = neus.render_loss(
        rays,
        batch,
        field.values,
        field.bounds,
        near.clearance,
        view_colour,
        gains,
        inv_s,
        0.1,
        0.5,
        phase,
    )
    values, view_variable, gain_variable = map(variable, (field.values, view_colour, gains))
    loss = 0.5 * reference.render_loss(
        rays, batch, values, field.bounds, view_variable, gain_variable, inv_s, 0.1, phase
    )
    loss.backward()

    assert fused.loss == pytest.approx(loss.item(), rel=1e-4)
    assert_close(scattered(fused.field_records, field.values), values)
    assert_close(scattered(fused.view_records, view_colour), view_variable)
    assert_close(fused.gain_gradient, gain_variable)


def test_smoothness(rng):
    field, near = bumpy_balls(rng, 2)
    gradient, values = np.zeros_like(field.values), variable(field.values)
    balloons = rng.uniform(0, 0.05, len(near.inner)).astype(np.float32)
    fused = regularisers.add_smoothness(
        field.values, near.inner, balloons, (0.3, 0.2, 0.1), gradient
    )
    loss = reference.smoothness(values, near.inner, balloons, (0.3, 0.2, 0.1))
    loss.backward()
    assert fused == pytest.approx(loss.item(), rel=1e-4)
    assert_close(gradient, values)


def test_point_terms(rng):
    field, _ = bumpy_balls(rng, 1)
    points, least = rng.uniform(2, 24, (500, 3)), rng.uniform(-2, 2, 500)
    most, values = least + rng.choice([1, np.inf], 500), variable(field.values)
    fused, records = regularisers.point_records(
        field.values, np.float32(np.c_[points, least, most]), 0.5
    )
    loss = 0.5 * reference.point_loss(values, *map(torch.tensor, (points, least, most)))
    loss.backward()
    assert fused == pytest.approx(loss.item(), rel=1e-4)
    assert_close(scattered([records], field.values), values)


def test_background(rng):
    cells = rng.uniform([-0.2, 0, 0, 0], [0.3, 1, 1, 1], (12, 12, 12, 4)).astype(np.float32)
    rays = np.hstack(
        [rng.normal(size=(200, 3)), Rotation.random(200, rng=rng).apply([1, 0, 0])]
    ).astype(np.float32)
    colours, values = rng.random((200, 3), np.float32), variable(cells)
    fused, records = contraction.colour_loss(cells, rays, colours, 0.3)
    loss = reference.background_loss(
        values, torch.tensor(rays).double(), torch.tensor(colours), 0.3
    )
    loss.backward()
    assert fused == pytest.approx(loss.item(), rel=2e-3)
    assert_close(scattered(records, cells), values)


def test_adam_finds_a_minimum_and_leaves_inactive_cells(rng):
    values, target = np.zeros((10, 4), np.float32), rng.uniform(-1, 1, (10, 4))
    adam = grid.Adam.over(values, 0.1, np.arange(0, 10, 2, dtype=np.int32))
    for _ in range(300):
        adam.gradient[:] = values - target
        adam.step([0.02] * 4)
    np.testing.assert_allclose(values[::2], target[::2], atol=1e-3)
    assert not values[1::2].any()


def test_band_turns_a_distorted_field_into_distance(rng):
    field = SdfGrid.empty([Box(np.zeros(3), np.full(3, 30.0))], 1.0, band.WIDTH)
    cells = np.moveaxis(np.indices(field.values.shape[:3]), 0, -1)
    true = np.linalg.norm(cells - rng.uniform(17, 19, 3), axis=-1) - 10
    field.values[..., 0] = np.where(np.abs(true) < 1, true, 5 * true)
    near = band.rebuild(field.values, field.editable())
    error = np.abs(field.values[..., 0] - np.clip(true, -band.WIDTH, band.WIDTH))
    assert error.flat[near.cells].mean() < 0.06
    assert error.max() < 0.8  # the outer layers are solved to first order
    clearance = np.kron(near.clearance, np.ones((4, 4, 4)))
    assert (clearance <= np.maximum(np.abs(true) - 1.5, 0)).all()
