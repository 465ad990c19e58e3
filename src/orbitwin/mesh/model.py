"""The finished model: one textured mesh whose parts hang on a tree of joints."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, starting_at_zero, world_from_parts
from orbitwin.geometry.trajectory import move_joint
from orbitwin.geometry.transforms import transform_each, transform_points, unit
from orbitwin.mesh.texture import TexturedMesh
from orbitwin.vision import pictures


@dataclass(frozen=True)
class Model:
    mesh: TexturedMesh  # with every joint at 0
    joints: list[Joint]  # none for a rigid object
    weights: np.ndarray  # [N, P]: each vertex's skinning weights
    occluders: list[np.ndarray]  # for each view, a small mask of what hides the object

    @cached_property
    def world_from_parts(self) -> np.ndarray:
        return world_from_parts(self.joints, len(self.occluders))

    @property
    def origins(self) -> np.ndarray:
        """[P, 3]: of each part's link, on its joint's axis."""
        return np.array([np.zeros(3), *(joint.pivot for joint in self.joints)])

    def in_views(self, views: list[int]) -> "Model":
        """With its joints at 0 in the first of them."""
        joints = [joint.in_views(views) for joint in self.joints]
        occluders = [self.occluders[view] for view in views]
        return Model(self.in_view(views[0]), starting_at_zero(joints), self.weights, occluders)

    def moved(self, similarity: np.ndarray) -> "Model":
        vertices = transform_points(similarity, self.mesh.vertices)
        mesh = replace(
            self.mesh, vertices=vertices, normals=unit(self.mesh.normals @ similarity[:3, :3].T)
        )
        return replace(self, mesh=mesh, joints=[move_joint(j, similarity) for j in self.joints])

    def in_view(self, view: int) -> TexturedMesh:
        poses = self.world_from_parts[self.mesh.parts, view]
        normals = np.einsum("nij,nj->ni", poses[:, :3, :3], self.mesh.normals)
        return replace(
            self.mesh, vertices=transform_each(poses, self.mesh.vertices), normals=normals
        )

    def mask(self, view: int, camera: Camera) -> np.ndarray:
        """Where a frame shows the object."""
        mesh = self.in_view(view)
        covered = raster.render(mesh.vertices, mesh.faces, camera).covered
        return covered & ~pictures.stretched(self.occluders[view], camera)


def part_name(part: int) -> str:
    return f"part{part}" if part else "base"


def joint_name(joint: int) -> str:
    return f"joint{joint + 1}"
