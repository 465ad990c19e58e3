"""The views as the refinement reads them, and which vertices each shows. Lengths are in pixels."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.geometry import raster
from orbitwin.runtime.threads import f32, in_parallel, inlined, kernel
from orbitwin.sdf.refinement.plate import Plate
from orbitwin.sdf.scene import Scene
from orbitwin.vision.patch_match import packed
from orbitwin.vision.stereo import DepthView

GREY, UNIT = 128, 50  # the byte that stands for 0 in a pattern, and the bytes in a unit
# The band of detail that is compared. Highlights and shading are mostly broader.
_FINE, _BROAD, _WINDOW = 0.6, 1.5, 3.0
_NOISE = 0.4  # grey levels; fainter detail is not raised to full contrast
_STRONG = 3.5  # grey levels of detail that are half of full contrast
_DEPTH_TOLERANCE = 3.0
_STEP = 10.0  # in depth, from one pixel to the next, that is an occluding contour
_BESIDE, _CONTOUR_DEPTH = 1.2, 25.0  # where a contour is tested; how far its own surface may bulge


@dataclass(frozen=True)
class Views:
    scene: Scene
    pixel: float  # in the scene's units
    projections: np.ndarray  # [V, P, 3, 4]: from each part to pixel indices and depth
    patterns: np.ndarray  # all views' band-passed pictures at unit contrast, `packed`
    layout: np.ndarray  # [V, 3]: each one's start, width and height
    contrasts: list[np.ndarray]  # bytes: how strong each view's detail is

    @staticmethod
    def of(scene: Scene, pixel: float) -> "Views":
        poses = np.stack([part.world_from_part for part in scene.parts], 1)
        cameras = [view.camera for view in scene.views]
        projections = np.array([c.index_matrix @ c.camera_from_world[:3] for c in cameras])
        projections = projections[:, None] @ poses / [1, 1, 1, pixel]
        patterns, contrasts = zip(*in_parallel(_pattern, scene.views), strict=True)
        starts = np.cumsum([0, *map(len, patterns[:-1])])
        layout = np.column_stack([starts, [c.size for c in cameras]]).astype(np.int32)
        return Views(
            scene, pixel, projections.astype(f32), np.concatenate(patterns), layout, list(contrasts)
        )

    @property
    def centres(self) -> np.ndarray:
        """[V, P, 3]: the cameras' positions in each part's frame."""
        return -np.linalg.solve(self.projections[..., :3], self.projections[..., 3:])[..., 0]

    def project(self, view: int, points: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """[N, 3]: the pixel indices and depths of `points` in the frames of their `parts`."""
        return _project_all(self.projections[view], points, parts)


@dataclass(frozen=True)
class Shown:
    weights: np.ndarray  # [V, N] bytes: how squarely, and how far from a contour, a vertex is seen
    contours: list[np.ndarray]  # for each view, the vertices on its occluding contours
    contrast: np.ndarray  # [N], from 0 to 1: the mean in the views that show the vertex

    @staticmethod
    def of(plate: Plate, views: Views) -> "Shown":
        weights = np.zeros((len(views.layout), len(plate.vertices)), np.uint8)
        mesh = plate.vertices, plate.normals, plate.parts, plate.mean.indptr, plate.mean.indices
        centres, contrasts = views.centres, np.zeros_like(weights)

        def look(view: int) -> np.ndarray:
            camera, ignored = views.scene.views[view].camera, views.scene.ignore[view]
            seen = views.project(view, plate.vertices, plate.parts)
            pixels = seen[:, :2] + 0.5
            depth = raster.rasterise(pixels, seen[:, 2], plate.faces, camera.shape, True).depth
            depth = np.minimum(depth, 1e6) * (cv2.resize(ignored.view(np.uint8), camera.size) == 0)
            is_even = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 3))) < _STEP
            clear = cv2.distanceTransform(is_even.view(np.uint8), cv2.DIST_L1, 3, dstType=cv2.CV_8U)
            pose = views.projections[view], centres[view]
            contour = _classify(
                *mesh, *pose, depth, clear, views.contrasts[view], weights[view], contrasts[view]
            )
            return np.flatnonzero(contour & ~plate.on_ground)

        contours = list(in_parallel(look, range(len(weights))))
        contrast = contrasts.sum(0, f32) / (weights.sum(0, f32) + 255)
        return Shown(weights * ~plate.on_ground, contours, contrast)


def _pattern(view: DepthView) -> tuple[np.ndarray, np.ndarray]:
    grey = cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY).astype(f32)
    detail = cv2.GaussianBlur(grey, (0, 0), _FINE) - cv2.GaussianBlur(grey, (0, 0), _BROAD)
    energy = cv2.GaussianBlur(detail * detail, (0, 0), _WINDOW)
    pattern = GREY + 0.5 + UNIT * detail / np.sqrt(energy + f32(_NOISE**2))
    contrast = 255 * energy**2 / (energy**2 + _STRONG**4)
    return packed(np.clip(pattern, 0, 255).astype(np.uint8)).ravel(), contrast.astype(np.uint8)


@inlined
def project_line(
    matrix: np.ndarray, points: np.ndarray, directions: np.ndarray, n: int
) -> tuple[float, float, float, float, float]:
    """Point n's pixel indices and depth, and how the indices change along its direction."""
    u, v, depth = matrix[0, 3], matrix[1, 3], matrix[2, 3]
    du, dv, deeper = f32(0), f32(0), f32(0)
    for axis in range(3):
        u += matrix[0, axis] * points[n, axis]
        v += matrix[1, axis] * points[n, axis]
        depth += matrix[2, axis] * points[n, axis]
        du += matrix[0, axis] * directions[n, axis]
        dv += matrix[1, axis] * directions[n, axis]
        deeper += matrix[2, axis] * directions[n, axis]
    u, v = u / depth, v / depth
    return u, v, depth, (du - u * deeper) / depth, (dv - v * deeper) / depth


