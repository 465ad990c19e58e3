"""Specular masks: where a view shows a highlight, and where its depth may be a reflection's.

Stereo puts a reflection behind a convex surface, which would dent it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.field import SdfGrid
from orbitwin.sdf.proxy import ProxyMesh
from orbitwin.sdf.scene import Scene
from orbitwin.vision.exposure import exposure_gain
from orbitwin.vision.stereo import DepthView

_HIGHLIGHT = 0.02, 0.06  # whiter than the model by this much: from no highlight to a sure one
_CURVATURE = 1.0, 6.0  # in 1/diagonal: from flat to convex
_SMOOTHING = 0.03  # of the diagonal


@dataclass(frozen=True)
class Specular:
    """Each from 0 to 1, at the size of a view's depth map."""

    highlight: np.ndarray  # the pixel shows a highlight
    bulge: np.ndarray  # the surface there is convex

    @staticmethod
    def of(
        proxy: ProxyMesh, world_from_parts: np.ndarray, view: DepthView, diagonal: float
    ) -> "Specular":
        depth, colour = proxy.render(world_from_parts, view.depth_camera)
        image, covered = view.small_image(), np.isfinite(depth)
        excess = (image - exposure_gain(image, colour, covered) * colour) * covered[..., None]
        white = np.minimum.reduce(cv2.split(cv2.GaussianBlur(excess, (0, 0), 1)))
        halo = cv2.dilate(white, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
        pixel = float(np.linalg.norm(view.camera.position) / view.depth_camera.focal[0])
        down, across = np.gradient(np.minimum(depth, 1e3) / pixel)
        length = np.sqrt(1 + down**2 + across**2)
        divergence = np.gradient(down / length, axis=0) + np.gradient(across / length, axis=1)
        interior = cv2.erode(covered.astype(np.float32), np.ones((3, 3)))
        sums = cv2.GaussianBlur(
            np.dstack([divergence * interior, interior]), (0, 0), _SMOOTHING * diagonal / pixel
        )
        curvature = sums[..., 0] / (sums[..., 1] + 1e-3) * diagonal / pixel
        return Specular(_ramp(halo, _HIGHLIGHT), _ramp(curvature, _CURVATURE))


def find_speculars(
    field: SdfGrid, scene: Scene, diagonal: float, has_colours: bool
) -> list[Specular]:
    """For each view. Only a field that `has_colours`, fitted ones, can tell a highlight."""
    proxy = ProxyMesh.of(field)
    poses = np.stack([part.world_from_part for part in scene.parts], 1)
    found = in_parallel(
        lambda k: Specular.of(proxy, poses[k], scene.views[k], diagonal), range(len(poses))
    )
    return [Specular(specular.highlight * has_colours, specular.bulge) for specular in found]


def _ramp(values: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    return np.clip((values - ends[0]) / (ends[1] - ends[0]), 0, 1)
