"""The textured model through a camera, and how much that is like the camera's picture."""

import cv2
import numpy as np

from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import unit
from orbitwin.mesh.maps import compute_tangents, decode_normals
from orbitwin.mesh.texture import TexturedMesh
from orbitwin.vision import pictures
from orbitwin.vision.exposure import DARK, exposure_gain

_RIM_PX = 3.0  # nearer than this to the outline, a pixel may hold background
_LEAST_PIXELS = 200


def sample_map(image: np.ndarray, mesh: TexturedMesh, drawn: raster.Raster) -> np.ndarray:
    """One of the mesh's images at the covered pixels, in their order."""
    return pictures.sample_bilinear(image, drawn.blend(mesh.faces, mesh.uv) * image.shape[1::-1])


def shading_normals(mesh: TexturedMesh, drawn: raster.Raster) -> np.ndarray:
    """At the covered pixels, with the normal map."""
    if mesh.normal_map is None:
        return unit(drawn.blend(mesh.faces, mesh.normals))
    tangents = compute_tangents(mesh.vertices, mesh.normals, mesh.uv, mesh.faces)
    frames = drawn.blend(mesh.faces, np.hstack([mesh.normals, tangents]))
    return decode_normals(frames, sample_map(mesh.normal_map, mesh, drawn))


def compare_with_frame(
    mesh: TexturedMesh, camera: Camera, image: np.ndarray, occluder: np.ndarray
) -> tuple[float, float]:
    """NCC, and PSNR allowing for the frame's exposure, at the `camera`'s size. Surface counts the
    more, the more squarely it is seen. Both are NaN if the frame shows too little of the model."""
    drawn = raster.render(mesh.vertices, mesh.faces, camera)
    shown = drawn.covered & ~pictures.stretched(occluder, camera)
    inside = cv2.distanceTransform(shown.astype(np.uint8), cv2.DIST_L2, 3)[drawn.covered]
    facing = (unit(camera.position - mesh.vertices) * mesh.normals).sum(1, keepdims=True)
    weights = np.minimum(inside / _RIM_PX, 1) ** 2 * drawn.blend(mesh.faces, facing)[:, 0].clip(0)
    if np.count_nonzero(weights) < _LEAST_PIXELS:
        return np.nan, np.nan
    seen = cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA)[drawn.covered]
    model = sample_map(mesh.texture, mesh, drawn)
    if mesh.shading is not None:
        model = model * drawn.blend(mesh.faces, mesh.shading)
    error = seen - exposure_gain(seen, model, weights, np.inf) * model
    # Of logarithms, or the gloss that the texture leaves out would outweigh all that it has.
    logs = (np.log(colours + DARK) for colours in (seen, model))
    a, b = (colours - np.average(colours, 0, weights) for colours in logs)
    both, first, second, squares = (
        np.average(product.mean(1), weights=weights) for product in (a * b, a * a, b * b, error**2)
    )
    return both / np.sqrt(first * second + 1e-12), 10 * np.log10(255**2 / (squares + 1e-3))
