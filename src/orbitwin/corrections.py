"""The user's choices on the finished model: the crop box, and whether the clicks were heeded."""

from dataclasses import replace

import numpy as np

from orbitwin.capture.choices import Choices, Click
from orbitwin.discovery.located import Located
from orbitwin.errors import InputError
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.mesh.cropping import crop_mesh
from orbitwin.mesh.extraction import Surfaces
from orbitwin.mesh.model import Model, part_name
from orbitwin.motion.joints.refine import Posing
from orbitwin.reconstruct import texture_model
from orbitwin.settings import MeshSettings
from orbitwin.vision.footage import Footage


def by_source_index(footage: Footage, trajectory: Trajectory) -> dict[int, Camera]:
    indices = (footage.keys.frames[frame].source_index for frame in trajectory.frames)
    return dict(zip(indices, trajectory.cameras, strict=True))


def crop_model(
    located: Located,
    posing: Posing,
    surfaces: Surfaces,
    whole: Model,
    choices: Choices,
    settings: MeshSettings,
) -> Model:
    """The fit and the checks need the `whole` object that the masks show, so it is cut last."""
    crop = choices.in_frame_of(by_source_index(located.footage, posing.trajectory)).crop
    if not crop:
        return whole
    meshes = [crop_mesh(mesh, crop.frame_from_box, crop.box) for mesh in surfaces.meshes]
    if lost := [part_name(part) for part, mesh in enumerate(meshes) if not len(mesh.faces)]:
        raise InputError(
            f"The crop box holds nothing of {lost[0] if whole.joints else 'the model'}. Widen it "
            "in `orbitwin view`."
        )
    return texture_model(located, posing, replace(surfaces, meshes=meshes), settings)


def note_unheeded(clicks: tuple[Click, ...], model: Model, cameras: dict[int, Camera]) -> list[str]:
    """A warning for each click that the model contradicts. `cameras` are by source index."""
    notes = []
    for click in (click for click in clicks if click.source_index in cameras):
        camera = cameras[click.source_index]
        mask = model.mask(list(cameras).index(click.source_index), camera)
        (column,), (row,) = camera.nearest_indices(np.array([click.place]) * camera.size)
        if mask[row, column] != click.is_object:
            state = "lacks what was" if click.is_object else "still has what was"
            notes.append(
                f"The model {state} clicked as {'' if click.is_object else 'not '}the object in "
                f"frame {click.source_index}. Click it in a frame from another side too"
                f"{'' if click.is_object else ', or cut it off with the crop box'}."
            )
    return notes
