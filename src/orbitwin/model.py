"""The finished model: one textured mesh whose parts hang on a tree of joints."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orbitwin.geometry.transforms import transform_each
from orbitwin.motion.joints import Joint, world_from_parts
from orbitwin.surface.texturing import TexturedMesh


@dataclass(frozen=True)
class Model:
    mesh: TexturedMesh  # with every joint at 0
    joints: list[Joint]  # none for a rigid object
    views: int

    @cached_property
    def world_from_parts(self) -> np.ndarray:
        return world_from_parts(self.joints, self.views)

    @property
    def origins(self) -> np.ndarray:
        """[P, 3]: of each part's link, on its joint's axis."""
        return np.array([np.zeros(3), *(joint.pivot for joint in self.joints)])

    def in_views(self, views: list[int]) -> "Model":
        joints = [replace(joint, values=joint.values[views]) for joint in self.joints]
        return Model(self.mesh, joints, len(views))

    def in_view(self, view: int) -> TexturedMesh:
        poses = self.world_from_parts[self.mesh.parts, view]
        normals = np.einsum("nij,nj->ni", poses[:, :3, :3], self.mesh.normals)
        return replace(
            self.mesh, vertices=transform_each(poses, self.mesh.vertices), normals=normals
        )


def part_name(part: int) -> str:
    return f"part{part}" if part else "base"


def joint_name(joint: int) -> str:
    return f"joint{joint + 1}"
