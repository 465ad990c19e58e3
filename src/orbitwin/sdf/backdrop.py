"""What each view would show without the object: the ground's sheet, or the background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.raster import silhouette
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.background import fit_background
from orbitwin.sdf.field import swept_points
from orbitwin.sdf.ground import REACH, Ground, fit_ground
from orbitwin.sdf.scene import Scene, depths_off_ground
from orbitwin.vision import pictures

_GROUND_TEXELS = 1400
_GLIMPSED = 0.3  # the weight of ground that stereo finds where the field still has the object


@dataclass(frozen=True)
class Backdrop:
    scene: Scene
    depths: list[np.ndarray]  # off the ground
    box: Box  # that the object sweeps
    backgrounds: list[np.ndarray]  # the background's picture in each view, small; or none

    @staticmethod
    def of(scene: Scene, rng: np.random.Generator) -> "Backdrop":
        swept = swept_points(scene.parts)
        if not scene.wide_views:
            return Backdrop(scene, depths_off_ground(scene), Box.around(swept), [])
        hidden = [
            silhouette(swept, view.depth_camera, scene.spacing, 2) for view in scene.wide_views
        ]
        background = fit_background(scene.wide_views, hidden, Box.around(swept), rng)
        drawn = in_parallel(
            lambda view: background.picture(view.camera.resized(1 / 8)), scene.views
        )
        return Backdrop(scene, depths_off_ground(scene), Box.around(swept), list(drawn))

    @cached_property
    def pixel(self) -> float:
        """The size of a pixel on the object."""
        cameras = [view.camera for view in self.scene.views]
        return float(
            np.median([np.linalg.norm(c.position - self.box.centre) / c.focal[0] for c in cameras])
        )

    def ground(self, covered: Sequence[np.ndarray], shrink: int) -> Ground | None:
        """From the pixels that the object has not `covered`, at 1/`shrink` of full detail."""
        if not self.scene.has_ground:
            return None
        views = self.scene.views
        weights = [
            ~ignored
            * np.where(
                np.isinf(depth),
                np.where(hidden, _GLIMPSED, 1),
                ~hidden * np.where(depth == 0, 0.2, 0.01),
            )
            for hidden, ignored, depth in zip(covered, self.scene.ignore, self.depths, strict=True)
        ]
        cameras = [view.depth_camera for view in views]
        images = [view.small_image() for view in views]
        side = min(_GROUND_TEXELS, 2 * REACH * self.box.diagonal / self.pixel)
        return fit_ground(images, cameras, weights, self.box, int(side) // shrink)

    def predictions(
        self, index: int, covered: np.ndarray, ground: Ground | None
    ) -> list[np.ndarray]:
        """Pictures [H/2, W/2, 4] of a view without the object; channel 3 is 1 where known."""
        view = self.scene.views[index]
        size, small = view.depth_camera.size, view.small_image()
        known = ~(covered | self.scene.ignore[index])
        everywhere = np.ones(known.shape, np.float32)
        predictions = [
            np.dstack([cv2.resize(own, size), everywhere])
            for own in self.backgrounds[index : index + 1]
        ]
        if ground:
            predictions.append(ground.picture(view.depth_camera))
        # The backdrop lacks gloss and exposure: what it misses round the object goes inwards.
        for prediction in predictions:
            weight = (known * prediction[..., 3])[..., None]
            sums = pictures.shrunk(np.dstack([(small - prediction[..., :3]) * weight, weight]), 4)
            prediction[..., :3] += cv2.resize(pictures.filled(sums[..., :3], sums[..., 3]), size)
        return predictions


def unlike_nearest(predictions: list[np.ndarray], colour: np.ndarray) -> np.ndarray:
    """The squared distance from `colour` [..., 3] to the nearest of the `predictions` [..., 4]."""
    differences = [
        (prediction[..., :3] - colour, prediction[..., 3] < 0.99) for prediction in predictions
    ]
    return np.min([np.einsum("...c,...c", d, d) + unknown for d, unknown in differences], axis=0)