@kernel
def _project_all(projections: np.ndarray, points: np.ndarray, parts: np.ndarray) -> np.ndarray:
    seen = np.empty(points.shape, f32)
    for n in range(len(points)):
        u, v, depth, _, _ = project_line(projections[parts[n]], points, points, n)
        seen[n, 0], seen[n, 1], seen[n, 2] = u, v, depth
    return seen


@kernel
def _classify(
    vertices: np.ndarray,
    normals: np.ndarray,
    parts: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    projections: np.ndarray,
    centres: np.ndarray,
    buffer: np.ndarray,
    clear: np.ndarray,
    contrast: np.ndarray,
    weights: np.ndarray,
    contrasts: np.ndarray,
) -> np.ndarray:
    """Fills `weights` and the weighted `contrasts`, and tells which vertices are on a contour."""
    facing, contour = np.empty(len(vertices), f32), np.zeros(len(vertices), np.bool_)
    for n in range(len(vertices)):
        along, squared = f32(0), f32(0)
        for axis in range(3):
            towards = centres[parts[n], axis] - vertices[n, axis]
            along, squared = along + towards * normals[n, axis], squared + towards * towards
        facing[n] = along / math.sqrt(squared)
    for n in range(len(vertices)):
        if facing[n] < -0.5:
            continue
        u, v, depth, du, dv = project_line(projections[parts[n]], vertices, normals, n)
        u, v = u + f32(0.5), v + f32(0.5)
        if not (depth > 0 and 4 < u < buffer.shape[1] - 4 and 4 < v < buffer.shape[0] - 4):
            continue
        if facing[n] > 0 and depth - buffer[int(v), int(u)] < _DEPTH_TOLERANCE:
            weights[n] = np.uint8(255 * facing[n] * min(clear[int(v), int(u)] / 4, 1))
            contrasts[n] = np.uint8(weights[n] / 255 * contrast[int(v), int(u)])
        if facing[n] > 0.5:
            continue
        # Of an edge that turns away from the camera, the end that is nearer to edge on.
        for entry in range(starts[n], starts[n + 1]):
            other = facing[neighbours[entry]]
            contour[n] |= other * facing[n] < 0 and abs(other) > abs(facing[n])
        if contour[n]:
            scale = _BESIDE / math.sqrt(du * du + dv * dv)
            outside = buffer[int(v + scale * dv), int(u + scale * du)]
            further = buffer[int(v + 3 * scale * dv), int(u + 3 * scale * du)]
            inside = buffer[int(v - scale * dv), int(u - scale * du)]
            # A bump on a face that is nearly edge on hides a step too, but the face recedes on.
            step = _STEP + 3 * max(further - outside, 0)
            contour[n] = outside > depth + step and inside > depth - _CONTOUR_DEPTH
    return contour
