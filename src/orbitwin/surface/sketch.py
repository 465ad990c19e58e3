"""The field's surface as it stands, with a colour at each vertex, to compare with the frames."""

from dataclasses import dataclass

import numpy as np
from skimage.measure import marching_cubes

from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_grouped
from orbitwin.surface import grid
from orbitwin.surface.field import Field


@dataclass(frozen=True)
class Sketch:
    vertices: np.ndarray  # [N, 3], in their parts' frames
    areas: np.ndarray  # [N, 3]: each vertex's outward normal, times its share of the surface
    colours: np.ndarray  # [N, 3], from 0 to 1
    parts: np.ndarray  # [N]
    faces: np.ndarray  # [F, 3]
    voxel: float

    @staticmethod
    def of(field: Field) -> "Sketch":
        cells, faces = marching_cubes(field.values[..., 0], 0)[:2]
        parts = np.searchsorted(field.bounds[1:, 0, 0], cells[:, 0])
        vertices = (cells * field.voxel + field.origins[parts]).astype(np.float32)
        a, b, c = vertices[faces.T]
        areas = np.zeros_like(vertices)
        np.add.at(areas, faces, np.cross(b - a, c - a)[:, None] / 6)
        return Sketch(
            vertices, areas, grid.sample(field.values, cells)[:, 1:], parts, faces, field.voxel
        )

    def placed(self, world_from_parts: np.ndarray) -> np.ndarray:
        """The vertices, for the parts' poses [P, 4, 4]."""
        return transform_grouped(world_from_parts, self.vertices, self.parts)

    def drawn(
        self, world_from_parts: np.ndarray, camera: Camera, shown: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Depth and colour of the parts that are `shown` [P], or of all."""
        faces = self.faces if shown is None else self.faces[shown[self.parts[self.faces[:, 0]]]]
        drawn = raster.render(self.placed(world_from_parts), faces, camera)
        colour = np.zeros((*camera.shape, 3), np.float32)
        colour[drawn.covered] = drawn.blend(faces, self.colours)
        return drawn.depth, colour


def exposure(image: np.ndarray, colour: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """[3]: how much brighter a frame is than the model's `colour`."""
    ratios = (image[covered][::5] + 0.05) / (colour[covered][::5] + 0.05)
    return np.clip(np.median(np.vstack([ratios, np.ones(3)]), 0), 0.7, 1.4).astype(np.float32)
