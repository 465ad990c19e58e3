"""The field's surface as it stands, with a colour at each vertex, to compare with the frames."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from skimage.measure import marching_cubes

from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_each, transform_grouped, unit
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf import grid
from orbitwin.sdf.field import SdfGrid, check_surface
from orbitwin.sdf.scene import Scene
from orbitwin.vision.stereo import DepthView


@dataclass(frozen=True)
class Visibility:
    """How one view sees each vertex of a sketch. Depths are in voxels."""

    view: DepthView
    drawn: np.ndarray  # [H/2, W/2]: the sketch's depth
    pixels: np.ndarray  # flat indices into that
    depth: np.ndarray
    facing: np.ndarray  # the cosine between the normal and the way to the eye
    hidden_by: np.ndarray  # behind the sketch; infinite outside the frame, and where it is ignored
    off_stereo: np.ndarray

    def under(self, picture: np.ndarray) -> np.ndarray:
        return picture.take(self.pixels)


@dataclass(frozen=True)
class ProxyMesh:
    vertices: np.ndarray  # [N, 3], in their parts' frames
    areas: np.ndarray  # [N, 3]: each vertex's outward normal, times its share of the surface
    colours: np.ndarray  # [N, 3], from 0 to 1
    parts: np.ndarray  # [N]
    faces: np.ndarray  # [F, 3]
    voxel: float

    @staticmethod
    def of(field: SdfGrid) -> "ProxyMesh":
        check_surface(field.values[..., 0].min() < 0)
        cells, faces = marching_cubes(field.values[..., 0], 0)[:2]
        parts = np.searchsorted(field.bounds[1:, 0, 0], cells[:, 0])
        vertices = (cells * field.voxel + field.origins[parts]).astype(np.float32)
        a, b, c = vertices[faces.T]
        shares = np.cross(b - a, c - a).T / 6
        sums = [np.bincount(faces.ravel(), own.repeat(3), len(cells)) for own in shares]
        areas = np.stack(sums, 1, dtype=np.float32)
        colours = grid.sample(field.values, cells)[:, 1:].copy()
        return ProxyMesh(vertices, areas, colours, parts, np.ascontiguousarray(faces), field.voxel)

    def placed(self, world_from_parts: np.ndarray) -> np.ndarray:
        """The vertices, for the parts' poses [P, 4, 4]."""
        return transform_grouped(world_from_parts, self.vertices, self.parts)

    def cells_in(self, field: SdfGrid) -> np.ndarray:
        return (self.vertices - field.origins[self.parts]) / self.voxel

    def count(self, scene: Scene, test: Callable[[Visibility], np.ndarray]) -> np.ndarray:
        """For each vertex, the views in which it passes the `test`."""
        normals, voxel = unit(self.areas), np.float32(self.voxel)

        def look(index: int) -> np.ndarray:
            view, camera = scene.views[index], scene.views[index].depth_camera
            poses = np.array([part.world_from_part[index] for part in scene.parts])
            centres = transform_each(
                np.linalg.inv(poses), np.tile(camera.position, (len(poses), 1))
            )
            towards = centres.astype(np.float32).take(self.parts, 0) - self.vertices
            facing = np.einsum("ni,ni->n", towards, normals)
            facing /= np.sqrt(np.einsum("ni,ni->n", towards, towards))
            places, depth = camera.project(self.placed(poses))
            drawn = raster.rasterise(places, depth, self.faces, camera.shape).depth / voxel
            column, row = camera.nearest_indices(places)
            pixels, depth = row * camera.size[0] + column, depth / voxel
            counts = camera.contains(places, depth) & ~scene.ignore[index].take(pixels)
            hidden_by = np.where(counts, depth - drawn.take(pixels), np.inf)
            off_stereo = view.depth.take(pixels) / voxel - depth
            return test(Visibility(view, drawn, pixels, depth, facing, hidden_by, off_stereo))

        return np.add.reduce(list(in_parallel(look, range(len(scene.views)))), dtype=np.int16)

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
