"""The model as the writers of other formats take it: read from object.glb, edits included."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.trajectory import move_joint
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.geometry.triangles import Triangles


@dataclass(frozen=True)
class Asset:
    vertices: np.ndarray  # [N, 3], with every joint at 0; those on the atlas's seams are repeated
    normals: np.ndarray  # [N, 3]
    uv: np.ndarray  # [N, 2], from the texture's bottom left
    parts: np.ndarray  # [N]: the part that each vertex belongs to
    faces: np.ndarray  # [F, 3]
    maps: dict[str, Image.Image]  # "texture", and where there are any "normal" and "occlusion"
    joints: list[Joint]

    @property
    def origins(self) -> np.ndarray:
        """[P, 3]: of each part's link, on its joint's axis."""
        return np.array([np.zeros(3), *(joint.pivot for joint in self.joints)])

    @property
    def longest_side(self) -> float:
        return float(np.ptp(self.vertices, axis=0).max())

    def moved(self, similarity: np.ndarray) -> "Asset":
        return replace(
            self,
            vertices=transform_points(similarity, self.vertices),
            normals=unit(self.normals @ similarity[:3, :3].T),
            joints=[move_joint(joint, similarity) for joint in self.joints],
        )

    def scaled(self, factor: float) -> "Asset":
        return self.moved(np.diag([factor, factor, factor, 1]))

    def part(self, part: int) -> "Asset":
        """That part alone, with its link's origin at 0."""
        used, faces = np.unique(
            self.faces[self.parts[self.faces[:, 0]] == part], return_inverse=True
        )
        columns = self.vertices - self.origins[part], self.normals, self.uv, 0 * self.parts
        vertices, normals, uv, parts = (column[used] for column in columns)
        return Asset(vertices, normals, uv, parts, faces, self.maps, [])

    def welded(self) -> tuple[Triangles, np.ndarray]:
        """Without the atlas's seams, so that it is closed; and which vertices were kept."""
        vertices, kept, numbers = np.unique(self.vertices, True, True, axis=0)
        return Triangles(vertices, numbers[self.faces]), kept
