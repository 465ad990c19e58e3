"""The surface and texture stages: from the posed views to the finished model."""

import numpy as np

from orbitwin.capture.originals import Originals
from orbitwin.discovery.located import Located
from orbitwin.mesh.extraction import Surfaces, mesh_parts, within_budget
from orbitwin.mesh.model import Model
from orbitwin.mesh.tessellation import FullSurface
from orbitwin.mesh.texture import bake, unwrap_parts
from orbitwin.mesh.views import Views
from orbitwin.motion.joints.refine import Posing, posed_scene
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.backdrop import Backdrop
from orbitwin.sdf.backend import descent_on
from orbitwin.sdf.crops import Crops
from orbitwin.sdf.fit import fit_surface
from orbitwin.sdf.refinement.refine import refine_meshes
from orbitwin.sdf.scene import Scene
from orbitwin.sdf.skinning import skin_weights
from orbitwin.settings import Device, FitSettings, MeshSettings


def reconstruct_surfaces(
    crops: Crops,
    scene: Scene,
    posing: Posing,
    settings: FitSettings,
    device: Device,
    seed: int,
) -> Surfaces:
    descend = descent_on(device)
    scene = posed_scene(scene, crops, posing)
    backdrop = Backdrop.of(scene, np.random.default_rng(seed))
    fitted = mesh_parts(*fit_surface(backdrop, settings, seed, descend), scene)
    return Surfaces(refine_meshes(fitted.meshes, scene, backdrop.pixel), fitted.bones)


def texture_model(
    located: Located, posing: Posing, surfaces: Surfaces, settings: MeshSettings
) -> Model:
    trajectory, joints = posing.trajectory, posing.trajectory.joints
    views = np.flatnonzero(trajectory.placed & ~trajectory.held_out).tolist()
    hidden = list(posing.occluders)
    if not trajectory.stands:  # its poses are loose enough to take in the background
        for view, mask in located.by_view(located.segmentation.masks).items():
            hidden[view] = mask.logits_at(trajectory.cameras[view].resized(0.5).size) < 1
    frames = [located.footage.keys.frames[frame] for frame in trajectory.frames[views]]
    shown = Views(
        [trajectory.cameras[view] for view in views],
        trajectory.root_from_parts[:, views],
        lambda k: located.read(views[k]),
        [hidden[view] for view in views],
        Originals(located.footage.source, frames),
    )
    full = in_parallel(FullSurface.of, surfaces.meshes)
    light = unwrap_parts(within_budget(surfaces.meshes, settings.triangles), settings.texture_side)
    mesh = bake(light, list(full), shown, settings.texture_side)
    weights = np.eye(len(joints) + 1)[mesh.parts]
    if surfaces.bones:
        weights = skin_weights(mesh.vertices, mesh.parts, surfaces.bones, joints)
    return Model(mesh, joints, weights, posing.occluders)
