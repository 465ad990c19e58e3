"""Fit the object's field to the views by volume rendering, from coarse voxels to fine."""

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime import progress
from orbitwin.sdf import band, descent, neus
from orbitwin.sdf.backdrop import Backdrop
from orbitwin.sdf.carving import carve
from orbitwin.sdf.completion import guess_insides
from orbitwin.sdf.descent import STEPS_PER_BAND, Descent, Evidence, Parameters, Schedule, Step
from orbitwin.sdf.fairing import fair
from orbitwin.sdf.field import SdfGrid, check_surface
from orbitwin.sdf.grid import Adam
from orbitwin.sdf.minimal_surface import doubtful_cells, retract_unseen
from orbitwin.sdf.ownership import resolve_overlaps, surface_points
from orbitwin.sdf.rays import make_rays
from orbitwin.sdf.scene import Scene
from orbitwin.sdf.skinning import Bone, fit_bones
from orbitwin.sdf.specular import Specular, find_speculars
from orbitwin.settings import FitSettings

_LEAST_VOXEL_PX = 1.8  # smaller voxels would only learn each frame by heart
# Shares of the first level at which the backdrop is solved again, as the carved hull bares more.
_ROUNDS = 0.33, 0.66


def fit_surface(
    backdrop: Backdrop, settings: FitSettings, seed: int, descend: Descent = descent.descend
) -> tuple[SdfGrid, list[Bone]]:
    """A rigid object has no bones."""
    rng, scene, diagonal = np.random.default_rng(seed), backdrop.scene, backdrop.box.diagonal
    finest = max(diagonal / settings.voxels, _LEAST_VOXEL_PX * backdrop.pixel)
    field = carve(scene, backdrop.depths, diagonal, finest * 2 ** (len(settings.steps) - 1))
    gains = Adam.over(np.ones((len(scene.views), 4), np.float32), 1.0)
    for level, steps in enumerate(settings.steps):
        speculars = find_speculars(field, scene, diagonal, level > 0)
        field = field.doubled() if level else field
        _fit_level(field, backdrop, speculars, gains, level, steps, rng, descend)
        fair(field, scene)
    band.rebuild(field.values, field.editable())
    # A pit that the fit keeps digging is deeper than one pass fills. Unseen sides would wear away.
    fair(field, scene, only_fills=True)
    guess_insides(field, scene)
    return field, _skinned(field, scene, rng)


def _skinned(field: SdfGrid, scene: Scene, rng: np.random.Generator) -> list[Bone]:
    """Learn the bones on the field's surface, and let them settle where parts overlap."""
    if len(scene.parts) == 1:
        return []
    bones = fit_bones(scene.parts, surface_points(field), scene.spacing, rng)
    resolve_overlaps(field, scene.parts, bones)
    return bones


def _fit_level(
    field: SdfGrid,
    backdrop: Backdrop,
    speculars: list[Specular],
    gains: Adam,
    level: int,
    steps: int,
    rng: np.random.Generator,
    descend: Descent,
) -> None:
    editable, scene = field.editable(), backdrop.scene
    schedule = Schedule.of(level, orbit.arc_deg([view.camera for view in scene.views]))
    near = band.rebuild(field.values, editable)
    parameters = Parameters.over(field.values, near, gains)
    constraints = _point_constraints(scene, field) if level == 0 else np.zeros((0, 5), np.float32)
    shrink = 2 if field.voxel > 2.6 * backdrop.pixel else 1
    bursts = np.array_split(np.arange(steps) / steps, -(-steps // STEPS_PER_BAND))
    rounds = [round(share * len(bursts)) for share in _ROUNDS] if level == 0 else []
    doubtful = np.zeros(editable.shape, bool)
    for burst, shares in enumerate(progress.track(bursts, f"fitting, level {level + 1}")):
        if burst in rounds:
            fair(field, scene)
            if burst == rounds[-1]:
                retract_unseen(field, scene)
                _skinned(field, scene, rng)
            near = band.rebuild(field.values, editable)
        elif burst:
            near = band.rebuild(field.values, editable, near)
        check_surface(len(near.skin) > 0)
        if burst in rounds:
            doubtful = doubtful_cells(field, scene) if schedule.balloon else doubtful
            speculars = find_speculars(field, scene, backdrop.box.diagonal, True)
        if burst == 0 or burst in rounds:
            rays = make_rays(backdrop, field, near.skin, shrink, speculars)
            rays.pixels[..., neus.BACKGROUND_COST] -= schedule.emptiness
        parameters.field.activate(near.cells)
        balloons = np.float32(schedule.balloon) * doubtful.ravel()[near.inner]
        if schedule.thickening:
            balloons[band.in_thin_walls(field.values, near)] = -schedule.thickening
        evidence = Evidence(rays, field.bounds, near, balloons, constraints)
        descend(
            parameters, evidence, [Step.drawn(evidence, schedule, done, rng) for done in shares]
        )


def _point_constraints(scene: Scene, field: SdfGrid) -> np.ndarray:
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
    return table[Box(np.zeros(3), np.array(field.values.shape[:3]) - 1.001).contains(table[:, :3])]
