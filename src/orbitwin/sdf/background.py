"""Everything far from the object: a coarse density field, fitted to the whole frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit
from orbitwin.runtime.threads import f32, kernel
from orbitwin.sdf.contraction import colour_loss, contract, trace
from orbitwin.sdf.grid import Adam, scatter
from orbitwin.vision import pictures
from orbitwin.vision.stereo import DepthView

_SIDE = 96  # cells across the grid
_STEPS, _RAYS = 15, 16_000  # few, since the grid starts from stereo


@dataclass(frozen=True)
class Background:
    values: np.ndarray  # [S, S, S, 4]: a sample's opacity before clipping, red, green, blue
    centre: np.ndarray
    radius: float  # half the box's longest side

    def rays(self, camera: Camera) -> np.ndarray:
        """[H, W, 6]: start and direction in the box's units. Rays start at the box's near side."""
        directions = unit(camera.slopes() @ camera.world_from_camera[:3, :3].T.astype(f32))
        eye = ((camera.position - self.centre) / self.radius).astype(f32)
        start = np.maximum(-(directions @ eye) - 1, 0)
        return np.dstack([eye + start[..., None] * directions, directions])

    def picture(self, camera: Camera) -> np.ndarray:
        rays = self.rays(camera).reshape(-1, 6)
        return trace(0, len(rays), self.values, rays, np.zeros((0, 3), f32), f32(0.5))[0].reshape(
            *camera.shape, 3
        )


def fit_background(
    views: Sequence[DepthView], hidden: Sequence[np.ndarray], box: Box, rng: np.random.Generator
) -> Background:
    """Fit to the pixels not `hidden` by the object, which is given at the depth maps' size."""
    background = Background(np.zeros((_SIDE, _SIDE, _SIDE, 4), f32), box.centre, box.size.max() / 2)
    rays, colours, surfaces = [], [], []
    for view, covered in zip(views, hidden, strict=True):
        rays.append(background.rays(view.depth_camera)[~covered][::3])
        colours.append(pictures.shrunk(view.image, 2)[~covered][::3].astype(f32) / 255)
        points = (view.points()[~covered][::3] - background.centre.astype(f32)) / f32(
            background.radius
        )
        surfaces.append(
            np.where(view.depth[~covered][::3, None] > 0, points, 1e4 * rays[-1][:, 3:])
        )
    all_rays, all_colours = np.concatenate(rays), np.concatenate(colours)
    if not len(all_rays):
        return background
    _initialise(background.values, np.concatenate(surfaces), all_colours)
    adam = Adam.over(background.values, 0.01)
    for step in range(_STEPS):
        batch = np.sort(rng.integers(len(all_rays), size=_RAYS))
        scatter(
            colour_loss(background.values, all_rays[batch], all_colours[batch], rng.random())[1],
            adam.gradient,
        )
        adam.step(np.array([0.1, 0.04, 0.04, 0.04]) * (1 - 0.7 * step / _STEPS))
    return background


@kernel
def _initialise(values: np.ndarray, points: np.ndarray, colours: np.ndarray) -> None:
    """Make the cells that hold many of stereo's `points` opaque, in those points' mean colour."""
    for n in range(len(points)):
        x, y, z = contract(points[n, 0], points[n, 1], points[n, 2], len(values))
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
