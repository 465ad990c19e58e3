"""Time the fit's steps on a synthetic scene, against the PyTorch reference on the same device.

    python benchmarks/fitting.py [--device cuda] [--voxels 340] [--steps 264 128]

It needs only PyTorch, Numba and NumPy, and no installation. The defaults are a standard fit's. The
scene is a patterned ball in 56 views, and the fit starts from a larger ball. The time covers the
steps and the band's upkeep; a scan also carves a start and prepares rays, on the CPU.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from orbitwin.sdf import band, descent, neus, reference
from orbitwin.sdf.descent import STEPS_PER_BAND, Descent, Evidence, Parameters, Schedule, Step
from orbitwin.sdf.grid import BLOCK, Adam
from orbitwin.settings import PRESETS, Quality

VIEWS = 56
RADIUS, DISTANCE = 0.42, 2.0  # of the grid's side
# The reference skips no empty space, so a whole batch would not fit in memory.
REFERENCE_TILES = {"cpu": 64, "cuda": 2048}


def render_view(bearing: float, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A view's [3, 4] matrix and its pixels, 1.5 to a voxel."""
    rise, width = 0.7 * np.sin(3 * bearing), side * 3 // 2 // neus.TILE * neus.TILE
    back = np.array([np.cos(bearing) * np.cos(rise), np.sin(bearing) * np.cos(rise), np.sin(rise)])
    right = np.array([-np.sin(bearing), np.cos(bearing), 0])
    lens = np.array([[DISTANCE * width, 0, width / 2], [0, DISTANCE * width, width / 2], [0, 0, 1]])
    grid_from_pixel = np.column_stack([right, np.cross(-back, right), -back]) @ np.linalg.inv(lens)
    rows, columns = np.indices((width, width)) + 0.5
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ grid_from_pixel.T
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    along = -DISTANCE * rays @ back
    inside = RADIUS**2 - DISTANCE**2 + along**2
    depth, hit = along - np.sqrt(np.abs(inside)), inside > 0
    pixels = np.ones((width, width, 10), np.float32)
    pixels[..., :3] = hit[..., None] * (
        0.5 + 0.3 * np.sin(40 * (DISTANCE * back + depth[..., None] * rays))
    )
    pixels[..., neus.BACKGROUND_COST] = np.where(hit, 3, 0)
    pixels[..., neus.DEPTH], pixels[..., neus.FAR] = np.where(hit, depth * side, 1e6), np.inf
    pixels[..., [neus.FRONT, neus.BACK]] = 3
    return np.column_stack([grid_from_pixel, side * (0.5 + DISTANCE * back)]), pixels


def make_rays(side: int) -> neus.Rays:
    matrices, pictures = zip(
        *(render_view(2 * np.pi * k / VIEWS, side) for k in range(VIEWS)), strict=True
    )
    count = len(pictures[0]) // neus.TILE
    pixels = np.reshape(pictures, (VIEWS, count, neus.TILE, count, neus.TILE, -1)).swapaxes(2, 3)
    tiles = np.indices((VIEWS, count, count)).reshape(3, -1).T[:, [0, 2, 1]]
    tiles[:, 1:] *= neus.TILE
    return neus.Rays(
        np.ascontiguousarray(tiles, np.int32),
        pixels.reshape(len(tiles), neus.TILE**2, -1),
        np.array(matrices, np.float32)[:, None],
        np.arange(len(tiles)),
    )


def radii(side: int) -> np.ndarray:
    return np.linalg.norm(np.indices((side,) * 3, np.float32) - side / 2, axis=0)


def upsample(values: np.ndarray) -> np.ndarray:
    for axis in range(3):
        values = values.repeat(2, axis)
        values = (values + np.roll(values, -1, axis)) / 2
    return values * np.array([2, 1, 1, 1], np.float32)


def fit(side: int, steps: list[int], descend: Descent) -> tuple[float, int, Parameters, Evidence]:
    """The seconds, the rays drawn, and how it ended. `side` is the first level's."""
    rng, seconds, drawn = np.random.default_rng(0), 0.0, 0
    values = np.full((side, side, side, 4), 0.5, np.float32)
    values[..., 0] = np.clip(radii(side) - (RADIUS + 0.02) * side, -band.WIDTH, band.WIDTH)
    gains = Adam.over(np.ones((VIEWS, 4), np.float32), 1.0)
    for level, count in enumerate(steps):
        values = upsample(values) if level else values
        rays, bounds = make_rays(len(values)), np.array([[(0, 0, 0), values.shape[:3]]])
        editable = np.pad(np.ones(np.array(values.shape[:3]) - 2, bool), 1)
        began = time.perf_counter()
        narrow = band.rebuild(values, editable)
        parameters = Parameters.over(values, narrow, gains)
        for shares in np.array_split(np.arange(count) / count, -(-count // STEPS_PER_BAND)):
            narrow = band.rebuild(values, editable, narrow)
            parameters.field.activate(narrow.cells)
            balloons = np.zeros(len(narrow.inner), np.float32)
            evidence = Evidence(rays, bounds, narrow, balloons, np.zeros((0, 5), np.float32))
            burst = [Step.drawn(evidence, Schedule.of(level), done, rng) for done in shares]
            descend(parameters, evidence, burst)
            drawn += sum(len(step.batch) for step in burst) * neus.TILE**2
        seconds += time.perf_counter() - began
    return seconds, drawn, parameters, evidence


def time_reference(parameters: Parameters, evidence: Evidence, device: str) -> float:
    """Rays a second, for the rendering loss and its gradient alone, which flatters it."""
    step = Step.drawn(evidence, Schedule.of(1), 0.5, np.random.default_rng(0))
    step = replace(step, batch=step.batch[:: len(step.batch) // REFERENCE_TILES[device] + 1])
    values, view_colour, gains = (
        torch.tensor(adam.values, device=device, requires_grad=True)
        for adam in (parameters.field, parameters.view_colour, parameters.gains)
    )
    constants, times = (step.inv_s, descent.BETA, step.phase), []
    for _ in range(3):
        began = time.perf_counter()
        reference.render_loss(
            evidence.rays, step.batch, values, evidence.bounds, view_colour, gains, *constants
        ).backward()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return len(step.batch) * neus.TILE**2 / min(times)


def main() -> None:
    standard = PRESETS[Quality.STANDARD].fit
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=REFERENCE_TILES, default="cpu")
    parser.add_argument("--voxels", type=int, default=standard.voxels, help="across the diagonal")
    parser.add_argument("--steps", type=int, nargs="+", default=standard.steps)
    options, descend = parser.parse_args(), descent.descend
    if options.device == "cuda":
        from orbitwin.sdf import cuda

        descend = cuda.descend
    finest = options.voxels / np.sqrt(3) / (2 * RADIUS)
    side = max(round(finest / 2 ** (len(options.steps) - 1) / BLOCK), 8) * BLOCK
    compiling = fit(32, [1], descend)[0]
    seconds, rays, parameters, evidence = fit(side, options.steps, descend)
    values, skin = parameters.field.values, evidence.band.skin
    error = np.abs(values[..., 0] - radii(len(values)) + RADIUS * len(values)).flat[skin].mean()
    plain = time_reference(parameters, evidence, options.device)
    print(f"the fit on {options.device}: {seconds:.1f} s, {rays / seconds:,.0f} rays a second")
    print(f"PyTorch: {plain:,.0f} rays a second, {rays / seconds / plain:.0f} times slower")
    print(f"compiling or loading the kernels: {compiling:.1f} s")
    print(f"mean error: {error:.2f} voxels")


if __name__ == "__main__":
    main()
