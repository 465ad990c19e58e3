"""The SDF grid's zero level set as a coloured mesh, to render and to test visibility on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from skimage.measure import marching_cubes

from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import transform_grouped, unit
from orbitwin.geometry.triangles import vertex_areas
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf import grid
from orbitwin.sdf.field import SdfGrid, check_surface
from orbitwin.sdf.scene import Scene
from orbitwin.vision.stereo import DepthView

_SAMPLED = 32  # views for each part


@dataclass(frozen=True)
class Visibility:
    """How one view sees each vertex of a proxy mesh. Lengths are in voxels."""

    view: DepthView
    projection: Projection  # into the view's depth map
    depth_buffer: np.ndarray  # [H/2, W/2], of the proxy
    depth: np.ndarray
    facing: np.ndarray  # the cosine between the normal and the direction to the camera
    behind: np.ndarray  # the buffer; infinite outside the frame, and in pixels that are ignored
    stereo_error: np.ndarray  # stereo's depth less the vertex's
    support: np.ndarray  # the views that are consistent with stereo's depth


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
        faces = np.ascontiguousarray(faces)
        areas = vertex_areas(vertices, faces) / 6
        colours = grid.sample(field.values, cells)[:, 1:].copy()
        return ProxyMesh(vertices, areas, colours, parts, faces, field.voxel)

    def placed(self, world_from_parts: np.ndarray) -> np.ndarray:
        """The vertices, for the parts' poses [P, 4, 4]."""
        return transform_grouped(world_from_parts, self.vertices, self.parts)

    def cells_in(self, field: SdfGrid) -> np.ndarray:
        return (self.vertices - field.origins[self.parts]) / self.voxel

    def count(self, scene: Scene, test: Callable[[Visibility], np.ndarray]) -> np.ndarray:
        """For each vertex, the views in which it passes the `test`, as a sample of them tells."""
        sample = evenly(len(scene.views), _SAMPLED * len(scene.parts))
        normals, voxel = unit(self.areas), np.float32(self.voxel)

        def passes(index: int) -> np.ndarray:
            view, camera = scene.views[index], scene.views[index].depth_camera
            poses = np.array([part.world_from_part[index] for part in scene.parts])
            camera_in_parts = (np.linalg.inv(poses) @ camera.world_from_camera)[:, :3, 3]
            towards = camera_in_parts.astype(np.float32).take(self.parts, 0) - self.vertices
            facing = np.einsum("ni,ni->n", towards, normals)
            facing /= np.sqrt(np.einsum("ni,ni->n", towards, towards))
            seen = Projection.of(self.placed(poses), camera)
            buffer = raster.rasterise(seen.pixels, seen.depth, self.faces, camera.shape, True).depth
            behind = seen.behind(np.where(scene.ignore[index], -np.inf, buffer))
            depth, stereo = seen.depth / voxel, seen.sample(view.depth) / voxel
            at_vertices = depth, facing, behind / voxel, stereo - depth, seen.sample(view.support)
            return test(Visibility(view, seen, buffer / voxel, *at_vertices))

        counts = np.add.reduce(list(in_parallel(passes, sample.tolist())), dtype=np.int16)
        return counts * np.float32(len(scene.views) / len(sample))

    def render(
        self, world_from_parts: np.ndarray, camera: Camera, shown: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Depth and colour of the parts that are `shown` [P], or of all."""
        faces = self.faces if shown is None else self.faces[shown[self.parts[self.faces[:, 0]]]]
        drawn = raster.render(self.placed(world_from_parts), faces, camera, is_closed=True)
        colour = np.zeros((*camera.shape, 3), np.float32)
        colour[drawn.covered] = drawn.blend(faces, self.colours)
        return drawn.depth, colour
