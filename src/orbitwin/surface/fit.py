"""Fit the object's field to the views by volume rendering, from coarse voxels to fine."""

import numpy as np
from scipy.spatial import KDTree

from orbitwin import progress
from orbitwin.errors import ScanError
from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import transform_points
from orbitwin.settings import FitSettings
from orbitwin.surface import band, neus, priors
from orbitwin.surface.backdrop import Backdrop
from orbitwin.surface.carving import carve
from orbitwin.surface.field import SHEEN_BLOCK, Field
from orbitwin.surface.grid import Adam, scatter
from orbitwin.surface.ownership import share_out, surface_points
from orbitwin.surface.rays import make_rays
from orbitwin.surface.scene import Scene
from orbitwin.surface.skin import Bone, fit_bones
from orbitwin.surface.unseen import retract_unseen

# Weights, against a ray loss that is scaled to one ray for each voxel of surface.
_EIKONAL, _COLOUR_SMOOTHNESS = 0.1, 0.2
_BENDING = 0.01, 0.022  # on the first level, where thin gaps must open, and on the others
# Where object and backdrop explain a pixel about equally, the backdrop has it; more so at first.
_EMPTINESS = 0.35, 0.1
_POINTS = 0.3
_BETA = 0.02
_SOFTNESS = 1.7, 1.0  # voxels, at a level's start and end
_DISTANCE_RATE = 0.2, 0.015  # voxels
_COLOUR_RATE = 0.03, 0.008
_SHEEN_RATE, _GAIN_RATE = 0.01, 0.008
_RAYS_PER_VOXEL = 0.6
_LEAST_VOXEL_PX = 1.3  # smaller voxels would only learn each frame by heart
_STEPS_PER_BAND = 8
_FIRST_ROUNDS = 3  # the backdrop is solved again as the carved hull shrinks and bares more of it


def fit_surface(backdrop: Backdrop, settings: FitSettings, seed: int) -> tuple[Field, list[Bone]]:
    """A rigid object has no bones."""
    rng, scene, diagonal = np.random.default_rng(seed), backdrop.scene, backdrop.box.diagonal
    finest = max(diagonal / settings.voxels, _LEAST_VOXEL_PX * backdrop.pixel)
    field = carve(scene, backdrop.depths, diagonal, finest * 2 ** (len(settings.steps) - 1))
    gains = Adam.over(np.ones((len(scene.views), 4), np.float32), 1.0)
    for level, steps in enumerate(settings.steps):
        field = field.doubled() if level else field
        _fit_level(field, backdrop, gains, level, steps, rng)
    return field, _skinned(field, scene, rng)


def _skinned(field: Field, scene: Scene, rng: np.random.Generator) -> list[Bone]:
    """Learn the bones on the field's surface, and let them settle where parts overlap."""
    if len(scene.parts) == 1:
        return []
    bones = fit_bones(scene.parts, surface_points(field), scene.spacing, rng)
    share_out(field, scene.parts, bones)
    return bones


def _fit_level(
    field: Field, backdrop: Backdrop, gains: Adam, level: int, steps: int, rng: np.random.Generator
) -> None:
    editable = field.editable()
    near = band.rebuild(field.values, editable)
    adam = Adam.over(field.values, 0.02, near.cells)
    sheen = Adam.over(
        np.zeros((*(np.array(editable.shape) // SHEEN_BLOCK + 2), 4), np.float32), 1.0
    )
    anchors = _anchors(backdrop.scene, field) if level == 0 else None
    shrink = 2 if field.voxel > 2.6 * backdrop.pixel else 1
    round_steps = -(-steps // (_FIRST_ROUNDS if level == 0 else 1))
    for step in progress.track(range(steps), f"fitting, level {level + 1}"):
        if level == 0 and step == round_steps * (_FIRST_ROUNDS - 1):
            retract_unseen(field, backdrop.scene)
            _skinned(field, backdrop.scene, rng)
            near = band.rebuild(field.values, editable)
            adam.activate(near.cells)
        elif step % _STEPS_PER_BAND == 0 and step:
            near = band.rebuild(field.values, editable, near)
            adam.activate(near.cells)
        if not len(near.skin):
            raise ScanError(
                "The frames do not agree on any surface. Keep the object still, and walk round it."
            )
        if step % round_steps == 0:
            rays = make_rays(backdrop, field, near.skin, shrink)
            rays.pixels[..., neus.MISS] -= _EMPTINESS[level > 0]
        done = step / steps
        count = int(_RAYS_PER_VOXEL * len(near.skin) / neus.TILE**2) + 500
        batch = np.sort(rng.integers(len(rays.tiles), size=count))
        rendered = neus.render_loss(
            rays,
            batch,
            field.values,
            field.bounds,
            near.clearance,
            sheen.values,
            gains.values,
            _between(_SOFTNESS, done),
            _BETA,
            len(near.skin) / (count * neus.TILE**2),
            rng.random(),
        )
        records = rendered.field_records
        if anchors and done < 0.5:
            records.append(
                priors.point_records(field.values, *anchors, _POINTS * (1 - 2 * done))[1]
            )
        scatter(records, adam.gradient)
        scatter(rendered.sheen_records, sheen.gradient)
        priors.add_smoothness(
            field.values,
            near.inner,
            _EIKONAL,
            _BENDING[level > 0],
            _COLOUR_SMOOTHNESS,
            adam.gradient,
        )
        adam.step([_between(_DISTANCE_RATE, done**2), *[_between(_COLOUR_RATE, done)] * 3])
        sheen.step([_SHEEN_RATE] * 4)
        gains.gradient += rendered.gain_gradient
        gains.step([_GAIN_RATE] * 4)
        gains.values /= gains.values.mean(0)


def _between(ends: tuple[float, float], done: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** done)


def _anchors(scene: Scene, field: Field) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points in the grid, with the least and the most distance that each should have there."""
    rows = []
    for index, part in enumerate(scene.parts):
        own = transform_points(field.grid_from_part(index), part.points)
        slack = np.full(len(own), scene.spacing / field.voxel)
        rows.append(np.column_stack([own, -slack, slack]))
        grid_from_world = field.grid_from_part(index) @ np.linalg.inv(part.world_from_part[0])
        others = transform_points(grid_from_world, scene.scene_points)
        others = others[Box(*field.bounds[index]).grown(-2).contains(others)]
        clear = np.minimum(
            KDTree(own).query(others, distance_upper_bound=9)[0] - 2 * slack[0], band.WIDTH - 1
        )
        rows.append(np.column_stack([others, clear, np.full(len(others), np.inf)])[clear > 0])
    table = np.concatenate(rows).astype(np.float32)
    return table[:, :3], table[:, 3], table[:, 4]
