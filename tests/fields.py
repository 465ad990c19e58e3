"""Small SDF grids and rays, for the kernels on either device."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import compose, look_at, transform_points
from orbitwin.sdf import band, neus
from orbitwin.sdf.field import SdfGrid


def bumpy_balls(rng, count):
    field = SdfGrid.empty([Box(np.full(3, -10.0), np.full(3, 10.0))] * count, 1.0, band.WIDTH)
    cells = np.moveaxis(np.indices(field.values.shape[:3]), 0, -1)
    for part in range(count):
        points = transform_points(
            np.linalg.inv(field.grid_from_part(part)), cells[field.cells(part)]
        )
        field.values[field.cells(part)][..., 0] = np.linalg.norm(points, axis=-1) - 6
    near = band.rebuild(field.values, field.editable())
    field.values.reshape(-1, 4)[near.inner, 0] += rng.normal(0, 0.05, len(near.inner))
    field.values[..., 1:] = rng.random((*field.values.shape[:3], 3))
    return field, near


def random_rays(rng, field):
    warps = np.zeros((2, len(field.bounds), 3, 4), np.float32)
    for view, part in np.ndindex(2, len(field.bounds)):
        pose = look_at(
            30 * Rotation.random(rng=np.random.default_rng(view)).apply([1, 0, 0]), np.zeros(3)
        )
        pose[:3, :3] = pose[:3, :3] @ np.linalg.inv([[25, 0, 8], [0, 25, 8], [0, 0, 1]])
        part_from_world = compose(Rotation.random(rng=rng).as_matrix(), rng.normal(0, 2 * part, 3))
        warps[view, part] = (field.grid_from_part(part) @ part_from_world @ pose)[:3]
    tiles = (np.array(list(np.ndindex(2, 4, 4))) * (1, neus.TILE, neus.TILE)).astype(np.int32)
    pixels = rng.random((len(tiles), neus.TILE**2, 10)).astype(np.float32)
    pixels[..., neus.DEPTH] += rng.choice([25, 40], pixels.shape[:2])
    pixels[..., neus.FAR] = rng.choice([0, 26, np.inf], pixels.shape[:2], p=[0.1, 0.2, 0.7])
    pixels[..., [neus.FRONT, neus.BACK]] += 0.6
    return neus.Rays(tiles, pixels, warps, np.arange(len(tiles)))


def variable(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def assert_close(gradient, reference):
    expected = reference.grad.numpy()
    assert np.abs(expected).max() > 0
    for channel in range(4):
        error = np.linalg.norm(gradient[..., channel] - expected[..., channel])
        assert error <= 0.01 * np.linalg.norm(expected[..., channel]) + 1e-6
